//! When the board may be asked for files.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::link::Agent;

/// What a slow core encrypts and sends in one tick of `/proc/stat`, with time to spare.
const BYTES_PER_IDLE_TICK: u64 = 16 << 10;
/// A board that is never idle still gives its files, for about 1% of a slow core.
const TRICKLE_BYTES_PER_SECOND: f64 = 128e3;
const LOOK_INTERVAL: Duration = Duration::from_millis(100);
/// Idle time that is longer ago says nothing about now.
const MAX_CREDIT: u64 = 512 << 10;

/// What a capture and its fetching know of each other.
#[derive(Default)]
pub struct Signals {
    pub job_has_ended: AtomicBool,
    pub has_put_off_files: AtomicBool,
    pub has_put_off_hashes: AtomicBool,
}

/// What was needed from the board, and left for later.
#[derive(Clone, Copy)]
pub struct PutOff {
    pub files: bool,
    /// Without its hash, not even the host's own copy of a file without a build id can be used.
    pub hashes: bool,
    /// The kernel's modules have changed, so its frames must be named again.
    pub modules: bool,
}

impl Signals {
    pub fn put_off(&self) -> PutOff {
        let [files, hashes] = [&self.has_put_off_files, &self.has_put_off_hashes]
            .map(|flag| flag.load(Ordering::Relaxed));
        PutOff { files, hashes, modules: false }
    }
}

pub enum Pace<'a> {
    /// No job is being measured.
    AtOnce,
    /// No files at all, and nothing else until the job has ended.
    Later(&'a Signals),
    /// No files at all, but hashes at once.
    Never(&'a Signals),
    /// For a live view: as fast as the board has time for.
    WhenIdle(&'a Signals, Credit),
}

/// The bytes that the board's idle time has paid for.
#[derive(Default)]
pub struct Credit {
    bytes: u64,
    last_look: Option<(Instant, u64)>,
}

impl Pace<'_> {
    pub fn is_job_running(&self) -> bool {
        self.signals().is_some_and(|signals| !signals.job_has_ended.load(Ordering::Relaxed))
    }

    pub fn signals(&self) -> Option<&Signals> {
        match self {
            Self::AtOnce => None,
            Self::Later(signals) | Self::Never(signals) | Self::WhenIdle(signals, _) => {
                Some(signals)
            }
        }
    }

    /// Waits until `bytes` may cross the link, or until `is_abandoned`.
    pub fn wait(&mut self, agent: &Agent, bytes: usize, is_abandoned: &dyn Fn() -> bool) {
        while self.is_job_running() && !is_abandoned() {
            let Self::WhenIdle(_, credit) = self else { return };
            if let Some(left) = credit.bytes.checked_sub(bytes as u64) {
                credit.bytes = left;
                return;
            }
            std::thread::sleep(LOOK_INTERVAL);
            let Ok(stat) = agent.text("/proc/stat") else { return };
            credit.earn(Instant::now(), stat.as_deref().and_then(idle_ticks).unwrap_or(0));
        }
    }
}

impl Credit {
    fn earn(&mut self, now: Instant, idle_ticks: u64) {
        let last = self.last_look.replace((now, idle_ticks));
        if let Some((then, before)) = last.filter(|&(then, _)| now - then < 20 * LOOK_INTERVAL) {
            let idle = idle_ticks.saturating_sub(before).saturating_mul(BYTES_PER_IDLE_TICK);
            let trickle = ((now - then).as_secs_f64() * TRICKLE_BYTES_PER_SECOND) as u64;
            self.bytes = self.bytes.saturating_add(idle.max(trickle)).min(MAX_CREDIT);
        }
    }
}

/// The first line sums all CPUs. Its fourth and fifth numbers are idle time and waits for I/O.
fn idle_ticks(stat: &str) -> Option<u64> {
    let ticks = stat.split_whitespace().skip(4).take(2);
    ticks
        .map(|ticks| ticks.parse::<u64>().ok())
        .try_fold(0u64, |sum, ticks| sum.checked_add(ticks?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_time_buys_bytes_and_a_busy_board_gives_a_trickle() {
        let (mut credit, start) = (Credit::default(), Instant::now());
        credit.earn(start, idle_ticks("cpu  9 0 9 100 5 0 0\ncpu0 1").unwrap());
        credit.earn(start + LOOK_INTERVAL, 105);
        assert_eq!(credit.bytes, 12_800);
        credit.earn(start + 2 * LOOK_INTERVAL, 115);
        assert_eq!(credit.bytes, 12_800 + 10 * BYTES_PER_IDLE_TICK);
    }
}
