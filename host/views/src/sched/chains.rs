//! What leads up to a wake-up: a timer's due time or an interrupt, a softirq, an interrupt's thread.

use std::cmp::Reverse;
use std::rc::Rc;

use rustc_hash::FxHashMap;
use stackwire_profile::text::printable;
use stackwire_profile::units::duration;
use stackwire_profile::{Context, Profile, Sample, StackId};

use super::Focus;
use super::events::SchedEvent;
use super::history::{History, Interval};
use crate::query::schedule::{Episode, ThreadState};

/// Taking an interrupt takes less than this on any core.
const LATE_NS: u64 = 50_000;
/// The sampling timer is overdue too, so it fires this near to the late one, in samples and in time.
const NEARBY: (usize, u64) = (64, 300_000);
/// Where a kernel's stack passes from an interrupt to the code that it interrupted.
const INTERRUPT_ENTRIES: [&str; 5] =
    ["__irq_svc", "el1h_64_irq", "el1_irq", "asm_sysvec_", "asm_common_interrupt"];
const CHAINS_ON_A_TIMELINE: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Step {
    /// From a timer's due time to its interrupt.
    Timer,
    Handler,
    /// A softirq or a thread is ready, and does not run yet.
    Pending,
    Softirq,
    Thread,
    /// The thread at the chain's end waits for a CPU.
    Queue,
}

/// It lasts until the next begins.
#[derive(Clone)]
pub struct Link {
    pub step: Step,
    pub name: Rc<str>,
    pub from: u64,
}

#[derive(Clone, Default)]
pub struct Chain {
    pub links: Vec<Link>,
    /// Where it began.
    cpu: u16,
    /// If it began with a timer: the last moment at which that would have been on time.
    deadline: Option<u64>,
}

#[derive(Default)]
struct Cpu {
    handler: Option<Link>,
    /// The kernel wakes an interrupt's thread just after its handler has returned.
    last_handler: Option<Link>,
    /// With what raised it.
    softirq: Option<(String, Chain)>,
    raised: FxHashMap<String, Chain>,
    /// The due times of the timer that is firing.
    timer: Option<[u64; 2]>,
    /// The kernel reads its clock once for all the timers of one interrupt. This is that, and when.
    reading: (i64, u64),
}

#[derive(Default)]
pub struct Follower {
    cpus: FxHashMap<u16, Cpu>,
    timers: FxHashMap<i64, [i64; 2]>,
}

impl Step {
    pub fn name(self) -> &'static str {
        match self {
            Self::Timer => "timer",
            Self::Handler => "handler",
            Self::Pending => "pending",
            Self::Softirq => "softirq",
            Self::Thread => "thread",
            Self::Queue => "runnable",
        }
    }
}

impl Link {
    pub fn words(&self) -> String {
        match self.step {
            Step::Timer => "timer overdue".into(),
            Step::Pending => format!("{} pending", printable(&self.name)),
            Step::Queue => "waiting for a CPU".into(),
            _ => printable(&self.name).into(),
        }
    }
}

