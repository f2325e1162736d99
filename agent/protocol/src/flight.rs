//! What makes the flight recorder ship, and how it tells that a thread has waited too long.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use stackwire_stream::Departure;
use stackwire_stream::record::{Cause, Sample};

/// Has the agent hold the last seconds back until a trigger.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Flight {
    pub keep_ns: u64,
    pub limits: Vec<Limit>,
    pub layout: SchedulerLayout,
    /// Each sample of these is a trigger.
    pub events: Vec<u16>,
    /// So is each line written to this.
    pub fifo: Option<String>,
    /// And each xrun that these show.
    pub xruns: Option<SoundCalls>,
}

/// The events at the entry and the exit of `ioctl`, and where their fields lie.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SoundCalls {
    pub entry: u16,
    pub exit: u16,
    pub arguments: [u16; 3],
    pub result: u16,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Limit {
    /// Zero if the thread is chosen by name.
    pub tid: u32,
    pub name: ByteBuf,
    pub ns: u64,
    /// Time spent blocked does not count.
    pub only_runnable: bool,
}

/// The scheduler's events, and where their fields lie in this kernel's records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SchedulerLayout {
    pub switches: Vec<u16>,
    pub wakeups: Vec<u16>,
    pub prev_comm: u16,
    pub prev_pid: u16,
    pub prev_state: u16,
    pub next_pid: u16,
    pub woken_pid: u16,
}

/// Times the waits of the threads that have limits.
#[derive(Default)]
pub struct Stopwatch {
    waits: Vec<Wait>,
    /// From Linux 4.15 to early 4.19, `prev_state` lies one bit too high.
    is_shifted: bool,
}

struct Wait {
    tid: u32,
    /// `u64::MAX` during a sleep that does not count.
    since: u64,
    limit: u64,
}

impl Wait {
    fn excess(&self, now: u64) -> Option<Cause> {
        let waited_ns = now.saturating_sub(self.since);
        (waited_ns > self.limit).then_some(Cause::Wait { tid: self.tid, waited_ns })
    }
}

impl Stopwatch {
    /// Gives a cause if the sample ends a wait that was too long.
    pub fn sample(&mut self, flight: &Flight, sample: &Sample) -> Option<Cause> {
        let layout = &flight.layout;
        let field = |at: u16| sample.payload.get(at.into()..);
        let number = |at| Some(u32::from_le_bytes(*field(at)?.first_chunk()?));
        if layout.wakeups.contains(&sample.event) {
            // A wake-up can find a thread that has not left its CPU, so it starts only a wait that
            // is known to have begun.
            let woken = number(layout.woken_pid)?;
            for wait in self.waits.iter_mut().filter(|wait| wait.tid == woken) {
                wait.since = wait.since.min(sample.time);
            }
        }
        if !layout.switches.contains(&sample.event) {
            return None;
        }
        let (prev, next) = (number(layout.prev_pid)?, number(layout.next_pid)?);
        let state = number(layout.prev_state)?;
        // The idle task never sleeps.
        self.is_shifted |= prev == 0 && state == 1;
        let departure = Departure::of(if self.is_shifted { (state & 0xff) >> 1 } else { state });
        let name = field(layout.prev_comm)?.split(|&byte| byte == 0).next()?;
        let mut cause = None;
        self.waits.retain(|wait| {
            if wait.tid == next && cause.is_none() {
                cause = wait.excess(sample.time);
            }
            wait.tid != next && wait.tid != prev
        });
        for limit in &flight.limits {
            let is_chosen = if limit.tid == 0 { *limit.name == name } else { limit.tid == prev };
            if is_chosen && prev != 0 && departure != Departure::Gone {
                let counts = departure == Departure::Preempted || !limit.only_runnable;
                let since = if counts { sample.time } else { u64::MAX };
                self.waits.push(Wait { tid: prev, since, limit: limit.ns });
            }
        }
        cause
    }

    /// Gives a cause, once, for a wait that is too long and has not ended. Every record from
    /// before `now` must have been seen.
    pub fn overdue(&mut self, now: u64) -> Option<Cause> {
        let index = self.waits.iter().position(|wait| wait.excess(now).is_some())?;
        self.waits.swap_remove(index).excess(now)
    }

    /// After a loss, any wait may have ended unseen.
    pub fn forget(&mut self) {
        self.waits.clear();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SWITCH: u16 = 0;
    const WAKEUP: u16 = 1;

    /// Each step is a time, an event, and `prev_pid` or the woken, `prev_state`, `next_pid`.
    fn waits(only_runnable: bool, steps: &[(u64, u16, [u32; 3])], end: u64) -> Vec<u64> {
        let layout = SchedulerLayout {
            switches: vec![SWITCH],
            wakeups: vec![WAKEUP],
            prev_state: 4,
            next_pid: 8,
            ..<_>::default()
        };
        let limits = vec![Limit { tid: 7, ns: 20, only_runnable, ..<_>::default() }];
        let (flight, mut watch) =
            (Flight { layout, limits, ..<_>::default() }, Stopwatch::default());
        let mut causes = Vec::new();
        for &(time, event, fields) in steps {
            let payload = fields.map(u32::to_le_bytes).concat();
            let sample = Sample { time, event, payload: &payload, ..<_>::default() };
            causes.extend(watch.sample(&flight, &sample));
        }
        causes.extend([watch.overdue(end), watch.overdue(end)].into_iter().flatten());
        let waited = |cause| match cause {
            Cause::Wait { waited_ns, .. } => waited_ns,
            other => panic!("{other:?}"),
        };
        causes.into_iter().map(waited).collect()
    }

    #[test]
    fn a_limit_on_latency_ignores_the_sleep_before_the_wakeup() {
        let steps = [(0, SWITCH, [7, 1, 0]), (100, WAKEUP, [7, 0, 0]), (130, SWITCH, [9, 0, 7])];
        assert_eq!(waits(true, &steps, 999), [30]);
        assert_eq!(waits(false, &steps, 999), [130]);
    }

    #[test]
    fn a_preemption_counts_on_a_kernel_that_shifts_the_state() {
        let steps = [(0, SWITCH, [0, 1, 7]), (10, SWITCH, [7, 1, 9]), (50, SWITCH, [9, 2, 7])];
        assert_eq!(waits(true, &steps, 999), [40]);
    }

    #[test]
    fn a_wait_that_never_ends_triggers_once() {
        assert_eq!(waits(false, &[(0, SWITCH, [7, 1, 0])], 50), [50]);
    }

    #[test]
    fn an_exit_or_a_wakeup_while_running_starts_no_wait() {
        assert_eq!(waits(false, &[(0, SWITCH, [7, 0x10, 0])], 50), []);
        assert_eq!(waits(true, &[(0, WAKEUP, [7, 0, 0])], 50), []);
    }
}
