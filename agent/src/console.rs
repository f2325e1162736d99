//! Running on a serial console. This process holds the terminal and speaks the line protocol; the
//! rest of the agent runs in its child, on pipes. However that ends, the terminal is put back.

use crate::disk;
use crate::sys::{STDIN, STDOUT};
use std::fs::File;
use std::io::Write;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::Signal;
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::termios::{self, SetArg, Termios};
use nix::unistd;
use stackwire_protocol::line::{self, Endpoint, Side, frame};

use crate::failure::Result;
use crate::{clock, guardian, outbox, sys};

/// What waits in the pipe is hidden from the shedding of samples, so it is kept small.
const PIPE_BYTES: usize = 4096;

/// Runs `agent` in a child process. Returns in both.
pub fn carry(baud: u32, agent: fn() -> Result<()>) -> Result<()> {
    guardian::signals().thread_block()?;
    sys::name_this_thread();
    let settings = termios::tcgetattr(STDIN)?;
    let (requests, answers) = (disk::pipe()?, disk::pipe()?);
    let _ = fcntl(&answers.1, FcntlArg::F_SETPIPE_SZ(PIPE_BYTES as i32));
    let Some(child) = sys::fork()? else {
        unistd::dup2_stdin(&requests.0)?;
        unistd::dup2_stdout(&answers.1)?;
        drop((requests, answers));
        outbox::join_at_most(PIPE_BYTES / 4);
        return agent();
    };
    drop((requests.0, answers.1));
    let tick_ms = line::tick_ms(baud);
    let result = make_raw(settings.clone()).and_then(|()| {
        let endpoint = Endpoint::new(Side::Agent, tick_ms);
        Pump { endpoint, tick_ms, requests: requests.1, answers: Some(answers.0) }.run()
    });
    let _ = nix::sys::wait::waitpid(child, None);
    // What the host still had on the line must not reach the shell.
    clock::sleep_ms((tick_ms / 2) as u16);
    termios::tcsetattr(STDIN, SetArg::TCSAFLUSH, &settings)?;
    result
}

fn make_raw(mut settings: Termios) -> Result<()> {
    termios::cfmakeraw(&mut settings);
    settings.input_flags.remove(termios::InputFlags::IXOFF);
    Ok(termios::tcsetattr(STDIN, SetArg::TCSANOW, &settings)?)
}

/// Dropping it closes both pipes, which ends the child.
struct Pump {
    endpoint: Endpoint,
    tick_ms: u64,
    requests: File,
    /// None once the child has closed it.
    answers: Option<File>,
}

impl Pump {
    fn run(mut self) -> Result<()> {
        fcntl(&self.requests, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut endings = guardian::signals();
        endings.remove(Signal::SIGCHLD);
        let signals = SignalFd::with_flags(&endings, SfdFlags::SFD_CLOEXEC)?;
        let terminal = File::from(unistd::dup(STDOUT)?);
        let now = || clock::monotonic() / clock::MILLISECOND;
        let (mut finder, mut heard_at, mut ctrl_cs) = (frame::Finder::default(), now(), 0);
        let mut buffer = [0; PIPE_BYTES];
        while self.answers.is_some() || !self.endpoint.is_delivered() {
            let [signalled, host_spoke, child_spoke] = self.wait(&signals)?;
            if host_spoke {
                let count = unistd::read(STDIN, &mut buffer)?;
                for &byte in &buffer[..count] {
                    ctrl_cs = if byte == line::CTRL_C { ctrl_cs + 1 } else { 0 };
                    if ctrl_cs == line::HANG_UP.len() {
                        return Ok(());
                    } else if let Some(body) = finder.add(byte, Side::Host) {
                        heard_at = now();
                        self.endpoint.hear(&body, heard_at);
                    }
                }
                if count == 0 {
                    break;
                }
            }
            if signalled {
                break;
            } else if now() - heard_at > line::SILENCE_LIMIT_MS || self.endpoint.is_stuck() {
                return Err(Errno::ETIMEDOUT.into());
            }
            self.trade_with_child(child_spoke, &mut buffer);
            let mut frames = Vec::new();
            self.endpoint.speak(&mut frames, now());
            (&terminal).write_all(&frames)?;
        }
        Ok(())
    }

    fn wait(&self, signals: &SignalFd) -> Result<[bool; 3]> {
        let readable = |fd| PollFd::new(fd, PollFlags::POLLIN);
        let mut sources = vec![readable(signals.as_fd()), readable(STDIN)];
        let answers = self.answers.as_ref().filter(|_| self.endpoint.outgoing.is_empty());
        sources.extend(answers.map(|answers| readable(answers.as_fd())));
        // An idle line needs a look only in time for the next keep-alive.
        let is_idle = self.endpoint.is_delivered() && self.endpoint.incoming.is_empty();
        let patience = if is_idle { self.tick_ms } else { self.tick_ms / 2 };
        match poll(&mut sources, patience as u16) {
            Ok(_) | Err(Errno::EINTR) => {}
            Err(errno) => return Err(errno.into()),
        }
        Ok([0, 1, 2].map(|index| sources.get(index).is_some_and(|fd| fd.any() != Some(false))))
    }

    fn trade_with_child(&mut self, child_spoke: bool, buffer: &mut [u8]) {
        let Endpoint { incoming, outgoing, .. } = &mut self.endpoint;
        if !incoming.is_empty() {
            *incoming = incoming.split_off(unistd::write(&self.requests, incoming).unwrap_or(0));
        }
        if let (true, Some(answers)) = (child_spoke, &self.answers) {
            match unistd::read(answers, buffer) {
                Ok(count @ 1..) => outgoing.extend_from_slice(&buffer[..count]),
                _ => self.answers = None,
            }
        }
    }
}

/// Fails unless this program's own file has this checksum.
pub fn check_own_file(crc: u32) -> Result<()> {
    let bytes = disk::read(disk::program())?;
    if frame::crc32(&bytes) == crc { Ok(()) } else { Err(Errno::EBADMSG.into()) }
}
