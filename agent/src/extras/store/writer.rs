//! Writing a spool in few large pieces, and keeping it within its size.

use std::collections::VecDeque;
use std::sync::PoisonError;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use nix::errno::Errno;
use stackwire_protocol::extras::Spool;
use stackwire_stream::spool::{self, End, Entry};

use super::{BACKLOG, Folder, IS_DUE, PART_ROOM, QUEUE};
use crate::failure::{Result, lock};
use crate::{clock, files};

pub const WAKE_BYTES: usize = 32 << 10;
const WRITE_BYTES: usize = 512 << 10;
/// A power cut costs this much at most, and the second in which the drain gathers its batch.
const DISK_INTERVAL: u64 = 5 * clock::SECOND;
/// What a file takes at least, and in steps of.
const BLOCK: u64 = 4096;
/// Copies of binaries take at most this share.
const FILES_SHARE: u64 = 4;

pub struct Writer {
    home: Folder<'static>,
    store: Folder<'static>,
    interval: u64,
    /// What the parts and the copies may take, and what they do.
    limit: u64,
    copied: u64,
    /// Each with its number and its size. The last one is being written.
    parts: VecDeque<(u32, u64)>,
    next_part: u32,
    pending: Vec<u8>,
    /// Chunks build on each other, so after a failed write the rest of the part is of no use.
    is_broken: bool,
    errno: i32,
    /// The job's files that have no copy yet, and all that were tried.
    wanted: Vec<u32>,
    tried: Vec<u32>,
}

impl Writer {
    pub fn new(spool: &Spool, home: Folder<'static>, store: Option<Folder<'static>>) -> Self {
        let small_files = (spool.header.len() as u64).next_multiple_of(BLOCK) + 6 * BLOCK;
        Self {
            home,
            store: store.unwrap_or(home),
            interval: if store.is_some() { DISK_INTERVAL } else { clock::SECOND },
            limit: spool.max_bytes.saturating_sub(small_files),
            copied: 0,
            parts: VecDeque::new(),
            next_part: 0,
            pending: Vec::new(),
            is_broken: false,
            errno: 0,
            wanted: Vec::new(),
            tried: Vec::new(),
        }
    }

    pub fn run(mut self) {
        let mut next_write = clock::monotonic() + self.interval;
        let end = loop {
            let (entries, end) = self.wait(next_write);
            entries.iter().for_each(|entry| self.add(entry));
            if end.is_some() || clock::monotonic() >= next_write {
                self.write();
                self.copy_files();
                next_write = clock::monotonic() + self.interval;
            }
            if let Some(end) = end {
                break end;
            }
        };
        let mut bytes = Vec::new();
        Entry::End(End { parts: self.next_part, errno: self.errno, ..end }).write(&mut bytes);
        // A reboot takes one of the two, and a failing card the other.
        let _ = self.store.append(spool::END, &bytes);
        if self.home.0 != self.store.0 {
            let _ = self.home.append(spool::END, &bytes);
        }
    }

    fn wait(&mut self, until: u64) -> (Vec<Entry>, Option<End>) {
        let mut queue = lock(&QUEUE);
        if queue.as_ref().is_some_and(|it| !it.is_closed) && BACKLOG.load(Relaxed) <= WAKE_BYTES {
            let time = Duration::from_millis(clock::ms_until(until).into());
            queue = IS_DUE.wait_timeout(queue, time).unwrap_or_else(PoisonError::into_inner).0;
        }
        let queue = queue.get_or_insert_default();
        BACKLOG.store(0, Relaxed);
        self.wanted.append(&mut queue.files);
        (std::mem::take(&mut queue.entries), queue.is_closed.then_some(queue.end))
    }

    fn add(&mut self, entry: &Entry) {
        if let Entry::Start { .. } = entry {
            self.write();
            self.parts.push_back((self.next_part, 0));
            (self.next_part, self.is_broken) = (self.next_part + 1, false);
        }
        if !self.is_broken {
            entry.write(&mut self.pending);
        }
        if self.pending.len() >= WRITE_BYTES.min(self.limit as usize / 8) {
            self.write();
        }
    }

    /// Lets the oldest parts go until `bytes` more fit.
    fn make_room(&mut self, bytes: usize) -> Result<()> {
        loop {
            let parts: u64 = self.parts.iter().map(|part| part.1.next_multiple_of(BLOCK)).sum();
            let fits = self.copied + parts + bytes as u64 + BLOCK <= self.limit;
            if fits && self.store.has_room_for(bytes) {
                return Ok(());
            } else if self.parts.len() < 2 {
                return Err(Errno::ENOSPC.into());
            }
            let oldest = self.parts.pop_front().unwrap_or_default().0;
            self.store.delete(&format!("{}{oldest}", spool::PART));
        }
    }

    fn write(&mut self) {
        let bytes = std::mem::take(&mut self.pending);
        if bytes.is_empty() || self.parts.is_empty() {
            return;
        }
        let name = format!("{}{}", spool::PART, self.next_part - 1);
        let written = self.make_room(bytes.len()).and_then(|()| {
            self.parts.back_mut().into_iter().for_each(|part| part.1 += bytes.len() as u64);
            self.store.append(&name, &bytes)
        });
        if let Err(error) = written {
            (self.errno, self.is_broken) = (error.0.errno, true);
            self.parts.pop_back_if(|part| part.1 == 0);
            PART_ROOM.store(0, Relaxed);
        }
    }

    fn copy_files(&mut self) {
        for id in std::mem::take(&mut self.wanted).into_iter().chain(files::replaced()) {
            if !self.tried.contains(&id) {
                self.tried.push(id);
                let name = format!("{}{id}", spool::FILE);
                if self.copy(id, &name).is_err() {
                    self.store.delete(&name);
                }
            }
        }
    }

    fn copy(&mut self, id: u32, name: &str) -> Result<()> {
        let size = files::size(id)?;
        if size == 0 || self.copied + size > self.limit / FILES_SHARE {
            return Ok(());
        }
        self.make_room(size as usize)?;
        for offset in (0..size).step_by(WRITE_BYTES) {
            let len = WRITE_BYTES.min((size - offset) as usize);
            self.store.append(name, &files::read(id, offset, len)?)?;
        }
        self.copied += size.next_multiple_of(BLOCK);
        Ok(())
    }
}
