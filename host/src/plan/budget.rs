//! How the agent's memory is shared out.

use anyhow::{Result, ensure};
use stackwire_profile::{Event, WarningCode, units};

use super::{MIN_MEMORY, Planner};
use crate::board::facts::Basics;

const DEFAULT_PER_CPU: u64 = 8 << 20;
const DEFAULT_HOLD: u64 = 8 << 20;
const MAX_COPIES: u64 = 16 << 20;
const MAX_RESERVE: u64 = 8 << 20;
const MAX_TIMED_RING: u64 = 32 << 20;
const MAX_MEMORY: u64 = 2 << 30;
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

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Budget {
    /// For each CPU.
    pub ring: u32,
    /// The same, for samples of the CPU where they are kept apart from tracepoints. Else 0.
    pub timed_ring: u32,
    pub queue: u32,
    pub history: u32,
    pub copies: u32,
    pub hold: u32,
    /// What is to stay available to everyone else.
    pub reserve: u32,
}

impl Budget {
    pub(super) fn new(planner: &mut Planner, events: &[Event], stack_size: u32) -> Result<Self> {
        let (board, holds) = (&planner.facts.basics, planner.settings.hold);
        let cpus = board.present_cpus.len() as u64;
        let available = board.available_memory.unwrap_or(u64::MAX);
        ensure!(
            available >= MIN_MEMORY * 3 / 2,
            "the board has only {} of memory available, and a capture could get a program killed. \
             Free some: it needs {}.",
            units::size(available),
            units::size(MIN_MEMORY * 3 / 2)
        );
        let memory = planner.settings.memory.map(|wanted| within_means(planner, wanted, available));
        // The kernel reserves the whole dump, however little it fills. A tracepoint's rate is unknown.
        let rate = events.iter().map(|event| event.frequency).sum::<Option<u64>>();
        let useful_ring = rate.map_or(u64::MAX, |rate| {
            (rate * (u64::from(stack_size) + SAMPLE_BYTES) / RING_FRACTION).next_power_of_two()
        });
        // The scheduler's events must survive a real-time thread that keeps the agent off its CPU.
        let rings = if planner.settings.sched { 2 } else { 1 };
        let budget = match memory {
            Some(memory) => {
                let hold = if holds { (memory - FIXED) / 2 } else { 0 };
                let shared = Self {
                    hold: hold as u32,
                    ..Self::share(memory - hold, cpus, rings, useful_ring)
                };
                Self { copies: memory.saturating_sub(shared.total(cpus)) as u32, ..shared }
            }
            None => {
                let shared = Self::share(
                    (DEFAULT_PER_CPU * cpus * rings).min(available / 4).max(MIN_MEMORY),
                    cpus,
                    rings,
                    useful_ring,
                );
                let has_one_cpu = board.online_cpus.len() == 1;
                let for_a_period = ring_for_a_period(events, stack_size, available / 8);
                Self {
                    timed_ring: match shared.timed_ring {
                        usual @ 1.. if has_one_cpu => usual.max(for_a_period),
                        usual => usual,
                    },
                    queue: shared.queue.min(queue_limit(board)),
                    copies: MAX_COPIES.min(available / 8) as u32,
                    hold: if holds { DEFAULT_HOLD.min(available / 8) as u32 } else { 0 },
                    ..shared
                }
            }
        };
        let reserve = board.available_memory.map_or(0, |available| MAX_RESERVE.min(available / 8));
        let ring = planner.settings.ring_bytes.map(|it| it.max(MIN_RING).next_power_of_two());
        ensure!(
            ring.is_none_or(|ring| ring * cpus * rings <= (available / 2).min(MAX_MEMORY)),
            "the rings of -m would take over half of the board's available memory. Give fewer pages."
        );
        // What a trigger ships at once must fit the spool.
        let queue =
            u64::from(budget.queue).min(planner.settings.spool_bytes.map_or(u64::MAX, |it| it / 2));
        let timed_ring = ring.filter(|_| rings > 1).map_or(budget.timed_ring, |ring| ring as u32);
        let ring = ring.map_or(budget.ring, |ring| ring as u32);
        Ok(Self { reserve: reserve as u32, ring, timed_ring, queue: queue as u32, ..budget })
    }

    fn total(&self, cpus: u64) -> u64 {
        let tracking = (self.ring / 4).min(256 << 10);
        // Side-band records may fill the queue a second time.
        let rest = [self.queue, self.queue, self.history, self.copies, self.hold].map(u64::from);
        FIXED + cpus * u64::from(self.ring + self.timed_ring + tracking) + rest.iter().sum::<u64>()
    }

    fn share(memory: u64, cpus: u64, rings: u64, useful_ring: u64) -> Self {
        let usable = memory - FIXED;
        let ring = 1 << (usable * 3 / 5 / cpus / rings).min(useful_ring).max(MIN_RING).ilog2();
        let eighth = (usable / 8).min(16 << 20) as u32;
        let timed_ring = if rings > 1 { ring } else { 0 };
        Self { ring, timed_ring, queue: eighth, history: eighth, ..Self::default() }
    }
}

/// A real-time thread that spins leaves the only CPU to us once a second, when the kernel throttles it.
fn ring_for_a_period(events: &[Event], stack_size: u32, most: u64) -> u32 {
    let rate: u64 = events.iter().filter_map(|event| event.frequency).sum();
    let bytes = (rate * (u64::from(stack_size) + SAMPLE_BYTES)).next_power_of_two();
    1 << bytes.min(most).clamp(MIN_RING, MAX_TIMED_RING).ilog2()
}

/// Half of what is available is the most that anyone gets.
fn within_means(planner: &mut Planner, wanted: u64, available: u64) -> u64 {
    let spare = (available / 2).clamp(MIN_MEMORY, MAX_MEMORY);
    if wanted > spare {
        let [wanted, spare, available] = [wanted, spare, available].map(units::size);
        let message = format!(
            "the agent takes at most {spare}, and not the {wanted} of --memory: the board has only \
             {available} available."
        );
        planner.warn(WarningCode::MemoryLowered, message);
    }
    wanted.min(spare)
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
            for rings in [1, 2] {
                assert!(Budget::share(memory, 2, rings, u64::MAX).total(2) <= memory, "{memory}");
            }
        }
    }
}
