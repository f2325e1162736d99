//! Keeps built agents under a hash of their sources, so that a new checkout need not build them.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Result;
use std::path::{Path, PathBuf};

const BUILDS_KEPT: usize = 30;

/// The folder in `store` for agents built from these files and folders.
pub fn folder_for(store: &Path, sources: &[PathBuf]) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    for source in sources {
        hash_tree(source, &mut hasher)?;
    }
    Ok(store.join(format!("{:016x}", hasher.finish())))
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> Result<()> {
    path.file_name().hash(hasher);
    if path.ends_with("Cargo.lock") {
        return fs::read_to_string(path).map(|lock| agent_packages(&lock).hash(hasher));
    } else if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let mut children = children(path)?;
    children.sort();
    children.len().hash(hasher);
    children.iter().try_for_each(|path| hash_tree(path, hasher))
}

/// The lock file's entries for the agent and all that it needs. The host's are of no concern.
fn agent_packages(lock: &str) -> Vec<&str> {
    let (mut found, mut wanted) = (Vec::new(), vec!["stackwire-agent"]);
    while let Some(name) = wanted.pop() {
        let line = format!("name = \"{name}\"");
        for entry in lock.split("[[package]]").filter(|entry| entry.contains(&line)) {
            if !found.contains(&entry) {
                found.push(entry);
                let needs = entry.lines().filter_map(|line| line.strip_prefix(" \""));
                wanted.extend(needs.filter_map(|need| need.split([' ', '"']).next()));
            }
        }
    }
    found
}

/// Copies `files` into `folder` all at once, and forgets the oldest builds.
pub fn keep(files: &[PathBuf], folder: &Path) -> Result<()> {
    let partial = folder.with_extension(std::process::id().to_string());
    fs::create_dir_all(&partial)?;
    for file in files {
        fs::copy(file, partial.join(file.file_name().unwrap_or_default()))?;
    }
    fs::rename(&partial, folder).or_else(|_| fs::remove_dir_all(&partial))?;
    let mut builds = children(&folder.join(".."))?;
    builds.sort_by_cached_key(|build| build.metadata().and_then(|about| about.modified()).ok());
    let mut oldest = builds.iter().rev().skip(BUILDS_KEPT);
    oldest.try_for_each(fs::remove_dir_all)
}

fn children(folder: &Path) -> Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?;
    entries.map(|entry| Ok(entry?.path())).collect()
}
