//! How much of a thread's time its samples do not stand for yet.
//!
//! `/proc` tells neither whether a ready thread has a CPU, nor its CPU time finer than a tick. So
//! that time is a credit, which samples spend. A thread that gets a third of a CPU is stopped at a
//! third of the looks that find it ready, and the rest of that time was spent waiting for one.

use super::stat::TICK;

/// The overdraft. User and system time are each rounded down to a tick.
const SLACK: i64 = 3 * TICK as i64 / 2;
/// Time off the CPU is sampled once in so many periods.
const WAIT_PERIODS: i64 = 4;
/// A thread that has not run for this long is looked at and sampled less often.
const IDLE_AFTER: u64 = 100 * TICK;
const IDLE_WAIT: i64 = 10 * TICK as i64;
/// Credit that looks have missed is spent over so many samples.
const CATCH_UP: i64 = 8;

#[derive(Default)]
pub struct Account {
    period: i64,
    looked: u64,
    ran: u64,
    /// User and system time at the last look.
    seen: [u64; 2],
    credit: i64,
    /// What samples in system calls may still take. A thread that has been woken and waits for a CPU
    /// stops in its call too, and this keeps it from being charged there.
    call_credit: i64,
    /// What the look that asked for a stop stood for.
    claim: i64,
    ready: i64,
    blocked: i64,
}

impl Account {
    pub fn new(period: u64, now: u64, seen: [u64; 2]) -> Self {
        Self { period: period as i64, looked: now, ran: now, seen, ..Self::default() }
    }

    /// Gives the CPU time since the last look.
    pub fn look(&mut self, now: u64, times: [u64; 2], is_ready: bool, is_stopping: bool) -> u64 {
        let elapsed = (now - std::mem::replace(&mut self.looked, now)) as i64;
        let [user, system] = [0, 1].map(|mode| times[mode].saturating_sub(self.seen[mode]));
        self.seen = times;
        self.credit += (user + system) as i64;
        // The kernel tells the two apart only by sampling, so this is generous.
        self.call_credit = (self.call_credit + 2 * system as i64).min(IDLE_AFTER as i64);
        *if is_ready { &mut self.ready } else { &mut self.blocked } += elapsed;
        if is_ready || user + system > 0 {
            self.ran = now;
        }
        if !is_stopping {
            self.claim = elapsed;
        }
        user + system
    }

    pub fn is_idle(&self) -> bool {
        self.looked - self.ran > IDLE_AFTER
    }

    pub fn can_pay(&self) -> bool {
        self.credit + SLACK >= self.period
    }

    /// What a stop stands for: time on a CPU, and time spent waiting for one. Either may be zero.
    pub fn settle(&mut self, is_in_call: bool) -> (u64, u64) {
        let wanted = (self.claim + self.period / 2).max(self.credit / CATCH_UP).max(self.period);
        let means = if is_in_call { self.credit.min(self.call_credit) } else { self.credit };
        let running = self.whole_periods(wanted.min(means + SLACK));
        self.credit -= running;
        self.call_credit -= if is_in_call { running } else { 0 };
        self.ready -= running;
        if self.ready < -self.period {
            // It also ran between looks that found it blocked.
            self.blocked += std::mem::take(&mut self.ready);
        }
        let is_due = self.ready >= WAIT_PERIODS * self.period;
        let runnable = if is_due { self.whole_periods(self.ready) } else { 0 };
        self.ready -= runnable;
        (running as u64, runnable as u64)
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
    /// `ready_every`, and has `percent` of a CPU in user mode. Only every `stride`th look happens.
    fn seconds(percent: u64, ready_every: u64, stride: usize, is_in_call: bool) -> [u64; 3] {
        let (mut account, mut totals) = (Account::new(PERIOD, 0, [0; 2]), [0; 3]);
        for look in (1..=2000).step_by(stride) {
            let (now, is_ready) = (look * PERIOD, look % ready_every == 0);
            account.look(now, [now * percent / 100 / TICK * TICK, 0], is_ready, false);
            if is_ready && account.can_pay() {
                let (running, runnable) = account.settle(is_in_call);
                (totals[0], totals[1]) = (totals[0] + running, totals[1] + runnable);
            } else if !is_ready && account.is_blocked_read_due() {
                totals[2] += account.take_blocked();
            }
        }
        totals.map(|total| (total + 100_000_000) / 1_000_000_000)
    }

    #[test]
    fn samples_add_up_to_a_threads_time_however_it_is_spent_and_however_late_we_look() {
        assert_eq!(seconds(100, 1, 1, false), [10, 0, 0]);
        assert_eq!(seconds(30, 1, 1, false), [3, 7, 0]);
        assert_eq!(seconds(20, 5, 1, false), [2, 0, 8]);
        assert_eq!(seconds(100, 1, 7, false), [10, 0, 0]);
    }

    #[test]
    fn a_call_that_took_no_system_time_is_charged_none() {
        assert_eq!(seconds(30, 1, 1, true), [0, 10, 0]);
    }
}
