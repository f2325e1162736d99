//! The events behind `--time-calls`, and the spans that fire the flight recorder.

use stackwire_profile::{Event, Role, WarningCode};
use stackwire_protocol::attr::sample;
use stackwire_protocol::extras::{Extras, SpanLimit, TimedFunction};
use stackwire_protocol::message::EventPlan;
use stackwire_protocol::patches::Patches;
use stackwire_stream::Arch;

use super::{Planner, Usage};
use crate::board::facts::Patching;

pub(super) fn add(
    planner: &mut Planner,
    described: &mut Vec<(Event, EventPlan)>,
    extras: &mut Extras,
) {
    let limits = planner.settings.flight.iter().flat_map(|flight| &flight.spans);
    let limit = |(name, ns): &(String, u64)| SpanLimit {
        name: name.as_bytes().to_vec().into(),
        ns: *ns,
        function: None,
    };
    extras.span_limits = limits.map(limit).collect();
    planner.warnings.extend_from_slice(&planner.facts.call_warnings);
    if let Some(patching) = &planner.facts.patching {
        add_markers(planner, patching, described, extras);
    }
    for call in &planner.facts.timed_calls {
        let function = TimedFunction {
            first_event: described.len() as u16,
            probes: call.probes.iter().map(|&(_, probe)| probe).collect(),
            patched: None,
            return_slots: call.return_slots.clone(),
        };
        watch(&mut extras.span_limits, &call.names, function);
        if planner.facts.basics.arch == Arch::Arm {
            let uprobes = extras.uprobes.get_or_insert_default();
            uprobes.events.extend((described.len() as u16..).take(call.probes.len()));
            uprobes.entries.push(call.entry.clone());
        }
        for (spec, probe) in &call.probes {
            let usage = Usage { stacks: false, whole_system: false };
            let (event, mut plan) = planner.describe(spec, usage, Role::CallProbe, 0);
            plan.attr.sample_type |= sample::RAW;
            let timed_code = if probe.is_entry { call.code.clone() } else { Vec::new() };
            let (name, inlined_copies) = (call.names[0].clone(), call.inlined_copies);
            described.push((
                Event { name, probe: Some(*probe), timed_code, inlined_copies, ..event },
                plan,
            ));
        }
    }
}

/// The agent keeps one record of each call, so only the strictest limit is given the function.
fn watch(limits: &mut Vec<SpanLimit>, names: &[String], function: TimedFunction) {
    let is_for_call = |it: &&mut SpanLimit| names.iter().any(|name| *it.name == name.as_bytes());
    let Some(limit) = limits.iter_mut().filter(is_for_call).min_by_key(|it| it.ns) else { return };
    let (name, ns) = (limit.name.clone(), limit.ns);
    let of_another_clone = limit.function.replace(function);
    limits.extend(of_another_clone.map(|it| SpanLimit { name, ns, function: Some(it) }));
}

fn add_markers(
    planner: &mut Planner,
    patching: &Patching,
    described: &mut Vec<(Event, EventPlan)>,
    extras: &mut Extras,
) {
    let mut add = |spec, stacks, role| {
        let (event, mut plan) =
            planner.describe(spec, Usage { stacks, whole_system: false }, role, 0);
        plan.attr.sample_type |= sample::RAW;
        described.push((event, plan));
        described.len() as u16 - 1
    };
    let event = add(&patching.markers, false, Role::CallMarker);
    extras.patches = Some(Patches { event, ..patching.agent.clone() });
    match (planner.settings.trace.as_ref().is_some_and(|trace| trace.stacks) || planner.settings.audit, &patching.stacks) {
        (true, Some(spec)) => _ = add(spec, true, Role::CallStack),
        (true, None) => planner.warn(
            WarningCode::NoCallerRegs,
            format!(
                "this kernel lacks `perf_arch_fetch_caller_regs` and system-call events, so calls will have no stacks. {} shows the patch.",
                planner.facts.basics.doctor()
            ),
        ),
        _ => {}
    }
    for call in &patching.calls {
        let (patched, return_slots) = (Some(call.number), call.return_slots.clone());
        watch(
            &mut extras.span_limits,
            &call.names,
            TimedFunction { first_event: 0, probes: Vec::new(), patched, return_slots },
        );
    }
}
