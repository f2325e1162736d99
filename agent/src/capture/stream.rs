//! Records on their way out: shed if the link is behind, made lean if asked, encoded and queued.

use stackwire_protocol::message::{Notice, Plan};
use stackwire_stream::record::{Loss, Sample, SideBand, SideBandKind};

#[cfg(feature = "extras")]
use super::calls;
use super::generators::Generators;
use super::packaging::Packaging;
use super::recorder::Recorder;
use super::spool::Spool;
use crate::{files, outbox, procfs};

/// Each segment sends every thread's stack afresh, so they are long.
const SEGMENT_SAMPLES: u32 = 1 << 14;

pub struct Stream {
    #[cfg(feature = "extras")]
    pub(super) feeds: super::feeds::Feeds,
    packaging: Packaging,
    pub spool: Spool,
    pub generators: Generators,
    #[cfg(feature = "extras")]
    calls: Option<calls::Reader>,
    /// With one, nothing is sent but what it ships.
    recorder: Option<Box<Recorder>>,
    queue_bytes: usize,
    segment_samples: u32,
    /// The share of a sample that is due to be kept, in bytes of room in the queue.
    credit: usize,
    shed: Dropped,
    dropped_side_bands: Dropped,
    /// Whether a record has been written since the last round.
    has_news: bool,
    /// The kernel says so at every tick, and once a flush is enough.
    was_throttled: bool,
    pub needs_rescan: bool,
}

#[derive(Default)]
pub struct Dropped {
    since: u64,
    until: u64,
    count: u64,
}

impl Dropped {
    pub fn add(&mut self, time: u64) {
        if self.count == 0 {
            self.since = time;
        }
        self.until = time;
        self.count += 1;
    }

    pub fn report(self, what: Loss, stream: &mut Stream) {
        let Self { since, until, count } = self;
        if count > 0 {
            stream.side_band(until, SideBandKind::Lost { since, cpu: None, what, count });
        }
    }
}

impl Stream {
    pub fn new(plan: &Plan) -> Self {
        Self {
            #[cfg(feature = "extras")]
            feeds: <_>::default(),
            packaging: Packaging::new(plan),
            spool: Spool::new(plan),
            generators: Generators::default(),
            #[cfg(feature = "extras")]
            calls: plan.calls.clone().map(calls::Reader::new),
            recorder: (plan.flight.clone())
                .map(|flight| Box::new(Recorder::new(flight, plan.queue_bytes as usize))),
            queue_bytes: plan.queue_bytes as usize,
            segment_samples: 0,
            credit: 0,
            shed: Dropped::default(),
            dropped_side_bands: Dropped::default(),
            has_news: false,
            was_throttled: false,
            needs_rescan: false,
        }
    }

    /// Up to half a queue, every sample is kept. From there the share falls in step with the room
    /// left, so it settles at what the link can carry, with the kept samples evenly spaced.
    fn admits_sample(&mut self) -> bool {
        let half = self.queue_bytes / 2;
        self.credit += self.queue_bytes.saturating_sub(self.spool.backlog()).min(half);
        let admitted = self.credit >= half;
        if admitted {
            self.credit -= half;
        }
        admitted
    }

    pub fn sample(&mut self, sample: &mut Sample) {
        #[cfg(feature = "extras")]
        if !self.feeds.takes(sample) {
            return;
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.sample(sample);
        } else if !self.admits_sample() {
            return self.shed.add(sample.time);
        }
        #[cfg(not(feature = "extras"))]
        self.packaging.sample(sample);
        #[cfg(feature = "extras")]
        match &mut self.calls {
            None => self.packaging.sample(sample),
            Some(calls) => match calls.apply(sample) {
                Some(payload) => self.packaging.sample(&Sample { payload, ..*sample }),
                None => return,
            },
        }
        #[cfg(feature = "extras")]
        {
            self.feeds.samples += u64::from(self.recorder.is_none());
        }
        self.segment_samples += 1;
        self.wrote();
    }

