//! Which waits are worth a look.
//!
//! Any wait for a CPU is. Most blocking is a thread with nothing to do, and the longest blocks are
//! the idlest. So a block counts only if it is for a lock or a disk, or breaks the thread's habit.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use stackwire_profile::{Profile, StackId};

use super::Focus;
use super::totals::ORDINARY;
use stackwire_profile::ThreadState;
use stackwire_profile::schedule::{Interval, IntervalEnd, Task};

/// A thread has a habit once it has blocked in one place this often.
const HABIT: usize = 8;
/// Parts of the names of functions that take a lock, in C libraries, Rust and the kernel.
const LOCKS: &str = "mutex_lock mutex_timedlock mutex_clocklock lll_lock_wait pthread_rwlock_ \
    futex_lock_pi rt_mutex rtlock rwsem_down flock Mutex::lock Mutex<T>::lock RwLock mutex::lock";

/// Which waits were considered.
#[derive(Clone, Copy, PartialEq)]
pub enum Choice {
    Every,
    Suspicious,
    SuspiciousOfRealTime,
}

type Place = (StackId, StackId);

/// Where a thread usually blocks.
pub struct Habit {
    place: Place,
    first: u64,
    /// None if those blocks are not of much the same length.
    usual_length: Option<u64>,
}

/// Longest first.
pub fn choose<'a>(focus: &Focus<'a>) -> (Choice, Vec<(&'a Task, &'a Interval)>) {
    let mut locks = FxHashMap::default();
    let mut waits = Vec::new();
    for task in focus.tasks() {
        let habit = Habit::of(focus.profile, task);
        for (wait, _) in focus.intervals(task) {
            let counts = match wait.state {
                _ if wait.ending == IntervalEnd::Lost => false,
                ThreadState::Running => false,
                ThreadState::Runnable => true,
                ThreadState::Blocked if focus.everything => true,
                ThreadState::Blocked => {
                    let place = place(focus.profile, wait);
                    // Old kernels' idle workers are uninterruptible too.
                    wait.is_uninterruptible && task.has_user_stacks
                        || habit.as_ref().is_some_and(|habit| habit.is_broken(focus.profile, wait))
                        || *locks.entry(place).or_insert_with(|| is_for_lock(focus.profile, wait))
                }
            };
            waits.extend(counts.then_some((task, wait)));
        }
    }
    let is_urgent =
        |(task, wait): &(&Task, &Interval)| task.has_user_stacks && wait.priority < ORDINARY;
    let choice = if focus.everything {
        Choice::Every
    } else if !focus.names_threads && waits.iter().any(is_urgent) {
        waits.retain(is_urgent);
        Choice::SuspiciousOfRealTime
    } else {
        Choice::Suspicious
    };
    waits.sort_by_key(|(task, wait)| (Reverse(wait.length()), wait.from_ns, task.tid));
    (choice, waits)
}

fn place(profile: &Profile, wait: &Interval) -> Place {
    let switch = wait.switch.map(|index| &profile.samples[index]);
    switch.map(|switch| (switch.kernel_stack, switch.user_stack)).unwrap_or_default()
}

/// The names of the functions that a wait is in.
pub fn functions<'a>(profile: &'a Profile, wait: &Interval) -> impl Iterator<Item = &'a str> {
    let (kernel, user) = place(profile, wait);
    let frames = profile.stacks.frames(kernel).chain(profile.stacks.frames(user));
    frames.filter_map(|frame| frame.symbol.function.as_deref())
}

pub fn is_for_lock(profile: &Profile, wait: &Interval) -> bool {
    functions(profile, wait).any(|name| LOCKS.split(' ').any(|lock| name.contains(lock)))
}

impl Habit {
    pub fn of(profile: &Profile, task: &Task) -> Option<Self> {
        let mut by_place: FxHashMap<Place, (u64, Vec<u64>)> = FxHashMap::default();
        for wait in task.intervals.iter().filter(|wait| wait.state == ThreadState::Blocked) {
            let (_, lengths) =
                by_place.entry(place(profile, wait)).or_insert((wait.from_ns, vec![]));
            lengths.push(wait.length());
        }
        let commonest = by_place.into_iter().max_by_key(|(_, (first, all))| (all.len(), *first));
        let (place, (first, mut lengths)) = commonest.filter(|(_, (_, all))| all.len() >= HABIT)?;
        lengths.sort_unstable();
        let quartile = |which| lengths[lengths.len() * which / 4];
        let usual_length = (quartile(3) / 3 <= quartile(1)).then_some(quartile(3));
        Some(Self { place, first, usual_length })
    }

    /// What a thread did before it took up its habit is start-up.
    pub fn is_broken(&self, profile: &Profile, wait: &Interval) -> bool {
        match place(profile, wait) == self.place {
            true => self.usual_length.is_some_and(|usual| wait.length() / 2 > usual),
            false => wait.from_ns > self.first,
        }
    }
}
