//! The agent's part in outliving a login under systemd. The host decides what that takes.

use std::ffi::CString;
use std::os::fd::AsFd;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigSet, Signal};
use nix::sys::signalfd::SignalFd;
use nix::unistd;
use stackwire_protocol::extras::Spool;

use super::spool;
use crate::extras::wanted::wanted;
use crate::{disk, sys};

const LOOK_MS: u16 = 2000;

static IS_INIT_WAITING: AtomicBool = AtomicBool::new(false);

/// When init ends the capture, as at a shutdown, it waits for us to exit.
pub fn note_signal_from(pid: u32) {
    IS_INIT_WAITING.store(pid == 1, Relaxed);
}

/// Returns once the spool is gone. logind keeps a session for as long as it has a process.
pub fn hold() {
    let Some(spool) = wanted().spool.as_ref().filter(|spool| spool.holds_session) else { return };
    if !spool::is_detached() || IS_INIT_WAITING.load(Relaxed) {
        return;
    }
    let Ok(signals) = SignalFd::new(&SigSet::from(Signal::SIGTERM)) else { return };
    spool::disown();
    let mut sources = [PollFd::new(signals.as_fd(), PollFlags::POLLIN)];
    while disk::open(&spool.folder).is_ok() && poll(&mut sources, LOOK_MS) != Ok(1) {}
}

pub fn abandon(spool: &Spool) {
    if spool.if_abandoned.is_empty() {
        return;
    }
    let words = spool.if_abandoned.iter().map(|word| CString::new(&**word).unwrap_or_default());
    let argv = Vec::from_iter(words);
    match sys::fork() {
        Ok(Some(child)) => drop(nix::sys::wait::waitpid(child, None)),
        Ok(None) => {
            // They lead to the host, which expects nothing but messages.
            if let Ok(nowhere) = disk::open("/") {
                let _ = unistd::dup2_stdin(&nowhere).and(unistd::dup2_stdout(&nowhere));
                sys::exec(&argv);
            }
            sys::exit_now(127);
        }
        Err(_) => {}
    }
}
