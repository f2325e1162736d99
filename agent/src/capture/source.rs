//! What the loop asks of a source. [`crate::sources`] lists them.

use std::fs::File;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use nix::poll::{PollFd, PollFlags};
use stackwire_protocol::message::{Job, Plan};
use stackwire_stream::record::{Sample, SideBand};

use super::stream::Stream;
use crate::failure::Result;

/// Its methods run on the loop's thread, and so must never wait for the job or the link.
pub trait Source: Send {
    /// In each phase, the sources take their turns in the order of their list.
    fn turn(&mut self, _: Phase, _: &mut Stream) {}

    /// Says what is to wake the loop.
    fn listen<'a>(&'a self, _: &mut Bells<'a>) {}

    /// Sees another source's sample, and says whether that goes on its way.
    fn see_sample(&mut self, _: &mut Sample, _: Origin, _: &mut Stream) -> bool {
        true
    }

    /// Sees another source's record at once, though it may be written only after an errand.
    fn see_side_band(&mut self, _: &SideBand, _: &mut Stream) {}

    /// For the one source, if any, that cannot wait on descriptors. It sleeps in the loop's place.
    fn wait(&mut self, _stop: &File, _: &mut Stream) -> Option<Wake> {
        None
    }
}

/// None if the capture does not need that source.
pub type Opened = Result<Option<Box<dyn Source>>>;

pub fn opened(source: impl Source + 'static) -> Opened {
    Ok(Some(Box::new(source)))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    /// Time to report what is there already.
    Start,
    /// The loop is about to run on this thread. See [`Setup::shifts`].
    Shift,
    /// The two sides of the moment at which recording begins, after any delay.
    BeforeBegin,
    Begin,
    /// Time to take what other threads have read. Its mappings are known once the rings are read.
    Gather,
    /// Time to write all that there is.
    Read,
    /// Recording ends. It comes between the last `Gather` and the last `Read`.
    Stop,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    /// The sampler has just dumped a stack of the job's, which may need more than its dump.
    Sampler,
    Other,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Wake {
    Work,
    Stop,
    /// The loop goes on in another shift.
    Relieve,
}

pub struct Bells<'a> {
    pub files: Vec<PollFd<'a>>,
    /// By the monotonic clock.
    pub deadline: u64,
}

impl<'a> Bells<'a> {
    pub fn ring_on(&mut self, file: BorrowedFd<'a>) {
        self.files.push(PollFd::new(file, PollFlags::POLLIN));
    }

    pub fn ring_at(&mut self, time: u64) {
        self.deadline = self.deadline.min(time);
    }
}

/// The loop, until it is stopped or relieved.
pub type Shift<'a> = &'a mut (dyn FnMut() -> Wake + Send);

/// What the sources are opened for. The fields after `command` are theirs to set.
pub struct Setup {
    pub job: Job,
    pub plan: Arc<Plan>,
    pub command: Option<u32>,
    pub has_sampler: bool,
    /// What each CPU's ring got.
    pub ring_bytes: u32,
    /// When to begin, by the monotonic clock.
    pub begins_at: u64,
    /// Runs the loop until it is stopped. The usual way is one shift on the capture's own thread.
    pub shifts: fn(Shift),
}

impl Setup {
    pub fn new(job: Job, plan: Plan, command: Option<u32>) -> Self {
        let (plan, shifts) = (plan.into(), |shift: Shift| _ = shift());
        Self { job, plan, command, has_sampler: false, ring_bytes: 0, begins_at: 0, shifts }
    }
}
