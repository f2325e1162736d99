//! One run, wait or span, told for a reader who has clicked on it.

use stackwire_profile::ThreadState;
use stackwire_profile::schedule::{Interval, Task};

use super::explain::{Explained, Stack};
use super::roots::{Path, main_paths};
use super::{Focus, groups, text, throttling, worst};
use crate::query::schedule::Repeats;

/// All of its text is printable.
#[derive(Default)]
pub struct Story<'a> {
    pub sentences: Vec<String>,
    /// Where it was, if no path says so.
    pub stack: Option<Stack>,
    /// What its time is owed to. The first is the one that matters.
    pub paths: Vec<Path<'a>>,
}

impl<'a> Focus<'a> {
    /// As in "audio (412, RT 50) was blocked for 3.1 ms".
    pub fn heading(&self, task: &Task, interval: &Interval) -> String {
        let is_throttled = throttling::of(self.history, task, interval).is_some();
        text::heading(task, interval, is_throttled)
    }

    pub fn story(&self, task: &'a Task, interval: &'a Interval) -> Story<'a> {
        if interval.state == ThreadState::Running {
            let paths = main_paths(self, task, interval.from_ns, interval.to_ns);
            return Story { paths, ..Story::default() };
        }
        let wait = Explained::new(self, task, interval);
        Story { sentences: text::notes(self.profile, &wait), stack: wait.stack, paths: wait.roots }
    }

    /// The worst wait of each kind, as `sched` lists them.
    pub fn worst_waits(&self) -> Vec<(&'a Task, &'a Interval, Repeats)> {
        groups::group(self, &worst::choose(self).1)
    }
}
