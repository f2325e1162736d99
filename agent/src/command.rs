//! The command that the user asked to run.

use crate::disk;
use std::ffi::CString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, getrlimit, rlim_t};
use nix::sys::signal::SigSet;
use nix::unistd::{self, Pid};
use stackwire_protocol::message::Bytes;

use crate::failure::Result;
use crate::output::Outputs;
use crate::sys;

pub struct Command {
    pub pid: Pid,
    input: Option<File>,
    hold: Option<Hold>,
}

struct Hold {
    go: File,
    /// It closes on `exec`, or carries the errno of a failed one.
    verdict: File,
}

/// What the worker changes for itself, as it was before. A command gets it back.
pub struct Inherited {
    open_files: (rlim_t, rlim_t),
    oom_score: Vec<u8>,
}

impl Inherited {
    pub const OOM_SCORE: &str = "/proc/self/oom_score_adj";

    pub fn replace() -> Result<Self> {
        let open_files @ (_, hard) = getrlimit(Resource::RLIMIT_NOFILE)?;
        // Each thread takes a descriptor for each event on each CPU.
        let plenty = hard.max(1 << 16);
        let _ =
            sys::limit_open_files(plenty, plenty).or_else(|_| sys::limit_open_files(hard, hard));
        // If the kernel must kill for memory, it is to take us first.
        let oom_score = disk::read(Self::OOM_SCORE).unwrap_or_default();
        let _ = disk::append(Self::OOM_SCORE, b"1000");
        Ok(Self { open_files, oom_score })
    }

    fn restore(&self) {
        let _ = sys::limit_open_files(self.open_files.0, self.open_files.1);
        let _ = disk::append(Self::OOM_SCORE, &self.oom_score);
    }
}

impl Command {
    /// Forks, and holds the child before `exec` so that events can be opened on it.
    pub fn spawn(
        argv: Vec<Bytes>,
        folder: &[u8],
        outputs: &Outputs,
        inherited: &Inherited,
        before_exec: fn() -> nix::Result<()>,
    ) -> Result<Self> {
        let argv: Vec<_> = argv
            .into_iter()
            .map(|word| CString::new(word.into_vec()).unwrap_or_default())
            .collect();
        let (stdin, mut go, mut verdict) = (disk::pipe()?, disk::pipe()?, disk::pipe()?);
        let Some(pid) = sys::fork()? else {
            drop(go.1);
            let _ = unistd::setsid();
            let _ = SigSet::empty().thread_set_mask();
            inherited.restore();
            // The folder exists only if something was pushed.
            let _ = unistd::chdir(folder);
            let _ = unistd::dup2_stdin(OwnedFd::from(stdin.0));
            let _ = unistd::dup2_stdout(&outputs.writers[0]);
            let _ = unistd::dup2_stderr(&outputs.writers[1]);
            if go.0.read(&mut [0]).is_ok_and(|count| count == 1) {
                let errno = before_exec().err().unwrap_or_else(|| sys::exec(&argv));
                let _ = verdict.1.write(&[errno as u8]);
            }
            sys::exit_now(127);
        };
        fcntl(&stdin.1, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let hold = Some(Hold { go: go.1, verdict: verdict.0 });
        Ok(Self { pid, input: Some(stdin.1), hold })
    }

    pub fn release(&mut self) -> Result<()> {
        let mut hold = self.hold.take().ok_or(Errno::ECHILD)?;
        hold.go.write_all(&[1])?;
        let mut errno = [0];
        match hold.verdict.read(&mut errno)? {
            0 => Ok(()),
            _ => Err(Errno::from_raw(errno[0].into()).into()),
        }
    }

    /// Takes as much as fits the pipe. No bytes at all close it.
    pub fn feed(&mut self, bytes: &[u8]) -> Result<usize> {
        if bytes.is_empty() {
            self.input = None;
            return Ok(0);
        }
        match unistd::write(self.input.as_ref().ok_or(Errno::EPIPE)?, bytes) {
            Err(Errno::EAGAIN) => Ok(0),
            written => Ok(written?),
        }
    }
}
