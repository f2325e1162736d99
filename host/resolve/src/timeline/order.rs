//! Putting records in time order.
//!
//! Rings are per CPU, so a record can arrive after a later one. But once the agent has been round
//! all rings twice, nothing older can follow, and what is older can be released.

use std::vec::Drain;

use stackwire_profile::recording::SampleKey;
use stackwire_stream::record::{Sample, SideBand, UserState};

use super::outer_frames::Outer;
use super::pool::Pool;

/// A stream without rounds is released in pieces of this size.
const MAX_HELD_BYTES: usize = 128 << 20;
const ITEM_BYTES: usize = 256;

pub enum Item {
    Sample(OwnedSample),
    SideBand(SideBand),
    /// Chunks are missing here.
    Gap,
}

/// Two rounds of these are most of a live view's memory, so it has no field to spare.
pub struct OwnedSample {
    pub key: SampleKey,
    /// The dump's size, whether or not it was kept.
    stack_len: u32,
    time: u64,
    pid: u32,
    tid: u32,
    cpu: u16,
    event: u16,
    period: u64,
    user: Option<BareUser>,
    /// The kernel's chain, the user's chain and the registers.
    words: Vec<u64>,
    word_counts: [u32; 2],
    /// The payload, and the stack up to its `outer` part.
    bytes: Vec<u8>,
    payload_len: u32,
    outer: Option<Outer>,
}

/// A [`UserState`] without its registers and its stack.
#[derive(Clone, Copy)]
struct BareUser {
    wide: bool,
    known: u64,
    sp: u64,
    full: bool,
    lean: bool,
}

/// The buffers of samples that are done with, so that a new sample need not allocate.
#[derive(Default)]
pub struct Spares {
    words: Pool<u64>,
    bytes: Pool<u8>,
}

impl Spares {
    pub fn keep(&mut self, item: Item) {
        if let Item::Sample(sample) = item {
            self.words.keep(sample.words);
            self.bytes.keep(sample.bytes);
        }
    }
}

impl OwnedSample {
    /// For a sample that is in no recording yet.
    pub fn copy_of(sample: &Sample) -> Self {
        Self::new(SampleKey { chunk: 0, index: 0 }, sample, (true, None), &mut Spares::default())
    }

    /// The stack is most of a sample's size, and is not needed if its walk is known.
    pub fn new(
        key: SampleKey,
        sample: &Sample,
        (keep_stack, outer): (bool, Option<Outer>),
        spares: &mut Spares,
    ) -> Self {
        let Sample { time, pid, tid, cpu, event, period, kernel_chain, user_chain, payload, user } =
            *sample;
        let UserState { wide, registers, known, sp, stack, full, lean } = user.unwrap_or_default();
        let inner = &stack[..stack.len() - outer.as_ref().map_or(0, |it| it.bytes().len())];
        Self {
            key,
            stack_len: stack.len() as u32,
            time,
            pid,
            tid,
            cpu,
            event,
            period,
            user: user.and(Some(BareUser { wide, known, sp, full, lean })),
            words: spares.words.joined([kernel_chain, user_chain, registers]),
            word_counts: [kernel_chain.len() as u32, user_chain.len() as u32],
            bytes: spares.bytes.joined([payload, if keep_stack { inner } else { &[] }]),
            payload_len: payload.len() as u32,
            outer,
        }
    }

    pub fn had_empty_stack(&self) -> bool {
        self.stack_len == 0
    }

    /// Adds what follows its stack. If its walk is known, it has no need of either.
    pub fn extend_stack(&mut self, rest: &[u8]) {
        self.own_whole_stack();
        self.bytes.extend_from_slice(rest);
    }

    /// Makes it one of another event. Its stacks stay.
    pub fn pass_for(&mut self, event: u16, time: u64, payload: &[u8]) {
        self.bytes.splice(..self.payload_len as usize, payload.iter().copied());
        (self.event, self.time, self.payload_len) = (event, time, payload.len() as u32);
    }

    /// Its registers and its stack.
    pub fn user_mut(&mut self) -> (&mut [u64], &mut [u8]) {
        self.own_whole_stack();
        let chains = (self.word_counts[0] + self.word_counts[1]) as usize;
        (&mut self.words[chains..], &mut self.bytes[self.payload_len as usize..])
    }

    fn own_whole_stack(&mut self) {
        self.outer.take().inspect(|outer| self.bytes.extend_from_slice(outer.bytes()));
    }

    #[inline]
    pub fn outer_stack(&self) -> &[u8] {
        self.outer.as_ref().map_or(&[], Outer::bytes)
    }