    pub fn side_band(&mut self, time: u64, kind: SideBandKind) {
        match kind {
            SideBandKind::Throttled if std::mem::replace(&mut self.was_throttled, true) => return,
            SideBandKind::Comm { pid, exec: true, .. } => files::let_go(Some(pid)),
            SideBandKind::Exit { pid, tid } if pid == tid => files::let_go(Some(pid)),
            // Any exit may be among them. The scan that follows finds who is left.
            SideBandKind::Lost { what: Loss::Tracking, .. } => files::let_go(None),
            _ => {}
        }
        let can_be_rescanned = matches!(
            kind,
            SideBandKind::Map(_)
                | SideBandKind::Comm { .. }
                | SideBandKind::Fork { .. }
                | SideBandKind::Exit { .. }
        );
        let is_jammed = self.recorder.is_none() && self.spool.backlog() > 2 * self.queue_bytes;
        if can_be_rescanned && time != 0 && is_jammed {
            return self.dropped_side_bands.add(time);
        }
        self.needs_rescan |= matches!(kind, SideBandKind::Lost { what: Loss::Tracking, .. });
        let side_band = SideBand { time, kind };
        self.packaging.follow(&side_band);
        #[cfg(feature = "extras")]
        if let Some(calls) = &mut self.calls {
            calls.side_band(&side_band);
        }
        #[cfg(feature = "extras")]
        let joined = self.feeds.follow(&side_band);
        match &mut self.recorder {
            Some(recorder) => recorder.side_band(side_band),
            None => self.packaging.side_band(&side_band),
        }
        self.wrote();
        #[cfg(feature = "extras")]
        if let Some(pid) = joined {
            self.side_band(time, SideBandKind::Job { pids: vec![pid], tids: Vec::new() });
        }
    }

    /// Sends all there is, so that what follows can be read without it.
    #[cfg(feature = "extras")]
    pub(super) fn end_segment(&mut self) {
        // The flight recorder sends only whole segments anyway.
        if self.recorder.is_none() {
            self.segment_samples = 0;
            self.spool.send(self.packaging.take(true));
            self.spool.release();
        }
    }

    /// How many halves of the queue are taken. The flight recorder makes its own room.
    #[cfg(feature = "extras")]
    pub(super) fn pressure(&self) -> usize {
        if self.recorder.is_some() { 0 } else { 2 * self.spool.backlog() / self.queue_bytes }
    }

    fn wrote(&mut self) {
        if let Some(recorder) = &mut self.recorder {
            self.segment_samples = 0;
            return recorder.hold(&mut self.packaging);
        }
        self.has_news = true;
        // The host cuts packets into segments of its own.
        if self.segment_samples >= SEGMENT_SAMPLES {
            self.segment_samples = 0;
            self.spool.send(self.packaging.take(matches!(self.packaging, Packaging::Chunks(_))));
        } else {
            self.spool.send(self.packaging.take_if_full());
        }
    }

    /// Sends all there is. Every ring must have been read since `now`.
    pub fn flush(&mut self, now: u64) {
        let mut next = 0;
        while let Some(growth) = self.generators.next_growth(&mut next) {
            self.side_band(now, growth);
        }
        self.was_throttled = false;
        if let Some(recorder) = &mut self.recorder {
            return recorder.tick(&mut self.packaging, now);
        }
        std::mem::take(&mut self.shed).report(Loss::Link, self);
        std::mem::take(&mut self.dropped_side_bands).report(Loss::Tracking, self);
        if std::mem::take(&mut self.has_news) {
            self.packaging.side_band(&SideBand { time: now, kind: SideBandKind::Round });
            self.spool.send(self.packaging.take(false));
        }
        self.spool.send_if_due();
    }

    pub fn finish(&mut self, end: u64) {
        match &mut self.recorder {
            Some(recorder) => recorder.finish(&mut self.packaging),
            None => self.flush(end),
        }
        self.spool.release();
        #[cfg(feature = "extras")]
        crate::extras::store::note_end(end, self.feeds.samples);
    }

    /// If memory is short, gives back what the capture can go on without. With none left, it must end.
    pub fn gives_way(&mut self, reserve_bytes: u32) -> bool {
        let must_end = procfs::memory().is_some_and(|it| it.available < reserve_bytes.into())
            && !(self.spool.release_early(false) | files::drop_copies());
        if must_end {
            outbox::notify(Notice::GaveWay { after_ns: self.spool.age() });
        }
        must_end
    }

    pub fn is_behind(&self) -> bool {
        self.spool.backlog() > self.queue_bytes
    }
}
