//! Stopping one thread for a moment, where that harms no call of its own.

use std::fs::File;
use std::os::fd::AsFd;

use nix::libc::{self, SIGTRAP};
use nix::poll::{PollFd, PollFlags, poll};

use super::inject::{CALL_STOP, Injector};
use super::registers::{Abi, Registers};
use super::restart::{self, Effect, Wait};
use super::space::Space;
use super::stops::STOP;
use crate::procfs::{self, field};
use crate::sys::ptrace::{self, Order};
use crate::{clock, descendants, sys};

const MAP: [u16; 3] = [192, 222, 9];
const EXEC_STOP: i32 = 4 << 16 | SIGTRAP << 8 | 0x7f;
const PATIENCE: u64 = 5 * clock::SECOND;
/// A thread that has made no system call worth a tick for so long is unlikely to be in one.
const CALM: u64 = 100 * clock::MILLISECOND;

/// Visits happen within this. Its end lets go of a thread that never came to its stop.
pub fn as_tracer(work: &mut (dyn FnMut() + Send)) {
    descendants::set_traced(true);
    let _ = sys::Thread::run(256 << 10, work);
    descendants::set_traced(false);
}

/// Dropping it lets the thread go on.
pub struct Visit {
    tid: u32,
    /// Of its latest stop.
    status: i32,
}

impl Visit {
    /// The thread runs on.
    pub fn begin(tid: u32) -> Option<Self> {
        const TELL_OF_EXEC: usize = 0x10;
        ptrace::seize(tid, ptrace::MARK_CALLS | TELL_OF_EXEC).ok().map(|()| Self { tid, status: 0 })
    }

    /// It ends the call that the thread is in.
    pub fn stop(tid: u32) -> Option<Self> {
        let mut visit = Self::begin(tid)?;
        ptrace::order(tid, Order::Interrupt, 0);
        (visit.wait(PATIENCE)? >> 16 == STOP).then_some(visit)
    }

    fn wait(&mut self, patience: u64) -> Option<i32> {
        let began = clock::monotonic();
        self.status = loop {
            match ptrace::wait(self.tid, false).ok()? {
                Some((_, status)) => break status,
                None if clock::monotonic() - began > patience => return None,
                None => clock::sleep_ms(1),
            }
        };
        if !libc::WIFSTOPPED(self.status) {
            descendants::hand_over_exit(self.tid, descendants::ending_of(self.status));
        }
        Some(self.status).filter(|&status| libc::WIFSTOPPED(status))
    }

    /// The signal that the thread has stopped for, or 0.
    fn signal(&self) -> i32 {
        let is_for_one =
            libc::WIFSTOPPED(self.status) && self.status >> 16 == 0 && self.status != CALL_STOP;
        if is_for_one { libc::WSTOPSIG(self.status) } else { 0 }
    }

    fn step(&mut self, order: Order) -> Option<i32> {
        ptrace::order(self.tid, order, self.signal());
        self.status = 0;
        self.wait(PATIENCE)
    }

    /// For a held command: waits until its program is loaded, and has not begun, or until `alarm` is closed.
    pub fn await_exec(&mut self, alarm: &File) -> Option<()> {
        while self.wait(10 * clock::MILLISECOND) != Some(EXEC_STOP) {
            let is_closed =
                poll(&mut [PollFd::new(alarm.as_fd(), PollFlags::empty())], 0u8) == Ok(1);
            (!is_closed && procfs::is_alive(self.tid)).then_some(())?;
            if self.status != 0 {
                ptrace::order(self.tid, Order::Resume, self.signal());
                self.status = 0;
            }
        }
        self.finish_exec()
    }

    /// The same, for a stopped thread whose next system call is an `exec`. None if that fails.
    pub fn follow_exec(&mut self) -> Option<()> {
        (self.step(Order::ResumeToCall)? == CALL_STOP).then_some(())?;
        (self.step(Order::ResumeToCall)? == EXEC_STOP).then_some(())?;
        self.finish_exec()
    }

    fn finish_exec(&mut self) -> Option<()> {
        (self.step(Order::ResumeToCall)? == CALL_STOP).then_some(())
    }

    /// Has the stopped thread map memory for code, there if it is free. Gives its address.
    pub fn map(&mut self, address: u64, len: u64) -> Option<u64> {
        let (rights, flags) =
            (libc::PROT_READ | libc::PROT_EXEC, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        (self.signal() == 0).then_some(())?;
        let registers = Registers::of(self.tid)?;
        let mut injector = Injector::new(self.tid, registers)?;
        let result = injector.result_of(MAP, [address, len, rights as u64, flags as u64], &[]);
        self.status = injector.finish().unwrap_or(CALL_STOP);
        let address = result.filter(|it| !(-4095..0).contains(it))?;
        Some(if registers.abi == Abi::Arm { (address as u32).into() } else { address as u64 })
    }
}

impl Drop for Visit {
    fn drop(&mut self) {
        if libc::WIFSTOPPED(self.status) {
            ptrace::order(self.tid, Order::Detach, self.signal());
        }
    }
}

/// As [`Visit::map`], through whichever thread first offers a safe moment: a wait that can be made
/// again with no loss of time, or a stretch of pure computing.
pub fn map_in_passing(pid: u32, address: u64, len: u64) -> Option<u64> {
    let is_wide = procfs::stat(pid)?[field::STACK_START] > u32::MAX.into();
    let (abi, began) = (if is_wide { Abi::Aarch64 } else { Abi::Arm }, clock::monotonic());
    // Each thread, its count of sleeps, its time in the kernel, and since when those have stood still.
    let mut seen: Vec<(u32, [u64; 2], u64)> = Vec::new();
    while clock::monotonic() - began < PATIENCE && procfs::has_living_thread(pid) {
        for tid in procfs::threads(pid) {
            let (now, wait) = (clock::monotonic(), Wait::of(tid, abi));
            let sleeps = procfs::status(tid, b"voluntary_ctxt_switches:")
                .and_then(|it| procfs::number(&it, 10));
            let in_kernel = procfs::stat_of_thread(tid).map(|stat| stat[field::SYSTEM_TIME]);
            let counts = [sleeps, in_kernel].map(Option::unwrap_or_default);
            let Some((_, before, since)) = seen.iter_mut().find(|it| it.0 == tid) else {
                seen.push((tid, counts, now));
                continue;
            };
            let has_just_slept = before[0] != counts[0];
            if std::mem::replace(before, counts) != counts {
                *since = now;
            }
            let is_safe = match wait {
                Some(wait) => !wait.is_timed || has_just_slept,
                None => {
                    now - *since > CALM
                        && procfs::status(tid, b"State:").is_some_and(|it| it.starts_with(b"R"))
                }
            };
            if is_safe && let mapped @ Some(_) = map_through(tid, wait, address, len) {
                return mapped;
            }
        }
        clock::sleep_ms(2);
    }
    None
}

fn map_through(tid: u32, wait: Option<Wait>, address: u64, len: u64) -> Option<u64> {
    let (mut visit, mut registers) = (Visit::stop(tid)?, Registers::of(tid)?);
    (restart::rewind(&mut registers, wait, &Space::to_read(tid)) == Effect::None).then_some(())?;
    registers.write_back(tid)?;
    visit.map(address, len)
}
