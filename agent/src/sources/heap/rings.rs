//! Finding the rings of a job's processes, and turning their switches on.

use std::fs::File;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use stackwire_heap::message::{self, LIBRARY, MAGIC, head, switch};
use stackwire_heap::step;
use stackwire_protocol::extras;
use stackwire_protocol::message::Step;
use stackwire_stream::record::SideBandKind;

use super::pages::Pages;
use super::ring::{News, Ring, read_words, write_word};
use crate::failure::{Error, Result, lock};
use crate::sources::courier::{Feed, Turn};
use crate::{clock, disk, files, procfs};

/// How long a process that joins by its name, or starts another program, gets to load the library.
pub const LOADING_TIME: u64 = 5 * clock::SECOND;
/// With so many batches waiting for the loop, the rest stays in the rings.
const MAX_WAITING: usize = 32;
const MAX_DATA_BYTES: u64 = 64 << 10;
/// After so many more rings, those that no process uses any more are let go.
const SWEEP_STEP: usize = 16;

/// What the loop leaves to the courier, because it may block.
#[derive(Clone, Copy)]
pub enum Request {
    Attach { pid: u32, since: u64, due: u64 },
    Watch { pid: u32, address: u64, size: u64, is_inherited: bool },
}

pub struct Rings {
    plan: extras::Heap,
    /// Each with the inode of a service's shared memory, or with 0 if it is a command's.
    rings: Vec<(Ring, u64)>,
    next_sweep: usize,
    pages: Pages,
    /// The last reading took more than one batch.
    is_busy: bool,
    pub requests: Arc<Mutex<Vec<Request>>>,
}

fn open_to_write(path: &[u8]) -> Result<File> {
    disk::open_with(path, OFlag::O_RDWR, 0)
}

impl Rings {
    pub fn new(plan: extras::Heap) -> Self {
        let (rings, pages, requests) = Default::default();
        Self { plan, rings, next_sweep: SWEEP_STEP, pages, is_busy: false, requests }
    }

    fn turn_on(&self, file: &File, at: u64) -> Option<()> {
        write_word(file, at, switch::SESSION, std::process::id())?;
        write_word(file, at, switch::STACK_SIZE, self.plan.stack_size)?;
        write_word(file, at, switch::INTERVAL, self.plan.interval)
    }

    pub fn add_commands(&mut self, path: &[u8]) -> Result<()> {
        let file = open_to_write(path)?;
        self.turn_on(&file, 0).ok_or(Errno::EIO)?;
        let capacity = read_words::<{ head::WORDS }>(&file, 0).ok_or(Errno::EIO)?[head::CAPACITY];
        self.rings.extend(Ring::claim(file, 0, capacity as usize).map(|ring| (ring, 0)));
        Ok(())
    }

    /// Fails with ENOEXEC if it has no library of this release, and with EADDRINUSE if it is taken.
    pub fn add_process(&mut self, pid: u32) -> Result<()> {
        let failure = |error: Error| error.during(Step::Heap(pid));
        let memory = open_to_write(procfs::path(pid, "mem").as_bytes()).map_err(failure)?;
        let (switch, base, inode) =
            find_switch(pid, &memory).ok_or(failure(Errno::ENOEXEC.into()))?;
        let words = read_words::<{ switch::WORDS }>(&memory, base).ok_or(Errno::ESRCH)?;
        // Processes that were forked from each other share one ring.
        let owner = words[switch::SESSION];
        if owner != std::process::id() {
            if procfs::comm(owner) == b"stackwire-agent" && procfs::is_alive(owner) {
                return Err(failure(Errno::EADDRINUSE.into()));
            }
            let end = base + message::ring_bytes(message::SERVICE_CAPACITY) as u64;
            let end = end.next_multiple_of(crate::ring::page_size() as u64);
            let own_file = procfs::mapped_file(pid, base, end);
            // That outlasts the process, but it takes root and a kernel that has it.
            let (file, at) = match open_to_write(own_file.as_bytes()) {
                Ok(file) => (file, 0),
                Err(_) => (memory.try_clone()?, base),
            };
            self.rings
                .extend(Ring::claim(file, at, message::SERVICE_CAPACITY).map(|ring| (ring, inode)));
        }
        Ok(self.turn_on(&memory, switch).ok_or(Errno::ESRCH)?)
    }

