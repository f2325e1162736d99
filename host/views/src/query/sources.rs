//! From the paths that a compiler wrote down to files on this machine.
//!
//! Those paths come from a board, and their text ends up in pages that people send around. So only
//! files below a folder that the user named, or below the current one, are ever read.

use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;

use rustc_hash::FxHashMap;

/// Well above the largest amalgamated source files.
const LARGEST_FILE: u64 = 64 << 20;
/// Only generated code has longer lines.
const LONGEST_LINE: usize = 2000;

/// Where to look for source files.
#[derive(Clone, Default)]
pub struct SourcePaths {
    /// A build path is found in one of these by its longest matching end.
    pub source_dir: Vec<PathBuf>,
    /// The start of a build path, and the folder that replaces it.
    pub source_map: Vec<(PathBuf, PathBuf)>,
}

/// Where views get the text of source lines. A file is known by the path that the compiler wrote down.
pub trait SourceText {
    fn indented(&mut self, build_path: &str, line: u32) -> Option<String>;

    /// Why a file cannot be quoted, or may be quoted wrongly for a binary that was `built` then.
    fn warning(&mut self, build_path: &str, built: Option<SystemTime>) -> Option<String>;

    fn text(&mut self, build_path: &str, line: u32) -> Option<String> {
        Some(self.indented(build_path, line)?.trim().into())
    }
}

pub struct Sources {
    paths: SourcePaths,
    files: FxHashMap<String, Option<SourceFile>>,
    /// The binary was built by then.
    recorded: Option<SystemTime>,
}

struct SourceFile {
    path: PathBuf,
    lines: Vec<String>,
}

impl Sources {
    pub fn new(paths: SourcePaths) -> Self {
        Self { paths, files: FxHashMap::default(), recorded: None }
    }

    pub fn recorded_at(self, recorded: Option<SystemTime>) -> Self {
        Self { recorded, ..self }
    }

    /// The file's path on this machine, if it was found.
    pub fn path(&mut self, build_path: &str) -> Option<String> {
        Some(self.file(build_path)?.path.display().to_string())
    }

    fn file(&mut self, build_path: &str) -> Option<&SourceFile> {
        let load = || {
            let path = self.paths.find(&normalized(Path::new(build_path)))?;
            let lines = stackwire_text::read(&path).ok()?.lines().map(String::from).collect();
            Some(SourceFile { path, lines })
        };
        self.files.entry(build_path.into()).or_insert_with(load).as_ref()
    }
}

impl SourceText for Sources {
    fn indented(&mut self, build_path: &str, line: u32) -> Option<String> {
        let text = self.file(build_path)?.lines.get(line.checked_sub(1)? as usize)?.trim_end();
        let kept: String = text.chars().take(LONGEST_LINE).collect();
        Some(kept.replace('\t', "    ") + if kept.len() < text.len() { "…" } else { "" })
    }

    fn warning(&mut self, build_path: &str, built: Option<SystemTime>) -> Option<String> {
        let built = built.into_iter().chain(self.recorded).min();
        let Some(SourceFile { path, .. }) = self.file(build_path) else {
            return Some(format!(
                "the source {build_path} was not found. Name its folder with --source-dir."
            ));
        };
        (path.metadata().ok()?.modified().ok()? > built?).then(|| {
            format!("{} is newer than the binary, so its lines may not match.", path.display())
        })
    }
}

impl SourcePaths {
    pub fn add(&mut self, more: Self) {
        self.source_dir.extend(more.source_dir);
        self.source_map.extend(more.source_map);
    }

    pub fn is_given(&self) -> bool {
        !(self.source_dir.is_empty() && self.source_map.is_empty())
    }

    fn find(&self, path: &Path) -> Option<PathBuf> {
        let mapped = self
            .source_map
            .iter()
            .find_map(|(from, to)| file_below(to, path.strip_prefix(normalized(from)).ok()?));
        let by_ending = || {
            let parts: Vec<_> = path.components().collect();
            let mut endings = (0..parts.len()).map(|start| PathBuf::from_iter(&parts[start..]));
            endings.find_map(|end| self.source_dir.iter().find_map(|dir| file_below(dir, &end)))
        };
        let built_here =
            || file_below(Path::new(""), path.strip_prefix(std::env::current_dir().ok()?).ok()?);
        mapped.or_else(by_ending).or_else(built_here)
    }
}

fn file_below(folder: &Path, relative: &Path) -> Option<PathBuf> {
    let is_plain = |part| matches!(part, Component::Normal(name) if !name.as_encoded_bytes().starts_with(b"."));
    let path = relative.components().all(is_plain).then(|| folder.join(relative))?;
    let metadata = path.metadata().ok()?;
    (metadata.is_file() && metadata.len() <= LARGEST_FILE).then_some(path)
}

/// Without `.` and `..`, which out-of-tree builds are full of.
fn normalized(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir => drop(normal.pop()),
            part => normal.push(part),
        }
    }
    normal
}

#[cfg(test)]
mod tests {
    use super::*;

    fn checkout() -> tempfile::TempDir {
        let root = tempfile::tempdir().unwrap();
        for (path, text) in [("app/dsp/mix.c", "a\n\tsum += x;\n"), ("app/mix.c", "b\nother\n")]
            .into_iter()
            .chain([("secret", "key"), ("app/.env", "key")])
        {
            let path = root.path().join(path);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        root
    }

    #[test]
    fn build_paths_are_found_by_their_longest_ending_or_by_a_mapping() {
        let root = checkout();
        let app = root.path().join("app");
        let by_ending = SourcePaths { source_dir: vec![app.clone()], ..SourcePaths::default() };
        let source_map = vec![("/usr/src/debug/app/1.0".into(), app)];
        for paths in [by_ending, SourcePaths { source_map, ..SourcePaths::default() }] {
            let text = Sources::new(paths).text("/usr/src/debug/app/1.0/build/../dsp/mix.c", 2);
            assert_eq!(text.as_deref(), Some("sum += x;"));
        }
    }

    #[test]
    fn source_that_is_missing_or_newer_than_the_binary_is_said_to_be_so() {
        let root = checkout();
        let paths = SourcePaths { source_dir: vec![root.path().join("app")], source_map: vec![] };
        let mut sources = Sources::new(paths);
        assert!(sources.warning("/build/gone.c", None).unwrap().contains("was not found"));
        sources.recorded = Some(SystemTime::now() + std::time::Duration::from_secs(60));
        assert_eq!(sources.warning("/build/mix.c", None), None);
        let built = Some(SystemTime::UNIX_EPOCH);
        assert!(sources.warning("/build/mix.c", built).unwrap().contains("newer than the binary"));
    }

    #[test]
    fn path_from_a_board_cannot_reach_hidden_files_or_leave_the_source_folder() {
        let root = checkout();
        let paths = SourcePaths { source_dir: vec![root.path().join("app")], source_map: vec![] };
        for path in ["../secret", root.path().join("secret").to_str().unwrap(), ".env"] {
            assert_eq!(Sources::new(paths.clone()).text(path, 1), None, "{path}");
        }
    }
}
