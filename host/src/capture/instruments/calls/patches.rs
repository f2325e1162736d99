//! Patches for the functions that the kernel cannot probe, and for all that `trace` names.

use std::collections::BTreeMap;
use std::rc::Rc;

use anyhow::{Context, Result, bail, ensure};
use stackwire_profile::names::SYSCALL_ENTRY;
use stackwire_profile::patched::Function;
use stackwire_protocol::attr::{Attr, sample};
use stackwire_protocol::extras::Extra;
use stackwire_protocol::message::{EventPlan, Request};
use stackwire_protocol::patches::NO_FUNCTION;
use stackwire_resolve::symbols::Purpose;
use stackwire_stream::Arch;
use stackwire_stream::marker::{self, FIRST_FUNCTION, Layout};

use super::finding::{Binary, Files, Target};
use super::{Refusals, USE_MARKS};
use crate::board::events::Tracefs;
use crate::board::facts::{Facts, PatchedCall, Patching};
use crate::board::spec::Spec;
use crate::plan::Settings;

/// How the files that have `execve` or the loader's hook begin their names.
const SYSTEM_FILES: [&str; 5] = ["libc.so", "libc-", "libuClibc", "ld-", "ld.so"];

/// Why this job can have no patches at all.
pub fn objection(files: &Files) -> Option<&'static str> {
    let machine = &files.device.agent.system.machine;
    match files.device.basics.arch {
        Arch::X86_64 => Some("stackwire patches only ARM code"),
        _ if machine.starts_with("armv4") => Some("that takes ARMv5 or later"),
        _ if files.args.follow
            || files.job.pids.is_empty()
                && files.job.tids.is_empty()
                && files.args.command.is_empty() =>
        {
            Some(
                "its code has to be patched in each process, so the job must be a command, or running processes. Leave out -a and --follow",
            )
        }
        _ => None,
    }
}

pub fn plan(
    files: &mut Files,
    targets: Vec<Target>,
    (facts, settings): (&Facts, &Settings),
    refusals: &mut Refusals,
) -> Result<Patching> {
    let mut patching = survey(files, facts, &targets)?;
    let mut by_file = BTreeMap::<String, (Rc<Binary>, Vec<Target>)>::new();
    for target in targets {
        let binary = target.binary.clone();
        by_file.entry(binary.path.clone()).or_insert((binary, Vec::new())).1.push(target);
    }
    let mut has_plugins = false;
    if patching.agent.meetings.is_some() {
        let mut paths = files.list()?;
        let is_plugin =
            |binary: &Binary| !paths.contains(&binary.path) && binary.found.is_library();
        has_plugins = by_file.values().any(|(binary, _)| is_plugin(binary));
        let program = paths
            .first()
            .cloned()
            .filter(|it| files.fetch(it).is_ok_and(|it| it.found.loader().is_none()));
        // `system` starts programs through the shell, which may have another C library than a static program.
        let shell = if program.is_some() { files.locate("/bin/sh")? } else { None };
        for path in Vec::from_iter(by_file.keys().cloned().chain(shell)) {
            paths.extend(files.libraries_of(&path)?);
        }
        let is_system = |path: &&String| {
            SYSTEM_FILES
                .iter()
                .any(|it| path.rsplit('/').next().is_some_and(|name| name.starts_with(it)))
        };
        // A static program has those functions itself.
        for path in paths.iter().filter(is_system).chain(&program) {
            let binary = files.fetch(path)?;
            by_file.entry(path.clone()).or_insert((binary, Vec::new()));
        }
    }
    let purpose = Purpose {
        copies_arguments: settings.trace.is_some(),
        shows_stacks: settings.trace.as_ref().is_some_and(|trace| trace.stacks),
        has_hooks: patching.agent.meetings.is_some(),
        has_thumb2: !["armv5", "armv6"]
            .iter()
            .any(|it| files.device.agent.system.machine.starts_with(it)),
    };
    let mut next = 0;
    for (binary, targets) in by_file.into_values() {
        next += add_file(&mut patching, (&binary, targets), (purpose, next), refusals)?;
        ensure!(
            next < usize::from(NO_FUNCTION - FIRST_FUNCTION),
            "that is over {} functions. Choose fewer.",
            NO_FUNCTION - FIRST_FUNCTION
        );
    }
    for file in &mut patching.agent.files {
        file.is_only_for_start =
            file.is_loader && file.is_optional && !file.has_exec_hook && !has_plugins;
    }
    Ok(patching)
}

