//! Follows each wait to its root: who held it up, who held that one up, and for how long each.

mod json;
#[cfg(test)]
mod tests;
mod tree;
mod wakers;
mod walk;
mod words;
mod work;

use stackwire_profile::schedule::{Interval, Task};

use super::{Focus, Stack};

pub use json::{Json, JsonLink};
pub use walk::Walk;

/// What a path ends at.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Ending {
    /// A thread's work on a CPU.
    Work,
    /// A timer that a thread had set.
    Sleep,
    /// A device, or time in an interrupt's handler.
    Device,
    /// Lost data, or one of the recording's ends.
    Gap,
    /// The scheduler kept a thread off a CPU, which had nothing more urgent to do.
    Scheduler,
    /// Threads wait for each other.
    Cycle,
    /// The path is longer than the walk may go.
    Limit,
}

/// What one link of a path was doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Doing {
    Running,
    Runnable,
    Throttled,
    Blocked,
    Locked,
    Sleeping,
    Interrupt,
    /// It had not been started yet. The next link is its parent.
    Unborn,
    Unknown,
}

#[derive(Clone)]
pub struct Link<'a> {
    /// None for an interrupt.
    pub task: Option<&'a Task>,
    /// The thread's or the handler's. It is the board's text.
    pub name: String,
    /// All the time that is owed to this link, on this path and on those that part from it later.
    pub duration_ns: u64,
    pub stack: Option<Stack>,
    pub doing: Doing,
    /// The run or wait that has the largest part in it.
    pub interval: Option<&'a Interval>,
}

#[derive(Clone)]
pub struct Path<'a> {
    /// The victim is first, and the root last. There is at least one.
    pub links: Vec<Link<'a>>,
    pub duration_ns: u64,
    pub ending: Ending,
    /// Why the root may be another.
    pub doubt: Option<String>,
}

/// Why a path's root may be another.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Doubt {
    NoSample,
    FewSamples,
    OtherWakers,
    Readers,
    TimedOut,
    LocalPacket,
    UnknownInterrupt,
}

impl Ending {
    pub fn name(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Sleep => "sleep",
            Self::Device => "device",
            Self::Gap => "gap",
            Self::Scheduler => "scheduler",
            Self::Cycle => "cycle",
            Self::Limit => "limit",
        }
    }
}

impl Doing {
    pub fn name(self) -> &'static str {
        match self {
            Self::Running => "running",
            Self::Runnable => "runnable",
            Self::Throttled => "throttled",
            Self::Blocked => "blocked",
            Self::Locked => "lock",
            Self::Sleeping => "sleeping",
            Self::Interrupt => "interrupt",
            Self::Unborn => "unborn",
            Self::Unknown => "unknown",
        }
    }
}

impl<'a> Path<'a> {
    /// The last thread. Only an interrupt can follow it.
    pub fn root(&self) -> &Link<'a> {
        self.links.iter().rfind(|link| link.task.is_some()).unwrap_or(&self.links[0])
    }
}

/// What a task's time from `from` to `to` is owed to, the largest first. Like paths are merged. Its
/// own work is a path of one link.
pub fn paths<'a>(focus: &Focus<'a>, task: &'a Task, from: u64, to: u64) -> Vec<Path<'a>> {
    let mut walk = Walk::new(focus);
    walk.add(task, from, to);
    walk.paths(0)
}

/// Only those that have a hundredth of the time or more.
pub fn main_paths<'a>(focus: &Focus<'a>, task: &'a Task, from: u64, to: u64) -> Vec<Path<'a>> {
    let mut walk = Walk::new(focus);
    walk.add(task, from, to);
    walk.paths(to.saturating_sub(from) / 100)
}
