//! The events behind `trace`: each system call's entry and exit, with no ptrace.
//!
//! A call that takes a path or an address also gets a dump of the stack, where those mostly lie.
//! The kernel copies it at the call, so it is always true. Paths that lie elsewhere, and the files
//! behind descriptors, are read by the agent's watchers, which have events of their own.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use stackwire_profile::Role;
use stackwire_profile::names::{EXEC, SYSCALL_ENTRY, SYSCALL_EXIT};
use stackwire_profile::syscalls::{self, Abi, Effect, Kind};
use stackwire_protocol::attr::{Attr, kind, sample};
use stackwire_protocol::calls::{Calls, Pointer, Target};
use stackwire_protocol::message::EventPlan;

use super::{Planner, TraceSettings, Usage};
use crate::board::facts::Facts;
use crate::board::spec::{Spec, software};

const OF_JOB: Usage = Usage { stacks: false, whole_system: false };

/// One system call of one kind of task.
#[derive(Clone, Copy)]
struct Call {
    abi: Abi,
    narrow: bool,
    number: u32,
    name: &'static str,
}

pub(super) fn add(planner: &mut Planner, settings: &TraceSettings) -> Result<Calls> {
    let (facts, patterns, stacks) = (planner.facts, &settings.patterns[..], settings.stacks);
    let [mut entry, exit] = raw_calls(facts)?;
    let mut abis = [false, true].map(|narrow| Abi::new(facts.basics.arch, narrow)).to_vec();
    abis.dedup();
    syscalls::check_patterns(patterns, &abis)?;
    let all = abis.iter().zip([false, true]).flat_map(|(&abi, narrow)| {
        abi.calls().map(move |(number, name)| Call { abi, narrow, number, name })
    });
    let wanted = Vec::from_iter(all.clone().filter(|it| syscalls::is_chosen(patterns, it.name)));
    // On other CPUs than those that we watch, a descriptor could be closed unseen.
    let names_files = settings.shows_arguments
        && planner.settings.cpus.is_none()
        && wanted.iter().any(|call| call.has_descriptors());
    let changing = Vec::from_iter(all.filter(|call| names_files && call.effect().is_some()));
    let chosen = if patterns.is_empty() { vec![(0, u32::MAX)] } else { ranges(numbers(&wanted)) };
    let hidden = ranges(&numbers(&changing) - &numbers(&wanted));
    let number = entry.format.as_ref().and_then(|format| format.field("id")?.fixed_offset());
    let number_at = number.context("this kernel's system-call events have unknown fields")? as u16;

    let renaming = |call: &&Call| matches!(call.effect(), Some(Effect::Renames | Effect::Unlinks));
    let read = wanted.iter().filter(|_| settings.shows_arguments);
    let read = Vec::from_iter(read.chain(changing.iter().filter(renaming)).copied());
    let mut pointers = Vec::from_iter(read.iter().flat_map(|call| call.pointers()));
    pointers.sort_by_key(|pointer| (pointer.call, pointer.narrow, pointer.argument));
    pointers.dedup();
    let results = Vec::from_iter(changing.iter().filter_map(|call| call.result()));
    let watched = watched(planner, [&entry, &exit], &read, &results);

    if abis.len() > 1 && facts.abilities.stack_dumps {
        // With any register comes the task's width, which says whose numbers it uses.
        entry.attr.sample_type |= sample::USER_REGISTERS;
        entry.attr.user_registers = 1;
    }
    let usage = Usage { stacks, ..OF_JOB };
    let pointing = pointers.iter().map(|pointer| pointer.call.into()).collect();
    let pointing = ranges(&pointing & &numbers(&wanted));
    let (mut plain, mut rest) = (chosen.clone(), entry.clone());
    if !stacks
        && !pointing.is_empty()
        && planner.has_caller_registers()
        && facts.abilities.stack_dumps
    {
        let mut dumping = only(&entry, &pointing);
        dumping.attr.sample_type |= sample::USER_REGISTERS | sample::USER_STACK;
        // Each register costs the kernel as much as 100 bytes of stack.
        dumping.attr.user_registers = 1 << facts.basics.arch.sp();
        dumping.attr.user_stack_size = planner.settings.stack_size();
        planner.add(dumping, usage)?;
        (plain, rest.continues) = (without(&chosen, &pointing), true);
    }
    if !plain.is_empty() {
        planner.add(only(&rest, &plain), usage)?;
    }
    if !hidden.is_empty() {
        planner.add_as(Role::CallContext, only(&entry, &hidden), OF_JOB)?;
    }
    if names_files && settings.has_single_threads {
        let closing = changing.iter().filter(|call| call.closes());
        let closing = only(&entry, &ranges(closing.map(|call| call.number).collect()));
        planner.add_as(Role::Closing, closing, Usage { whole_system: true, ..OF_JOB })?;
    }
    let entry_count = planner.chosen.len() as u16;
    planner.add(only(&exit, &chosen), OF_JOB)?;
    if !hidden.is_empty() {
        planner.add_as(Role::CallContext, only(&exit, &hidden), OF_JOB)?;
    }
    if watched.iter().any(|event| event.attr.kind == kind::SOFTWARE) {
        let moves = Spec::new("cpu-migrations", kind::SOFTWARE, software::CPU_MIGRATIONS);
        planner.add_as(Role::CallContext, moves, OF_JOB)?;
    }
    Ok(Calls {
        event_count: planner.chosen.len() as u16,
        entry_count,
        number_at,
        pointers,
        keep_stacks: stacks,
        link_pids: facts.processes.all.clone(),
        watched,
        results,
    })
}

