//! The ELF files under the paths given with `--symbols`.

use std::path::{Path, PathBuf};

use stackwire_stream::elf::Layout;

use super::{build_trees, elf_file, hex};

const MAX_DEPTH: usize = 64;

pub struct Entry {
    pub path: PathBuf,
    pub layout: Layout,
    pub build_id: Option<String>,
}

pub fn scan(paths: &[PathBuf]) -> Vec<Entry> {
    let mut entries = Vec::new();
    for path in paths {
        let candidates = build_trees::candidates(path).unwrap_or_else(|| vec![path.clone()]);
        candidates.iter().for_each(|path| add(path, 0, &mut entries));
    }
    entries
}

fn add(path: &Path, depth: usize, entries: &mut Vec<Entry>) {
    // In a root file system, a link to a folder leads in circles or into the host's own files.
    let is_folder = path.is_dir() && (depth == 0 || !path.is_symlink());
    if is_folder && depth < MAX_DEPTH {
        let mut children: Vec<_> =
            path.read_dir().into_iter().flatten().flatten().map(|child| child.path()).collect();
        children.sort();
        for child in children.iter().filter(|child| !child.ends_with(".git")) {
            add(child, depth + 1, entries);
        }
    } else if let Some(layout) = path.is_file().then(|| elf_file::peek(path)).flatten() {
        let build_id = (!layout.build_id.is_empty()).then(|| hex(&layout.build_id));
        entries.push(Entry { path: path.into(), layout, build_id });
    }
}
