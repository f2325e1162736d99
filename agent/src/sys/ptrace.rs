//! Stopping another thread and waiting for it. The kernel takes these only from the thread that seized it.

use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering};

use nix::errno::Errno;
use nix::libc::{self, c_long};
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

use crate::clock::SECOND;

const DETACH: usize = 17;
const GET_SET: usize = 0x4204;
const PUT_SET: usize = 0x4205;
const SEIZE: usize = 0x4206;
const INTERRUPT: usize = 0x4207;
/// The set of general registers.
pub const GENERAL: usize = 1;

/// # Safety
/// `data` must be what the request expects.
unsafe fn request(request: usize, tid: u32, address: usize, data: usize) -> nix::Result<()> {
    // SAFETY: the caller's promise.
    Errno::result(unsafe { libc::syscall(libc::SYS_ptrace, request, tid as usize, address, data) })
        .map(drop)
}

/// The thread stops when it next leaves the kernel. It gets no signal.
pub fn stop(tid: u32) -> nix::Result<()> {
    // SAFETY: neither takes a pointer.
    unsafe {
        request(SEIZE, tid, 0, 0)?;
        // It fails only if the thread is exiting, which `wait` then reports.
        let _ = request(INTERRUPT, tid, 0, 0);
    }
    Ok(())
}

/// It goes on with `signal`, unless that is 0.
pub fn let_go(tid: u32, signal: i32) {
    // SAFETY: it takes no pointer.
    let _ = unsafe { request(DETACH, tid, 0, signal as usize) };
}

/// Reads a set of registers into `bytes`, or writes it from there. Gives its length.
pub fn transfer(tid: u32, set: usize, bytes: &mut [u8], writes: bool) -> nix::Result<usize> {
    // 32-bit ARM has had the requests for sets only since after Linux 3.4.
    const ARM: (usize, usize) = (12, 18 * 4);
    if cfg!(target_arch = "arm") {
        let bytes = bytes.get_mut(..ARM.1).ok_or(Errno::EINVAL)?;
        // SAFETY: both requests touch that many bytes.
        unsafe { request(ARM.0 + usize::from(writes), tid, 0, bytes.as_mut_ptr() as usize) }?;
        return Ok(ARM.1);
    }
    let mut span = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    // SAFETY: the kernel stays within `span`, and may shorten it.
    unsafe { request(if writes { PUT_SET } else { GET_SET }, tid, set, &raw mut span as usize) }?;
    Ok(span.iov_len)
}

/// A thread that has stopped or ended, with its status. `nix` loses one with a real-time signal.
pub fn wait(blocks: bool) -> nix::Result<Option<(u32, i32)>> {
    let (mut status, flags) = (0, libc::__WALL | if blocks { 0 } else { libc::WNOHANG });
    // SAFETY: it writes only `status`.
    let tid = Errno::result(unsafe { libc::waitpid(-1, &mut status, flags) })?;
    Ok((tid > 0).then_some((tid as u32, status)))
}

static HAS_RUNG: AtomicBool = AtomicBool::new(false);

/// Interrupts the thread that made it, since [`wait`] has no time limit of its own.
pub struct Alarm(i32);

impl Alarm {
    pub fn every(interval_ns: u64) -> nix::Result<Self> {
        extern "C" fn ring(_: libc::c_int) {
            HAS_RUNG.store(true, Ordering::Relaxed);
        }
        let action = |handler, flags| SigAction::new(handler, flags, SigSet::empty());
        // As the kernel has it, whatever size the C library gives to a time.
        let times = [[interval_ns / SECOND, interval_ns % SECOND].map(|part| part as c_long); 2];
        let mut id = 0;
        SigSet::from(Signal::SIGALRM).thread_unblock()?;
        // SAFETY: the handler only sets a flag. Each pointer is to plain data that outlives its call.
        unsafe {
            sigaction(Signal::SIGALRM, &action(SigHandler::Handler(ring), SaFlags::empty()))?;
            // Or else each stop would wake the main thread too.
            sigaction(Signal::SIGCHLD, &action(SigHandler::SigDfl, SaFlags::SA_NOCLDSTOP))?;
            let mut event: libc::sigevent = std::mem::zeroed();
            (event.sigev_notify, event.sigev_signo) = (libc::SIGEV_THREAD_ID, libc::SIGALRM);
            event.sigev_notify_thread_id = nix::unistd::gettid().as_raw();
            let clock = libc::CLOCK_MONOTONIC as c_long;
            Errno::result(libc::syscall(
                libc::SYS_timer_create,
                clock,
                &raw mut event,
                &raw mut id,
            ))?;
            let (alarm, old) = (Self(id), null_mut::<c_long>());
            let set =
                libc::syscall(libc::SYS_timer_settime, id as c_long, 0usize, &raw const times, old);
            Errno::result(set).map(|_| alarm)
        }
    }

    /// Since the last call.
    pub fn has_rung(&self) -> bool {
        HAS_RUNG.swap(false, Ordering::Relaxed)
    }
}

impl Drop for Alarm {
    fn drop(&mut self) {
        // SAFETY: it takes no pointer.
        unsafe { libc::syscall(libc::SYS_timer_delete, self.0 as c_long) };
    }
}
