//! The timers that stop a process's threads. Each counts one thread's time in user mode.
//!
//! The kernel checks them in its tick, so one expires only while its thread is in user mode, and never
//! inside a system call. We take the signal, and without us it is dropped.

use super::inject::{Call, Injector};
use crate::{clock, procfs};

/// The C libraries and Go keep it for themselves. So a program neither blocks it nor waits for it,
/// and the handler that they may install ignores one that they have not sent.
pub const SIGNAL: i32 = 33;
/// A timer's value has this, and our pid.
const MARK: u32 = 0xb5 << 24;
const THREAD_USER_TIME: u32 = 5;
const TO_A_THREAD: u32 = 4;
const DEFAULT: u64 = 0;
const IGNORE: u64 = 1;

const SET_ACTION: Call = [174, 134, 13];
const CREATE: Call = [257, 107, 222];
const START: Call = [258, 110, 223];
const DELETE: Call = [261, 111, 226];

#[derive(PartialEq)]
pub enum Owner {
    Us,
    /// An agent that was killed.
    Earlier,
    Program,
}

pub fn owner_of(value: u32) -> Owner {
    match value ^ MARK {
        pid if pid == std::process::id() => Owner::Us,
        ..0x40_0001 => Owner::Earlier,
        _ => Owner::Program,
    }
}

/// Whether a signal is in one of the sets in a thread's `status`.
pub fn is_in_set(tid: u32, key: &[u8], signal: i32) -> bool {
    let set = procfs::status(tid, key).and_then(|digits| procfs::number(&digits, 16));
    set.is_some_and(|set| set >> (signal - 1) & 1 == 1)
}

/// A filter of its own could kill it for our calls. One that we have too allows them.
pub fn is_sandboxed(tid: u32) -> bool {
    let differs = |key: &[u8]| procfs::status(tid, key) != procfs::status(std::process::id(), key);
    differs(b"Seccomp:") || differs(b"Seccomp_filters:")
}

/// What a process has of ours, besides the timers of its living threads.
#[derive(Default)]
pub struct Timers {
    pub spent: Vec<u32>,
    has_set_action: bool,
    /// The program has put the signal back to its default, which kills.
    is_exposed: bool,
}

impl Timers {
    fn set_action(injector: &mut Injector, handler: u64) -> Option<()> {
        injector.call(
            SET_ACTION,
            [SIGNAL as u64, injector.scratch, 0, 8],
            &injector.words(&[handler, 0, 0, 0, 0]),
        )
    }

    pub fn check_action(&mut self, tid: u32) {
        self.is_exposed =
            !is_in_set(tid, b"SigIgn:", SIGNAL) && !is_in_set(tid, b"SigCgt:", SIGNAL);
    }

    /// Makes sure that the signal cannot kill.
    pub fn prepare(&mut self, injector: &mut Injector, tid: u32) -> Option<()> {
        self.check_action(tid);
        if self.is_exposed {
            Self::set_action(injector, IGNORE)?;
            (self.has_set_action, self.is_exposed) = (true, false);
        }
        Some(())
    }

    pub fn are_due(&self) -> bool {
        self.is_exposed || !self.spent.is_empty()
    }

    /// For any thread of the process. Gives the timer's id.
    pub fn start(&mut self, injector: &mut Injector, tid: u32, period: u64) -> Option<u32> {
        let (tid, scratch) = (procfs::own_pid(tid), injector.scratch);
        let mut event = injector.words(&[(MARK | std::process::id()).into()]);
        event.extend([SIGNAL as u32, TO_A_THREAD, tid].into_iter().flat_map(u32::to_le_bytes));
        event.resize(64, 0);
        injector.call(
            CREATE,
            [(!tid << 3 | THREAD_USER_TIME).into(), scratch, scratch + 64, 0],
            &event,
        )?;
        let id = injector.read(scratch + 64, 4)? as u32;
        let times =
            injector.words([[period / clock::SECOND, period % clock::SECOND]; 2].as_flattened());
        let started = injector.call(START, [id.into(), 0, scratch, 0], &times);
        self.spent.extend(started.is_none().then_some(id));
        started.map(|()| id)
    }

    pub fn delete_spent(&mut self, injector: &mut Injector) {
        while let Some(&id) = self.spent.last() {
            injector.call(DELETE, [id.into(), 0, 0, 0], &[]);
            if injector.interruption.is_some() {
                return;
            }
            self.spent.pop();
        }
    }

    /// Once all timers are deleted.
    pub fn restore_action(&mut self, injector: &mut Injector, tid: u32) -> Option<()> {
        if self.has_set_action && is_in_set(tid, b"SigIgn:", SIGNAL) {
            // Ignoring it again discards what is pending.
            Self::set_action(injector, IGNORE)?;
            Self::set_action(injector, DEFAULT)?;
        }
        self.has_set_action = false;
        Some(())
    }

    pub fn is_clean(&self) -> bool {
        self.spent.is_empty() && !self.has_set_action
    }
}