/// Gives how many functions' numbers it takes.
fn add_file(
    patching: &mut Patching,
    (Binary { path, found }, targets): (&Binary, Vec<Target>),
    (purpose, first): (Purpose, usize),
    refusals: &mut Refusals,
) -> Result<usize> {
    let entries = Vec::from_iter(targets.iter().map(|it| &it.entry));
    let mut plan = match found.patches(&entries, purpose, first as u16) {
        Ok(plan) => plan,
        Err(_) if targets.is_empty() => return Ok(0),
        Err(why) => bail!("`{}` cannot be timed: {why}.\n{USE_MARKS}", targets[0].names[0]),
    };
    let inlined = if targets.iter().all(|it| it.entry.concern.is_some()) {
        None
    } else {
        found.inlined_counts()
    };
    plan.file.is_optional = true;
    for (target, outcome) in targets.into_iter().zip(plan.functions) {
        let (number, patched, signature) = match outcome {
            Ok(granted) => granted,
            Err(why) => {
                refusals.add(&target, why)?;
                continue;
            }
        };
        let inlined_copies = inlined.as_ref().map(|counts| target.entry.count_in(counts));
        let function = Function {
            name: target.names[0].clone(),
            code: patched.code,
            inlined_copies,
            may_reenter: patched.may_reenter,
            signature,
            concern: target.entry.concern,
        };
        refusals.note(&target, patched.may_jump_away || patched.may_reenter, inlined_copies);
        patching.stored.functions.insert(number, function);
        patching.calls.push(PatchedCall {
            names: target.names,
            number,
            return_slots: patched.return_slots,
        });
        plan.file.is_optional = false;
    }
    if !plan.file.changes.is_empty() {
        plan.file.path = path.clone();
        patching.agent.files.push(plan.file);
        patching.agent.needs.extend(plan.needs);
        patching.stored.files.push((path.clone(), plan.origins));
    }
    Ok(plan.numbers_used)
}

/// Finds the events, and times a marker.
fn survey(files: &Files, facts: &Facts, targets: &[Target]) -> Result<Patching> {
    const OF_STACKS: &str = "syscalls:sys_enter_getppid";
    let (device, kernel) = (files.device, facts.basics.arch);
    let specs = Tracefs::open(device)?.those_of(&[SYSCALL_ENTRY.into(), OF_STACKS.into()])?;
    let named = |name: &str| specs.iter().find(|spec| spec.name == name).cloned();
    let entry = named(SYSCALL_ENTRY).with_context(|| {
        format!("this kernel has no `raw_syscalls` tracepoints, through which probes report. On arm64 they came with Linux 3.16.\n{USE_MARKS}")
    })?;
    let offset = entry
        .format
        .as_ref()
        .and_then(|format| format.field("args")?.fixed_offset()?.try_into().ok());
    let offset = offset.context("this kernel's system-call events have unknown fields")?;
    let layout = Layout { offset, word_size: kernel.word_size() as u8 };
    let is_narrow =
        kernel == Arch::Arm || targets.iter().any(|it| it.binary.found.arch() == Some(Arch::Arm));
    let only = |[narrow, wide]: marker::Call| {
        let numbers = [is_narrow.then_some(narrow), (kernel == Arch::Aarch64).then_some(wide)];
        let filter =
            Vec::from_iter(numbers.into_iter().flatten().map(|it| format!("id=={it}"))).join("||");
        Spec { filter: Some(filter), ..entry.clone() }
    };
    let plain = |spec: Spec, wakeup_watermark, cpus| {
        let attr = Attr {
            sample_type: sample::ALWAYS | sample::RAW,
            period: 1,
            wakeup_watermark,
            ..spec.attr
        };
        EventPlan { attr, filter: spec.filter, whole_system: true, cpus }
    };
    let timing = Request::Extra(Extra::TimeMarker(plain(only(marker::TELL), 0, Vec::new()).into()));
    let cost_ns = device
        .agent
        .number(timing)?
        .context("cannot open `raw_syscalls:sys_enter`. Add --sudo, or log in as root")?
        as u32;
    // The events of single threads do not pass to their children. A console takes minutes over a C library.
    let has_hooks = files.job.tids.is_empty() && facts.basics.slow_link.is_none();
    let meetings =
        has_hooks.then(|| plain(only(marker::MEET), 1, facts.basics.present_cpus.clone()));
    let stacks = match facts.abilities.caller_registers {
        Some(false) => named(OF_STACKS),
        _ => Some(only(marker::SHOW_STACK)),
    };
    let mut patching = Patching {
        markers: only(marker::TELL),
        stacks,
        agent: <_>::default(),
        stored: <_>::default(),
        calls: Vec::new(),
    };
    (patching.agent.layout, patching.agent.cost_ns, patching.agent.meetings) =
        (layout, cost_ns, meetings);
    (patching.stored.layout, patching.stored.cost_ns) = (layout, cost_ns);
    Ok(patching)
}
