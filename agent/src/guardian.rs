//! A parent process that cleans up after the agent, even if the agent is killed.
//!
//! Both processes adopt orphans and both clean up, so the board is left tidy if either dies.
//! The exception is a worker that the kernel killed for memory: that must not cost the job its life.

use crate::disk;
use nix::errno::Errno;
use nix::sys::prctl;
use nix::sys::signal::{SigSet, Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::{self, Pid};
use stackwire_protocol::message::{Failure, Process, Step};

use crate::failure::{Error, Result};
use crate::output::{CLOSING_SIGNALS, Outputs};
use crate::scratch::Scratch;
use crate::{descendants, extras, procfs, sys, text};

/// It tells the guardian that the worker goes on alone.
const DISMISSAL: Signal = Signal::SIGVTALRM;

/// The signals that both processes wait for rather than handle.
pub fn signals() -> SigSet {
    let all = [Signal::SIGCHLD, Signal::SIGHUP, Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM];
    let mut set = SigSet::empty();
    [&all[..], &CLOSING_SIGNALS, &[DISMISSAL]].into_iter().flatten().for_each(|&it| set.add(it));
    set
}

/// Runs `work` in a child process. Returns in both.
pub fn watch_over(work: fn(&Scratch, Outputs) -> Result<()>) -> Result<()> {
    signals().thread_block()?;
    sys::name_this_thread();
    let scratch = Scratch::claim()?;
    let (mut outputs, oom_kills) = (Outputs::open()?, procfs::oom_kills());
    let worker = sys::fork()?;
    let _ = prctl::set_child_subreaper(true);
    let result = match worker {
        Some(worker) => match wait_for(worker, &mut outputs) {
            Ok(Some(Signal::SIGKILL)) if was_for_memory(oom_kills) => {
                return step_back(scratch, outputs);
            }
            Ok(Some(_)) => {
                let mut message = String::from("a signal killed the agent.");
                for Process { pid, name } in descendants::end_all(false) {
                    let (name, pid) = (text::of_bytes(&name), text::decimal(pid));
                    message +=
                        &[" Its command's `", &name, "` (pid ", &pid, ") was ended."].concat();
                }
                Err(failure(Errno::EINTR, &message))
            }
            ended => ended.map(drop),
        },
        None => {
            let _ = prctl::set_pdeathsig(Signal::SIGTERM);
            work(&scratch, outputs)
        }
    };
    descendants::end_all(false);
    scratch.undo(None);
    scratch.remove();
    extras::before_exit();
    result
}

/// For the worker: leaves the session that started us, whose end the guardian's exit then is.
pub fn dismiss() -> Result<()> {
    let (guardian, nowhere) = (unistd::getppid(), disk::open("/")?);
    prctl::set_pdeathsig(None)?;
    let _ = unistd::setsid();
    unistd::dup2_stdout(&nowhere).and(unistd::dup2_stderr(&nowhere)).and(unistd::chdir("/"))?;
    if procfs::comm(guardian.as_raw() as u32) == b"stackwire-agent" {
        kill(guardian, DISMISSAL)?;
    }
    Ok(())
}

/// Gives the signal that killed it, if any.
fn wait_for(worker: Pid, outputs: &mut Outputs) -> Result<Option<Signal>> {
    loop {
        let signal = signals().wait()?;
        if signal == DISMISSAL {
            sys::exit_now(0);
        }
        if let Some(output) = CLOSING_SIGNALS.iter().position(|&closing| closing == signal) {
            outputs.readers[output] = None;
        } else if signal != Signal::SIGCHLD {
            let _ = kill(worker, Signal::SIGTERM);
            let _ = kill(worker, Signal::SIGCONT);
        }
        match waitpid(worker, Some(WaitPidFlag::WNOHANG))? {
            WaitStatus::Signaled(_, signal, _) => return Ok(Some(signal)),
            WaitStatus::Exited(..) => return Ok(None),
            _ => {}
        }
    }
}

fn failure(errno: Errno, text: &str) -> Error {
    Error(Failure { errno: errno as i32, text: text.into(), step: Step::Other })
}

fn was_for_memory(oom_kills_before: Option<u64>) -> bool {
    match oom_kills_before {
        Some(before) => procfs::oom_kills() != Some(before),
        None => procfs::memory().is_some_and(|memory| memory.available < memory.total / 8),
    }
}

/// Ends the link, and leaves a child to take the command's output until the command is over.
fn step_back(scratch: Scratch, outputs: Outputs) -> Result<()> {
    scratch.undo(None);
    if sys::fork()?.is_some() {
        let text = "the board ran out of memory, so its kernel killed the agent. A command that the \
                    agent started runs on until it ends by itself.";
        return Err(failure(Errno::ENOMEM, text));
    }
    let nowhere = &disk::open("/")?;
    let _ = unistd::dup2_stdin(nowhere)
        .and(unistd::dup2_stdout(nowhere))
        .and(unistd::dup2_stderr(nowhere));
    outputs.discard();
    scratch.remove();
    Ok(())
}
