//! The pipes that a command's stdout and stderr lead into.
//!
//! The guardian has them open too, so that a command can outlive a worker that the kernel killed.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd;
use stackwire_protocol::message::Notice;

use crate::failure::Result;
use crate::{disk, outbox};

/// They tell the guardian to close its end of stdout, or of stderr.
pub const CLOSING_SIGNALS: [Signal; 2] = [Signal::SIGUSR1, Signal::SIGUSR2];

pub struct Outputs {
    /// None once the host can take no more of it.
    pub readers: [Option<File>; 2],
    pub writers: [File; 2],
}

impl Outputs {
    pub fn open() -> Result<Self> {
        let (stdout, stderr) = (disk::pipe()?, disk::pipe()?);
        for reader in [&stdout.0, &stderr.0] {
            fcntl(reader, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        Ok(Self { readers: [Some(stdout.0), Some(stderr.0)], writers: [stdout.1, stderr.1] })
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.readers.iter().flatten().map(File::as_fd)
    }

    /// Passes on what the command has written, and says whether there was anything.
    pub fn forward(&self) -> bool {
        let mut buffer = [0; 16 << 10];
        let mut forwarded = false;
        for (reader, stderr) in self.readers.iter().zip([false, true]) {
            if let Some(Ok(count @ 1..)) =
                reader.as_ref().map(|pipe| unistd::read(pipe, &mut buffer))
            {
                outbox::notify(Notice::Output { stderr, bytes: buffer[..count].to_vec().into() });
                forwarded = true;
            }
        }
        forwarded
    }

    /// The command's next write then fails, as it does in a shell once a pipe's reader has gone.
    pub fn close(&mut self, stderr: bool) {
        self.readers[usize::from(stderr)] = None;
        let _ = kill(unistd::getppid(), CLOSING_SIGNALS[usize::from(stderr)]);
    }

    /// Returns once no one can write any more.
    pub fn discard(self) {
        drop(self.writers);
        let mut readers: Vec<_> = self.readers.into_iter().flatten().collect();
        while !readers.is_empty() {
            let mut sources: Vec<_> =
                readers.iter().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
            let _ = poll(&mut sources, PollTimeout::NONE);
            readers.retain(|pipe| {
                matches!(unistd::read(pipe, &mut [0; 4096]), Ok(1..) | Err(Errno::EAGAIN))
            });
        }
    }
}
