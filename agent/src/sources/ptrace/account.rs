//! How much of a thread's time off the CPU its samples do not stand for yet.
//!
//! `/proc` does not tell whether a ready thread has a CPU. So its time waiting for one is the time for
//! which it was seen ready, less what it has run.

use super::stat::TICK;

/// Time off the CPU is sampled once in so many periods.
const WAIT_PERIODS: i64 = 2;
/// A thread that has not run for this long is looked at and sampled less often.
const IDLE_AFTER: u64 = 100 * TICK;
const IDLE_WAIT: i64 = 10 * TICK as i64;

#[derive(Default)]
pub struct Account {
    period: i64,
    looked: u64,
    ran: u64,
    /// User and system time at the last look.
    seen: [u64; 2],
    ready: i64,
    blocked: i64,
}

impl Account {
    pub fn new(period: u64, now: u64, seen: [u64; 2]) -> Self {
        Self { period: period as i64, looked: now, ran: now, seen, ..Self::default() }
    }

    /// Gives the user and the system time since the last look.
    pub fn look(&mut self, now: u64, times: [u64; 2], is_ready: bool) -> [u64; 2] {
        let elapsed = (now - std::mem::replace(&mut self.looked, now)) as i64;
        let [user, system] = [0, 1].map(|mode| times[mode].saturating_sub(self.seen[mode]));
        self.seen = times;
        *if is_ready { &mut self.ready } else { &mut self.blocked } += elapsed;
        self.spend(user + system);
        if is_ready || user + system > 0 {
            self.ran = now;
        }
        [user, system]
    }

    fn spend(&mut self, running: u64) {
        self.ready -= running as i64;
        // `/proc` rounds each time to a tick. Beyond that, it ran between looks that found it blocked.
        let excess = (self.ready + 2 * TICK as i64).min(0);
        (self.ready, self.blocked) = (self.ready - excess, self.blocked + excess);
    }

    pub fn is_idle(&self) -> bool {
        self.looked - self.ran > IDLE_AFTER
    }

    /// What a sample on the CPU also stands for, in waiting for one. It may be zero.
    pub fn take_runnable(&mut self) -> u64 {
        let is_due = self.ready >= WAIT_PERIODS * self.period.max(TICK as i64);
        let taken = if is_due { self.whole_periods(self.ready) } else { 0 };
        self.ready -= taken;
        taken as u64
    }

    pub fn is_blocked_read_due(&self) -> bool {
        self.blocked >= (WAIT_PERIODS * self.period).max(if self.is_idle() { IDLE_WAIT } else { 0 })
    }

    pub fn take_blocked(&mut self) -> u64 {
        let taken = self.whole_periods(self.blocked);
        self.blocked -= taken;
        taken as u64
    }

    /// Equal weights cost the link nothing.
    fn whole_periods(&self, time: i64) -> i64 {
        time.max(0) / self.period * self.period
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: u64 = 5_000_000;

    /// The seconds running, runnable and blocked, of ten in which a thread is ready at one look in
    /// `ready_every`, and has `percent` of a CPU in `mode`. Only every `stride`th look happens.
    fn seconds(percent: u64, ready_every: u64, stride: usize, mode: usize) -> [u64; 3] {
        let (mut account, mut totals) = (Account::new(PERIOD, 0, [0; 2]), [0; 3]);
        for look in (1..=2000).step_by(stride) {
            let (now, is_ready, mut times) = (look * PERIOD, look % ready_every == 0, [0; 2]);
            times[mode] = now * percent / 100 / TICK * TICK;
            totals[0] += account.look(now, times, is_ready)[mode];
            if is_ready {
                totals[1] += account.take_runnable();
            } else if account.is_blocked_read_due() {
                totals[2] += account.take_blocked();
            }
        }
        totals.map(|total| (total + 100_000_000) / 1_000_000_000)
    }

    #[test]
    fn samples_add_up_to_a_threads_time_however_it_is_spent_and_however_late_we_look() {
        assert_eq!(seconds(100, 1, 1, 0), [10, 0, 0]);
        assert_eq!(seconds(30, 1, 1, 0), [3, 7, 0]);
        assert_eq!(seconds(20, 5, 1, 0), [2, 0, 8]);
        assert_eq!(seconds(100, 1, 7, 0), [10, 0, 0]);
        assert_eq!(seconds(30, 9999, 1, 0), [3, 0, 7]);
    }

    #[test]
    fn time_in_the_kernel_is_not_taken_for_a_wait() {
        assert_eq!(seconds(100, 1, 1, 1), [10, 0, 0]);
    }
}
