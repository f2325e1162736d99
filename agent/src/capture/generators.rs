//! Processes that generate code, and the files in which they name it: perf maps and jitdumps.
//!
//! A perf map has no times. Its size at each flush tells the host when each line was written.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use nix::fcntl::OFlag;
use stackwire_stream::record::SideBandKind;

use crate::procfs::{self, Area};
use crate::{clock, disk, files};

/// Each found file stays open until the end, since its path may go with its process.
const MAX_FILES: usize = 64;
/// A file that is so much older than its process's first code is another process's.
const STALE_SECONDS: u64 = 3;

struct Names {
    pid: u32,
    /// As its process spells it.
    path: Vec<u8>,
    is_dump: bool,
    /// In Unix seconds.
    not_before: u64,
    /// With its id.
    file: Option<(Arc<File>, u32)>,
    size: u64,
}

#[derive(Default)]
pub struct Generators(Vec<Names>);

impl Generators {
    /// `is_new` unless the area was there before the capture began.
    pub fn notice(&mut self, area: &Area, has_file: bool, is_new: bool) {
        // A runtime announces its jitdump by mapping it.
        let (pid, is_dump) = (area.pid, area.path.ends_with(b".dump"));
        let is_generated =
            !has_file && area.path != b"[stack]" || area.path.starts_with(b"/memfd:");
        let is_known = self.0.iter().any(|names| (names.pid, names.is_dump) == (pid, is_dump));
        if (is_dump || is_generated) && !is_known && self.0.len() < MAX_FILES {
            let path = match is_dump {
                true => area.path.to_vec(),
                false => format!("/tmp/perf-{}.map", procfs::own_pid(pid)).into_bytes(),
            };
            let not_before = if is_new {
                (clock::unix() / clock::SECOND).saturating_sub(STALE_SECONDS)
            } else {
                0
            };
            self.0.push(Names { pid, path, is_dump, not_before, file: None, size: 0 });
        }
    }

    /// The next file that has grown. Forgets processes that have ended without writing one.
    pub fn next_growth(&mut self, index: &mut usize) -> Option<SideBandKind> {
        while let Some(names) = self.0.get_mut(*index) {
            if names.file.is_none() && !names.search() {
                self.0.swap_remove(*index);
                continue;
            }
            *index += 1;
            if let Some((file, id)) = &names.file
                && let Ok(now) = file.metadata()
                && std::mem::replace(&mut names.size, now.size()) < now.size()
            {
                let (pid, size, path) = (names.pid, names.size, names.path.clone().into());
                return Some(SideBandKind::CodeNames { pid, file: *id, size, path });
            }
        }
        None
    }
}

impl Names {
    /// Says whether there is a file, or may yet be one.
    fn search(&mut self) -> bool {
        let mut path = procfs::path(self.pid, "root").into_bytes();
        let is_alive = disk::open(&path).is_ok();
        if !is_alive {
            path.clear();
        }
        path.extend_from_slice(&self.path);
        // Anyone can write to /tmp, and so put a link or a pipe there.
        let file = disk::open_with(&path, OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK, 0).ok();
        let is_its_own = |file: &File| {
            file.metadata().is_ok_and(|it| it.is_file() && it.mtime() as u64 >= self.not_before)
        };
        self.file = file
            .filter(is_its_own)
            .map(Arc::new)
            .map(|file| (file.clone(), files::add_growing(file)));
        is_alive || self.file.is_some()
    }
}
