//! Finding a moment to stop a process that has no timer yet.
//!
//! A stop looks like a pending signal, so a call that has done part of its work would return short,
//! and nothing can mend that. `/proc` does not tell whether a running thread is in a call. So a thread
//! is stopped only while it sleeps in a wait that can be made again, or when a tick has just found it
//! in user mode and we have taken its CPU in that same interrupt. One such stop serves the process.

use nix::unistd::pause;

use super::family::Thread;
use super::registers::Abi;
use super::restart::Wait;
use super::stat::{Stat, TICK};
use crate::probe::{self, SavedCpus};
use crate::sys::alarm::Alarm;
use crate::sys::ptrace;
use crate::{clock, procfs};

/// A wait with a time limit is lengthened by what has passed of it, which may be so much.
const FRESH: u64 = 25 * clock::MILLISECOND;
/// A thread that has spent so long in user mode, and none in the kernel, is only computing.
const CALM: u64 = 3 * TICK;

#[derive(Default)]
pub struct Opening {
    /// How often it had gone to sleep at the last look, and when that count was last seen to change.
    sleeps: Option<u64>,
    fell_asleep: u64,
    /// Its user time since it last took system time.
    pub calm_ns: u64,
    pub wait: Option<Wait>,
}

/// Says whether the thread may be stopped, if that is done at once.
pub fn is_now(thread: &mut Thread, stat: &Stat, abi: Abi) -> bool {
    let (Thread { tid, opening, .. }, now) = (&mut *thread, clock::monotonic());
    let sleeps =
        procfs::status(*tid, b"voluntary_ctxt_switches:").and_then(|it| procfs::number(&it, 10));
    let before = std::mem::replace(&mut opening.sleeps, sleeps);
    let has_slept_since = before != sleeps;
    if has_slept_since && before.is_some() {
        opening.fell_asleep = now;
    }
    if stat.state == b'S' {
        // One that has slept since the last look is unlikely to wake in the next microseconds.
        opening.wait = Wait::of(*tid, abi).filter(|_| !has_slept_since);
        return opening
            .wait
            .is_some_and(|wait| !wait.is_timed || now - opening.fell_asleep < FRESH);
    }
    let is_calm = opening.calm_ns >= CALM;
    match stat.state {
        // We cannot take its CPU.
        b'R' if stat.is_real_time => opening.calm_ns >= 2 * CALM && !has_slept_since,
        // The tick does not say which thread it has found.
        b'R' if is_calm || stat.threads == 1 && opening.calm_ns > 0 => {
            catch_in_user_mode(thread, stat.cpu).is_some()
        }
        _ => false,
    }
}

fn catch_in_user_mode(thread: &Thread, cpu: u16) -> Option<()> {
    probe::move_to(cpu.into()).ok()?;
    ptrace::set_preempting(true);
    let (alarm, deadline) = (Alarm::at_user_tick(thread.pid).ok()?, clock::monotonic() + TICK);
    // The sampler's own alarm ends each pause at the latest.
    while clock::monotonic() < deadline {
        pause();
        if alarm.has_rung() {
            return thread.read_stat().filter(|now| now.state == b'R' && now.cpu == cpu).map(drop);
        }
    }
    None
}

/// Dropping it undoes what [`is_now`] has done to our own thread.
pub struct Visit(#[expect(dead_code)] Option<SavedCpus>);

impl Visit {
    pub fn begin() -> Self {
        Self(SavedCpus::new().ok())
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        ptrace::set_preempting(false);
    }
}
