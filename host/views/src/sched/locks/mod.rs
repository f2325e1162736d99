//! Locks by what waiting for them has cost.

mod blame;
mod cause;
pub(super) mod hangs;
mod output;
#[cfg(test)]
mod tests;
mod verdicts;
mod words;

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use stackwire_profile::recording::inspection::{Wait, WaitKind};
use stackwire_profile::schedule::{Interval, IntervalEnd, Task};
use stackwire_profile::{LossCause, Profile, StackId, ThreadState};

pub(super) use blame::{Handovers, Holders, holders};
pub(super) use cause::call_at;
pub(super) use hangs::{Holder, deadlocks, holder};
pub(super) use output::{Json, holder_in_words};
pub use output::{write_deadlocks, write_text};
pub(super) use verdicts::Verdicts;

use super::Focus;
use super::explain::{Stack, own_stack};
use crate::query::futexes::{Namer, variable};
use cause::Operation;
use verdicts::{Block, Object, Verdict};

pub struct Locks<'a> {
    /// The costliest first.
    ranked: Vec<Lock<'a>>,
    /// The time that threads were blocked on what acts as a condition, and on no one knows what.
    conditions_ns: u64,
    unknown_ns: u64,
    has_gaps: bool,
}

/// The waits that had one stack at one of their two ends.
struct Party<'a> {
    /// Each with its share, the largest first.
    threads: Vec<(&'a Task, u64)>,
    stack: Stack,
    waits: u64,
    total_ns: u64,
    /// The lock's latest wait that it has a part in, by number.
    last_wait: u64,
}

#[derive(Default)]
struct Lock<'a> {
    /// None for one in the kernel, or where the waiter's registers are not known.
    address: Option<u64>,
    pid: Option<u32>,
    name: Option<String>,
    is_certain: bool,
    /// A wait goes beyond the recording, or some may have been lost.
    is_lower_bound: bool,
    waits: u64,
    total_ns: u64,
    /// The part of that in which the lock was free again, and its waiter had no CPU yet.
    runnable_ns: u64,
    max_ns: u64,
    waiters: Vec<Party<'a>>,
    holders: Vec<Party<'a>>,
    /// Who has it, if it was never released.
    last_holder: Option<Holder<'a>>,
}

fn charge<'a>(parties: &mut Vec<Party<'a>>, task: &'a Task, stack: Stack, wait: u64, length: u64) {
    let place = |stack: Stack| if stack.user == StackId::EMPTY { stack.kernel } else { stack.user };
    let known = parties.iter().position(|party| place(party.stack) == place(stack));
    let new = || Party { threads: Vec::new(), stack, waits: 0, total_ns: 0, last_wait: 0 };
    parties.extend(known.is_none().then(new));
    let index = known.unwrap_or(parties.len() - 1);
    let party = &mut parties[index];
    party.waits += u64::from(party.last_wait != wait);
    (party.last_wait, party.total_ns) = (wait, party.total_ns + length);
    match party.threads.iter_mut().find(|it| it.0.tid == task.tid) {
        Some((_, share)) => *share += length,
        None => party.threads.push((task, length)),
    }
}

