//! How the agent's memory is shared out.

use stackwire_profile::Event;

use super::MIN_MEMORY;
use crate::board::facts::Basics;

const DEFAULT_PER_CPU: u64 = 8 << 20;
/// Its code, its threads' stacks and its buffers.
const FIXED: u64 = 768 << 10;
/// The kernel's largest record must fit twice.
const MIN_RING: u64 = 128 << 10;
/// A sample without its stack dump, generously.
const SAMPLE_BYTES: u64 = 512;
/// A ring need hold no more than this share of a second.
const RING_FRACTION: u64 = 4;
/// How long the end of a job can take to arrive, when a slow link is behind.
const QUEUE_SECONDS: u32 = 10;

#[derive(Debug, PartialEq, Eq)]
pub struct Budget {
    /// For each CPU.
    pub ring: u32,
    pub queue: u32,
    pub history: u32,
}

impl Budget {
    pub fn new(board: &Basics, memory: Option<u64>, events: &[Event], stack_size: u32) -> Self {
        let cpus = board.online_cpus.len() as u64;
        let spare = board.available_memory.map_or(u64::MAX, |available| available / 4);
        // The kernel reserves the whole dump, however little it fills. A tracepoint's rate is unknown.
        let rate = events.iter().map(|event| event.frequency).sum::<Option<u64>>();
        let useful_ring = rate.map_or(u64::MAX, |rate| {
            (rate * (u64::from(stack_size) + SAMPLE_BYTES) / RING_FRACTION).next_power_of_two()
        });
        let shared =
            Self::share(memory.unwrap_or((DEFAULT_PER_CPU * cpus).min(spare)), cpus, useful_ring);
        let limit = if memory.is_some() { u32::MAX } else { queue_limit(board) };
        Self { queue: shared.queue.min(limit), ..shared }
    }

    fn share(memory: u64, cpus: u64, useful_ring: u64) -> Self {
        let usable = memory.clamp(MIN_MEMORY, 2 << 30) - FIXED;
        let ring = (usable * 3 / 5 / cpus).min(useful_ring).max(MIN_RING);
        let eighth = (usable / 8).min(16 << 20) as u32;
        Self { ring: 1 << ring.ilog2(), queue: eighth, history: eighth }
    }
}

/// How much may wait for the link, unless the user has said how much memory to take.
fn queue_limit(board: &Basics) -> u32 {
    // The command's output can take 48 KiB of it, and shedding starts at half.
    board.slow_link.map_or(u32::MAX, |speed| speed.saturating_mul(QUEUE_SECONDS).max(112 << 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_cores_stay_within_the_memory_that_they_are_given() {
        for memory in [2 << 20, 3 << 20, 16 << 20] {
            let Budget { ring, queue, history } = Budget::share(memory, 2, u64::MAX);
            let tracking = (ring / 4).min(256 << 10);
            // Side-band records may fill the queue a second time.
            assert!(
                u64::from(2 * (ring + tracking) + 2 * queue + history) + FIXED <= memory,
                "{memory}"
            );
        }
    }
}
