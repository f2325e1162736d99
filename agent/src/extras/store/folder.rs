//! A spool's folder. Nothing in it stays open, so its card can be unmounted at any time.

use std::io::Write;

use nix::sys::stat::Mode;
use nix::sys::statvfs::statvfs;

use crate::disk;
use crate::failure::Result;

/// The job may need the same file system, so this much stays free, or a tenth of a small one.
const SPARE_BYTES: u64 = 8 << 20;

#[derive(Clone, Copy)]
pub struct Folder<'a>(pub &'a str);

impl<'a> Folder<'a> {
    /// It must be new, so that it is ours alone: spools hold raw stacks.
    pub fn make(path: &'a str) -> Result<Self> {
        nix::unistd::mkdir(path, Mode::S_IRWXU)?;
        Ok(Self(path))
    }

    pub fn path(self, name: &str) -> String {
        [self.0, "/", name].concat()
    }

    /// Returns once the bytes would survive a power cut.
    pub fn append(self, name: &str, bytes: &[u8]) -> Result<()> {
        let mut file = disk::open_to_append(self.path(name).as_bytes(), Some(0o600))?;
        let is_new = file.metadata()?.len() == 0;
        file.write_all(bytes)?;
        file.sync_all()?;
        if is_new {
            // Some file systems cannot sync a folder.
            let _ = disk::open(self.0)?.sync_all();
        }
        Ok(())
    }

    pub fn has_room_for(self, bytes: usize) -> bool {
        let Ok(space) = statvfs(self.0) else { return true };
        let [free, all] = [space.blocks_available(), space.blocks()]
            .map(|blocks| blocks * space.fragment_size() as usize as u64);
        // One that has no limit says 0.
        all == 0 || free >= bytes as u64 + SPARE_BYTES.min(all / 10)
    }

    pub fn delete(self, name: &str) {
        let _ = std::fs::remove_file(self.path(name));
    }

    pub fn remove(self) {
        let _ = std::fs::remove_dir_all(self.0);
    }
}
