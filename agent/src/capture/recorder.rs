//! The flight recorder: the last seconds as whole segments, shipped only after a trigger.
//!
//! Notes are held beside the segments and not in them. When a segment is evicted, its notes are
//! folded into what is [`Known`], so that later samples still have their mappings and names.

use std::collections::VecDeque;

use stackwire_protocol::codec::{Chunk, Encoder};
use stackwire_protocol::flight::{Flight, Stopwatch};
use stackwire_protocol::record::{Cause, Loss, Note, NoteKind, Sample};

use super::known::Known;
use super::stream::send;
use crate::{clock, outbox};

/// Eviction takes this fraction of the time or of the memory at once.
const SEGMENTS: u64 = 4;
/// What follows a trigger often explains it.
const AFTERMATH: u64 = 100 * clock::MILLISECOND;
const NOTE_BYTES: usize = 160;
/// One shipment names this many triggers at most.
const MAX_TRIGGERS: u32 = 16;

#[derive(Default)]
struct Segment {
    chunks: Vec<Chunk>,
    notes: Vec<Note>,
    bytes: usize,
    /// The time of its latest record.
    until: u64,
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
    pub fn new(flight: Flight, budget: usize) -> Self {
        Self { flight, budget, ..Self::default() }
    }

    pub fn sample(&mut self, sample: &Sample) {
        self.open.until = self.open.until.max(sample.time);
        let mut cause = self.stopwatch.sample(&self.flight, sample);
        if self.flight.events.contains(&sample.event) {
            cause = Some(Cause::Event(sample.event));
        }
        if let Some(cause) = cause {
            self.note(Note { time: sample.time, kind: NoteKind::Trigger(cause) });
        }
    }

    pub fn note(&mut self, note: Note) {
        match note.kind {
            NoteKind::Trigger(_) if self.triggers >= MAX_TRIGGERS => return,
            NoteKind::Trigger(_) => {
                if self.triggers == 0 {
                    self.first_trigger = note.time;
                }
                self.triggers += 1;
            }
            NoteKind::Lost { what: Loss::Ring, .. } => self.stopwatch.forget(),
            // The state at the start is not part of any segment.
            _ if note.time == 0 => return self.known.apply(note, false),
            _ => {}
        }
        self.open.until = self.open.until.max(note.time);
        self.open.bytes += NOTE_BYTES;
        self.open.notes.push(note);
    }

    /// Takes what the encoder has ready, and stays within the budget.
    pub fn hold(&mut self, encoder: &mut Encoder) {
        if encoder.is_full() {
            self.add(encoder.take_chunk());
        }
        if self.open.bytes > self.budget / SEGMENTS as usize {
            self.close_segment(encoder);
        }
    }

    fn add(&mut self, chunk: Option<Chunk>) {
        if let Some(mut chunk) = chunk {
            chunk.bytes.shrink_to_fit();
            self.open.bytes += chunk.bytes.len();
            self.open.chunks.push(chunk);
        }
    }

    fn close_segment(&mut self, encoder: &mut Encoder) {
        self.add(encoder.end_segment());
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
        segment.notes.into_iter().for_each(|note| self.known.apply(note, false));
    }

    /// Every record from before `now` must have been seen.
    pub fn tick(&mut self, encoder: &mut Encoder, now: u64) {
        while let Some(cause) = self.stopwatch.overdue(now) {
            self.note(Note { time: now, kind: NoteKind::Trigger(cause) });
        }
        let is_due = self.triggers > 0 && now >= self.first_trigger + AFTERMATH;
        if is_due && outbox::backlog() <= self.budget / 2 {
            self.ship(encoder, false);
        } else if now.saturating_sub(self.opened) > self.flight.keep_ns / SEGMENTS {
            self.close_segment(encoder);
        }
    }

    /// Ships what a last trigger asked for, or else only says when the capture began and ended.
    pub fn finish(&mut self, encoder: &mut Encoder) {
        let is_unwanted = self.triggers == 0;
        if is_unwanted {
            self.close_segment(encoder);
            (0..self.held.len()).for_each(|_| self.evict());
        }
        self.ship(encoder, is_unwanted);
    }

    fn ship(&mut self, encoder: &mut Encoder, only_times: bool) {
        self.close_segment(encoder);
        let mut write = |note: &Note| {
            let is_state =
                matches!(note.kind, NoteKind::Map(_) | NoteKind::Comm { .. } | NoteKind::File(_));
            if !(only_times && is_state) {
                encoder.note(note);
            }
            if encoder.is_full() {
                send(encoder.take_chunk());
            }
        };
        self.known.catch_up(&mut write);
        if self.evicted_until > self.shipped_until {
            let (since, what) = (self.shipped_until, Loss::Evicted);
            let kind = NoteKind::Lost { since, cpu: None, what, count: 0 };
            write(&Note { time: self.evicted_until, kind });
        }
        for note in self.held.iter_mut().flat_map(|segment| std::mem::take(&mut segment.notes)) {
            write(&note);
            self.known.apply(note, true);
        }
        send(encoder.end_segment());
        self.held.drain(..).flat_map(|segment| segment.chunks).for_each(|chunk| send(Some(chunk)));
        // Two rounds let the host release all that it has.
        (0..2).for_each(|_| encoder.note(&Note { time: self.opened, kind: NoteKind::Round }));
        send(encoder.end_segment());
        (self.shipped_until, self.held_bytes, self.triggers) = (self.opened, 0, 0);
    }
}
