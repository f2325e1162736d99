//! Folders that are built once and then shared, also between processes that run at the same time.

use anyhow::{Context, Result};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

/// A folder of things that are slow to make.
#[derive(Clone, Debug)]
pub struct Cache {
    root: PathBuf,
}

impl Cache {
    pub fn new(root: impl Into<PathBuf>) -> Self {
        Self { root: root.into() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// The folder called `name`, which `fill` fills if it is not there yet.
    ///
    /// The folder appears only once it is whole, so an interrupted run leaves nothing to trip on.
    pub fn folder(&self, name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
        let folder = self.root.join(name);
        if folder.is_dir() {
            return Ok(folder);
        }
        let _lock = self.lock(name)?;
        if folder.is_dir() {
            return Ok(folder);
        }
        let partial = self.root.join(format!("{name}.partial"));
        if partial.exists() {
            fs::remove_dir_all(&partial)
                .with_context(|| format!("cannot remove {}", partial.display()))?;
        }
        fs::create_dir_all(&partial)
            .with_context(|| format!("cannot create {}", partial.display()))?;
        if let Err(error) = fill(&partial) {
            let _ = fs::remove_dir_all(&partial);
            return Err(error);
        }
        fs::rename(&partial, &folder)?;
        Ok(folder)
    }

    /// Waits until no one else holds the lock called `name`. Dropping the file releases it.
    pub fn lock(&self, name: &str) -> Result<File> {
        let path = self.root.join(format!("{name}.lock"));
        let lock = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
            let file = File::create(&path)?;
            file.lock().map(|()| file)
        };
        lock().with_context(|| format!("cannot write to the cache {}", self.root.display()))
    }
}

/// A short name for a recipe, which is the same on every machine and with every compiler.
pub fn fingerprint(recipe: impl IntoIterator<Item = impl AsRef<[u8]>>) -> String {
    let mut fnv: u64 = 0xcbf2_9ce4_8422_2325;
    for part in recipe {
        for &byte in part.as_ref().iter().chain(&[0xff]) {
            fnv = (fnv ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
    }
    format!("{fnv:016x}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::atomic::{AtomicUsize, Ordering};

    #[test]
    fn concurrent_users_fill_a_folder_once_and_all_see_it_whole() {
        let root = tempfile::tempdir().unwrap();
        let (cache, fills) = (Cache::new(root.path()), AtomicUsize::new(0));
        let fill = |folder: &Path| {
            fills.fetch_add(1, Ordering::SeqCst);
            std::thread::sleep(std::time::Duration::from_millis(50));
            Ok(fs::write(folder.join("file"), "whole")?)
        };
        std::thread::scope(|scope| {
            for _ in 0..8 {
                scope.spawn(|| assert!(cache.folder("a/b", fill).unwrap().join("file").exists()));
            }
        });
        assert_eq!(fills.into_inner(), 1);
    }

    #[test]
    fn a_failed_fill_is_tried_again_from_nothing() {
        let root = tempfile::tempdir().unwrap();
        let cache = Cache::new(root.path());
        let failed = cache.folder("guest", |folder| {
            fs::write(folder.join("half"), "")?;
            anyhow::bail!("the download broke")
        });
        assert!(failed.is_err());
        let folder = cache.folder("guest", |_| Ok(())).unwrap();
        assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
    }
}
