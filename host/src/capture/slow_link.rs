//! Defaults for a link on which every byte counts.

use super::Device;

/// What a sample may cost, generously. Raw stacks take four times as much.
const LEAN_SAMPLE_BYTES: u64 = 40;
/// Primes, which do not beat with a timer's tick.
const RATES: [u64; 16] = [997, 701, 499, 349, 241, 173, 127, 89, 61, 43, 31, 19, 13, 7, 3, 1];
/// How long the end of a job can take to arrive, when the link is behind.
const QUEUE_SECONDS: u32 = 10;

/// The rate at which `events` events fit the link with every CPU busy. None if the link is fast.
pub fn fitting_rate(device: &Device, events: usize, is_raw: bool) -> Option<u64> {
    let bytes_per_second = device.agent.traits().bytes_per_second?;
    let streams = device.online_cpus.len() * events.max(1) * if is_raw { 4 } else { 1 };
    Some(rate_within(u64::from(bytes_per_second) / streams as u64))
}

fn rate_within(bytes_per_second: u64) -> u64 {
    RATES.into_iter().find(|rate| rate * LEAN_SAMPLE_BYTES <= bytes_per_second).unwrap_or(1)
}

/// How much may wait for the link, unless the user has said how much memory to take.
pub fn queue_limit(device: &Device) -> u32 {
    let bytes_per_second = device.agent.traits().bytes_per_second;
    // The command's output can take 48 KiB of it, and shedding starts at half.
    bytes_per_second.map_or(u32::MAX, |speed| speed.saturating_mul(QUEUE_SECONDS).max(112 << 10))
}
