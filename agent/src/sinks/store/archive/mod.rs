//! What outlasts a spool's parts: copies of some records, sorted into [lanes](stackwire_stream::spool::lane).
//!
//! Nothing is read back or rewritten on the board. To thin the past, the writer deletes the oldest
//! files of the densest lane, and the host scales the weights of what is left.

mod blocks;
mod lanes;
mod level;

use stackwire_protocol::extras::Extras;
use stackwire_stream::kind::{Kind, split_numbers};
use stackwire_stream::record::{Cause, Sample, SideBand, SideBandKind};
use stackwire_stream::spool::lane;

use super::queue::Queue;
use crate::capture::known::Known;
use crate::capture::members::Members;
use crate::capture::source::Setup;
use blocks::Blocks;
use lanes::{Lanes, Tasks};

/// So many hits of each event are kept one by one, because a rare event would thin out to nothing.
const FIRST_HITS: u32 = 32;
/// Where samples outnumber whole readings by more than this, tracks can stay finer at little cost.
const HITS_PER_READING: u32 = 512;

pub struct Archive {
    pub lanes: Lanes,
    /// The flight recorder has let most of the capture go, so no lane could stand for it.
    keeps_only_triggers: bool,
    /// Each event that may be thinned, with its hits so far.
    hits: Vec<(u16, u32)>,
    heap_event: Option<u16>,
    blocks: Blocks,
    whole_readings: u32,
}

impl Archive {
    pub fn new(
        setup: &Setup,
        wanted: &'static Extras,
        part_bytes: usize,
        queue: &'static Queue,
    ) -> Self {
        let thinned = wanted.spool.as_ref().map_or(&[][..], |spool| &spool.thinned_events);
        let names_members = wanted.spool.as_ref().is_some_and(|spool| spool.samples_others)
            && setup.job.tids.is_empty();
        let members = Members::new(setup, &wanted.follow);
        let tasks = Tasks { known: Known::default(), members, names_members };
        Self {
            lanes: Lanes::new(tasks, queue, part_bytes, setup.plan.history_bytes as usize),
            keeps_only_triggers: wanted.flight.is_some(),
            hits: thinned.iter().map(|&event| (event, 0)).collect(),
            heap_event: wanted.heap.map(|heap| heap.event),
            blocks: Blocks::default(),
            whole_readings: 0,
        }
    }

    pub fn known(&self) -> &Known {
        &self.lanes.tasks.known
    }

    pub fn is_of_job(&self, pid: u32) -> bool {
        self.lanes.tasks.members.has(pid)
    }

    pub fn sample(&mut self, sample: &Sample) {
        if self.keeps_only_triggers {
            return;
        }
        if Some(sample.event) == self.heap_event {
            self.blocks.add(sample, self.main_hits(), &mut self.lanes);
        } else if let Some((_, hits)) = self.hits.iter_mut().find(|it| it.0 == sample.event) {
            let lane = match *hits {
                ..FIRST_HITS => Some(lane::RARE),
                hits => level::lane_of(level::of(hits - FIRST_HITS), lane::FIRST_LEVEL),
            };
            *hits = hits.checked_add(1).unwrap_or(FIRST_HITS);
            self.lanes.sample(lane, sample);
        }
    }

    fn main_hits(&self) -> u32 {
        self.hits.first().map_or(0, |it| it.1)
    }

    pub fn trigger(&mut self, record: &SideBand) {
        let waiter = match record.kind {
            SideBandKind::Trigger(Cause::Wait { tid, .. }) => tid,
            _ => 0,
        };
        self.lanes.side_band(Some(lane::RARE), waiter, record);
    }

    pub fn side_band(&mut self, record: &SideBand) {
        use SideBandKind::*;
        self.lanes.follow(record);
        let (lane, tid) = match record.kind {
            Note { kind: Kind::XRUN, tid, .. } => (Some(lane::RARE), tid),
            _ if self.keeps_only_triggers => return,
            Note { kind: Kind::MARK, tid, .. } => (Some(lane::MARKS), tid),
            Note { kind: Kind::LOG, .. } | Lost { .. } | Throttled | Cpu { .. } | Clock { .. } => {
                (Some(lane::LOG), 0)
            }
            Note { kind: Kind::READINGS, ref bytes, .. }
                if split_numbers(bytes).is_some_and(|([number], _)| number & 1 != 0) =>
            {
                let spare = self.main_hits() / HITS_PER_READING / self.whole_readings.max(1);
                let level = self.whole_readings.trailing_zeros() + spare.max(1).ilog2();
                self.whole_readings = self.whole_readings.wrapping_add(1);
                (level::lane_of(level, 0), 0)
            }
            _ => (None, 0),
        };
        self.lanes.side_band(lane, tid, record);
        if self.heap_event.is_some() {
            self.blocks.follow(record, &mut self.lanes);
        }
    }

    /// All that came before `time` is handed on, so that the parts until then can go.
    pub fn start_part(&mut self, time: u64) {
        self.pass(time, 0);
        self.lanes.mend(time);
        self.lanes.flush(time);
        if self.heap_event.is_some() && !self.keeps_only_triggers {
            self.blocks.begin_listing(time, &mut self.lanes);
        }
    }

    /// Does a little of what would hold up the loop if it were done at once.
    pub fn pass(&mut self, time: u64, part_room: usize) {
        self.blocks.go_on_listing(time, part_room, &mut self.lanes);
    }
}