    fn serve(&mut self, request: Request, out: &mut Vec<News>) {
        let now = clock::monotonic();
        let again = match request {
            Request::Watch { pid, address, size, is_inherited } => {
                return self.pages.watch(pid, address, size, is_inherited);
            }
            Request::Attach { due, .. } if now < due => request,
            Request::Attach { pid, since, .. } => match self.add_process(pid) {
                Ok(()) => {
                    let note = SideBandKind::heap_step((pid, pid), step::ATTACHED, 0, 0);
                    return out.push(News::Note(clock::monotonic(), note));
                }
                Err(error) if error.is(Errno::ENOEXEC) && now - since < LOADING_TIME => {
                    Request::Attach { pid, since, due: now + (now - since) / 2 }
                }
                Err(_) => return,
            },
        };
        lock(&self.requests).push(again);
    }

    /// The inodes that any process has mapped and shares, if a sweep is due.
    fn used_inodes(&mut self) -> Option<Vec<u64>> {
        (self.rings.len() >= self.next_sweep).then_some(())?;
        let mut used = vec![0];
        for pid in procfs::processes() {
            procfs::areas(pid, &mut |area, permissions| {
                used.extend((permissions == b"rw-s").then(|| inode(&area)))
            });
        }
        Some(used)
    }
}

fn inode(area: &procfs::Area) -> u64 {
    area.file_id.map_or(0, |it| it.inode)
}

/// The addresses of its words and of its ring, and the ring's inode.
fn find_switch(pid: u32, memory: &File) -> Option<(u64, u64, u64)> {
    let (mut switch, mut shared) = (None, Vec::new());
    procfs::areas(pid, &mut |area, permissions| {
        let is_ours = area.path.windows(LIBRARY.len()).any(|part| part == LIBRARY.as_bytes());
        if permissions == b"rw-s" && area.path.starts_with(b"/dev/zero") {
            shared.push((area.start, inode(&area)));
        } else if is_ours && permissions == b"rw-p" {
            let data = files::read_at(memory, area.start, area.len.min(MAX_DATA_BYTES) as usize);
            let place = data.unwrap_or_default().as_chunks().0.iter().position(|it| *it == MAGIC);
            // The last one counts. The page before it in the file is mapped twice.
            switch = place.map(|place| area.start + 8 * (place as u64 + 1)).or(switch);
        }
    });
    let [low, high] = read_words(memory, switch? + 4 * switch::RING as u64)?;
    let base = u64::from(high) << 32 | u64::from(low);
    Some((switch?, base, shared.iter().find(|it| it.0 == base)?.1))
}

impl Feed for Rings {
    type Item = News;

    fn read(&mut self, turn: Turn, out: &mut Vec<News>) {
        let requests = std::mem::take(&mut *lock(&self.requests));
        requests.into_iter().for_each(|request| self.serve(request, out));
        let notes = out.len();
        if turn.waiting < MAX_WAITING || turn.is_last {
            // A larger ring is no reason to hold more at once.
            let most = if turn.is_last { usize::MAX } else { MAX_WAITING - turn.waiting };
            let used = self.used_inodes();
            self.rings.retain_mut(|(ring, inode)| {
                ring.read(most, out).is_some() && used.as_ref().is_none_or(|it| it.contains(inode))
            });
            if used.is_some() {
                self.next_sweep = self.rings.len() + SWEEP_STEP;
            }
        }
        self.is_busy = out.len() > notes + 1;
        if !self.is_busy {
            self.pages.read(&mut |time, note| out.push(News::Note(time, note)));
        }
    }

    fn is_busy(&self) -> bool {
        self.is_busy
    }
}
