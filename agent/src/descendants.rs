//! The command's processes. We adopt its orphans, so they all stay our descendants.

use std::sync::Mutex;

use nix::libc;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use stackwire_protocol::message::{Ending, Process};

use crate::failure::lock;
use crate::procfs::{self, field};
use crate::{clock, sys};

/// The [mark](sys::swap_mark) of a child that is ours and not the command's, and may outlive us.
pub const KEEPER: u32 = 0x3fff_5357;
/// How long they have between SIGTERM and SIGKILL.
const GRACE: u64 = clock::SECOND;
/// A process stuck in a driver cannot be killed, so we do not wait for ever.
const KILL_PATIENCE: u64 = 3 * clock::SECOND;
/// A process that is no older when the command exits was the last thing that the command did.
const JUST_STARTED: u64 = 100 * clock::MILLISECOND;

pub fn ending_of(status: i32) -> Ending {
    match libc::WIFEXITED(status) {
        true => Ending::Exited(libc::WEXITSTATUS(status) as u8),
        false => Ending::Signalled(libc::WTERMSIG(status) as u8),
    }
}

/// The processes that a tracer has seen end, and whether it still waits for children.
static TRACER: Mutex<(Vec<(u32, Ending)>, bool)> = Mutex::new((Vec::new(), false));

/// While a thread traces, no other may wait for children, since it would be told of the stops.
pub fn set_traced(is_traced: bool) {
    lock(&TRACER).1 = is_traced;
    wake_the_reaper();
}

/// For the tracer.
pub fn hand_over_exit(pid: u32, ending: Ending) {
    lock(&TRACER).0.push((pid, ending));
    wake_the_reaper();
}

fn wake_the_reaper() {
    let _ = kill(nix::unistd::getpid(), Signal::SIGCHLD);
}

/// The children that have ended since the last call.
pub fn reap() -> Vec<(u32, Ending)> {
    let mut tracer = lock(&TRACER);
    let mut ended = std::mem::take(&mut tracer.0);
    if tracer.1 {
        return ended;
    }
    while let Ok(Some((pid, status))) = sys::reap() {
        ended.push((pid, ending_of(status)));
    }
    ended
}

/// Parents come before their children.
pub fn living() -> Vec<u32> {
    let (mut family, mut parents) = (vec![std::process::id()], Vec::new());
    // Most commands leave nothing behind, and then no process has to be looked at.
    for pid in if sys::has_children() { procfs::processes() } else { Vec::new() } {
        parents.extend(procfs::parent_of(pid).map(|parent| (pid, parent)));
    }
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        for &(pid, _) in parents.iter().filter(|it| it.1 == parent) {
            family.extend((sys::swap_mark(pid, None) != KEEPER.into()).then_some(pid));
        }
        next += 1;
    }
    family.retain(|&pid| pid != std::process::id() && procfs::has_living_thread(pid));
    family
}

/// What a command that has just exited leaves running, if that is its way of going to the background.
///
/// A daemon leaves the command's session, or is about to. Anything else is a helper that a script forgot.
pub fn in_background(command: u32) -> Vec<Process> {
    let (all, now) = (living(), clock::since_boot());
    let is_daemon = |&pid: &u32| {
        procfs::stat(pid).is_some_and(|stat| {
            let started = stat[field::START] * 10 * clock::MILLISECOND;
            // On a busy board it may be older, and not have had its turn yet.
            let used =
                (stat[field::USER_TIME] + stat[field::SYSTEM_TIME]) * 10 * clock::MILLISECOND;
            let is_asleep = procfs::status(pid, b"State:").is_some_and(|it| it.starts_with(b"S"));
            stat[field::SESSION] != command.into()
                || started + JUST_STARTED >= now
                || used < JUST_STARTED && !is_asleep
        })
    };
    let mut named = Vec::new();
    if all.iter().any(is_daemon) {
        all.into_iter().for_each(|pid| note(pid, &mut named));
    }
    named
}

pub fn note(pid: u32, list: &mut Vec<Process>) {
    if list.iter().all(|known| known.pid != pid) && procfs::has_living_thread(pid) {
        list.push(Process { pid, name: procfs::comm(pid).into() });
    }
}

/// Says whom it has ended. `gently` lets them end by themselves first.
pub fn end_all(gently: bool) -> Vec<Process> {
    let (mut killed, began) = (Vec::new(), clock::monotonic());
    for pass in 0.. {
        let (all, waited) = (living(), clock::monotonic() - began);
        reap();
        if all.is_empty() || waited > GRACE + KILL_PATIENCE {
            break;
        }
        let is_polite = gently && waited < GRACE;
        // What they start in order to tidy up gets no SIGTERM.
        for pid in all.into_iter().filter(|_| pass == 0 || !is_polite) {
            note(pid, &mut killed);
            let _ = kill(
                Pid::from_raw(pid as i32),
                if is_polite { Signal::SIGTERM } else { Signal::SIGKILL },
            );
        }
        clock::sleep_ms(5);
    }
    killed
}
