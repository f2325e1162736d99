//! A parent process that cleans up after the agent, even if the agent is killed.
//!
//! Both processes adopt orphans and both clean up, so the board is left tidy if either dies.

use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::failure::Result;
use crate::scratch::Scratch;
use crate::{clock, procfs, sys};

/// A process stuck in a driver cannot be killed, so we do not wait for ever.
const KILL_PATIENCE: u64 = 3 * clock::SECOND;

/// The signals that both processes wait for rather than handle.
pub fn signals() -> SigSet {
    [Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM]
        .into_iter()
        .collect()
}

/// Runs `work` in a child process. Returns in both.
pub fn watch_over(work: fn(&Scratch) -> Result<()>) -> Result<()> {
    signals().thread_block()?;
    let _ = prctl::set_name(c"stackwire-agent");
    let scratch = Scratch::claim()?;
    let worker = sys::fork()?;
    let _ = prctl::set_child_subreaper(true);
    let result = match worker {
        Some(worker) => wait_for(worker),
        None => {
            let _ = prctl::set_pdeathsig(Signal::SIGTERM);
            work(&scratch)
        }
    };
    kill_descendants();
    scratch.clean_up();
    result
}

fn wait_for(worker: Pid) -> Result<()> {
    loop {
        if signals().wait()? != Signal::SIGCHLD {
            let _ = kill(worker, Signal::SIGTERM);
            let _ = kill(worker, Signal::SIGCONT);
        }
        match waitpid(worker, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Signaled(..) => return Err(Errno::EOWNERDEAD.into()),
            WaitStatus::Exited(..) => return Ok(()),
            _ => {}
        }
    }
}

/// Each child that dies leaves its own children to us, so this reaches daemons too.
pub fn kill_descendants() {
    let deadline = clock::monotonic() + KILL_PATIENCE;
    while clock::monotonic() < deadline {
        match waitpid(None, Some(WaitPidFlag::WNOHANG)) {
            Err(Errno::ECHILD) => return,
            Ok(WaitStatus::StillAlive) => {
                for child in procfs::children_of(std::process::id()) {
                    let child = child as i32;
                    let _ = kill(Pid::from_raw(-child), Signal::SIGKILL);
                    let _ = kill(Pid::from_raw(child), Signal::SIGKILL);
                }
                clock::sleep_ms(5);
            }
            _ => {}
        }
    }
}
