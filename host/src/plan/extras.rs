//! The events behind `--time-calls` and `--heap`, and the spans that fire the flight recorder.

use anyhow::{Result, ensure};
use stackwire_profile::{Event, Role, Unit, heap};
use stackwire_protocol::attr::sample;
use stackwire_protocol::extras::{Extras, Heap, SpanLimit};
use stackwire_protocol::message::EventPlan;

use super::{Planner, Settings, Usage};

pub(super) fn add_calls(
    planner: &Planner,
    described: &mut Vec<(Event, EventPlan)>,
    extras: &mut Extras,
) {
    let limits = planner.settings.flight.iter().flat_map(|flight| &flight.spans);
    let limit = |(name, ns): &(String, u64)| SpanLimit {
        name: name.as_bytes().to_vec().into(),
        ns: *ns,
        entry_event: None,
    };
    extras.span_limits = limits.map(limit).collect();
    for call in &planner.facts.timed_calls {
        for limit in extras.span_limits.iter_mut().filter(|it| *it.name == call.function.as_bytes())
        {
            limit.entry_event = Some(described.len() as u16);
        }
        for (spec, role) in call.probes.iter().zip([Role::CallEntry, Role::CallReturn]) {
            let (event, mut plan) =
                planner.describe(spec, Usage { stacks: false, whole_system: false }, role, 0);
            plan.attr.sample_type |= sample::RAW;
            described.push((
                Event { name: call.function.clone(), format: spec.format.clone(), ..event },
                plan,
            ));
        }
    }
}

/// Its events are not the kernel's, so they follow all that are.
pub(super) fn add_heap(
    settings: &Settings,
    events: &mut Vec<Event>,
    extras: &mut Extras,
) -> Result<()> {
    let Some(interval) = settings.heap_interval else { return Ok(()) };
    let stack_size = settings.stack_size();
    ensure!(stack_size > 0, "--heap always copies the stack. Leave out --call-graph.");
    extras.heap = Some(Heap { interval, stack_size, event: events.len() as u16 });
    let event = |name: &str| Event {
        name: name.into(),
        unit: Unit::Bytes,
        has_stacks: true,
        ..Event::default()
    };
    events.extend([heap::ALLOCATED, heap::LIVE].map(event));
    Ok(())
}
