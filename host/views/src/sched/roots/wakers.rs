//! What ended a block. The thread that was on the CPU at a wake-up need not be its cause.

use rustc_hash::FxHashMap;
use stackwire_profile::schedule::{Interval, Step, Task, Wakeup};
use stackwire_profile::{Context, Profile, StackId};

use super::Doubt;
use crate::sched::Focus;
use crate::sched::chains::INTERRUPT_ENTRIES;
use crate::sched::explain::runs_between;

/// Parts of the names of the kernel's functions that run an expired timer.
const TIMERS: [&str; 6] = [
    "hrtimer_wakeup",
    "hrtimer_run",
    "hrtimer_interrupt",
    "call_timer_fn",
    "run_timer",
    "process_timeout",
];
/// How many wake-ups back a request is looked for.
const MOST_HOPS: usize = 16;

#[derive(Clone, Copy)]
pub enum Waker<'a> {
    Thread(&'a Task),
    Timer,
    Device(&'a str, Option<Doubt>),
    Unknown,
}

/// What the names in a kernel stack say.
#[derive(Clone, Copy)]
struct Names {
    is_known: bool,
    timer: bool,
    interrupt: bool,
    /// The queue that packets from this board pass through.
    backlog: bool,
    sends: bool,
    /// Before Linux 4.3, a wake-up from another CPU shows only as it arrives.
    relayed: bool,
    sleeps: bool,
}

#[derive(Default)]
pub struct Wakers(FxHashMap<StackId, Names>);

impl Names {
    fn new(profile: &Profile, stack: StackId) -> Self {
        let names = || profile.stacks.frames(stack).filter_map(|it| it.symbol.function.as_deref());
        let has = |parts: &[&str]| names().any(|name| parts.iter().any(|it| name.contains(it)));
        Self {
            is_known: names().next().is_some(),
            timer: has(&TIMERS),
            interrupt: has(&INTERRUPT_ENTRIES) || has(&["__irq_usr", "irq_exit"]),
            backlog: has(&["process_backlog"]),
            sends: has(&["dev_queue_xmit", "ip_finish_output", "ip6_finish_output"]),
            relayed: has(&["ttwu_pending", "scheduler_ipi"]),
            sleeps: has(&["nanosleep"]),
        }
    }
}

impl Wakers {
    fn names(&mut self, profile: &Profile, stack: StackId) -> Names {
        *self.0.entry(stack).or_insert_with(|| Names::new(profile, stack))
    }

    pub fn of<'a>(&mut self, focus: &Focus<'a>, task: &Task, wait: &Interval) -> Waker<'a> {
        let waker = wait.wakeup.map_or(Waker::Unknown, |wakeup| self.behind(focus, wakeup));
        match waker {
            Waker::Unknown | Waker::Device(_, Some(_)) if self.sleeps(focus, task, wait) => {
                Waker::Timer
            }
            _ => waker,
        }
    }

    fn sleeps(&mut self, focus: &Focus, task: &Task, wait: &Interval) -> bool {
        let profile = focus.profile;
        wait.departure(profile).is_some_and(|sample| {
            let call = wait.reading(profile).and_then(|it| it.call);
            let call = call.or_else(|| crate::sched::locks::call_at(profile, task, sample));
            call.and_then(|it| it.name).is_some_and(|name| name.contains("nanosleep"))
                || self.names(profile, sample.kernel_stack).sleeps
        })
    }

    fn behind<'a>(&mut self, focus: &Focus<'a>, wakeup: Wakeup) -> Waker<'a> {
        let (history, sample) = (focus.history, &focus.profile.samples[wakeup.sample]);
        let names = self.names(focus.profile, sample.kernel_stack);
        let chain = wakeup.chain.map(|chain| &history.chains[chain]);
        let name = match (chain.and_then(|it| it.interrupt()), sample.interrupt()) {
            (Some(handler), _) => handler,
            (_, Some(Context::Softirq)) => "a softirq",
            _ => "an interrupt",
        };
        // A packet for this board is received in a softirq, which its sender runs on the way out.
        let sender = || {
            let is_inline = names.backlog && names.sends && !names.interrupt;
            let time = is_inline.then_some(wakeup.time)?;
            runs_between(history, sample.cpu, time.saturating_sub(1), time).next()
        };
        match wakeup.by {
            _ if names.timer => Waker::Timer,
            _ if names.relayed => Waker::Unknown,
            Some(by) if !names.interrupt => Waker::Thread(&history.tasks[by]),
            _ if chain.is_some_and(|it| it.links[0].step == Step::Timer) => Waker::Timer,
            _ if names.backlog => sender()
                .map_or(Waker::Device(name, Some(Doubt::LocalPacket)), |(task, _)| {
                    Waker::Thread(&history.tasks[task])
                }),
            _ => Waker::Device(name, (!names.is_known).then_some(Doubt::UnknownInterrupt)),
        }
    }

    /// When `asker` last set off the wake-ups that led to what `task` did at `time`, if after `since`.
    pub fn last_request<'a>(
        &mut self,
        focus: &Focus<'a>,
        asker: &Task,
        (mut task, mut time): (&'a Task, u64),
        since: u64,
    ) -> Option<u64> {
        for _ in 0..MOST_HOPS {
            let wakeups = task.between(since, time).iter().rev().filter_map(|it| it.wakeup);
            let mut wakeups = wakeups.filter(|it| (since..time).contains(&it.time));
            (task, time) = wakeups.find_map(|wakeup| match self.behind(focus, wakeup) {
                Waker::Thread(by) => Some((by, wakeup.time)),
                _ => None,
            })?;
            if std::ptr::eq(task, asker) {
                break;
            }
        }
        Some(time)
    }
}
