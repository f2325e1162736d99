//! A thread that keeps reading something of the job's, which may block, and a box for what it reads.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use nix::poll::{PollFd, PollFlags, poll};

use crate::capture::source::Bells;
use crate::capture::stream::Stream;
use crate::failure::{Result, lock};
use crate::{clock, disk, sys};

/// How often the loop should come for what has been read.
pub const INTERVAL: u64 = 20 * clock::MILLISECOND;
const STACK_BYTES: usize = 64 << 10;
/// Between readings, and the same while a feed is busy.
const INTERVALS_MS: [u16; 2] = [10, 1];
/// How long the end waits for the last reading.
const PATIENCE: u64 = 2 * clock::SECOND;

/// The state of things for one reading.
#[derive(Clone, Copy)]
pub struct Turn {
    /// What to add to the monotonic clock to get the samples' time.
    pub clock_offset: u64,
    /// How many items the loop has yet to take.
    pub waiting: usize,
    pub is_last: bool,
}

pub trait Feed: Send + 'static {
    type Item: Send + 'static;

    fn read(&mut self, turn: Turn, out: &mut Vec<Self::Item>);

    fn is_busy(&self) -> bool {
        false
    }

    /// What calls for a reading before its time.
    fn bell(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

struct Shared<T> {
    items: Vec<T>,
    /// Nothing is read until it is known.
    clock_offset: Option<u64>,
    is_over: bool,
}

pub struct Courier<T> {
    shared: Arc<Mutex<Shared<T>>>,
    /// Closing it tells the thread to take a last reading.
    running: Option<File>,
    /// What the last gathering has brought.
    pub gathered: Vec<T>,
}

impl<T: Send + 'static> Courier<T> {
    pub fn start(feed: impl Feed<Item = T>) -> Result<Self> {
        let shared =
            Arc::new(Mutex::new(Shared { items: Vec::new(), clock_offset: None, is_over: false }));
        let ((stop, running), theirs) = (disk::pipe()?, shared.clone());
        sys::Thread::spawn(STACK_BYTES, move || {
            run(feed, &stop, &theirs);
            lock(&theirs).is_over = true;
        })?;
        Ok(Self { shared, running: Some(running), gathered: Vec::new() })
    }

    pub fn listen(&self, bells: &mut Bells) {
        bells.ring_at(clock::monotonic() + INTERVAL);
    }

    /// The last time, it ends the thread first.
    pub fn gather(&mut self, stream: &Stream) {
        lock(&self.shared).clock_offset = Some(stream.clock_offset);
        if self.running.take_if(|_| stream.is_over).is_some() {
            let deadline = clock::monotonic() + PATIENCE;
            while !lock(&self.shared).is_over && clock::monotonic() < deadline {
                clock::sleep_ms(1);
            }
        }
        self.gathered = std::mem::take(&mut lock(&self.shared).items);
    }
}

fn run<F: Feed>(mut feed: F, stop: &File, shared: &Mutex<Shared<F::Item>>) {
    loop {
        let clock_offset = lock(shared).clock_offset;
        let bells =
            [stop.as_fd()].into_iter().chain(feed.bell().filter(|_| clock_offset.is_some()));
        let mut bells = Vec::from_iter(bells.map(|bell| PollFd::new(bell, PollFlags::POLLIN)));
        let _ = poll(&mut bells, INTERVALS_MS[usize::from(feed.is_busy())]);
        let is_last = bells[0].any() != Some(false);
        let state = lock(shared);
        let (clock_offset, waiting, mut fresh) =
            (state.clock_offset, state.items.len(), Vec::new());
        drop(state);
        if let Some(clock_offset) = clock_offset {
            feed.read(Turn { clock_offset, waiting, is_last }, &mut fresh);
            lock(shared).items.append(&mut fresh);
        }
        if is_last {
            return;
        }
    }
}
