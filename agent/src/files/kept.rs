//! One mapped file, and how the agent makes sure of getting it later without getting in the way.
//!
//! An open file keeps its space and blocks `umount`. So a file is held only while a process maps it
//! anyway, and is otherwise found again by its path. One that may not outlast the job is copied.

use crate::disk;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use nix::errno::Errno;
use nix::sys::resource::{Resource, getrlimit};

use super::{Contents, read_at};
use crate::failure::Result;
use crate::procfs::{self, Area};

/// Descriptors left free for reading `/proc`.
const SPARE_DESCRIPTORS: u64 = 24;

/// Tells a file from its replacement, and from itself once overwritten.
pub type Version = [u64; 5];

pub fn version(file: &Metadata) -> Version {
    [file.dev(), file.ino(), file.size(), file.mtime() as u64, file.mtime_nsec() as u64]
}

pub struct Kept {
    pub version: Version,
    /// Where we see it, which in a chroot is not where its process does.
    path: Vec<u8>,
    /// None while it is to be found by its path.
    pub(super) contents: Option<Contents>,
    /// The processes that were seen to map it, and where.
    users: Vec<Area<'static>>,
}

impl Kept {
    pub fn new(version: Version) -> Self {
        Self { version, path: Vec::new(), contents: None, users: Vec::new() }
    }

    /// `path` leads to it at this moment.
    pub fn add_user(&mut self, area: &Area, path: Vec<u8>, root_device: u64) {
        if self.users.iter().all(|user| user.pid != area.pid) {
            let file_id =
                area.file_id.or(Some(procfs::FileId { device: (0, 0), inode: self.version[1] }));
            self.users.push(Area { path: &[], file_id, ..*area });
        }
        if self.contents.is_some() {
            return;
        }
        self.path = path;
        // No one unmounts the root file system, and elsewhere we would never hear of a `dlclose`.
        if self.version[0] == root_device || self.path.starts_with(b"/proc/") {
            self.hold();
        }
    }

    fn hold(&mut self) -> Option<()> {
        let file = disk::open(&self.path).ok()?;
        if self.path.starts_with(b"/proc/") {
            let link = procfs::path_of(&file);
            self.path = fs::read_link(link).ok()?.into_os_string().into_encoded_bytes();
        }
        let limit = getrlimit(Resource::RLIMIT_NOFILE).map_or(0, |(soft, _)| soft);
        let is_spare = file.as_raw_fd() as u64 + SPARE_DESCRIPTORS < limit;
        self.contents = is_spare.then(|| Contents::File(file.into()));
        Some(())
    }

    pub fn is_at_its_path(&self) -> bool {
        fs::metadata(OsStr::from_bytes(&self.path)).is_ok_and(|now| version(&now) == self.version)
    }

    pub(super) fn open(&self) -> Result<Contents> {
        let contents = match &self.contents {
            Some(contents) => contents.clone(),
            // Opening whatever has taken its place could have side effects.
            None if !self.is_at_its_path() => return Err(Errno::ESTALE.into()),
            None => Contents::File(disk::open(&self.path)?.into()),
        };
        match &contents {
            Contents::File(file) if version(&file.metadata()?) != self.version => {
                Err(Errno::ESTALE.into())
            }
            _ => Ok(contents),
        }
    }

    /// Lets go of it in any case. `room` is what copies may still take.
    pub fn copy(&mut self, room: &mut u64) {
        let (size, opened) = (self.version[2], self.open());
        self.contents = None;
        if let (true, Ok(Contents::File(file))) = (size <= *room, opened)
            && let Ok(bytes) = read_at(&file, 0, size as usize)
        {
            (self.contents, *room) = (Some(Contents::Bytes(Arc::new(bytes))), *room - size);
        }
    }

    /// `pid` maps it no longer, or with None, no one does.
    pub fn remove_user(&mut self, pid: Option<u32>, room: &mut u64) {
        self.users.retain(|user| pid.is_some_and(|pid| pid != user.pid));
        if self.users.is_empty() && matches!(self.contents, Some(Contents::File(_))) {
            match self.is_at_its_path() {
                true => self.contents = None,
                false => self.copy(room),
            }
        }
    }

    /// Notices a deletion while there is still a process to get the file from.
    pub fn look_after(&mut self, room: &mut u64) {
        match &self.contents {
            None if !self.users.is_empty() && !self.is_at_its_path() => {
                match self.users.iter().find_map(locate) {
                    Some((path, _)) => self.path = path,
                    None => return self.users.clear(),
                }
                self.hold();
            }
            Some(Contents::File(file)) if file.metadata().is_ok_and(|now| now.nlink() == 0) => {
                // After a `dlclose`, only we would keep its space in use.
                let mut is_mapped = false;
                for user in &self.users {
                    procfs::executable_areas(user.pid, &mut |area| {
                        is_mapped |= area.start == user.start
                    });
                }
                if !is_mapped {
                    self.remove_user(None, room);
                }
            }
            _ => {}
        }
    }
}

/// A path at which we see the file that the process has mapped.
pub fn locate(area: &Area) -> Option<(Vec<u8>, Metadata)> {
    let in_proc = |rest: &str| procfs::path(area.pid, rest).into_bytes();
    let range = procfs::mapped_file(area.pid, area.start, area.start + area.len);
    let mut candidates = [
        (area.path.to_vec(), false),
        ([&in_proc("root"), area.path].concat(), false),
        (range.into_bytes(), true),
        (in_proc("exe"), true),
    ];
    if area.file_id.is_none() {
        // With no inode to check, trust first what is closest to the process.
        candidates.reverse();
    }
    candidates.into_iter().find_map(|(path, is_link)| {
        let name = OsStr::from_bytes(&path);
        // Opening a device could have side effects.
        let metadata = fs::metadata(name).ok().filter(Metadata::is_file)?;
        let is_same = match area.file_id {
            // Overlay file systems report another device, so only the inode is compared.
            Some(mapped) => mapped.inode == metadata.ino(),
            None if is_link => {
                let target = fs::read_link(name).ok()?.into_os_string().into_encoded_bytes();
                target.ends_with(area.path)
                    || target.ends_with(&[area.path, b" (deleted)"].concat())
            }
            None => true,
        };
        is_same.then_some((path, metadata))
    })
}
