//! The command that the user asked to run.

use std::ffi::CString;
use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::OwnedFd;
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::resource::{Resource, rlim_t, setrlimit};
use nix::sys::signal::{SigSet, Signal, kill};
use nix::unistd::{self, Pid};
use stackwire_protocol::message::{Bytes, Notice};

use crate::failure::Result;
use crate::{outbox, sys};

pub struct Command {
    pub pid: Pid,
    /// Its stdout and stderr, until they close.
    pub outputs: [Option<File>; 2],
    input: Option<File>,
    hold: Option<Hold>,
}

struct Hold {
    go: File,
    /// It closes on `exec`, or carries the errno of a failed one.
    verdict: File,
}

pub fn pipe() -> Result<(File, File)> {
    let (reader, writer) = unistd::pipe2(OFlag::O_CLOEXEC)?;
    Ok((reader.into(), writer.into()))
}

impl Command {
    /// Forks, and holds the child before `exec` so that events can be opened on it.
    pub fn spawn(argv: Vec<Bytes>, folder: &Path, open_files: (rlim_t, rlim_t)) -> Result<Self> {
        let argv: Vec<_> = argv
            .into_iter()
            .map(|word| CString::new(word.into_vec()).unwrap_or_default())
            .collect();
        let (stdin, stdout, stderr, mut go, mut verdict) =
            (pipe()?, pipe()?, pipe()?, pipe()?, pipe()?);
        let Some(pid) = sys::fork()? else {
            drop(go.1);
            let _ = nix::sys::prctl::set_pdeathsig(Signal::SIGKILL);
            let _ = unistd::setsid();
            let _ = SigSet::empty().thread_set_mask();
            let _ = setrlimit(Resource::RLIMIT_NOFILE, open_files.0, open_files.1);
            // The folder exists only if something was pushed.
            let _ = unistd::chdir(folder);
            let _ = unistd::dup2_stdin(OwnedFd::from(stdin.0));
            let _ = unistd::dup2_stdout(OwnedFd::from(stdout.1));
            let _ = unistd::dup2_stderr(OwnedFd::from(stderr.1));
            if go.0.read(&mut [0]).is_ok_and(|count| count == 1) {
                let _ = verdict.1.write(&[sys::exec(&argv) as u8]);
            }
            sys::exit_now(127);
        };
        for ours in [&stdin.1, &stdout.0, &stderr.0] {
            fcntl(ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        let hold = Some(Hold { go: go.1, verdict: verdict.0 });
        Ok(Self { pid, outputs: [Some(stdout.0), Some(stderr.0)], input: Some(stdin.1), hold })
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

    /// Passes on what the command has written, and says whether there was anything.
    pub fn forward_output(&mut self) -> bool {
        let mut buffer = [0; 16 << 10];
        let mut forwarded = false;
        for (output, stderr) in self.outputs.iter_mut().zip([false, true]) {
            match output.as_ref().map(|pipe| unistd::read(pipe, &mut buffer)) {
                None | Some(Err(Errno::EAGAIN)) => {}
                Some(Ok(count @ 1..)) => {
                    outbox::notify(Notice::Output {
                        stderr,
                        bytes: buffer[..count].to_vec().into(),
                    });
                    forwarded = true;
                }
                Some(_) => *output = None,
            }
        }
        forwarded
    }

    pub fn ask_to_end(&self) {
        let _ = kill(Pid::from_raw(-self.pid.as_raw()), Signal::SIGTERM);
    }
}