/// The costliest `limit`, or all for 0.
pub fn find<'a>(focus: &Focus<'a>, limit: usize, name: Namer) -> Locks<'a> {
    let (profile, window) = (focus.profile, &focus.scope.window);
    let has_gaps = profile.gaps.in_events().any(|gap| {
        gap.cause != LossCause::Evicted
            && gap.to_ns >= *window.start()
            && gap.from_ns <= *window.end()
    });
    let (mut locks, mut conditions_ns, mut unknown_ns) =
        (FxHashMap::<Object, (Block, Lock)>::default(), 0, 0);
    let handovers = focus.handovers();
    for task in focus.tasks() {
        let mut inside = FxHashMap::<_, Vec<_>>::default();
        for (interval, stretch) in focus.intervals(task) {
            inside.entry((interval.from_ns, interval.state)).or_default().push(stretch);
        }
        for parts in verdicts::blocks(task).filter(|it| it[0].ending != IntervalEnd::Lost) {
            let (mut time, mut chosen) = ([0; 3], Vec::new());
            for part in parts {
                for &(from, to) in inside.get(&(part.from_ns, part.state)).into_iter().flatten() {
                    time[part.state as usize] += to - from;
                    chosen.push((from, to));
                }
            }
            let length: u64 = time.iter().sum();
            let Some(block) = focus.verdicts().of(task, &parts[0]).filter(|_| length > 0) else {
                continue;
            };
            match block.verdict {
                Verdict::Unknown if task.has_user_stacks || task.is_of_job => unknown_ns += length,
                Verdict::Unknown | Verdict::Join => {}
                Verdict::Condition if !focus.everything => conditions_ns += length,
                _ => {
                    let new = || (block, Lock::new(task, block));
                    let (_, lock) = locks.entry(block.object).or_insert_with(new);
                    lock.is_lower_bound |= has_gaps;
                    lock.runnable_ns += time[ThreadState::Runnable as usize];
                    lock.add(focus, task, &parts[0], length);
                    for stretch in handovers.during(focus, parts, block) {
                        lock.blame(stretch, &chosen);
                    }
                }
            }
        }
    }
    let mut ranked = Vec::from_iter(locks);
    ranked.sort_by_key(|(object, (_, lock))| (Reverse(lock.total_ns), *object));
    ranked.truncate(if limit == 0 { usize::MAX } else { limit });
    let finished = ranked.into_iter().map(|(_, (block, mut lock))| {
        lock.name = name_of(profile, block, name);
        for parties in [&mut lock.waiters, &mut lock.holders] {
            parties.sort_by_key(|party| Reverse(party.total_ns));
            parties.iter_mut().for_each(|party| party.threads.sort_by_key(|it| Reverse(it.1)));
        }
        lock
    });
    Locks { ranked: finished.collect(), conditions_ns, unknown_ns, has_gaps }
}

/// That of the global variable which is, or holds, the lock.
fn name_of(profile: &Profile, block: Block, name: Namer) -> Option<String> {
    let (Object::Word((pid, address)), futex) = (block.object, block.futex?) else { return None };
    // In a lock that processes share, the waiter's own address may be another.
    let depth = block.depth.checked_sub(futex.address.wrapping_sub(address)).unwrap_or(block.depth);
    let is_like_rwlock = futex.operation == Operation::WaitWithBitset && futex.value == 3;
    let kind = match block.kind {
        None if is_like_rwlock => WaitKind::Rwlock,
        Some(WaitKind::Condition) if block.verdict != Verdict::Certain => WaitKind::Condition,
        // Its place in a structure tells it from its neighbours.
        _ => WaitKind::Mutex,
    };
    let wait = Wait { kind, address: Some(address.wrapping_sub(depth)), ..Wait::default() };
    variable(profile, (pid?, address), &wait, name)
}

impl<'a> Lock<'a> {
    fn new(task: &Task, block: Block) -> Self {
        let (pid, address) = match block.object {
            Object::Word((pid, address)) => (pid, Some(address)),
            Object::Place(..) => (task.pid, None),
        };
        Self { address, pid, is_certain: block.verdict == Verdict::Certain, ..Self::default() }
    }

    fn add(&mut self, focus: &Focus<'a>, task: &'a Task, wait: &Interval, length: u64) {
        (self.waits, self.total_ns) = (self.waits + 1, self.total_ns + length);
        self.max_ns = self.max_ns.max(length);
        self.is_lower_bound |= wait.is_open_ended();
        if let Some(stack) = own_stack(focus.profile, task, wait) {
            charge(&mut self.waiters, task, stack, self.waits, length);
        }
        if self.last_holder.is_none_or(|it| matches!(it, Holder::Unknown)) {
            self.last_holder = holder(focus, task, wait).or(self.last_holder);
        }
    }

    /// For the latest wait, of which the filters have `chosen` these parts.
    fn blame(&mut self, stretch: blame::Stretch<'a>, chosen: &[(u64, u64)]) {
        let overlap = |&(from, to): &(u64, u64)| {
            to.min(stretch.time.end).saturating_sub(from.max(stretch.time.start))
        };
        if let length @ 1.. = chosen.iter().map(overlap).sum() {
            charge(&mut self.holders, stretch.holder, stretch.stack, self.waits, length);
        }
    }
}