    /// Its stack goes on in [`Self::outer_stack`].
    #[inline]
    pub fn get(&self) -> Sample<'_> {
        let Self { time, pid, tid, cpu, event, period, .. } = *self;
        let (kernel_chain, rest) = self.words.split_at(self.word_counts[0] as usize);
        let (user_chain, registers) = rest.split_at(self.word_counts[1] as usize);
        let (payload, stack) = self.bytes.split_at(self.payload_len as usize);
        let user = self.user.map(|BareUser { wide, known, sp, full, lean }| UserState {
            wide,
            registers,
            known,
            sp,
            stack,
            full,
            lean,
        });
        Sample { time, pid, tid, cpu, event, period, kernel_chain, user_chain, payload, user }
    }
}

impl Item {
    /// Brings a sample into this CPU's cache in one go. A walk would wait for each frame in turn.
    #[inline]
    pub fn warm(&self) {
        const LINE: usize = 64;
        const LINES: usize = 64;
        if let Self::Sample(OwnedSample { words, bytes, .. }) = self {
            let stack = bytes.iter().step_by(LINE).take(LINES).map(|&byte| u64::from(byte));
            let all = words.iter().step_by(LINE / 8).copied().chain(stack);
            std::hint::black_box(all.fold(0, |sum, word| sum ^ word));
        }
    }

    fn chunk(&self) -> Option<u32> {
        if let Self::Sample(sample) = self { Some(sample.key.chunk) } else { None }
    }

    fn time(&self) -> u64 {
        match self {
            Self::Sample(sample) => sample.time,
            Self::SideBand(side_band) => side_band.time,
            Self::Gap => 0,
        }
    }

    /// With its whole stack, so that records are released in the same order whatever is shared or kept.
    fn bytes(&self) -> usize {
        let Self::Sample(it) = self else { return ITEM_BYTES };
        ITEM_BYTES + it.payload_len as usize + it.stack_len as usize + it.words.len() * 8
    }

    pub fn own_bytes(&self) -> usize {
        match self {
            Self::Sample(sample) => ITEM_BYTES + sample.bytes.len() + sample.words.len() * 8,
            Self::SideBand(_) | Self::Gap => ITEM_BYTES,
        }
    }
}

#[derive(Default)]
pub struct Order {
    held: Vec<Item>,
    held_bytes: usize,
    /// The first chunk that a held sample is from.
    pub oldest_chunk: Option<u32>,
    latest: u64,
    latest_at_last_round: u64,
}

impl Order {
    pub fn push(&mut self, item: Item) {
        self.latest = self.latest.max(item.time());
        self.held_bytes += item.bytes();
        self.oldest_chunk = self.oldest_chunk.into_iter().chain(item.chunk()).min();
        self.held.push(item);
    }

    pub fn is_overfull(&self) -> bool {
        self.held_bytes > MAX_HELD_BYTES
    }

    /// Ends a round, and gives what can no longer be preceded.
    pub fn round(&mut self) -> Drain<'_, Item> {
        let limit = std::mem::replace(&mut self.latest_at_last_round, self.latest);
        self.release(limit)
    }

    pub fn everything(&mut self) -> Drain<'_, Item> {
        self.release(u64::MAX)
    }

    fn release(&mut self, limit: u64) -> Drain<'_, Item> {
        self.held.sort_by_key(Item::time);
        let count = self.held.partition_point(|item| item.time() <= limit);
        self.held_bytes = self.held[count..].iter().map(Item::bytes).sum();
        self.oldest_chunk = self.held[count..].iter().filter_map(Item::chunk).min();
        self.held.drain(..count)
    }
}

#[cfg(test)]
mod tests {
    use stackwire_stream::record::SideBandKind;

    use super::*;

    #[test]
    fn a_stack_that_is_not_kept_fills_it_as_soon_as_one_that_is() {
        let user = Some(UserState { stack: &[0; 60_000], ..UserState::default() });
        let (key, sample) =
            (SampleKey { chunk: 0, index: 0 }, Sample { user, ..Sample::default() });
        let [kept, dropped] = [true, false].map(|keeps| {
            Item::Sample(OwnedSample::new(key, &sample, (keeps, None), &mut Spares::default()))
                .bytes()
        });
        assert_eq!([kept, dropped], [ITEM_BYTES + 60_000; 2]);
    }

    #[test]
    fn a_record_that_arrives_a_round_late_still_comes_first() {
        let mut order = Order::default();
        let mut released = Vec::new();
        for round in [[10, 30], [20, 40], [35, 50]] {
            for time in round {
                order.push(Item::SideBand(SideBand { time, kind: SideBandKind::Throttled }));
            }
            released.extend(order.round());
        }
        released.extend(order.everything());
        assert_eq!(released.iter().map(Item::time).collect::<Vec<_>>(), [10, 20, 30, 35, 40, 50]);
    }
}
