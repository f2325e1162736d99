//! Locks by what waiting for them has cost. The thread that ends a wait is the one that held the lock.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;
use stackwire_profile::text::printable;
use stackwire_profile::units::{counted, duration};
use stackwire_profile::{Argument, Module, Profile, StackId, StackSource};

use super::explain::{Stack, own_stack};
use super::{Focus, Folding, json, text, worst};
use crate::json::Hex;
use stackwire_profile::ThreadState;
use stackwire_profile::schedule::{Interval, IntervalEnd, Task};

const STACKS_SHOWN: usize = 3;

/// Gives the name of the variable at an address in a binary.
pub type Namer<'a> = &'a mut dyn FnMut(&Module, u64) -> Option<String>;

/// The waits that had one stack at one of their two ends.
struct Party<'a> {
    task: &'a Task,
    stack: Stack,
    waits: u64,
    total_ns: u64,
}

#[derive(Default)]
pub struct Lock<'a> {
    /// None for one in the kernel, or where the waiter's registers are not known.
    argument: Option<&'a Argument>,
    pid: Option<u32>,
    name: Option<String>,
    waits: u64,
    total_ns: u64,
    max_ns: u64,
    waiters: Vec<Party<'a>>,
    holders: Vec<Party<'a>>,
}

#[derive(PartialEq, Eq, Hash)]
enum Key {
    Address(Option<u32>, u64),
    Place(StackId, StackId),
}

fn argument<'a>(profile: &'a Profile, task: &Task, wait: &Interval) -> Option<&'a Argument> {
    let switch = &profile.samples[wait.switch?];
    let has_registers = switch.end.has_user_stack()
        && switch.user_stack != StackId::EMPTY
        && matches!(switch.stack_source, StackSource::Sampled | StackSource::SyscallEntry);
    let kernel = || {
        profile.stacks.frames(switch.kernel_stack).filter_map(|it| it.symbol.function.as_deref())
    };
    let is_futex = kernel().next().is_none() || kernel().any(|name| name.contains("futex"));
    let all = profile.arguments.get(&task.tid).filter(|_| has_registers && is_futex)?;
    all[..all.partition_point(|it| it.offset_ns <= switch.offset_ns)]
        .last()
        .filter(|it| it.value != 0)
}

fn charge<'a>(parties: &mut Vec<Party<'a>>, task: &'a Task, stack: Stack, length: u64) {
    let place = |stack: Stack| if stack.user == StackId::EMPTY { stack.kernel } else { stack.user };
    let known = parties.iter().position(|party| place(party.stack) == place(stack));
    parties.extend(known.is_none().then_some(Party { task, stack, waits: 0, total_ns: 0 }));
    let index = known.unwrap_or(parties.len() - 1);
    parties[index].waits += 1;
    parties[index].total_ns += length;
}

/// The costliest `limit`, or all for 0.
pub fn find<'a>(focus: &Focus<'a>, limit: usize, name: Namer) -> Vec<Lock<'a>> {
    let profile = focus.profile;
    let (mut locks, mut verdicts) = (FxHashMap::<Key, Lock>::default(), FxHashMap::default());
    for task in focus.tasks() {
        let is_block = |wait: &Interval| {
            wait.state == ThreadState::Blocked && wait.ending != IntervalEnd::Lost
        };
        for (wait, (from, to)) in focus.intervals(task).filter(|it| is_block(it.0)) {
            let Some(stack) = own_stack(profile, task, wait) else { continue };
            let place = (stack.kernel, stack.user);
            if !*verdicts.entry(place).or_insert_with(|| worst::is_for_lock(profile, wait)) {
                continue;
            }
            let argument = argument(profile, task, wait);
            let key = argument
                .map_or(Key::Place(place.0, place.1), |it| Key::Address(task.pid, it.value));
            let lock = locks.entry(key).or_insert_with(|| Lock {
                argument,
                pid: task.pid,
                ..<_>::default()
            });
            (lock.waits, lock.total_ns) = (lock.waits + 1, lock.total_ns + (to - from));
            lock.max_ns = lock.max_ns.max(to - from);
            charge(&mut lock.waiters, task, stack, to - from);
            if let Some((by, sample)) = wait.wakeup.and_then(|it| Some((it.by?, it.sample))) {
                let stack = Stack::of(&profile.samples[sample]);
                charge(&mut lock.holders, &focus.history.tasks[by], stack, to - from);
            }
        }
    }
    let mut locks = Vec::from_iter(locks.into_values());
    locks.sort_by_key(|lock| (Reverse(lock.total_ns), lock.argument.map(|it| it.value)));
    locks.truncate(if limit == 0 { usize::MAX } else { limit });
    for lock in &mut locks {
        let place = lock.argument.and_then(|argument| argument.place.as_ref());
        lock.name = place.and_then(|(module, address)| name(module, *address));
        for parties in [&mut lock.waiters, &mut lock.holders] {
            parties.sort_by_key(|party| Reverse(party.total_ns));
        }
    }
    locks
}

