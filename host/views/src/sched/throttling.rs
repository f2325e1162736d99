//! A thread that the kernel keeps off a CPU which has nothing more urgent to do.
//!
//! No event tells of throttling. But each switch picks the most urgent thread that may run, so one
//! that passes over a queued thread for something less urgent shows that this thread may not.

use stackwire_profile::ThreadState;
use stackwire_profile::schedule::{History, Interval, Task};

use super::explain::queues;
use super::totals::ORDINARY;

/// Anything shorter may be a thread on its way to another CPU.
pub const SHORTEST_NS: u64 = 1_000_000;
/// How many runs back a throttled real-time thread is looked for.
const EARLIER_RUNS: usize = 256;

#[derive(Clone, Copy)]
pub enum Throttling {
    RealTime,
    Deadline,
    Group,
}

impl Throttling {
    pub fn name(self) -> &'static str {
        match self {
            Self::RealTime => "real-time",
            Self::Deadline => "deadline",
            Self::Group => "cgroup",
        }
    }

    pub fn reason(self) -> &'static str {
        match self {
            Self::RealTime => "real-time threads had used up kernel.sched_rt_runtime_us",
            Self::Deadline => "it had used up or yielded its SCHED_DEADLINE runtime",
            Self::Group => "its cgroup had used up its CPU quota",
        }
    }
}

/// With the time for which the CPU did something less urgent.
pub fn of(history: &History, task: &Task, wait: &Interval) -> Option<(Throttling, u64)> {
    let (kind, outranks) = match wait.priority {
        _ if wait.state != ThreadState::Runnable => return None,
        ..0 => (Throttling::Deadline, 0),
        0..ORDINARY => (Throttling::RealTime, ORDINARY),
        _ => (Throttling::Group, i32::MAX),
    };
    let interval = |&(task, index): &(usize, usize)| &history.tasks[task].intervals[index];
    let is_lesser = |run: &Interval| run.priority.min(run.first_priority) >= outranks;
    let passed_over = |(cpu, from, to): (u16, u64, u64)| {
        let (to, runs) = (to.min(wait.to_ns - wait.after_switch_ns), history.runs.get(&cpu)?);
        let (earlier, later) =
            runs.split_at(runs.partition_point(|run| interval(run).to_ns <= from));
        let during = later.iter().map(interval).take_while(|run| run.from_ns < to);
        // Real-time threads share their budget, so another's wait that is under way shows it too.
        let rival = earlier.iter().rev().take(EARLIER_RUNS).find(|run| !is_lesser(interval(run)));
        let rival_waits = rival.and_then(|&(task, run)| history.tasks[task].intervals.get(run + 1));
        let is_decided = from == wait.from_ns && wait.wakeup.is_none() && wait.switch.is_some()
            || outranks == ORDINARY
                && rival_waits.is_some_and(|it| {
                    let is_queued = it.state == ThreadState::Runnable && it.priority < ORDINARY;
                    is_queued && it.to_ns > from + SHORTEST_NS && it.from_ns + SHORTEST_NS < from
                });
        let mut switches = during.clone().flat_map(|run| [run.from_ns, run.to_ns]);
        let since = if is_decided { from } else { switches.find(|&it| it > from + SHORTEST_NS)? };
        let urgent = during.filter(|run| !is_lesser(run)).map(|run| run.overlap(since, to));
        to.checked_sub(since)?.checked_sub(urgent.sum())
    };
    let time: u64 = queues(task, wait).into_iter().filter_map(passed_over).sum();
    (time >= SHORTEST_NS).then_some((kind, time))
}
