//! The FIFO whose lines fire the flight recorder.

use std::fs::File;
use std::os::fd::AsFd;

use nix::fcntl::OFlag;
use stackwire_stream::record::{Cause, SideBandKind};

use crate::capture::source::{Bells, Opened, Phase, Setup, Source, opened};
use crate::capture::stream::Stream;
use crate::disk;
use crate::extras::wanted::wanted;

const MAX_LINE: usize = 200;

struct Fifo(File);

pub fn open(_: &mut Setup) -> Opened {
    let Some(path) = wanted().flight.as_ref().and_then(|it| it.fifo.as_ref()) else {
        return Ok(None);
    };
    // Open for writing too, it does not hang up each time that a writer closes it.
    opened(Fifo(disk::open_with(path.as_bytes(), OFlag::O_RDWR | OFlag::O_NONBLOCK, 0)?))
}

impl Source for Fifo {
    fn listen<'a>(&'a self, bells: &mut Bells<'a>) {
        bells.ring_on(self.0.as_fd());
    }

    fn turn(&mut self, phase: Phase, stream: &mut Stream) {
        if phase == Phase::Gather
            && (stream.is_over || stream.has_rung(self.0.as_fd()))
            && let Some(cause) = self.read_line()
        {
            stream.side_band(stream.now(), SideBandKind::Trigger(cause));
        }
    }
}

impl Fifo {
    /// Lines that were written close together make one trigger, named after the first.
    fn read_line(&self) -> Option<Cause> {
        let mut buffer = [0; 4096];
        let count = nix::unistd::read(&self.0, &mut buffer).ok()?;
        let line = buffer[..count.min(MAX_LINE)].split(|&byte| byte == b'\n').next()?;
        Some(Cause::Line(line.to_vec().into()))
    }
}
