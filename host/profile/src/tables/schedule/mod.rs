//! The scheduler's history: each thread's runs and waits, and each CPU's interrupts.

mod arrival;
mod bridges;
mod chains;
mod events;
mod interrupts;
mod replay;

use std::collections::BTreeMap;

pub use bridges::{Bridge, BridgeBuilder, MARGIN_PAGES, Pier};
pub use chains::{Chain, Link, Step};
pub use interrupts::Interrupts;

use crate::blocking::Reading;
use crate::{Profile, Sample, Slice, ThreadState, between};

impl Profile {
    /// None unless the recording has every switch of the CPUs that it covers. It is worked out
    /// when it is first asked for, so the profile must be finished.
    pub fn history(&self) -> Option<&History> {
        self.slices.history.get_or_init(|| History::new(self)).as_ref()
    }
}

#[derive(Default)]
pub struct History {
    pub tasks: Vec<Task>,
    /// For each CPU, what ran on it in time order: a task, and an index into its intervals.
    pub runs: BTreeMap<u16, Vec<(usize, usize)>>,
    pub interrupts: Interrupts,
    pub chains: Vec<Chain>,
}

/// One life of a thread.
#[derive(Default)]
pub struct Task {
    pub tid: u32,
    pub pid: Option<u32>,
    /// Its last name.
    pub comm: Vec<u8>,
    /// Its entries among the profile's threads.
    pub names: Vec<u32>,
    pub is_of_job: bool,
    /// The task that started it, if that was seen.
    pub parent: Option<usize>,
    pub has_exited: bool,
    pub has_user_stacks: bool,
    /// In time order, like the next two.
    pub intervals: Vec<Interval>,
    /// Indexes into the profile's samples.
    pub cpu_samples: Vec<usize>,
    pub migrations: Vec<(u64, u16)>,
    open: Option<Interval>,
    early_wakeup: Option<Wakeup>,
}

pub type Interval = Slice<Activity>;

#[derive(Clone, Copy)]
pub struct Activity {
    pub state: ThreadState,
    /// Where it ran, or where its wait began.
    pub cpu: u16,
    /// For a run, the one that it ended with.
    pub priority: i32,
    pub first_priority: i32,
    /// The sample of the switch that began the wait, or that ended the run.
    pub switch: Option<usize>,
    /// A reading of the census from during the wait, or from the block just before it.
    pub reading: Option<usize>,
    /// What ended a block, which is also what began the wait for a CPU after it.
    pub wakeup: Option<Wakeup>,
    /// How much of a wait came after the thread was switched in, because interrupts held it up.
    pub after_switch_ns: u64,
    pub is_uninterruptible: bool,
    pub ending: IntervalEnd,
}

#[derive(Clone, Copy)]
pub struct Wakeup {
    pub sample: usize,
    pub time: u64,
    /// None for an interrupt.
    pub by: Option<usize>,
    /// What led up to it, as an index into the chains.
    pub chain: Option<usize>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum IntervalEnd {
    Seen,
    /// It went on after the recording stopped.
    Unfinished,
    Lost,
}

impl History {
    /// The life of a thread that touches a window.
    pub fn task_during(&self, tid: u32, from: u64, to: u64) -> Option<&Task> {
        self.tasks.iter().find(|task| task.tid == tid && !task.between(from, to).is_empty())
    }
}

impl Task {
    pub fn name(&self) -> String {
        crate::text::lossless(&self.comm)
    }

    /// The intervals that touch a window.
    pub fn between(&self, from: u64, to: u64) -> &[Interval] {
        between(&self.intervals, from, to)
    }
}

impl Activity {
    /// Whether a wait was already under way when the recording began, or resumed.
    pub fn began_earlier(&self) -> bool {
        self.switch.is_none() && (self.state == ThreadState::Blocked || self.wakeup.is_none())
    }

    /// Whether a wait lasted longer than the recording shows.
    pub fn is_open_ended(&self) -> bool {
        self.ending == IntervalEnd::Unfinished || self.began_earlier()
    }

    pub fn reading<'a>(&self, profile: &'a Profile) -> Option<&'a Reading> {
        Some(&profile.calls.census[self.reading?])
    }

    /// The sample with the stack of a wait, or of a run's end.
    pub fn departure<'a>(&self, profile: &'a Profile) -> Option<&'a Sample> {
        let switch = self.switch.map(|index| &profile.samples[index]);
        let read = self.reading(profile).map(|reading| &reading.sample);
        switch.filter(|it| it.end != crate::End::NoRegisters).or(read).or(switch)
    }
}