/// A lock in `sched --json`.
#[derive(Serialize)]
pub(super) struct Json<'a> {
    address: Option<Hex>,
    name: Option<&'a str>,
    pid: Option<u32>,
    waits: u64,
    total_ns: u64,
    max_ns: u64,
    waiters: Vec<PartyJson<'a>>,
    holders: Vec<PartyJson<'a>>,
}

#[derive(Serialize)]
struct PartyJson<'a> {
    tid: u32,
    comm: String,
    waits: u64,
    total_ns: u64,
    #[serde(flatten)]
    stack: json::Stack<'a>,
}

impl Lock<'_> {
    pub(super) fn json<'a>(&'a self, profile: &'a Profile) -> Json<'a> {
        let party = |it: &Party| PartyJson {
            tid: it.task.tid,
            comm: it.task.name(),
            waits: it.waits,
            total_ns: it.total_ns,
            stack: json::Stack::new(profile, Some(it.stack)),
        };
        Json {
            address: self.argument.map(|it| Hex(it.value)),
            name: self.name.as_deref(),
            pid: self.pid,
            waits: self.waits,
            total_ns: self.total_ns,
            max_ns: self.max_ns,
            waiters: self.waiters.iter().map(party).collect(),
            holders: self.holders.iter().map(party).collect(),
        }
    }
}

pub fn write_text(
    out: &mut impl Write,
    profile: &Profile,
    locks: &[Lock],
    folding: Folding,
) -> io::Result<()> {
    if locks.is_empty() {
        return writeln!(out, "No thread was blocked on a lock.");
    }
    for (lock, number) in locks.iter().zip(1..) {
        let what = match (&lock.name, lock.argument) {
            (Some(name), _) => printable(name).into_owned(),
            (None, Some(argument)) => format!("The lock at {:#x}", argument.value),
            (None, None) => "A lock of unknown address".into(),
        };
        let (waits, total, max) =
            (counted(lock.waits, "wait"), duration(lock.total_ns), duration(lock.max_ns));
        let heading = folding.style.bold(format!("{number}. {what}"));
        writeln!(
            out,
            "{}{heading}: {total} in {waits}, and {max} at most",
            if number > 1 { "\n" } else { "" }
        )?;
        for (verb, parties) in [("waited", &lock.waiters), ("kept others waiting", &lock.holders)] {
            for party in parties.iter().take(STACKS_SHOWN) {
                writeln!(
                    out,
                    "   {} {verb} for {}",
                    text::name(party.task),
                    duration(party.total_ns)
                )?;
                let lines = folding
                    .lines(profile, Stack { kernel: kernel_part(party, lock), ..party.stack });
                lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
            }
        }
    }
    Ok(())
}

/// That of a futex is always the same.
fn kernel_part(party: &Party, lock: &Lock) -> StackId {
    let says_nothing = lock.argument.is_some() && party.stack.user != StackId::EMPTY;
    if says_nothing { StackId::EMPTY } else { party.stack.kernel }
}
