//! From what the user asked for to what this board can do, with a warning for each difference.
//!
//! Planning is a pure function. It knows neither the command line nor a live board.

mod audit;
mod budget;
mod calls;
pub mod counters;
mod events;
#[cfg(test)]
pub mod examples;
pub mod fallback;
mod flight;
mod groups;
mod ptrace;
mod rate;
mod sched;
mod settings;
#[cfg(test)]
mod tests;
mod trace;
pub mod tracks;
mod xruns;

use anyhow::{Result, bail};
use stackwire_profile::recording::Recipes;
use stackwire_profile::{Event, Role, Warning, WarningCode};
use stackwire_protocol::extras::Extras;
use stackwire_protocol::message::Plan;

pub use settings::{FlightSettings, MIN_MEMORY, Settings, Stacks, TraceSettings};

use crate::board::facts::{Basics, Facts};
use crate::board::refusal;
use crate::board::spec::Spec;
use budget::Budget;

pub struct Planned {
    pub plan: Plan,
    pub extras: Extras,
    pub tracks: Option<Recipes>,
    pub audit: Option<stackwire_profile::audit::Audit>,
    pub patched: Option<stackwire_profile::patched::Patched>,
    /// The same events, as the recording describes them.
    pub events: Vec<Event>,
    pub stack_size: u32,
    /// What must be done to the board before the plan works. The agent undoes it all.
    pub changes: Vec<Change>,
    pub warnings: Vec<Warning>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Change {
    EnableSchedstats,
    MakeFifo(String),
    /// The kernel picks its id, which then belongs in the plan's `event`.
    ProbeSchedule {
        event: usize,
    },
}

/// How an event is recorded.
#[derive(Clone, Copy)]
struct Usage {
    stacks: bool,
    /// On every CPU, whichever processes the job is.
    whole_system: bool,
}

/// What has been decided so far.
struct Planner<'a> {
    facts: &'a Facts,
    settings: &'a Settings,
    chosen: Vec<(Spec, Usage)>,
    /// The places among those of events that only help, with their roles.
    roles: Vec<(usize, Role)>,
    changes: Vec<Change>,
    warnings: Vec<Warning>,
}

pub fn plan(facts: &Facts, settings: &Settings) -> Result<Planned> {
    let Facts { basics, abilities, .. } = facts;
    check_online(basics, settings.cpus.iter().flatten().chain(&settings.agent_cpu))?;
    let (chosen, roles, changes, warnings) = Default::default();
    let mut planner = Planner { facts, settings, chosen, roles, changes, warnings };
    if !settings.ptrace {
        planner.warn_of_missing_abilities();
    }
    let traced = settings.trace.as_ref().filter(|trace| trace.has_system_calls);
    let calls = traced.map(|of| trace::add(&mut planner, of)).transpose()?;
    if settings.trace.is_some() {
        trace::add_tracepoints(&mut planner)?;
    } else {
        let requested = groups::arrange(&mut planner)?;
        planner.add_sampled(&requested)?;
    }
    if settings.needs_default_event(&facts.requested) {
        let asked_for = planner.warnings.len();
        planner.add_sampled(&facts.default_events)?;
        // The first line of a capture names its event.
        planner.warnings[asked_for..].iter_mut().for_each(|it| it.is_remark = true);
    }
    if settings.audit {
        audit::add(&mut planner)?;
    }
    match settings.sched {
        true => sched::add(&mut planner)?,
        false => sched::warn_of_borrowed_stacks(&mut planner),
    }
    let flight = settings.flight.as_ref().map(|of| flight::add(&mut planner, of)).transpose()?;

    let stack_size = if abilities.stack_dumps { settings.stack_size() } else { 0 };
    let frequency = rate::choose(&mut planner);
    rate::warn_of_short_period(&mut planner);
    planner.warn_of_uncovered_cpus();
    let mut described = planner.describe_chosen(stack_size, frequency);
    let mut extras = Extras { leaders: groups::leaders(&planner), ..Extras::default() };
    calls::add(&mut planner, &mut described, &mut extras);
    let blocked_reads = planner.add_helpers(&mut described)?;
    let (mut events, plans): (Vec<_>, Vec<_>) = described.into_iter().unzip();
    events.extend(blocked_reads.iter().map(|_| Event {
        name: "/proc".into(),
        has_stacks: true,
        role: Role::BlockedRead,
        ..Event::default()
    }));
    let budget = Budget::new(&mut planner, &events, stack_size)?;
    extras.keeps_only_the_job = settings.keeps_only_the_job;
    extras.events_of_the_job = if settings.audit { audit::faults(&events) } else { Vec::new() };
    extras.is_of_everyone = settings.is_of_everyone;
    let lean = settings.lean.unwrap_or(basics.slow_link.is_some());
    let is_slow = basics.slow_link.is_some();
    let plan = Plan {
        events: plans,
        tracker: abilities.tracker(),
        present_cpus: basics.present_cpus.clone(),
        ring_bytes: budget.ring,
        timed_ring_bytes: budget.timed_ring,
        queue_bytes: budget.queue,
        history_bytes: budget.history,
        copy_bytes: budget.copies,
        hold_bytes: budget.hold,
        reserve_bytes: budget.reserve,
        // Each flush costs a console a frame. The flight recorder looks at the time as often.
        flush_ms: if is_slow && flight.is_none() { 500 } else { 250 },
        batch_ms: if is_slow || settings.sched || settings.is_live { 0 } else { 1000 },
        gentle: settings.sched && !is_slow && !settings.is_detached,
        squeezes: events.iter().any(|event| event.format.is_some()),
        packed: is_slow || lean,
        lean,
        nice: settings.agent_nice,
        carrier: facts.processes.carrier,
        cpu: settings.agent_cpu,
        blocked_reads,
        crash_events: 0..0,
        takes_snapshots: flight.is_none() && settings.trace.is_none(),
    };
    (extras.flight, extras.calls) = (flight, calls);
    Ok(Planned {
        plan,
        extras,
        tracks: None,
        audit: None,
        patched: None,
        events,
        stack_size,
        changes: planner.changes,
        warnings: planner.warnings,
    })
}

fn check_online<'a>(basics: &Basics, mut cpus: impl Iterator<Item = &'a u32>) -> Result<()> {
    match cpus.find(|cpu| !basics.online_cpus.contains(cpu)) {
        Some(cpu) => bail!("the board has no CPU {cpu} online. It has {:?}.", basics.online_cpus),
        None => Ok(()),
    }
}

impl Planner<'_> {
    fn warn(&mut self, code: WarningCode, message: impl Into<String>) {
        self.warnings.push(Warning::new(code, message));
    }

    fn has_caller_registers(&self) -> bool {
        self.facts.abilities.caller_registers != Some(false)
    }

    fn warn_of_missing_abilities(&mut self) {
        let Facts { basics, abilities, .. } = self.facts;
        if !abilities.kernel {
            let why = refusal::privilege(basics, "watch the kernel", 1);
            self.warn(WarningCode::UserModeOnly, format!("recording user mode only: {why}"));
        }
        if !abilities.stack_dumps && self.settings.stack_size() > 0 {
            let message = format!(
                "this kernel cannot dump user stacks: that came with Linux 3.13 on arm and 3.15 on arm64.\n\
                 Recording the kernel's own walk of frame pointers, which takes -marm -mapcs-frame \
                 -fno-omit-frame-pointer.\n{}",
                refusal::try_ptrace(&refusal::ptrace_command(basics))
            );
            self.warn(WarningCode::NoStackDumps, message);
        }
    }
}