impl Follower {
    pub fn follow(&mut self, number: u16, time: u64, event: &SchedEvent) {
        let link = |step, name: &str| Link { step, name: name.into(), from: time };
        let raiser =
            matches!(event, SchedEvent::SoftirqRaised(_)).then(|| self.chain_on(number, false));
        let cpu = self.cpus.entry(number).or_default();
        match event {
            SchedEvent::InterruptEntry(Context::Irq, name) => {
                cpu.handler = Some(link(Step::Handler, name))
            }
            SchedEvent::InterruptEntry(_, name) => {
                let mut chain =
                    cpu.raised.remove(name).unwrap_or(Chain { cpu: number, ..<_>::default() });
                chain.links.push(link(Step::Softirq, name));
                cpu.softirq = Some((name.clone(), chain));
            }
            SchedEvent::InterruptExit(Context::Irq) => cpu.last_handler = cpu.handler.take(),
            SchedEvent::InterruptExit(_) => cpu.softirq = None,
            // A softirq that raises itself again would make a chain without end.
            SchedEvent::SoftirqRaised(name) if cpu.handler.is_some() => {
                let mut chain = raiser.flatten().unwrap_or_default();
                chain.links.push(link(Step::Pending, name));
                cpu.raised.entry(name.clone()).or_insert(chain);
            }
            SchedEvent::TimerSet { timer, due } => _ = self.timers.insert(*timer, *due),
            &SchedEvent::TimerFired { timer, now } => {
                if cpu.reading.0 != now {
                    cpu.reading = (now, time);
                }
                let ours = |due: i64| cpu.reading.1.saturating_add_signed(due.saturating_sub(now));
                cpu.timer = self.timers.remove(&timer).map(|due| due.map(ours));
            }
            SchedEvent::TimerDone => cpu.timer = None,
            SchedEvent::Switch { .. } => (cpu.handler, cpu.softirq, cpu.timer) = (None, None, None),
            _ => {}
        }
    }

    /// None while a thread runs its own code there.
    pub fn chain_on(&self, number: u16, is_in_irq: bool) -> Option<Chain> {
        let cpu = self.cpus.get(&number)?;
        let ended = cpu.last_handler.as_ref().filter(|_| is_in_irq && cpu.timer.is_none());
        let mut chain = match (cpu.handler.as_ref().or(ended), &cpu.softirq) {
            (None, Some((_, chain))) => chain.clone(),
            (handler, _) => {
                Chain { links: Vec::from_iter(handler.cloned()), cpu: number, deadline: None }
            }
        };
        if let Some([due, deadline]) = cpu.timer {
            // Some cores' own timers have no handler that the kernel reports.
            if chain.links.is_empty() {
                chain.links.push(Link {
                    step: Step::Handler,
                    name: "timer interrupt".into(),
                    from: cpu.reading.1,
                });
            }
            chain.links.iter_mut().for_each(|link| link.from = link.from.max(due));
            chain.links.insert(0, Link { step: Step::Timer, name: "".into(), from: due });
            chain.deadline = Some(deadline);
        }
        (!chain.links.is_empty()).then_some(chain)
    }
}

/// Why a timer fired late.
pub enum Lateness {
    /// With the stack at which they came back on, if there is one.
    InterruptsOff(Option<Sample>),
    OtherHandlers,
    Idle,
}

impl Lateness {
    pub fn name(&self) -> &'static str {
        match self {
            Self::InterruptsOff(_) => "interrupts-off",
            Self::OtherHandlers => "other-handlers",
            Self::Idle => "idle",
        }
    }
}

impl Chain {
    pub fn through_thread(&self, name: String, woken: u64, ran: u64) -> Self {
        let (mut chain, name) = (self.clone(), Rc::<str>::from(name));
        let steps = [(Step::Pending, woken), (Step::Thread, ran)];
        chain.links.extend(steps.map(|(step, from)| Link { step, name: name.clone(), from }));
        chain
    }

    /// A softirq that no handler has raised may be the work of an interrupt's thread.
    pub fn after(self, thread: impl FnOnce() -> Option<Self>) -> Self {
        let is_unexplained = self.links[0].step == Step::Softirq;
        let Some(mut chain) = is_unexplained.then(thread).flatten() else { return self };
        chain.links.extend(self.links);
        chain
    }

