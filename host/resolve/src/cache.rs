//! Files that are worth keeping between runs. Losing them costs only time.

use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

/// `stackwire` in `$XDG_CACHE_HOME`, or in `~/.cache`.
pub fn folder() -> Option<PathBuf> {
    let from = |name| std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    Some(from("XDG_CACHE_HOME").or_else(|| Some(from("HOME")?.join(".cache")))?.join("stackwire"))
}

pub fn read(name: impl AsRef<Path>) -> Option<Vec<u8>> {
    std::fs::read(folder()?.join(name)).ok()
}

/// Writes the whole file or nothing. A cache that cannot be written is no reason to fail.
pub fn write(name: impl AsRef<Path>, bytes: &[u8]) -> Option<PathBuf> {
    let path = folder()?.join(name);
    let parent = path.parent()?;
    std::fs::DirBuilder::new().recursive(true).mode(0o700).create(parent).ok()?;
    let mut file = tempfile::NamedTempFile::new_in(parent).ok()?;
    file.write_all(bytes).ok()?;
    file.persist(&path).ok()?;
    Some(path)
}
