//! Processes that generate code, and the files in which they name it: perf maps and jitdumps.
//!
//! A perf map has no times. Its size at each flush tells the host when each line was written.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::sync::{Arc, Mutex};

use nix::fcntl::OFlag;
use stackwire_stream::record::{SideBand, SideBandKind};

use super::errands::Found;
use crate::failure::lock;
use crate::procfs::{self, Area};
use crate::{clock, disk, files, text};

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

/// Only errands touch it.
static ALL: Mutex<Vec<Names>> = Mutex::new(Vec::new());

/// `is_new` unless the area was there before the capture began.
pub fn notice(area: &Area, has_file: bool, is_new: bool) {
    // A runtime announces its jitdump by mapping it.
    let (pid, is_dump, mut all) = (area.pid, area.path.ends_with(b".dump"), lock(&ALL));
    let is_generated = !has_file && area.path != b"[stack]" || area.path.starts_with(b"/memfd:");
    let is_known = all.iter().any(|names| (names.pid, names.is_dump) == (pid, is_dump));
    if (is_dump || is_generated) && !is_known && all.len() < MAX_FILES {
        let path = match is_dump {
            true => area.path.to_vec(),
            false => ["/tmp/perf-", &text::decimal(procfs::own_pid(pid)), ".map"].concat().into(),
        };
        let now = clock::unix() / clock::SECOND;
        let not_before = if is_new { now.saturating_sub(STALE_SECONDS) } else { 0 };
        all.push(Names { pid, path, is_dump, not_before, file: None, size: 0 });
    }
}

/// Reports the files that have grown. Forgets processes that have ended without writing one.
pub fn report_growth(time: u64, found: &mut Vec<Found>) {
    let (mut all, mut index) = (lock(&ALL), 0);
    while let Some(names) = all.get_mut(index) {
        if names.file.is_none() && !names.search() {
            all.swap_remove(index);
            continue;
        }
        index += 1;
        if let Some((file, id)) = &names.file
            && let Ok(now) = file.metadata()
            && std::mem::replace(&mut names.size, now.size()) < now.size()
        {
            let (pid, size, path) = (names.pid, names.size, names.path.clone().into());
            let kind = SideBandKind::CodeNames { pid, file: *id, size, path };
            found.push(Found::New(SideBand { time, kind }));
        }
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
