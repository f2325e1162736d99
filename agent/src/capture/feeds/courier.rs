//! A thread that keeps reading something of the job's, which may block, and a box for what it reads.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Mutex};

use nix::poll::{PollFd, PollFlags, poll};

use crate::failure::{Result, lock};
use crate::{clock, command, sys};

const STACK_BYTES: usize = 64 << 10;
/// Between readings, and the same while a source is busy.
const INTERVALS_MS: [u16; 2] = [10, 1];
/// How long the end waits for the last reading.
const PATIENCE: u64 = 2 * clock::SECOND;

/// The state of things for one reading.
#[derive(Clone, Copy)]
pub struct Round {
    /// What to add to the monotonic clock to get the samples' time.
    pub clock_offset: u64,
    /// How many items the drain has yet to take.
    pub waiting: usize,
    pub is_last: bool,
}

pub trait Source: Send + 'static {
    type Item: Send + 'static;

    fn read(&mut self, round: Round, out: &mut Vec<Self::Item>);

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
}

impl<T: Send + 'static> Courier<T> {
    pub fn start(source: impl Source<Item = T>) -> Result<Self> {
        let shared =
            Arc::new(Mutex::new(Shared { items: Vec::new(), clock_offset: None, is_over: false }));
        let ((stop, running), theirs) = (command::pipe()?, shared.clone());
        sys::Thread::spawn(STACK_BYTES, move || {
            run(source, &stop, &theirs);
            lock(&theirs).is_over = true;
        })?;
        Ok(Self { shared, running: Some(running) })
    }

    /// With `is_last`, it ends the thread first.
    pub fn take(&mut self, clock_offset: u64, is_last: bool) -> Vec<T> {
        lock(&self.shared).clock_offset = Some(clock_offset);
        if self.running.take_if(|_| is_last).is_some() {
            let deadline = clock::monotonic() + PATIENCE;
            while !lock(&self.shared).is_over && clock::monotonic() < deadline {
                clock::sleep_ms(1);
            }
        }
        std::mem::take(&mut lock(&self.shared).items)
    }
}

fn run<S: Source>(mut source: S, stop: &File, shared: &Mutex<Shared<S::Item>>) {
    loop {
        let clock_offset = lock(shared).clock_offset;
        let bells =
            [stop.as_fd()].into_iter().chain(source.bell().filter(|_| clock_offset.is_some()));
        let mut bells = Vec::from_iter(bells.map(|bell| PollFd::new(bell, PollFlags::POLLIN)));
        let _ = poll(&mut bells, INTERVALS_MS[usize::from(source.is_busy())]);
        let is_last = bells[0].any() != Some(false);
        let state = lock(shared);
        let (clock_offset, waiting, mut fresh) =
            (state.clock_offset, state.items.len(), Vec::new());
        drop(state);
        if let Some(clock_offset) = clock_offset {
            source.read(Round { clock_offset, waiting, is_last }, &mut fresh);
            lock(shared).items.append(&mut fresh);
        }
        if is_last {
            return;
        }
    }
}
