//! Putting records in time order.
//!
//! Rings are per CPU, so a record can arrive after a later one. But once the agent has been round
//! all rings twice, nothing older can follow, and what is older can be released.

use stackwire_profile::recording::SampleKey;
use stackwire_stream::record::{Sample, SideBand, UserState};

/// A stream without rounds is released in pieces of this size.
const MAX_HELD_BYTES: usize = 128 << 20;
const ITEM_BYTES: usize = 256;

pub enum Item {
    Sample(OwnedSample),
    SideBand(SideBand),
}

pub struct OwnedSample {
    pub key: SampleKey,
    /// The dump had no bytes, whether or not they were kept.
    pub had_empty_stack: bool,
    fixed: Sample<'static>,
    /// The kernel's chain, the user's chain and the registers.
    words: Vec<u64>,
    word_counts: [usize; 2],
    /// The payload and the stack.
    bytes: Vec<u8>,
    payload_len: usize,
}

impl OwnedSample {
    /// The stack is most of a sample's size, and is not needed if its walk is known.
    pub fn new(key: SampleKey, sample: &Sample, keep_stack: bool) -> Self {
        let user = sample.user.unwrap_or_default();
        let Sample { time, pid, tid, cpu, event, period, .. } = *sample;
        let bare_user = sample.user.map(|UserState { wide, known, sp, full, lean, .. }| {
            UserState { wide, known, sp, full, lean, ..<_>::default() }
        });
        Self {
            key,
            had_empty_stack: user.stack.is_empty(),
            fixed: Sample { time, pid, tid, cpu, event, period, user: bare_user, ..<_>::default() },
            words: [sample.kernel_chain, sample.user_chain, user.registers].concat(),
            word_counts: [sample.kernel_chain.len(), sample.user_chain.len()],
            bytes: [sample.payload, if keep_stack { user.stack } else { &[] }].concat(),
            payload_len: sample.payload.len(),
        }
    }

    /// Its registers and its stack.
    pub fn user_mut(&mut self) -> (&mut [u64], &mut [u8]) {
        let chains = self.word_counts[0] + self.word_counts[1];
        (&mut self.words[chains..], &mut self.bytes[self.payload_len..])
    }

    pub fn get(&self) -> Sample<'_> {
        let (kernel_chain, rest) = self.words.split_at(self.word_counts[0]);
        let (user_chain, registers) = rest.split_at(self.word_counts[1]);
        let (payload, stack) = self.bytes.split_at(self.payload_len);
        let user = self.fixed.user.map(|user| UserState { registers, stack, ..user });
        Sample { kernel_chain, user_chain, payload, user, ..self.fixed }
    }
}

impl Item {
    fn time(&self) -> u64 {
        match self {
            Self::Sample(sample) => sample.fixed.time,
            Self::SideBand(side_band) => side_band.time,
        }
    }

    fn bytes(&self) -> usize {
        match self {
            Self::Sample(sample) => ITEM_BYTES + sample.bytes.len() + sample.words.len() * 8,
            Self::SideBand(_) => ITEM_BYTES,
        }
    }
}

#[derive(Default)]
pub struct Order {
    held: Vec<Item>,
    held_bytes: usize,
    latest: u64,
    latest_at_last_round: u64,
}

impl Order {
    pub fn push(&mut self, item: Item) {
        self.latest = self.latest.max(item.time());
        self.held_bytes += item.bytes();
        self.held.push(item);
    }

    pub fn is_overfull(&self) -> bool {
        self.held_bytes > MAX_HELD_BYTES
    }

    /// Ends a round, and gives what can no longer be preceded.
    pub fn round(&mut self) -> Vec<Item> {
        let limit = std::mem::replace(&mut self.latest_at_last_round, self.latest);
        self.release(limit)
    }

    pub fn everything(&mut self) -> Vec<Item> {
        self.release(u64::MAX)
    }

    fn release(&mut self, limit: u64) -> Vec<Item> {
        self.held.sort_by_key(Item::time);
        let later = self.held.split_off(self.held.partition_point(|item| item.time() <= limit));
        self.held_bytes = later.iter().map(Item::bytes).sum();
        std::mem::replace(&mut self.held, later)
    }
}

#[cfg(test)]
mod tests {
    use stackwire_stream::record::SideBandKind;

    use super::*;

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
