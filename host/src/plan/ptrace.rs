//! The ptrace sampler's rate.

use stackwire_profile::WarningCode;

use super::Planner;

/// Each sample pauses its thread, so there are fewer of them.
pub const FREQUENCY: u64 = 199;
const USUAL_TICK_NS: u64 = 10_000_000;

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
