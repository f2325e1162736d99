//! The one loop of a capture: sleep, give each source its turns, and flush now and then.

use std::fs::File;
use std::os::fd::{AsFd, AsRawFd};

use nix::poll::poll;
use stackwire_protocol::message::Notice;
use stackwire_stream::record::SideBandKind;

use super::source::{Bells, Phase, Setup, Wake};
use super::stream::Stream;
use super::tracking;
use super::urgency::Urgency;
use crate::{clock, files, outbox};

pub struct Pipeline<'a> {
    setup: &'a Setup,
    stream: Stream,
    urgency: Urgency,
    available_memory: fn() -> Option<u64>,
    started: u64,
    next_flush: u64,
}

impl<'a> Pipeline<'a> {
    pub fn start(setup: &'a Setup, stream: Stream, available_memory: fn() -> Option<u64>) -> Self {
        let (urgency, started) = (Urgency::new(&setup.plan), stream.monotonic());
        let mut this = Self { setup, stream, urgency, available_memory, started, next_flush: 0 };
        this.stream.turns(Phase::Start);
        this.stream.side_band(0, tracking::job(&setup.job, setup.command));
        this.begin_if_due();
        this
    }

    /// Returns after `stop` is closed. `report` says that the job may go, and may be called again.
    pub fn run(mut self, stop: &File, report: &(dyn Fn() + Sync)) {
        (self.setup.shifts)(&mut || {
            self.stream.turns(Phase::Shift);
            report();
            loop {
                match self.wait(stop) {
                    Wake::Work => self.pass(),
                    other => return other,
                }
            }
        });
        report();
        self.finish();
    }

    fn wait(&mut self, stop: &File) -> Wake {
        let mut wake = None;
        self.stream.each_source(&mut |source, stream| {
            wake = wake.or_else(|| source.wait(stop, stream));
        });
        wake.unwrap_or_else(|| self.wait_for_bells(stop))
    }

    fn wait_for_bells(&mut self, stop: &File) -> Wake {
        if self.stream.is_over {
            return Wake::Stop;
        }
        let mut bells = Bells { files: Vec::new(), deadline: self.next_flush };
        bells.ring_on(stop.as_fd());
        if !self.stream.has_begun {
            bells.ring_at(self.setup.begins_at);
        }
        self.stream.sources.iter().flatten().for_each(|source| source.listen(&mut bells));
        let _ = poll(&mut bells.files, clock::ms_until(bells.deadline));
        self.stream.rung.clear();
        for bell in bells.files.iter().filter(|bell| bell.any() != Some(false)) {
            self.stream.rung.push(bell.as_fd().as_raw_fd() as u32);
        }
        if self.stream.has_rung(stop.as_fd()) { Wake::Stop } else { Wake::Work }
    }

    fn pass(&mut self) {
        self.begin_if_due();
        self.stream.turns(Phase::Gather);
        self.stream.collect();
        self.stream.read_sources();
        let now = self.stream.monotonic();
        if now >= self.next_flush {
            self.stream.flush();
            self.next_flush = now + u64::from(self.setup.plan.flush_ms) * clock::MILLISECOND;
            self.give_way_if_needed();
        }
        self.urgency.adjust(self.stream.backlog());
        self.stream.start_errands();
    }

    fn begin_if_due(&mut self) {
        let stream = &mut self.stream;
        if !stream.has_begun && stream.monotonic() >= self.setup.begins_at {
            stream.has_begun = true;
            stream.turns(Phase::BeforeBegin);
            stream.side_band(stream.now(), SideBandKind::Begin);
            stream.turns(Phase::Begin);
        }
    }

    /// If memory is short, gives back what the capture can go on without. With none left, it ends.
    fn give_way_if_needed(&mut self) {
        let reserve = self.setup.plan.reserve_bytes.into();
        if (self.available_memory)().is_some_and(|available| available < reserve)
            && !(self.stream.give_memory_back() | files::drop_copies())
        {
            outbox::notify(Notice::GaveWay { after_ns: self.stream.monotonic() - self.started });
            self.stream.is_over = true;
        }
    }

    fn finish(&mut self) {
        let stream = &mut self.stream;
        stream.is_over = true;
        stream.turns(Phase::Gather);
        stream.turns(Phase::Stop);
        let end = stream.ended.min(stream.now());
        stream.turns(Phase::Read);
        stream.finish(end);
    }
}