/// The events at the entry and the exit of every call.
pub(super) fn raw_calls(facts: &Facts) -> Result<[Spec; 2]> {
    match [SYSCALL_ENTRY, SYSCALL_EXIT].map(|name| facts.tracepoint(name)) {
        [Some(entry), Some(exit)] => Ok([entry, exit]),
        _ => bail!(
            "this board's kernel has no `raw_syscalls` tracepoints. On arm64 they came with Linux 3.16."
        ),
    }
}

/// The events that the user named are recorded beside the calls, on every CPU.
pub(super) fn add_tracepoints(planner: &mut Planner) -> Result<()> {
    for spec in &planner.facts.requested {
        if ["syscalls:", "raw_syscalls:"].iter().any(|group| spec.name.starts_with(group)) {
            bail!("`trace` has the system calls already. Choose them by name: -e openat");
        }
        planner.add(spec.clone(), Usage { stacks: true, whole_system: true })?;
    }
    Ok(())
}

/// The events of the agent's watchers. See [`Calls::watched`].
fn watched(
    planner: &Planner,
    [entry, exit]: [&Spec; 2],
    read: &[Call],
    results: &[Pointer],
) -> Vec<EventPlan> {
    let Planner { facts, settings, .. } = planner;
    let pairs = results.iter().filter(|result| matches!(result.target, Target::Bytes(_)));
    let entries = read.iter().filter(|call| call.is_worth_a_wake_up()).map(|call| call.number);
    let entries = ranges(entries.chain(pairs.map(|pair| pair.call.into())).collect());
    if entries.is_empty() {
        return Vec::new();
    }
    let mut exits = only(exit, &ranges(results.iter().map(|it| it.call.into()).collect()));
    exits.filter = exits.filter.map(|filter| filter + "&&ret>=0");
    let mut specs = vec![only(entry, &entries), exits];
    specs.extend(facts.tracepoint(EXEC).filter(|_| !results.is_empty()));
    // Since Linux 4.2, a thread that runs on another CPU says so itself.
    let sees_moves = facts.basics.version >= (4, 2) || facts.basics.present_cpus.len() == 1;
    if sees_moves && settings.cpus.is_none() && planner.has_caller_registers() {
        specs.push(Spec::new("context-switches", kind::SOFTWARE, software::CONTEXT_SWITCHES));
    }
    let registers = if facts.abilities.stack_dumps { sample::USER_REGISTERS } else { 0 };
    let describe = |spec: &Spec| {
        let (_, plan) = planner.describe(spec, OF_JOB, Role::CallContext, 0);
        let attr = Attr {
            sample_type: sample::ALWAYS | sample::RAW | registers,
            user_registers: 0b111 << (facts.basics.arch.pc() - 2),
            // Without `flag::WATERMARK`, it counts samples.
            wakeup_watermark: (spec.attr.kind == kind::TRACEPOINT).into(),
            ..plan.attr
        };
        EventPlan { attr, ..plan }
    };
    specs.iter().map(describe).collect()
}

