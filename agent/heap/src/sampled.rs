//! The blocks whose release must be reported. It may name others too, but never misses one.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

const BUCKET_BITS: u32 = 13;
const BUCKETS: usize = 1 << BUCKET_BITS;
/// A block has found no room, so every address of this bucket may be a sampled one.
const OVERFLOWED: u8 = 0x80;

/// The program orders a block's release after its allocation, so these need no order of their own.
pub struct Sampled {
    /// Small, so that most releases touch nothing else.
    counts: [AtomicU8; BUCKETS],
    addresses: [[AtomicUsize; 4]; BUCKETS],
}

pub static SAMPLED: Sampled = Sampled {
    counts: [const { AtomicU8::new(0) }; _],
    addresses: [const { [const { AtomicUsize::new(0) }; _] }; _],
};

fn bucket(address: usize) -> usize {
    (((address >> 3) as u32).wrapping_mul(0x9e37_79b1) >> (32 - BUCKET_BITS)) as usize
}

impl Sampled {
    fn swap(&self, bucket: usize, old: usize, new: usize) -> bool {
        let swaps = |slot: &AtomicUsize| slot.compare_exchange(old, new, Relaxed, Relaxed).is_ok();
        self.addresses[bucket].iter().any(swaps)
    }

    pub fn insert(&self, address: usize) {
        let bucket = bucket(address);
        match self.swap(bucket, 0, address) {
            true => self.counts[bucket].fetch_add(1, Relaxed),
            false => self.counts[bucket].fetch_or(OVERFLOWED, Relaxed),
        };
    }

    #[inline(always)]
    pub fn may_hold(&self, address: usize) -> bool {
        self.counts[bucket(address)].load(Relaxed) != 0
    }

    /// Says whether it may have been there.
    #[inline]
    pub fn remove(&self, address: usize) -> bool {
        let bucket = bucket(address);
        let count = self.counts[bucket].load(Relaxed);
        if count != 0 && self.swap(bucket, address, 0) {
            self.counts[bucket].fetch_sub(1, Relaxed);
            return true;
        }
        count & OVERFLOWED != 0
    }
}

#[cfg(test)]
mod tests {
    use super::SAMPLED;

    #[test]
    fn no_block_is_missed_however_many_there_are_and_few_others_are_named() {
        let blocks = |count: usize| (1..=count).map(|index| index * 48);
        blocks(5000).for_each(|block| SAMPLED.insert(block));
        assert!(blocks(5000).filter(|block| SAMPLED.remove(block + 16)).count() < 50);
        assert!(blocks(5000).all(|block| SAMPLED.may_hold(block) && SAMPLED.remove(block)));
        blocks(200_000).for_each(|block| SAMPLED.insert(block));
        assert!(blocks(200_000).all(|block| SAMPLED.remove(block)));
    }
}
