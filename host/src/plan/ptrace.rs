//! The ptrace sampler: what it can be asked for, and what it adds to a plan.

use stackwire_profile::{Event, Role, WarningCode};
use stackwire_protocol::message::TimeSpent;

use super::{Planner, Settings, Stacks};

/// Each sample pauses its thread, so there are fewer of them.
pub const FREQUENCY: u64 = 199;
/// Beyond this, a slow core would do little else.
const MAX_FREQUENCY: u64 = 2000;

/// Why the sampler cannot do what was asked, and what to type.
pub fn objection(settings: &Settings) -> Option<String> {
    let is_time =
        |(name, filter): &(String, Option<String>)| name == "cpu-clock" && filter.is_none();
    let why = if settings.flight.is_some() {
        "sees no scheduler events, which the flight recorder needs. Leave out its triggers"
    } else if settings.sched {
        "sees no scheduler events. Leave out --sched: `report --wall` and `--off-cpu` work without it"
    } else if settings.heap_interval.is_some() || !settings.timed_calls.is_empty() {
        "hears of no new mapping at once, which --heap and --time-calls need"
    } else if settings.keeps_only_the_job {
        "cannot wait for processes. Leave out --follow"
    } else if settings.ring_bytes.is_some() {
        "has no rings. Leave out -m"
    } else if settings.whole_system || settings.cpus.is_some() {
        "follows processes, and not CPUs. In place of -a or -C, give -p NAME or a command"
    } else if !settings.events.iter().all(is_time) {
        "samples CPU time only. Leave out -e"
    } else if settings.stacks == Stacks::FramePointers {
        "always copies the stack. Leave out --call-graph fp"
    } else if settings.kprobe {
        "uses no probes. Leave out --kprobe"
    } else if settings.period.is_some() {
        "samples at a rate. Give -F in place of -c"
    } else {
        return None;
    };
    Some(format!("the ptrace sampler {why}."))
}

pub(super) fn within_limit(planner: &mut Planner, wanted: u64) -> u64 {
    if wanted > MAX_FREQUENCY && wanted != u64::MAX {
        let message =
            format!("the ptrace sampler takes at most {MAX_FREQUENCY} Hz, so that is the rate.");
        planner.warn(WarningCode::RateLowered, message);
    }
    wanted.min(MAX_FREQUENCY)
}

/// The events that follow the one for time on a CPU.
pub(super) fn waits(running: &Event) -> [Event; 2] {
    const _: () = assert!(TimeSpent::Runnable as u16 == 1 && TimeSpent::Blocked as u16 == 2);
    [("runnable", Role::Runnable), ("blocked", Role::Blocked)].map(|(name, role)| Event {
        name: name.into(),
        role,
        frequency: None,
        ..running.clone()
    })
}
