//! Asking a board for the facts that a plan for these settings can depend on.

use anyhow::Result;
use stackwire_profile::names::{EXEC, IRQ, SCHED, SYSCALL_ENTRY, SYSCALL_EXIT};
use stackwire_protocol::extras::Extra;
use stackwire_protocol::message::{Activity, Request};

use super::changes::SCHEDSTATS;
use crate::board::events::{self, Tracefs};
use crate::board::facts::{Abilities, Facts};
use crate::board::spec::Spec;
use crate::board::{Device, abilities, kernel, pmu, refusal};
use crate::plan::{Settings, fallback};

pub fn survey(device: &Device, settings: &Settings) -> Result<Facts> {
    let (abilities, requested) = match settings.ptrace {
        true => (Abilities::OF_PTRACE, vec![Spec::cpu_clock()]),
        false => (abilities::find(device)?, events::resolve(device, &settings.events)?),
    };
    let default_events =
        if settings.needs_default_event(&requested) { default_events(device)? } else { Vec::new() };
    let mut trigger_events = Vec::new();
    for text in settings.flight.iter().flat_map(|flight| &flight.events) {
        trigger_events.extend(events::lookup(device, text)?);
    }
    let named = || requested.iter().chain(&default_events).chain(&trigger_events);
    let may_need_helpers = abilities.caller_registers == Some(false)
        && (settings.sched
            || settings.trace.as_ref().is_some_and(|trace| trace.stacks)
            || named().any(Spec::needs_the_macro));
    let is_timed = named().any(|spec| spec.is_clock() || spec.uses_pmu());
    let pmu_is_asked_for = requested.iter().any(Spec::uses_pmu);
    let of_pmu = named().filter(|spec| spec.uses_pmu());
    let pmu_rate = of_pmu.map(|spec| settings.highest_rate(spec)).fold(0, u64::saturating_add);
    Ok(Facts {
        basics: device.basics.clone(),
        abilities,
        tracepoints: tracepoints(device, settings, may_need_helpers)?,
        pmu: (named()
            .any(Spec::uses_pmu)
            .then(|| pmu::probe(device, &abilities, pmu_is_asked_for, pmu_rate)))
        .transpose()?,
        refused_modes: refused_modes(device, named())?,
        schedstats_have_a_switch: named().any(Spec::needs_schedstats)
            && device.agent.text(SCHEDSTATS)?.is_some(),
        max_sample_rate: device.sysctl("perf_event_max_sample_rate")?.map(i64::unsigned_abs),
        timer_resolution_ns: match settings.ptrace {
            true => device.agent.number(Request::Extra(Extra::Tick))?.ok(),
            false if is_timed => device.timer_resolution_ns()?,
            false => None,
        },
        kprobe_symbols: match settings.kprobe && may_need_helpers {
            true => kernel::symbols_named(device, fallback::KPROBE_MARKS.as_flattened())?,
            false => <_>::default(),
        },
        processes: device.link_processes(settings.trace.is_some())?,
        tracks: Vec::new(),
        timed_calls: Vec::new(),
        unaudited: Vec::new(),
        patching: None,
        call_warnings: Vec::new(),
        requested,
        default_events,
        trigger_events,
    })
}

fn default_events(device: &Device) -> Result<Vec<Spec>> {
    if device.basics.counts_instructions {
        return Ok(vec![Spec::cpu_clock()]);
    }
    let of_board = device.basics.board.as_ref().and_then(|board| board.default_event.as_deref());
    events::lookup(device, of_board.unwrap_or("cycles"))
}

fn tracepoints(device: &Device, settings: &Settings, with_helpers: bool) -> Result<Vec<Spec>> {
    let mut names = Vec::new();
    if settings.sched {
        names.extend(SCHED.map(String::from));
    }
    if settings.irq {
        names.extend(IRQ.map(String::from));
    }
    if settings.trace.is_some() {
        names.extend([SYSCALL_ENTRY, SYSCALL_EXIT, EXEC].map(String::from));
    }
    if settings.flight.as_ref().is_some_and(|flight| flight.xruns) {
        names.extend([SYSCALL_ENTRY, SYSCALL_EXIT].map(String::from));
    }
    if names.is_empty() && !with_helpers {
        return Ok(Vec::new());
    }
    match Tracefs::try_open(device)? {
        Ok(tracefs) => {
            if with_helpers && tracefs.has_group("syscalls") {
                names.extend(fallback::candidates());
            }
            tracefs.those_of(&names)
        }
        // A plan can do without helpers.
        Err(_) if names.is_empty() => Ok(Vec::new()),
        Err(why) => anyhow::bail!(why),
    }
}

fn refused_modes<'a>(
    device: &Device,
    specs: impl Iterator<Item = &'a Spec>,
) -> Result<Vec<String>> {
    let mut refused = Vec::new();
    for spec in specs.filter(|spec| spec.uses_pmu() && spec.excluded_modes() != 0) {
        let opened = abilities::probe(device, spec.attr, Activity::None)?;
        if opened.is_err_and(|failure| refusal::is_of_modes(&failure)) {
            refused.push(spec.name.clone());
        }
    }
    Ok(refused)
}
