//! What leads up to a wake-up: a timer's due time or an interrupt, a softirq, an interrupt's thread.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::events::SchedEvent;
use super::{History, Interval};
use crate::{Context, ThreadState};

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
    pub name: Arc<str>,
    pub from_ns: u64,
}

#[derive(Clone, Default)]
pub struct Chain {
    pub links: Vec<Link>,
    /// Where it began.
    pub cpu: u16,
    /// If it began with a timer: the last moment at which that would have been on time.
    pub deadline: Option<u64>,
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
pub struct ChainBuilder {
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

impl ChainBuilder {
    pub fn follow(&mut self, number: u16, time: u64, event: &SchedEvent) {
        let link = |step, name: &str| Link { step, name: name.into(), from_ns: time };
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
                    from_ns: cpu.reading.1,
                });
            }
            chain.links.iter_mut().for_each(|link| link.from_ns = link.from_ns.max(due));
            chain.links.insert(0, Link { step: Step::Timer, name: "".into(), from_ns: due });
            chain.deadline = Some(deadline);
        }
        (!chain.links.is_empty()).then_some(chain)
    }
}

impl Chain {
    pub fn through_thread(&self, name: String, woken: u64, ran: u64) -> Self {
        let (mut chain, name) = (self.clone(), Arc::<str>::from(name));
        let steps = [(Step::Pending, woken), (Step::Thread, ran)];
        chain.links.extend(steps.map(|(step, from)| Link {
            step,
            name: name.clone(),
            from_ns: from,
        }));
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
        let woken = wait.wakeup.map_or(wait.to_ns, |wakeup| wakeup.time);
        let queue = Link { step: Step::Queue, name: "".into(), from_ns: woken };
        let (mut until, mut timed) = (wait.to_ns, Vec::new());
        for link in self.links.iter().chain([&queue]).rev() {
            let from = link.from_ns.clamp(wait.from_ns, until);
            timed.push((
                Link { from_ns: from, ..link.clone() },
                std::mem::replace(&mut until, from) - from,
            ));
        }
        timed.reverse();
        timed
    }
}
