//! The flight recorder's part of a plan.

use anyhow::{Context, Result, bail};
use stackwire_profile::names::{SWITCH, WAKEUPS};
use stackwire_protocol::flight::{Flight, SchedulerLayout};

use super::{Change, FlightSettings, Planner, Usage};

/// Call it once all other events are added.
pub(super) fn add(planner: &mut Planner, settings: &FlightSettings) -> Result<Flight> {
    let mut events = Vec::new();
    for spec in &planner.facts.trigger_events {
        if spec.format.is_none() {
            bail!("--trigger-event takes tracepoints, and `{}` is not one", spec.name);
        }
        if indexes(planner, &[&spec.name]).is_empty() {
            planner.add(spec.clone(), Usage { stacks: true, whole_system: true })?;
        }
        events.extend(indexes(planner, &[&spec.name]));
    }
    planner.changes.extend(settings.fifo.clone().map(Change::MakeFifo));
    Ok(Flight {
        keep_ns: settings.keep_ns,
        limits: settings.limits.clone(),
        layout: layout(planner).context("this kernel's scheduler events have unknown fields")?,
        events,
        fifo: settings.fifo.clone(),
        xruns: settings.xruns.then(|| super::xruns::add(planner)).transpose()?,
    })
}

fn indexes(planner: &Planner, names: &[&str]) -> Vec<u16> {
    let chosen = planner.chosen.iter().zip(0..);
    let named = chosen.filter(|((spec, _), _)| names.contains(&spec.name.as_str()));
    named.map(|(_, index)| index).collect()
}

fn layout(planner: &Planner) -> Option<SchedulerLayout> {
    let switches = indexes(planner, &[SWITCH]);
    let wakeups = WAKEUPS.iter().map(|name| indexes(planner, &[name])).find(|of| !of.is_empty())?;
    let at = |events: &[u16], field| {
        let format = planner.chosen[usize::from(*events.first()?)].0.format.as_ref()?;
        u16::try_from(format.field(field)?.fixed_offset()?).ok()
    };
    Some(SchedulerLayout {
        prev_comm: at(&switches, "prev_comm")?,
        prev_pid: at(&switches, "prev_pid")?,
        prev_state: at(&switches, "prev_state")?,
        next_pid: at(&switches, "next_pid")?,
        woken_pid: at(&wakeups, "pid")?,
        switches,
        wakeups,
    })
}
