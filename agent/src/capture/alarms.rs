//! What wakes the draining thread besides its rings: a step of the wall clock, and the trigger FIFO.

use crate::disk;
use nix::fcntl::OFlag;
use std::fs::File;
use std::io::Read;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use stackwire_stream::record::Cause;

use crate::failure::Result;

const MAX_LINE: usize = 200;

pub struct Alarms {
    /// It never expires, but setting the clock cancels it. None without `CONFIG_TIMERFD`.
    timer: Option<TimerFd>,
    fifo: Option<File>,
}

impl Alarms {
    pub fn open(fifo: Option<&str>) -> Result<Self> {
        // Open for writing too, it does not hang up each time that a writer closes it.
        let open =
            |path: &str| disk::open_with(path.as_bytes(), OFlag::O_RDWR | OFlag::O_NONBLOCK, 0);
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_REALTIME, flags).ok().filter(|timer| {
            let flags =
                TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
            timer.set(Expiration::OneShot(TimeSpec::new(i32::MAX as _, 0)), flags).is_ok()
        });
        Ok(Self { timer, fifo: fifo.map(open).transpose()? })
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.timer.iter().map(AsFd::as_fd).chain(self.fifo.iter().map(AsFd::as_fd))
    }

    pub fn clock_has_stepped(&self) -> bool {
        self.timer.as_ref().is_some_and(|timer| timer.wait().is_ok())
    }

    /// Lines that were written close together make one trigger, named after the first.
    pub fn line(&self) -> Option<Cause> {
        let mut buffer = [0; 4096];
        let count = self.fifo.as_ref()?.read(&mut buffer).ok()?;
        let line = buffer[..count.min(MAX_LINE)].split(|&byte| byte == b'\n').next()?;
        Some(Cause::Line(line.to_vec().into()))
    }
}
