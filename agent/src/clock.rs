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

pub fn since_boot() -> u64 {
    read(ClockId::CLOCK_BOOTTIME)
}

/// How long the board has been suspended since it booted.
pub fn asleep() -> u64 {
    since_boot().saturating_sub(monotonic())
}

pub fn thread_cpu_time() -> u64 {
    read(ClockId::CLOCK_THREAD_CPUTIME_ID)
}

/// Of all of a process's threads. Pid 0 is this one.
pub fn process_cpu_time(pid: u32) -> u64 {
    ClockId::pid_cpu_clock_id(nix::unistd::Pid::from_raw(pid as i32)).map_or(0, read)
}

pub fn tick() -> u64 {
    let tick = nix::time::clock_getres(ClockId::CLOCK_MONOTONIC_COARSE);
    tick.map_or(10 * MILLISECOND, |tick| std::time::Duration::from(tick).as_nanos() as u64)
}

pub fn sleep_ms(milliseconds: u16) {
    let _ = nix::poll::poll(&mut [], milliseconds);
}

/// How long `poll` has to wait to reach `deadline`, as far as it can.
pub fn ms_until(deadline: u64) -> u16 {
    deadline.saturating_sub(monotonic()).div_ceil(MILLISECOND).min(u16::MAX.into()) as u16
}
