//! Finding a moment to stop a process that has no timer yet.
//!
//! A stop looks like a pending signal, so a call that has done part of its work would return short,
//! and nothing can mend that. `/proc` does not tell whether a running thread is in a call. So a thread
//! is stopped only while it sleeps in a wait that can be made again, or when a tick has just found it
//! in user mode and we have taken its CPU in that same interrupt. One such stop serves the process.

use nix::unistd::pause;

use super::registers::Abi;
use super::restart::Wait;
use super::stat::{Stat, TICK};
use super::thread::Thread;
use crate::probe::{self, SavedCpus};
use crate::sys::alarm::Alarm;
use crate::sys::ptrace;
use crate::{clock, procfs};

/// A wait with a time limit is lengthened by what has passed of it, which may be so much.
const FRESH: u64 = 25 * clock::MILLISECOND;
/// A thread that has spent so long in user mode, and none in the kernel or asleep, is only computing.
const CALM: u64 = 10 * TICK;
/// A last look that took longer was interrupted, and another CPU may have run the thread meanwhile.
const LAST_LOOK: u64 = 2 * clock::MILLISECOND;
/// With more threads, looking at each would take too long.
const FEW_THREADS: usize = 16;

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
    let sleeps = sleeps_of(*tid);
    let before = std::mem::replace(&mut opening.sleeps, sleeps);
    let has_slept_since = before != sleeps;
    if has_slept_since && before.is_some() {
        opening.fell_asleep = now;
    }
    if stat.state == b'S' {
        // One that has slept since the last look is unlikely to wake in the next microseconds.
        opening.wait = (!has_slept_since).then(|| hurry_to_read_wait(*tid, abi)).flatten();
        return opening
            .wait
            .is_some_and(|wait| !wait.is_timed || now - opening.fell_asleep < FRESH)
            && sleeps_of(*tid) == sleeps
            && passes_last_look(thread, |stat| stat.state == b'S');
    }
    let is_calm = opening.calm_ns.min(now - opening.fell_asleep) >= CALM;
    match stat.state {
        // We cannot take its CPU.
        b'R' if stat.is_real_time => is_calm,
        b'R' if opening.calm_ns > 0 => catch_in_user_mode(thread, stat.cpu, is_calm).is_some(),
        _ => false,
    }
}

/// Nothing slow comes between it and the stop.
fn passes_last_look(thread: &Thread, is_unchanged: impl Fn(Stat) -> bool) -> bool {
    let began = clock::monotonic();
    thread.read_stat().is_some_and(is_unchanged) && clock::monotonic() - began < LAST_LOOK
}

fn sleeps_of(tid: u32) -> Option<u64> {
    procfs::number(&procfs::status(tid, b"voluntary_ctxt_switches:")?, 10)
}

/// Nothing ordinary may come between the look and the stop.
fn hurry_to_read_wait(tid: u32, abi: Abi) -> Option<Wait> {
    ptrace::set_preempting(true);
    Wait::of(tid, abi)
}

/// A number that changes when any other thread of its process runs. None if one may be running now.
fn sleeps_of_others(thread: &Thread) -> Option<u64> {
    let all = Some(procfs::threads(thread.pid)).filter(|all| all.len() <= FEW_THREADS)?;
    let sleeps = |tid| {
        procfs::status(tid, b"State:").filter(|state| !state.starts_with(b"R"))?;
        sleeps_of(tid)
    };
    all.into_iter().filter(|&tid| tid != thread.tid).map(sleeps).sum()
}

fn catch_in_user_mode(thread: &Thread, cpu: u16, is_calm: bool) -> Option<()> {
    // The tick does not say which thread it has found, so no other may run meanwhile.
    let others = || if is_calm { Some(0) } else { sleeps_of_others(thread) };
    let before = others()?;
    probe::move_to(cpu.into()).ok()?;
    ptrace::set_preempting(true);
    let (alarm, deadline) = (Alarm::at_user_tick(thread.pid).ok()?, clock::monotonic() + TICK);
    // The sampler's own alarm ends each pause at the latest.
    while clock::monotonic() < deadline {
        pause();
        if alarm.has_rung() {
            others().filter(|&it| it == before)?;
            return passes_last_look(thread, |it| it.state == b'R' && it.cpu == cpu).then_some(());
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
