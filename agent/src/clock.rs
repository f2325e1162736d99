//! The board's clocks, in nanoseconds.

use nix::time::{ClockId, clock_gettime};

pub const MILLISECOND: u64 = 1_000_000;
pub const SECOND: u64 = 1_000_000_000;

fn read(clock: ClockId) -> u64 {
    clock_gettime(clock).map_or(0, |time| std::time::Duration::from(time).as_nanos() as u64)
}

pub fn monotonic() -> u64 {
    read(ClockId::CLOCK_MONOTONIC)
}

pub fn unix() -> u64 {
    read(ClockId::CLOCK_REALTIME)
}

pub fn thread_cpu_time() -> u64 {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

pub fn sleep_ms(milliseconds: u16) {
    let _ = nix::poll::poll(&mut [], milliseconds);
}

/// How long `poll` has to wait to reach `deadline`, as far as it can.
pub fn ms_until(deadline: u64) -> u16 {
    deadline.saturating_sub(monotonic()).div_ceil(MILLISECOND).min(u16::MAX.into()) as u16
}
