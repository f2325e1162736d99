//! The events behind `trace`: each system call's entry and exit, with no ptrace.
//!
//! A call that takes a path or an address also gets a dump of the stack, where those mostly lie.
//! The kernel copies it at the call, so it is true, which memory read later by the agent is not.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail};
use stackwire_profile::names::{SYSCALL_ENTRY, SYSCALL_EXIT};
use stackwire_profile::syscalls::{self, Abi};
use stackwire_protocol::attr::sample;
use stackwire_protocol::calls::{Calls, Pointer, Target};

use super::{Planner, TraceSettings, Usage};
use crate::board::spec::Spec;

/// The events that the user named are recorded beside the calls, on every CPU.
pub(super) fn add(planner: &mut Planner, settings: &TraceSettings) -> Result<Calls> {
    let (facts, patterns, stacks) = (planner.facts, &settings.patterns[..], settings.stacks);
    let [Some(mut entry), Some(exit)] =
        [SYSCALL_ENTRY, SYSCALL_EXIT].map(|name| facts.tracepoint(name))
    else {
        bail!(
            "this board's kernel has no `raw_syscalls` tracepoints. On arm64 they came with Linux 3.16."
        );
    };
    let mut abis = [false, true].map(|narrow| Abi::new(facts.basics.arch, narrow)).to_vec();
    abis.dedup();
    syscalls::check_patterns(patterns, &abis)?;
    let calls = || {
        let all = abis.iter().zip([false, true]).flat_map(|(abi, narrow)| {
            abi.calls().map(move |(number, name)| (narrow, number, name))
        });
        all.filter(|(.., name)| syscalls::is_chosen(patterns, name))
    };
    let mut pointers: Vec<_> = calls().flat_map(pointers).collect();
    pointers.sort_by_key(|pointer| pointer.call);
    let chosen = match patterns {
        [] => vec![(0, u32::MAX)],
        _ => ranges(calls().map(|(_, number, _)| number).collect()),
    };
    let number = entry.format.as_ref().and_then(|format| format.field("id")?.fixed_offset());
    let number_at = number.context("this kernel's system-call events have unknown fields")? as u16;

    if abis.len() > 1 && facts.abilities.stack_dumps {
        // With any register comes the task's width, which says whose numbers it uses.
        entry.attr.sample_type |= sample::USER_REGISTERS;
        entry.attr.user_registers = 1;
    }
    let usage = Usage { stacks, whole_system: false };
    let only =
        |spec: &Spec, numbers: &[(u32, u32)]| Spec { filter: filter(numbers), ..spec.clone() };
    let pointing = ranges(pointers.iter().map(|pointer| pointer.call.into()).collect());
    let mut plain = chosen.clone();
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
        (plain, entry.continues) = (without(&chosen, &pointing), true);
    }
    if !plain.is_empty() {
        planner.add(only(&entry, &plain), usage)?;
    }
    let entry_count = planner.chosen.len() as u16;
    planner.add(only(&exit, &chosen), Usage { stacks: false, ..usage })?;
    let calls = Calls {
        event_count: planner.chosen.len() as u16,
        entry_count,
        number_at,
        pointers,
        keep_stacks: stacks,
        link_pids: facts.processes.all.clone(),
    };
    for spec in &facts.requested {
        if ["syscalls:", "raw_syscalls:"].iter().any(|group| spec.name.starts_with(group)) {
            bail!("`trace` has the system calls already. Choose them by name: -e openat");
        }
        planner.add(spec.clone(), Usage { stacks: true, whole_system: true })?;
    }
    Ok(calls)
}

fn pointers((narrow, number, name): (bool, u32, &str)) -> impl Iterator<Item = Pointer> {
    syscalls::signature(name).bytes().zip(0..).filter_map(move |(letter, argument)| {
        let target = match letter {
            b's' => Target::Text,
            b'a' => Target::Address,
            b'm' => Target::Message,
            _ => return None,
        };
        Some(Pointer { narrow, call: number as u16, argument, target })
    })
}

/// Runs of numbers, each from its first to its last.
fn ranges(numbers: BTreeSet<u32>) -> Vec<(u32, u32)> {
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
