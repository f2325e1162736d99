//! The scheduler's part in `explain`: deadlocks, and one wait of each story.

use stackwire_profile::schedule::{Interval, Task};

use super::explain::own_stack;
use super::{Focus, Stack, groups, locks, throttling, worst};
use crate::query::schedule::Repeats;

pub struct Notable<'a> {
    pub task: &'a Task,
    /// The longest of its kind.
    pub wait: &'a Interval,
    pub repeats: Repeats,
    pub is_for_lock: bool,
    /// Why the scheduler kept it off an idle CPU, if it did.
    pub throttling: Option<&'static str>,
}

impl<'a> Focus<'a> {
    pub fn notable_waits(&self) -> Vec<Notable<'a>> {
        let describe = |(task, wait, repeats)| Notable {
            task,
            wait,
            repeats,
            is_for_lock: self.verdicts().is_for_lock(task, wait) == Some(true),
            throttling: throttling::of(self.history, task, wait).map(|it| it.0.reason()),
        };
        groups::group(self, &worst::choose(self).1).into_iter().map(describe).collect()
    }

    /// Each thread of each, with its wait.
    pub fn deadlocks(&self) -> Vec<Vec<(&'a Task, &'a Interval)>> {
        let links = |cycle: Vec<locks::hangs::Link<'a>>| {
            cycle.into_iter().map(|it| (it.task, it.wait)).collect()
        };
        locks::deadlocks(self).into_iter().map(links).collect()
    }

    pub fn stack_of(&self, task: &Task, wait: &Interval) -> Option<Stack> {
        own_stack(self.profile, task, wait)
    }

    pub fn chosen_tasks(&self) -> Vec<&'a Task> {
        self.tasks().collect()
    }
}
