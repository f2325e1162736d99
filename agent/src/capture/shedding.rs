//! What is dropped while the sink is behind, and the counts of that.

use stackwire_stream::kind::{Class, Kind};
use stackwire_stream::record::{Loss, SideBand, SideBandKind};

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

    /// The record of all since the last one.
    pub fn take(&mut self, what: Loss) -> Option<SideBand> {
        let Self { since, until, count } = std::mem::take(self);
        let kind = SideBandKind::Lost { since, cpu: None, what, count };
        (count > 0).then_some(SideBand { time: until, kind })
    }
}

#[derive(Default)]
pub struct Shedding {
    /// The share of a sample that is due to be kept, in bytes of room in the queue.
    credit: usize,
    pub samples: Dropped,
    notes: [Dropped; Kind::ALL.len()],
}

impl Shedding {
    /// Up to half a queue, every sample is kept. From there the share falls in step with the room
    /// left, so it settles at what the link can carry, with the kept samples evenly spaced.
    #[inline(always)]
    pub fn admits_sample(&mut self, time: u64, backlog: usize, queue_bytes: usize) -> bool {
        let half = queue_bytes / 2;
        self.credit += queue_bytes.saturating_sub(backlog).min(half);
        let is_admitted = self.credit >= half;
        match is_admitted {
            true => self.credit -= half,
            false => self.samples.add(time),
        }
        is_admitted
    }

    /// `pressure` is how many halves of the queue are taken.
    pub fn admits_note(&mut self, time: u64, kind: Kind, pressure: usize) -> bool {
        let is_shed = self.sheds(kind, pressure);
        if is_shed {
            self.notes[usize::from(kind.0)].add(time);
        }
        !is_shed
    }

    fn sheds(&self, kind: Kind, pressure: usize) -> bool {
        let [starts, lasts] = kind.shed_at();
        kind.class() == Class::Sheddable
            && pressure >= if self.notes[usize::from(kind.0)].count > 0 { lasts } else { starts }
    }

    /// The loss of a kind of note, once none of that kind would be shed any more.
    pub fn ended_stretch(&mut self, kind: Kind, pressure: usize) -> Option<SideBand> {
        let has_ended = !self.sheds(kind, pressure);
        self.notes.get_mut(usize::from(kind.0)).filter(|_| has_ended)?.take(Loss::Notes(kind))
    }
}
