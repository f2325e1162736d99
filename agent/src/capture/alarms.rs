//! What wakes the draining thread besides its rings: a step of the wall clock, and the trigger FIFO.

use std::fs::File;
use std::os::fd::{AsFd, BorrowedFd};

use nix::sys::time::TimeSpec;
use nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags};
use stackwire_protocol::message::Plan;
#[cfg(feature = "extras")]
use stackwire_stream::record::Cause;

use crate::failure::Result;

pub struct Alarms {
    /// It never expires, but setting the clock cancels it. None without `CONFIG_TIMERFD`.
    timer: Option<TimerFd>,
    fifo: Option<File>,
}

impl Alarms {
    pub fn open(plan: &Plan) -> Result<Self> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_REALTIME, flags).ok().filter(|timer| {
            let flags =
                TimerSetTimeFlags::TFD_TIMER_ABSTIME | TimerSetTimeFlags::TFD_TIMER_CANCEL_ON_SET;
            timer.set(Expiration::OneShot(TimeSpec::new(i32::MAX as _, 0)), flags).is_ok()
        });
        Ok(Self { timer, fifo: open_fifo(plan)? })
    }

    pub fn sources(&self) -> impl Iterator<Item = BorrowedFd<'_>> {
        self.timer.iter().map(AsFd::as_fd).chain(self.fifo.iter().map(AsFd::as_fd))
    }

    pub fn clock_has_stepped(&self) -> bool {
        self.timer.as_ref().is_some_and(|timer| timer.wait().is_ok())
    }

    /// Lines that were written close together make one trigger, named after the first.
    #[cfg(feature = "extras")]
    pub fn line(&self) -> Option<Cause> {
        const MAX_LINE: usize = 200;
        let mut buffer = [0; 4096];
        let count = nix::unistd::read(self.fifo.as_ref()?, &mut buffer).ok()?;
        let line = buffer[..count.min(MAX_LINE)].split(|&byte| byte == b'\n').next()?;
        Some(Cause::Line(line.to_vec().into()))
    }
}

/// Open for writing too, it does not hang up each time that a writer closes it.
#[cfg(feature = "extras")]
fn open_fifo(_: &Plan) -> Result<Option<File>> {
    use nix::fcntl::OFlag;
    let path = crate::extras::wanted().flight.as_ref().and_then(|flight| flight.fifo.as_ref());
    path.map(|path| crate::disk::open_with(path.as_bytes(), OFlag::O_RDWR | OFlag::O_NONBLOCK, 0))
        .transpose()
}

#[cfg(not(feature = "extras"))]
fn open_fifo(_: &Plan) -> Result<Option<File>> {
    Ok(None)
}
