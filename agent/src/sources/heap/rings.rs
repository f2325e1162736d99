//! Finding the rings of a job's processes, and turning their switches on.

use std::fs::File;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use stackwire_heap::message::{self, LIBRARY, MAGIC, head, switch};
use stackwire_protocol::extras;
use stackwire_protocol::message::Step;

use super::ring::{News, Ring, read_words, write_word};
use crate::failure::{Error, Result, lock};
use crate::sources::courier::{Feed, Turn};
use crate::{clock, disk, files, procfs};

/// How long a process that joins by its name gets to load the library.
const LOADING_TIME: u64 = 5 * clock::SECOND;
/// With so many batches waiting for the loop, the rest stays in the rings.
const MAX_WAITING: usize = 32;
const MAX_DATA_BYTES: u64 = 64 << 10;

pub struct Rings {
    plan: extras::Heap,
    rings: Vec<Ring>,
    /// The last reading took more than one batch.
    is_busy: bool,
    /// Each with when it joined the job.
    pub newcomers: Arc<Mutex<Vec<(u32, u64)>>>,
}

fn open_to_write(path: &[u8]) -> Result<File> {
    disk::open_with(path, OFlag::O_RDWR, 0)
}

impl Rings {
    pub fn new(plan: extras::Heap) -> Self {
        Self { plan, rings: Vec::new(), is_busy: false, newcomers: Arc::default() }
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
        self.rings.extend(Ring::claim(file, 0, capacity as usize));
        Ok(())
    }

    /// Fails with ENOEXEC if it has no library of this release, and with EADDRINUSE if it is taken.
    pub fn add_process(&mut self, pid: u32) -> Result<()> {
        let failure = |error: Error| error.during(Step::Heap(pid));
        let memory = open_to_write(procfs::path(pid, "mem").as_bytes()).map_err(failure)?;
        let (switch, base) = find_switch(pid, &memory).ok_or(failure(Errno::ENOEXEC.into()))?;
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
            let (file, base) = match open_to_write(own_file.as_bytes()) {
                Ok(file) => (file, 0),
                Err(_) => (memory.try_clone()?, base),
            };
            self.rings.extend(Ring::claim(file, base, message::SERVICE_CAPACITY));
        }
        Ok(self.turn_on(&memory, switch).ok_or(Errno::ESRCH)?)
    }
}

/// The addresses of its words, and of its ring.
fn find_switch(pid: u32, memory: &File) -> Option<(u64, u64)> {
    let (mut switch, mut shared) = (None, Vec::new());
    procfs::areas(pid, &mut |area, permissions| {
        let is_ours = area.path.windows(LIBRARY.len()).any(|part| part == LIBRARY.as_bytes());
        if permissions == b"rw-s" && area.path.starts_with(b"/dev/zero") {
            shared.push(area.start);
        } else if is_ours && permissions == b"rw-p" {
            let data = files::read_at(memory, area.start, area.len.min(MAX_DATA_BYTES) as usize);
            let place = data.unwrap_or_default().as_chunks().0.iter().position(|it| *it == MAGIC);
            // The last one counts. The page before it in the file is mapped twice.
            switch = place.map(|place| area.start + 8 * (place as u64 + 1)).or(switch);
        }
    });
    let [low, high] = read_words(memory, switch? + 4 * switch::RING as u64)?;
    let base = u64::from(high) << 32 | u64::from(low);
    shared.contains(&base).then_some((switch?, base))
}

impl Feed for Rings {
    type Item = News;

    fn read(&mut self, turn: Turn, out: &mut Vec<News>) {
        let mut newcomers = std::mem::take(&mut *lock(&self.newcomers));
        newcomers.retain(|&(pid, since)| {
            let is_early = self.add_process(pid).is_err_and(|error| error.is(Errno::ENOEXEC));
            is_early && clock::monotonic() - since < LOADING_TIME
        });
        lock(&self.newcomers).append(&mut newcomers);
        if turn.waiting < MAX_WAITING || turn.is_last {
            // A larger ring is no reason to hold more at once.
            let most = if turn.is_last { usize::MAX } else { MAX_WAITING - turn.waiting };
            self.rings.retain_mut(|ring| ring.read(most, out).is_some());
        }
        self.is_busy = out.len() > 1;
    }

    fn is_busy(&self) -> bool {
        self.is_busy
    }
}