impl Call {
    fn effect(self) -> Option<Effect> {
        syscalls::effect(self.name)
    }

    fn has_descriptors(self) -> bool {
        self.effect() == Some(Effect::Opens)
            || syscalls::takes(self.name, &[Kind::Descriptor, Kind::Folder, Kind::Pair])
    }

    fn closes(self) -> bool {
        use Effect::*;
        matches!(self.effect(), Some(Closes | ClosesRange | Replaces | ChangesFolder))
    }

    /// A wake-up for each packet or each sleep would cost more than it tells.
    fn is_worth_a_wake_up(self) -> bool {
        syscalls::takes(self.name, &[Kind::Path, Kind::Text])
            || ["bind", "connect"].contains(&self.name)
    }

    fn pointer(self, argument: usize, target: Target) -> Pointer {
        Pointer { narrow: self.narrow, call: self.number as u16, argument: argument as u8, target }
    }

    fn pointers(self) -> impl Iterator<Item = Pointer> {
        let time = self.abi.time_bytes(self.name) as u8;
        syscalls::signature(self.name).iter().enumerate().filter_map(move |(index, parameter)| {
            let target = match parameter.kind {
                Kind::Path | Kind::Text => Target::Text,
                Kind::Address => Target::Address,
                Kind::Message => Target::Message,
                Kind::Time => Target::Bytes(time),
                Kind::Timer | Kind::FileTimes => Target::Bytes(2 * time),
                _ => return None,
            };
            Some(self.pointer(index, target))
        })
    }

    /// What to read once it has succeeded.
    fn result(self) -> Option<Pointer> {
        Some(match self.effect()? {
            Effect::Opens => self.pointer(0, Target::Descriptor),
            Effect::ChangesFolder => self.pointer(0, Target::Folder),
            _ => {
                let pair =
                    syscalls::signature(self.name).iter().position(|it| it.kind == Kind::Pair);
                self.pointer(pair?, Target::Bytes(8))
            }
        })
    }
}

fn numbers(calls: &[Call]) -> BTreeSet<u32> {
    calls.iter().map(|call| call.number).collect()
}

pub(super) fn only(spec: &Spec, numbers: &[(u32, u32)]) -> Spec {
    Spec { filter: filter(numbers), ..spec.clone() }
}

/// Runs of numbers, each from its first to its last.
pub(super) fn ranges(numbers: BTreeSet<u32>) -> Vec<(u32, u32)> {
    let numbers = Vec::from_iter(numbers);
    numbers.chunk_by(|a, b| a + 1 == *b).map(|run| (run[0], run[run.len() - 1])).collect()
}

/// Each of `holes` lies within one of `ranges`.
fn without(ranges: &[(u32, u32)], holes: &[(u32, u32)]) -> Vec<(u32, u32)> {
    let mut rest = Vec::new();
    for &(first, last) in ranges {
        let mut next = first;
        for hole in holes.iter().filter(|hole| (first..=last).contains(&hole.0)) {
            rest.extend((next < hole.0).then(|| (next, hole.0 - 1)));
            next = hole.1 + 1;
        }
        rest.extend((next <= last).then_some((next, last)));
    }
    rest
}

fn filter(ranges: &[(u32, u32)]) -> Option<String> {
    (ranges != [(0, u32::MAX)]).then(|| search(ranges))
}

/// The kernel runs this at every call, so it is a binary search.
fn search(ranges: &[(u32, u32)]) -> String {
    match *ranges {
        [] => "(id<0&&id>0)".into(),
        [(first, u32::MAX)] => format!("id>={first}"),
        [(first, last)] if first == last => format!("id=={first}"),
        [(first, last)] => format!("(id>={first}&&id<={last})"),
        _ => {
            let (low, high) = ranges.split_at(ranges.len() / 2);
            let (middle, low, high) = (high[0].0, search(low), search(high));
            format!("((id<{middle}&&{low})||(id>={middle}&&{high}))")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn calls_with_pointers_and_the_rest_share_out_all_numbers() {
        let pointing = ranges([0, 5, 6, 9].into());
        assert_eq!(without(&[(0, u32::MAX)], &pointing), [(1, 4), (7, 8), (10, u32::MAX)]);
        assert_eq!(search(&pointing[1..]), "((id<9&&(id>=5&&id<=6))||(id>=9&&id==9))");
    }
}
