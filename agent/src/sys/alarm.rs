//! Timers that interrupt the thread that made them, since waiting for a child has no time limit.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::libc::{self, c_long};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::clock::SECOND;

/// By the lowest bit of the signal's number.
static HAS_RUNG: [AtomicBool; 2] = [const { AtomicBool::new(false) }; _];

pub struct Alarm(i32, Signal);

impl Alarm {
    pub fn every(interval_ns: u64) -> nix::Result<Self> {
        Self::new(libc::CLOCK_MONOTONIC, Signal::SIGALRM, [interval_ns; 2])
    }

    /// It rings in the next tick that finds a thread of that process in user mode.
    pub fn at_user_tick(pid: u32) -> nix::Result<Self> {
        Self::new(!(pid as i32) << 3 | 1, Signal::SIGPROF, [0, 1])
    }

    /// With the interval, and the time to the first ring.
    fn new(clock: i32, signal: Signal, times: [u64; 2]) -> nix::Result<Self> {
        extern "C" fn ring(signal: libc::c_int) {
            HAS_RUNG[signal as usize & 1].store(true, Ordering::Relaxed);
        }
        let action = SigAction::new(SigHandler::Handler(ring), SaFlags::empty(), SigSet::empty());
        // As the kernel has them, whatever size the C library gives to a time.
        let times = times.map(|ns| [ns / SECOND, ns % SECOND].map(|part| part as c_long));
        let mut id = 0;
        SigSet::from(signal).thread_unblock()?;
        // SAFETY: the handler only sets a flag. Each pointer is to plain data that outlives its call.
        unsafe {
            sigaction(signal, &action)?;
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, signal as i32);
            event.sigev_notify_thread_id = nix::unistd::gettid().as_raw();
            Errno::result(libc::syscall(
                libc::SYS_timer_create,
                clock as c_long,
                &raw mut event,
                &raw mut id,
            ))?;
            let (alarm, old) = (Self(id, signal), null_mut::<c_long>());
            alarm.has_rung();
            let set =
                libc::syscall(libc::SYS_timer_settime, id as c_long, 0usize, &raw const times, old);
            Errno::result(set).map(|_| alarm)
        }
    }

    /// Since the last call.
    pub fn has_rung(&self) -> bool {
        HAS_RUNG[self.1 as usize & 1].swap(false, Ordering::Relaxed)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: it takes no pointer.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0 as c_long) };
    }
}
