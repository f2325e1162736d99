//! The chains that lead up to wake-ups, in words, and why a timer was late.

use stackwire_profile::schedule::{Chain, History, Interval, Link, Step, Task};
use stackwire_profile::text::printable;
use stackwire_profile::units::duration;
use stackwire_profile::{Context, Profile, Sample, StackId};

use super::Focus;
use crate::query::schedule::{Caption, Episode};

/// Taking an interrupt takes less than this on any core.
const LATE_NS: u64 = 50_000;
/// The sampling timer is overdue too, so it fires this near to the late one, in samples and in time.
const NEARBY: (usize, u64) = (64, 300_000);
/// Where a kernel's stack passes from an interrupt to the code that it interrupted.
pub const INTERRUPT_ENTRIES: [&str; 5] =
    ["__irq_svc", "el1h_64_irq", "el1_irq", "asm_sysvec_", "asm_common_interrupt"];
/// At `CONFIG_HZ=100`.
const LONGEST_TICK_NS: u64 = 10_000_000;

/// Why a timer fired late.
pub enum Lateness {
    /// With the stack at which they came back on.
    InterruptsOff(Sample),
    /// Without high-resolution timers, a timer fires only at a tick.
    Tick,
    OtherHandlers,
    Idle,
    Unknown,
}

impl Lateness {
    pub fn name(&self) -> &'static str {
        match self {
            Self::InterruptsOff(_) => "interrupts-off",
            Self::OtherHandlers => "other-handlers",
            Self::Idle => "idle",
            Self::Tick => "tick",
            Self::Unknown => "unknown",
        }
    }
}

pub fn words(link: &Link) -> String {
    match link.step {
        Step::Timer => "timer overdue".into(),
        Step::Pending => format!("{} pending", printable(&link.name)),
        Step::Queue => "waiting for a CPU".into(),
        _ => printable(&link.name).into(),
    }
}

/// Why the timer that began a chain fired late, and by how much.
pub fn lateness(
    chain: &Chain,
    profile: &Profile,
    history: &History,
    wait: &Interval,
) -> Option<(Lateness, u64)> {
    let (deadline, fired) = (chain.deadline?.max(wait.from_ns), chain.links.get(1)?.from_ns);
    let late = fired.checked_sub(deadline).filter(|&late| late > LATE_NS)?;
    let tick = tick(profile, wait).unwrap_or(0);
    // What lies beyond one tick has another cause, and the larger part counts.
    if late <= 2 * tick {
        return Some((Lateness::Tick, late));
    }
    let slices = history
        .interrupts
        .cpus
        .get(&chain.cpu)
        .into_iter()
        .flat_map(|it| it.between(deadline, fired));
    let hard = slices.filter(|it| history.interrupts.handlers[it.of].0 == Context::Irq);
    if hard.map(|it| it.length()).sum::<u64>() > late / 2 {
        return Some((Lateness::OtherHandlers, late));
    }
    let index = profile.samples.partition_point(|it| it.offset_ns < fired);
    let next = profile.samples[index..].iter().take(NEARBY.0);
    let next = next.filter(|it| it.cpu == chain.cpu && it.offset_ns - fired < NEARBY.1);
    let mut next = next.take_while(|it| !profile.event(it).is_switch());
    if next.clone().next().is_some_and(|it| profile.thread(it).tid == 0) {
        return Some((Lateness::Idle, late));
    }
    let sampled = next.clone().find(|it| profile.event(it).frequency.is_some()).copied();
    let place = sampled.or_else(|| next.find_map(|it| interrupted(profile, it)));
    // A user's code cannot turn interrupts off.
    let place = place.filter(|it| it.kernel_stack != StackId::EMPTY);
    let cause = place.map(|it| Lateness::InterruptsOff(Sample { context: None, ..it }));
    Some((cause.unwrap_or(Lateness::Unknown), late))
}

/// The length of a tick, if timers fire only then.
fn tick(profile: &Profile, wait: &Interval) -> Option<u64> {
    if let Some(resolution) = profile.metadata.timer_resolution_ns {
        return (resolution > LATE_NS).then_some(resolution);
    }
    let mut frames = profile.stacks.frames(profile.samples[wait.wakeup?.sample].kernel_stack);
    frames.find(|it| it.symbol.function.as_deref() == Some("hrtimer_run_queues"))?;
    Some(LONGEST_TICK_NS)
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

/// The waits of users' threads that such a chain has ended, in time order.
pub fn waits<'a>(focus: &Focus<'a>) -> Vec<(&'a Task, &'a Interval, &'a Chain)> {
    let tasks = focus.tasks().filter(|task| task.has_user_stacks);
    let waits = tasks.flat_map(|task| focus.intervals(task).map(move |(wait, _)| (task, wait)));
    let mut waits = Vec::from_iter(
        waits.filter_map(|(task, wait)| Some((task, wait, Chain::of(focus.history, wait)?))),
    );
    waits.sort_by_key(|it| it.1.from_ns);
    waits
}

pub fn episodes(focus: &Focus) -> Vec<Episode> {
    let episodes = waits(focus).into_iter().filter_map(|(task, wait, chain)| {
        let links = chain
            .timed(wait)
            .into_iter()
            .map(|(link, ns)| format!("{} {}", words(&link), duration(ns)));
        let text = format!("{}: {}", task.name(), Vec::from_iter(links).join(" → "));
        Some(wait.with(Caption { thread: Some(*task.names.last()?), text }))
    });
    episodes.collect()
}
