//! What joins the stream besides the kernel's rings, and what decides when and of whom it is.

mod calls;
mod courier;
mod heap;
mod job;
mod marks;
mod overruns;
mod parts;
mod tracks;

use stackwire_protocol::message::Job;
use stackwire_stream::record::{Sample, SideBand, SideBandKind};

use super::stream::Stream;
use crate::failure::Result;
use crate::{clock, extras};
use heap::Heap;
use job::Members;
use marks::Marks;
use overruns::Overruns;
use parts::Parts;
use tracks::Tracker;

/// How often marks and allocations are looked for.
const INTERVAL: u64 = 20 * clock::MILLISECOND;

#[derive(Default)]
pub struct Feeds {
    /// When to begin. None once that has happened.
    begins: Option<u64>,
    members: Members,
    keeps_only_members: bool,
    tracker: Option<Tracker>,
    marks: Option<Marks>,
    overruns: Overruns,
    heap: Option<Box<Heap>>,
    parts: Option<Parts>,
    /// All that were encoded.
    pub samples: u64,
}

impl Feeds {
    fn wants(&self, sample: &Sample) -> bool {
        self.begins.is_none() && (!self.keeps_only_members || self.members.has(sample.pid))
    }

    #[inline(always)]
    pub fn takes(&mut self, sample: &Sample) -> bool {
        self.overruns.sample(sample);
        self.wants(sample)
    }

    /// Gives a process that has just joined the job by its name.
    pub fn follow(&mut self, side_band: &SideBand) -> Option<u32> {
        let joined = self.members.follow(&side_band.kind);
        self.tracker.iter().for_each(|tracker| tracker.follow(&side_band.kind));
        if let Some(heap) = &mut self.heap {
            heap.threads.follow(side_band, &self.members);
            joined.into_iter().for_each(|pid| heap.expect(pid));
        }
        joined
    }

    pub fn note_written(&mut self, side_band: &SideBand) {
        self.overruns.follow(&side_band.kind);
        self.parts.iter_mut().for_each(|parts| parts.follow(side_band, &self.members));
    }
}

impl Stream {
    /// Before anything is written.
    pub fn open_feeds(&mut self, job: &Job, command: Option<u32>) -> Result<()> {
        let (wanted, members) = (extras::wanted(), Members::new(job, command));
        self.feeds = Feeds {
            begins: Some(clock::monotonic() + wanted.delay_ns),
            keeps_only_members: wanted.keeps_only_the_job,
            marks: wanted.marks.as_ref().map(Marks::open).transpose()?,
            overruns: Overruns::new(&wanted.span_limits),
            heap: wanted.heap.map(|plan| Heap::open(plan, job)).transpose()?,
            parts: wanted.spool.as_ref().map(|_| Parts::start()),
            members,
            ..Feeds::default()
        };
        Ok(())
    }

    pub fn wants(&self, sample: &Sample) -> bool {
        self.feeds.wants(sample)
    }

    /// True once, when any delay is over.
    pub fn begins_now(&mut self) -> bool {
        let feeds = &mut self.feeds;
        let is_due = feeds.begins.take_if(|time| clock::monotonic() >= *time).is_some();
        if let Some(plan) = extras::wanted().tracks.as_ref().filter(|_| is_due) {
            feeds.tracker = Tracker::start(plan.clone(), feeds.members.pids()).ok();
        }
        is_due
    }

    /// When to wake for them.
    pub fn feeds_alarm(&self) -> u64 {
        let Feeds { begins, marks, heap, .. } = &self.feeds;
        let next = (marks.is_some() || heap.is_some()).then(|| clock::monotonic() + INTERVAL);
        begins.iter().chain(&next).fold(u64::MAX, |a, b| a.min(*b))
    }

    /// Takes what their threads have read.
    pub fn gather_feeds(&mut self, clock_offset: u64, is_last: bool) {
        self.feeds.marks.iter_mut().for_each(|marks| marks.gather(clock_offset, is_last));
        self.feeds.heap.iter_mut().for_each(|heap| heap.gather(clock_offset, is_last));
    }

    /// Every ring must have been read since they were gathered, so that their mappings are known.
    pub fn read_feeds(&mut self, clock_offset: u64, is_last: bool) {
        let now = clock::monotonic().wrapping_add(clock_offset);
        self.feeds.tracker.iter_mut().filter(|_| is_last).for_each(Tracker::finish);
        for (time, readings) in self.feeds.tracker.as_ref().map(Tracker::take).unwrap_or_default() {
            self.side_band(time.wrapping_add(clock_offset), readings);
        }
        if let Some(mut marks) = self.feeds.marks.take() {
            marks.write(self, is_last);
            self.feeds.marks = Some(marks);
        }
        if let Some(mut heap) = self.feeds.heap.take() {
            heap.write(self, clock_offset, is_last);
            self.feeds.heap = Some(heap);
        }
        for (time, cause) in self.feeds.overruns.take(now, &mut self.memory) {
            self.side_band(time, SideBandKind::Trigger(cause));
        }
        if self.feeds.parts.is_some() && extras::store::needs_a_new_part() {
            self.end_segment();
            self.feeds.parts.iter().for_each(|parts| parts.start_next(now, self.feeds.samples));
        }
    }
}
