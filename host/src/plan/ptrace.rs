//! The ptrace sampler: what it can be asked for, and what it adds to a plan.

use stackwire_profile::{Event, Role, WarningCode};
use stackwire_protocol::message::TimeSpent;

use super::{Planner, Settings, Stacks};

/// Each sample pauses its thread, so there are fewer of them.
pub const FREQUENCY: u64 = 199;
const USUAL_TICK_NS: u64 = 10_000_000;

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

/// Its timers expire only in the kernel's tick.
pub(super) fn within_limit(planner: &mut Planner, wanted: u64) -> u64 {
    let tick = planner.facts.timer_resolution_ns.unwrap_or(USUAL_TICK_NS).max(1);
    let limit = ((1_000_000_000 + tick / 2) / tick).max(1);
    if wanted > limit && planner.settings.frequency.is_some_and(|asked| asked != u64::MAX) {
        let message = format!(
            "the ptrace sampler takes at most one sample in each tick of the kernel, so the rate is {limit} Hz."
        );
        planner.warn(WarningCode::RateLowered, message);
    }
    wanted.min(limit)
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
