//! The sampled allocations of a `--heap` recording, each with its fate.

use crate::Sample;

/// The names of the events whose roles are `Allocation` and `Held`.
pub const ALLOCATED: &str = "heap-allocated";
pub const LIVE: &str = "heap-live";

#[derive(Clone, Copy, Debug)]
pub struct Allocation {
    /// Its period is the bytes that it stands for.
    pub sample: Sample,
    /// When it was released or lost track of, or when its process ended. Else the largest number.
    pub until_ns: u64,
    /// It is known never to have been released.
    pub is_kept: bool,
}

impl Allocation {
    pub fn is_held_at(&self, offset_ns: u64) -> bool {
        (self.sample.offset_ns..self.until_ns).contains(&offset_ns)
    }
}

/// The bytes that `blocks` hold after each change, in time order.
pub fn levels<'a>(blocks: impl Iterator<Item = &'a Allocation>) -> Vec<(u64, i64)> {
    let mut changes = Vec::new();
    for block in blocks {
        let bytes = block.sample.period as i64;
        changes.push((block.sample.offset_ns, bytes));
        changes.extend((block.until_ns != u64::MAX).then_some((block.until_ns, -bytes)));
    }
    changes.sort_unstable();
    let mut held = 0i64;
    for (_, change) in &mut changes {
        held = held.saturating_add(*change);
        *change = held;
    }
    changes
}

/// When the most was held.
pub fn peak_ns(all: &[Allocation]) -> u64 {
    levels(all.iter()).into_iter().max_by_key(|level| level.1).map_or(0, |peak| peak.0)
}
