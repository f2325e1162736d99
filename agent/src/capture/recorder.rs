//! The flight recorder: the last seconds as whole segments, shipped only after a trigger.
//!
//! Side-band records are held beside the segments and not in them. When a segment is evicted, its side-band records are
//! folded into what is [`Known`], so that later samples still have their mappings and names.

use std::collections::VecDeque;

use stackwire_protocol::flight::{Flight, Stopwatch};
use stackwire_protocol::message::Plan;
use stackwire_stream::record::{Cause, Loss, Sample, SideBand, SideBandKind};

use super::known::Known;
use super::packaging::Packaging;
use crate::{clock, outbox};

/// Eviction takes this fraction of the time or of the memory at once.
const SEGMENTS: u64 = 4;
/// What follows a trigger often explains it.
const AFTERMATH: u64 = 100 * clock::MILLISECOND;
const SIDE_BAND_BYTES: usize = 160;
/// One shipment names this many triggers at most.
const MAX_TRIGGERS: u32 = 16;

#[derive(Default)]
struct Segment {
    messages: Vec<Vec<u8>>,
    side_bands: Vec<SideBand>,
    bytes: usize,
    /// The time of its latest record.
    until: u64,
    samples: u64,
}

#[derive(Default)]
pub struct Recorder {
    flight: Flight,
    stopwatch: Stopwatch,
    budget: usize,
    known: Known,
    held: VecDeque<Segment>,
    held_bytes: usize,
    open: Segment,
    opened: u64,
    /// The host has what came before the first time. What came before the second is evicted.
    shipped_until: u64,
    evicted_until: u64,
    first_trigger: u64,
    triggers: u32,
}

impl Recorder {
    pub fn new(plan: &Plan) -> Option<Self> {
        Some(Self {
            flight: crate::extras::wanted().flight.clone()?,
            budget: plan.queue_bytes as usize,
            ..Self::default()
        })
    }

    pub fn sample(&mut self, sample: &Sample) {
        self.open.until = self.open.until.max(sample.time);
        self.open.samples += 1;
        let mut cause = self.stopwatch.sample(&self.flight, sample);
        if self.flight.events.contains(&sample.event) {
            cause = Some(Cause::Event(sample.event));
        }
        if let Some(cause) = cause {
            self.side_band(SideBand { time: sample.time, kind: SideBandKind::Trigger(cause) });
        }
    }

    pub fn side_band(&mut self, side_band: SideBand) {
        match side_band.kind {
            SideBandKind::Trigger(_) if self.triggers >= MAX_TRIGGERS => return,
            SideBandKind::Trigger(_) => {
                if self.triggers == 0 {
                    self.first_trigger = side_band.time;
                }
                self.triggers += 1;
            }
            SideBandKind::Lost { what: Loss::Ring, .. } => self.stopwatch.forget(),
            // The state at the start is not part of any segment.
            _ if side_band.time == 0 => return self.known.apply(side_band, false),
            _ => {}
        }
        self.open.until = self.open.until.max(side_band.time);
        self.open.bytes += SIDE_BAND_BYTES;
        self.open.side_bands.push(side_band);
    }

    /// Takes what is ready, and stays within the budget.
    pub fn hold(&mut self, packaging: &mut Packaging) {
        self.add(packaging.take_if_full());
        if self.open.bytes > self.budget / SEGMENTS as usize {
            self.close_segment(packaging);
        }
    }

    fn add(&mut self, message: Option<Vec<u8>>) {
        if let Some(message) = message {
            self.open.bytes += message.len();
            self.open.messages.push(message);
        }
    }

    fn close_segment(&mut self, packaging: &mut Packaging) {
        self.add(packaging.take(true));
        self.opened = self.opened.max(self.open.until);
        self.held_bytes += self.open.bytes;
        self.held.push_back(std::mem::take(&mut self.open));
        let last = if self.triggers > 0 { self.first_trigger } else { self.opened };
        let (wanted_from, room) = (last.saturating_sub(self.flight.keep_ns), self.budget / 4 * 3);
        while self.held.len() > 1 && (self.held_bytes > room || self.held[0].until < wanted_from) {
            self.evict();
        }
    }

    fn evict(&mut self) {
        let Some(segment) = self.held.pop_front() else { return };
        self.held_bytes -= segment.bytes;
        self.evicted_until = self.evicted_until.max(segment.until);
        segment.side_bands.into_iter().for_each(|side_band| self.known.apply(side_band, false));
    }

    /// Every record from before `now` must have been seen.
    pub fn tick(&mut self, packaging: &mut Packaging, now: u64) {
        while let Some(cause) = self.stopwatch.overdue(now) {
            self.side_band(SideBand { time: now, kind: SideBandKind::Trigger(cause) });
        }
        let is_due = self.triggers > 0 && now >= self.first_trigger + AFTERMATH;
        if is_due && outbox::backlog() <= self.budget / 2 {
            self.ship(packaging, false);
        } else if now.saturating_sub(self.opened) > self.flight.keep_ns / SEGMENTS {
            self.close_segment(packaging);
        }
    }

    /// Ships what a last trigger asked for, or else only says when the capture began and ended.
    pub fn finish(&mut self, packaging: &mut Packaging) {
        let is_unwanted = self.triggers == 0;
        if is_unwanted {
            self.close_segment(packaging);
            (0..self.held.len()).for_each(|_| self.evict());
        }
        self.ship(packaging, is_unwanted);
    }

    fn ship(&mut self, packaging: &mut Packaging, only_times: bool) {
        self.close_segment(packaging);
        let mut write = |side_band: &SideBand| {
            let is_state = matches!(
                side_band.kind,
                SideBandKind::Map(_) | SideBandKind::Comm { .. } | SideBandKind::File(_)
            );
            if !(only_times && is_state) {
                packaging.side_band(side_band);
            }
            send(packaging.take_if_full());
        };
        self.known.catch_up(&mut write);
        if self.evicted_until > self.shipped_until {
            let (since, what) = (self.shipped_until, Loss::Evicted);
            let kind = SideBandKind::Lost { since, cpu: None, what, count: 0 };
            write(&SideBand { time: self.evicted_until, kind });
        }
        for side_band in
            self.held.iter_mut().flat_map(|segment| std::mem::take(&mut segment.side_bands))
        {
            write(&side_band);
            self.known.apply(side_band, true);
        }
        send(packaging.take(true));
        crate::extras::store::count_shipped(self.held.iter().map(|it| it.samples).sum());
        self.held.drain(..).flat_map(|segment| segment.messages).for_each(outbox::push);
        // Two rounds let the host release all that it has.
        (0..2).for_each(|_| {
            packaging.side_band(&SideBand { time: self.opened, kind: SideBandKind::Round })
        });
        send(packaging.take(true));
        (self.shipped_until, self.held_bytes, self.triggers) = (self.opened, 0, 0);
    }
}

fn send(message: Option<Vec<u8>>) {
    message.into_iter().for_each(outbox::push);
}
