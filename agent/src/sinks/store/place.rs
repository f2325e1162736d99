//! What lies behind a path that may get a spool.

use nix::errno::Errno;
use nix::fcntl::OFlag;
use nix::sys::statfs::{FsType, OVERLAYFS_SUPER_MAGIC, Statfs, TMPFS_MAGIC, statfs};
use nix::unistd::{AccessFlags, access};
use stackwire_protocol::extras::Place;

use crate::failure::Result;
use crate::{disk, procfs};

const RAMFS_MAGIC: u32 = 0x8584_58f6;

pub fn inspect(path: &str) -> Result<Place> {
    let mut existing = path;
    let folder = loop {
        let flags = OFlag::O_PATH | OFlag::O_DIRECTORY;
        match disk::open_with([existing, "/"].concat().as_bytes(), flags, 0) {
            Err(error) if error.is(Errno::ENOENT) => {
                existing = existing.rsplit_once('/').ok_or(error)?.0;
            }
            opened => break opened?,
        }
    };
    let real = std::fs::read_link(procfs::path_of(&folder))?;
    let real = real.into_os_string().into_string().map_err(|_| Errno::EILSEQ)?;
    let [size, free] = space(&real)?;
    Ok(Place {
        missing: path[existing.len()..].into(),
        is_writable: access(&*real, AccessFlags::W_OK | AccessFlags::X_OK).is_ok(),
        is_in_ram: is_in_ram(&statfs(&*real)?, size),
        existing: real,
        size,
        free,
    })
}

/// The size of a file system, and what is free. One that has no limit says 0.
pub fn space(path: &str) -> Result<[u64; 2]> {
    let space = nix::sys::statvfs::statvfs(path)?;
    Ok([space.blocks(), space.blocks_available()]
        .map(|blocks| blocks * space.fragment_size() as usize as u64))
}

fn is_in_ram(found: &Statfs, size: u64) -> bool {
    // An overlay gives the figures of its upper layer, whose mount may be hidden in an initramfs.
    // A disk's file system keeps blocks in reserve, counts no inodes, or is larger than the RAM.
    let has_figures_of_tmpfs = || {
        found.blocks_free() == found.blocks_available()
            && found.files_free() > 0
            && procfs::memory().is_some_and(|memory| size <= memory.total)
    };
    match found.filesystem_type() {
        TMPFS_MAGIC => true,
        OVERLAYFS_SUPER_MAGIC => size == 0 || has_figures_of_tmpfs(),
        other => other == FsType(RAMFS_MAGIC as _),
    }
}
