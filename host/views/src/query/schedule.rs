//! What threads were doing when, for the views that draw a timeline.

use stackwire_profile::{Slice, ThreadState};

/// Empty unless the recording has scheduler events.
#[derive(Default)]
pub struct Schedule {
    /// In time order for each thread, and never overlapping. Time that is not known has no span.
    pub spans: Vec<Stay>,
    /// Longest first.
    pub worst: Vec<Stay>,
    /// The ways from an interrupt to a thread on a CPU, in time order.
    pub chains: Vec<Episode>,
    /// In a recording of a boot: the processes that took long, each after its parent.
    pub processes: Vec<Process>,
}

/// A stretch of time, with words for it.
pub type Episode = Slice<Caption>;

#[derive(Clone, Debug)]
pub struct Caption {
    pub thread: Option<u32>,
    pub text: String,
}

#[derive(Clone, Debug)]
pub struct Process {
    pub pid: u32,
    /// Its text is its name.
    pub life: Episode,
    /// How many of its ancestors are listed.
    pub depth: usize,
    /// By [`ThreadState`].
    pub time: [u64; 3],
    /// What it spent most of its life on, in words.
    pub mostly: String,
    /// The largest root of its blocks in words, if that is another thread.
    pub root: Option<String>,
    /// The largest paths of its blocks, as JSON has them.
    pub roots: serde_json::Value,
}

pub type Stay = Slice<Place>;

#[derive(Clone, Copy, Debug)]
pub struct Place {
    /// An index into the profile's threads.
    pub thread: u32,
    pub state: ThreadState,
    /// Where a running thread ran, or a runnable one queued.
    pub cpu: Option<u16>,
    /// As the kernel counts it: below 100 is real-time, and 120 is ordinary.
    pub priority: Option<i32>,
}

/// How often the same wait came up.
#[derive(Clone, Copy, Debug, Default)]
pub struct Repeats {
    pub count: u64,
    pub total_ns: u64,
}