    /// The chain of a wait for a CPU.
    pub fn of<'a>(history: &'a History, wait: &Interval) -> Option<&'a Self> {
        Some(&history.chains[wait.wakeup?.chain?]).filter(|_| wait.state == ThreadState::Runnable)
    }

    pub fn interrupt(&self) -> Option<&str> {
        let mut handlers =
            self.links.iter().filter(|it| matches!(it.step, Step::Handler | Step::Softirq));
        handlers.next().map(|link| &*link.name)
    }

    /// Each link within `wait`, with its length. They add up to the wait's.
    pub fn timed(&self, wait: &Interval) -> Vec<(Link, u64)> {
        let woken = wait.wakeup.map_or(wait.to, |wakeup| wakeup.time);
        let queue = Link { step: Step::Queue, name: "".into(), from: woken };
        let (mut until, mut timed) = (wait.to, Vec::new());
        for link in self.links.iter().chain([&queue]).rev() {
            let from = link.from.clamp(wait.from, until);
            timed.push((Link { from, ..link.clone() }, std::mem::replace(&mut until, from) - from));
        }
        timed.reverse();
        timed
    }

    pub fn words(&self, wait: &Interval) -> String {
        let links = self
            .timed(wait)
            .into_iter()
            .map(|(link, ns)| format!("{} {}", link.words(), duration(ns)));
        Vec::from_iter(links).join(" → ")
    }

    /// With how late it was.
    pub fn lateness(
        &self,
        profile: &Profile,
        history: &History,
        wait: &Interval,
    ) -> Option<(Lateness, u64)> {
        let (deadline, fired) = (self.deadline?.max(wait.from), self.links.get(1)?.from);
        let late = fired.checked_sub(deadline).filter(|&late| late > LATE_NS)?;
        let slices = history
            .interrupts
            .cpus
            .get(&self.cpu)
            .into_iter()
            .flat_map(|it| it.between(deadline, fired));
        let hard = slices.filter(|it| history.interrupts.handlers[it.handler].0 == Context::Irq);
        if hard.map(|it| it.to - it.from).sum::<u64>() > late / 2 {
            return Some((Lateness::OtherHandlers, late));
        }
        let index = profile.samples.partition_point(|it| it.offset_ns < fired);
        let next = profile.samples[index..].iter().take(NEARBY.0);
        let next = next.filter(|it| it.cpu == self.cpu && it.offset_ns - fired < NEARBY.1);
        let mut next = next.take_while(|it| !profile.event(it).is_switch());
        if next.clone().next().is_some_and(|it| profile.thread(it).tid == 0) {
            return Some((Lateness::Idle, late));
        }
        let sampled = next.clone().find(|it| profile.event(it).frequency.is_some()).copied();
        let place = sampled.or_else(|| next.find_map(|it| interrupted(profile, it)));
        Some((Lateness::InterruptsOff(place.map(|it| Sample { context: None, ..it })), late))
    }
}

/// The sample, with only that part of its kernel stack which the interrupt came into.
fn interrupted(profile: &Profile, sample: &Sample) -> Option<Sample> {
    let (mut stack, mut outer) = (sample.kernel_stack, None);
    while let Some((caller, leaf)) = profile.stacks.pop(stack) {
        let name = profile.stacks.symbols(leaf).last().and_then(|it| it.function.as_deref());
        if name.is_some_and(|name| INTERRUPT_ENTRIES.iter().any(|entry| name.starts_with(entry))) {
            outer = Some(caller);
        }
        stack = caller;
    }
    Some(Sample { kernel_stack: outer.filter(|&it| it != StackId::EMPTY)?, ..*sample })
}

pub fn episodes(focus: &Focus) -> Vec<Episode> {
    let tasks = focus.tasks().filter(|task| task.has_user_stacks);
    let waits = tasks.flat_map(|task| focus.intervals(task).map(move |(wait, _)| (task, wait)));
    let mut waits = Vec::from_iter(
        waits.filter_map(|(task, wait)| Some((task, wait, Chain::of(focus.history, wait)?))),
    );
    waits.sort_by_key(|it| Reverse(it.1.length()));
    waits.truncate(CHAINS_ON_A_TIMELINE);
    waits.sort_by_key(|it| it.1.from);
    let episodes = waits.into_iter().filter_map(|(task, wait, chain)| {
        let text = format!("{}: {}", task.name(), chain.words(wait));
        Some(Episode {
            thread: Some(*task.names.last()?),
            from_ns: wait.from,
            to_ns: wait.to,
            text,
        })
    });
    episodes.collect()
}
