//! The things that a reader can pick, by names that fit in the page's address.

use serde::{Deserialize, Serialize};
use stackwire_profile::Profile;
use stackwire_profile::schedule::{Interval, Task};
use stackwire_views::query::selection::Owner;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Item(pub Kind, pub u32, pub u64);

/// Each says what the item's two numbers are. One that is not named is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    /// Its place among the findings.
    Finding,
    /// The same, and its place among that one's occasions.
    Occasion,
    /// Its name, and its number among those of that name.
    Span,
    /// A task, and an index into its runs and waits.
    Interval,
    /// A task.
    Process,
    /// A series, and an index into its samples.
    Sample,
    /// An index into their table, like the next.
    Instant,
    Gap,
    /// A track, and an index into its points.
    Reading,
    /// The second is a moment.
    Heap,
}

impl Item {
    /// Both must be the profile's own.
    pub fn of_interval(profile: &Profile, task: &Task, interval: &Interval) -> Self {
        let index = profile.history().and_then(|it| it.tasks.element_offset(task));
        Self(
            Kind::Interval,
            index.unwrap_or(0) as u32,
            task.intervals.element_offset(interval).unwrap_or(0) as u64,
        )
    }
}

/// A thread by its tid, or else one of the two kinds of interrupt.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Lane(i64);

impl Lane {
    /// From here on, a tid is made up, for threads that share a row. The kernel's are below 2²².
    pub const FIRST_CROWD: u32 = 1 << 30;

    pub fn of(profile: &Profile, owner: Owner) -> Self {
        match owner {
            Owner::Thread(index) => Self::of_tid(profile.threads[index as usize].tid),
            Owner::Irq => Self(-1),
            Owner::Softirq => Self(-2),
        }
    }

    pub fn of_tid(tid: u32) -> Self {
        Self(tid.into())
    }

    /// What follows its name.
    pub fn note(self) -> String {
        match self.tid() {
            None | Some(u32::MAX) => String::new(),
            Some(Self::FIRST_CROWD..) => "others".into(),
            Some(tid) => tid.to_string(),
        }
    }

    pub fn tid(self) -> Option<u32> {
        self.0.try_into().ok()
    }
}
