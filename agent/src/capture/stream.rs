//! Records on their way out: shed if the link is behind, made lean if asked, encoded and queued.

use stackwire_protocol::message::{Notice, Plan};
use stackwire_stream::record::{Loss, Sample, SideBand, SideBandKind};

#[cfg(feature = "extras")]
use super::calls;
use super::errands::{Errands, Found};
use super::packaging::Packaging;
use super::recorder::Recorder;
use super::spool::Spool;
use super::{generators, tracking};
use crate::failure::Result;
use crate::procfs::{self, FileId};
use crate::{clock, fate, files, outbox};

/// Each segment sends every thread's stack afresh, so they are long.
const SEGMENT_SAMPLES: u32 = 1 << 14;
/// How long the start and the end wait for one errand.
const PATIENCE: u64 = 5 * clock::SECOND;
/// Files are looked after once in so many flushes.
const FLUSHES_PER_LOOK: u8 = 4;

pub struct Stream {
    #[cfg(feature = "extras")]
    pub(super) feeds: super::feeds::Feeds,
    packaging: Packaging,
    pub spool: Spool,
    /// For what opens the job's files, and for what reads its memory.
    pub files: Errands,
    pub memory: Errands,
    /// The errands for files that came before the last round.
    before_round: usize,
    flushes: u8,
    #[cfg(feature = "extras")]
    calls: Option<calls::Reader>,
    /// With one, nothing is sent but what it ships.
    recorder: Option<Recorder>,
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
    pub fn new(plan: &Plan) -> Result<Self> {
        files::begin(plan.copy_bytes.into());
        Ok(Self {
            #[cfg(feature = "extras")]
            feeds: <_>::default(),
            packaging: Packaging::new(plan),
            spool: Spool::new(plan),
            files: Errands::start()?,
            memory: Errands::start()?,
            before_round: 0,
            flushes: 0,
            #[cfg(feature = "extras")]
            calls: crate::extras::wanted().calls.clone().map(calls::Reader::new),
            recorder: Recorder::new(plan),
            queue_bytes: plan.queue_bytes as usize,
            segment_samples: 0,
            credit: 0,
            shed: Dropped::default(),
            dropped_side_bands: Dropped::default(),
            has_news: false,
            was_throttled: false,
            needs_rescan: false,
        })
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
        #[cfg(feature = "extras")]
        if let Some(calls) = &mut self.calls {
            let files = Some(&mut self.files).filter(|it| it.backlog() < self.queue_bytes / 2);
            let Some(payload) = calls.apply(sample, files) else { return };
            self.packaging.sample(&Sample { payload, ..*sample });
            return self.wrote_sample();
        }
        self.packaging.sample(sample);
        self.wrote_sample();
    }

    #[inline(always)]
    fn wrote_sample(&mut self) {
        #[cfg(feature = "extras")]
        {
            self.feeds.samples += u64::from(self.recorder.is_none());
        }
        self.segment_samples += 1;
        self.wrote();
    }

    pub fn side_band(&mut self, time: u64, kind: SideBandKind) {
        use SideBandKind::*;
        match kind {
            Throttled if std::mem::replace(&mut self.was_throttled, true) => {}
            Comm { .. } | Fork { .. } | Exit { .. } | Lost { what: Loss::Tracking, .. } => {
                self.track(SideBand { time, kind }, None);
            }
            _ => self.write(SideBand { time, kind }),
        }
    }

    /// See [`tracking`].
    pub fn track(&mut self, side_band: SideBand, file_id: Option<FileId>) {
        let is_jammed = self.recorder.is_none() && self.spool.backlog() > 2 * self.queue_bytes;
        if let SideBandKind::Lost { .. } = side_band.kind {
            self.needs_rescan = true;
        } else if is_jammed || self.files.backlog() > self.queue_bytes {
            return self.dropped_side_bands.add(side_band.time);
        }
        self.notice(&side_band);
        self.files.add(0, Box::new(move |found| tracking::complete(side_band, file_id, found)));
    }

    /// What the samples that follow depend on, and so cannot wait for an errand.
    fn notice(&mut self, side_band: &SideBand) {
        self.packaging.follow(side_band);
        if let SideBandKind::Exit { pid, tid } = side_band.kind {
            fate::notice_exit(pid, tid);
        }
        #[cfg(feature = "extras")]
        if let Some(pid) = self.feeds.follow(side_band) {
            let kind = SideBandKind::Job { pids: vec![pid], tids: Vec::new() };
            self.track(SideBand { time: side_band.time, kind }, None);
        }
    }

    fn write(&mut self, side_band: SideBand) {
        #[cfg(feature = "extras")]
        self.feeds.note_written(&side_band);
        match &mut self.recorder {
            Some(recorder) => recorder.side_band(side_band),
            None => self.packaging.side_band(&side_band),
        }
        self.wrote();
    }

    /// Writes what the errands have found.
    pub fn collect(&mut self) {
        for found in self.files.take().into_iter().chain(self.memory.take()) {
            match found {
                Found::New(side_band) => {
                    self.notice(&side_band);
                    self.write(side_band);
                }
                Found::Passed(side_band) => self.write(side_band),
                Found::Sample(parcel) => {
                    self.packaging.sample(&parcel.get());
                    self.wrote_sample();
                }
            }
        }
    }

    /// Call it before sleeping.
    pub fn start_errands(&mut self) {
        self.files.announce();
        self.memory.announce();
    }

    /// For the start and the end, when no ring fills. Says whether all errands are done.
    pub fn catch_up(&mut self) -> bool {
        self.memory.wait(PATIENCE / 10);
        // What is found may cause further errands.
        (0..2).all(|_| {
            let is_through = self.files.wait(PATIENCE);
            self.collect();
            is_through
        })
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
        self.collect();
        self.was_throttled = false;
        // The host takes it that nothing older than the last round follows this one.
        let ends_round = self.files.has_reached(self.before_round);
        if ends_round {
            std::mem::take(&mut self.dropped_side_bands).report(Loss::Tracking, self);
            self.flushes = self.flushes.wrapping_add(1);
            self.look_at_files(now, self.flushes.is_multiple_of(FLUSHES_PER_LOOK));
            self.before_round = self.files.mark();
        }
        if let Some(recorder) = self.recorder.as_mut().filter(|_| ends_round) {
            recorder.tick(&mut self.packaging, now);
        } else if self.recorder.is_none() {
            self.send(now, ends_round);
        }
    }

    fn look_at_files(&mut self, now: u64, at_all: bool) {
        let errand = move |found: &mut _| {
            generators::report_growth(now, found);
            at_all.then(files::look_after);
        };
        self.files.add(0, Box::new(errand));
    }

    fn send(&mut self, now: u64, ends_round: bool) {
        std::mem::take(&mut self.shed).report(Loss::Link, self);
        if self.has_news {
            if ends_round {
                self.packaging.side_band(&SideBand { time: now, kind: SideBandKind::Round });
            }
            self.has_news = !ends_round;
            self.spool.send(self.packaging.take(false));
        }
        self.spool.send_if_due();
    }

    pub fn finish(&mut self, end: u64) {
        std::mem::take(&mut self.dropped_side_bands).report(Loss::Tracking, self);
        self.look_at_files(end, true);
        if !self.catch_up() {
            let kind = SideBandKind::Lost { since: end, cpu: None, what: Loss::Tracking, count: 1 };
            self.write(SideBand { time: end, kind });
        }
        self.side_band(end, SideBandKind::End);
        match &mut self.recorder {
            Some(recorder) => recorder.finish(&mut self.packaging),
            None => self.send(end, true),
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
