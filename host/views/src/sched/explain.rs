//! What lay behind one wait: who ended it, and what had the CPU meanwhile.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use stackwire_profile::{Context, End, Frame, Profile, Sample, StackId, StackSource};

use super::Focus;
use super::chains::{self, Lateness};
use super::locks::{self, Holder};
use super::roots::{self, Path};
use super::throttling::{self, Throttling};
use crate::query::frames::{attributed, function_name};
use crate::query::own_code::own_frames;
use stackwire_profile::ThreadState;
use stackwire_profile::schedule::{Chain, History, Interval, Task, Wakeup};

/// A CPU sample this shortly before a preemption stands in for a stack that the kernel did not give.
const NEARBY_NS: u64 = 2_000_000;

pub struct Explained<'a> {
    pub task: &'a Task,
    pub wait: &'a Interval,
    pub stack: Option<Stack>,
    pub waker: Option<Waker<'a>>,
    /// Longest first.
    pub ran_instead: Vec<(Actor<'a>, u64)>,
    pub idle_ns: u64,
    /// For a block on a lock: whether it is certain to be one.
    pub lock: Option<bool>,
    /// For one that was never released.
    pub holder: Option<Holder<'a>>,
    pub is_inversion: bool,
    pub throttling: Option<(Throttling, u64)>,
    pub chain: Option<&'a Chain>,
    pub lateness: Option<(Lateness, u64)>,
    /// What it is owed to, the largest first.
    pub roots: Vec<Path<'a>>,
}

#[derive(Clone, Copy)]
pub struct Stack {
    pub kernel: StackId,
    pub user: StackId,
    pub end: End,
    pub source: StackSource,
}

/// A thread or an interrupt.
pub struct Actor<'a> {
    pub context: Context,
    pub task: Option<&'a Task>,
    pub handler: Option<&'a str>,
    pub priority: Option<i32>,
    pub cpu: u16,
    pub stack: Option<Stack>,
}

pub struct Waker<'a> {
    pub actor: Actor<'a>,
    /// For a block that a thread ended: that thread's time during it, by [`ThreadState`], and the
    /// stack at which it spent most.
    pub meanwhile: Option<([u64; 3], Option<Stack>)>,
}

impl Stack {
    pub fn of(sample: &Sample) -> Self {
        let Sample { kernel_stack, user_stack, end, stack_source, .. } = attributed(sample);
        Self { kernel: kernel_stack, user: user_stack, end, source: stack_source }
    }

    /// The nearest of the user's own functions, or else the leaf.
    pub fn function(self, profile: &Profile) -> Option<std::borrow::Cow<'_, str>> {
        let frames = Vec::from_iter(self.frames(profile));
        let leaf = frames.iter().position(|frame| !frame.module.kernel).unwrap_or(0);
        frames.get(own_frames(&frames).first().copied().unwrap_or(leaf)).map(function_name)
    }

    /// The user's own functions, from the leaf up.
    pub fn own_functions(self, profile: &Profile) -> Vec<std::borrow::Cow<'_, str>> {
        let frames = Vec::from_iter(self.frames(profile));
        own_frames(&frames).into_iter().map(|index| function_name(&frames[index])).collect()
    }

    pub fn frames(self, profile: &Profile) -> impl Iterator<Item = Frame<'_>> {
        profile.stacks.frames(self.kernel).chain(profile.stacks.frames(self.user))
    }
}

impl<'a> Explained<'a> {
    pub fn new(focus: &Focus<'a>, task: &'a Task, wait: &'a Interval) -> Self {
        let window = &focus.scope.window;
        let (from, to) = (wait.from_ns.max(*window.start()), wait.to_ns.min(*window.end()));
        Self::with_roots(focus, task, wait, roots::main_paths(focus, task, from, to))
    }

    pub fn with_roots(
        focus: &Focus<'a>,
        task: &'a Task,
        wait: &'a Interval,
        roots: Vec<Path<'a>>,
    ) -> Self {
        let profile = focus.profile;
        let waker = wait.wakeup.map(|wakeup| waker(focus, wait, wakeup));
        let is_lower = |waker: &Waker| waker.actor.priority.is_some_and(|of| of > wait.priority);
        let lock = focus.verdicts().is_for_lock(task, wait);
        let is_inversion = lock.is_some() && waker.as_ref().is_some_and(is_lower);
        let throttling = throttling::of(focus.history, task, wait);
        let until_switch = Interval { to_ns: wait.to_ns - wait.after_switch_ns, ..*wait };
        let busy: u64 = ran_instead(focus, task, &until_switch).iter().map(|(_, time)| time).sum();
        let mut ran_instead = ran_instead(focus, task, wait);
        ran_instead.retain(|&(_, time)| time >= wait.length() / 1000);
        let idle_ns = until_switch.length().saturating_sub(busy);
        let stack = own_stack(profile, task, wait);
        let chain = Chain::of(focus.history, wait);
        let lateness =
            chain.and_then(|chain| chains::lateness(chain, profile, focus.history, wait));
        Self {
            task,
            wait,
            stack,
            waker,
            ran_instead,
            idle_ns,
            lock,
            holder: locks::holder(focus, task, wait),
            is_inversion,
            throttling,
            chain,
            lateness,
            roots,
        }
    }
}

pub fn own_stack(profile: &Profile, task: &Task, wait: &Interval) -> Option<Stack> {
    let stack = Stack::of(wait.departure(profile)?);
    if stack.end != End::NoRegisters || wait.state != ThreadState::Runnable || wait.wakeup.is_some()
    {
        return Some(stack);
    }
    let nearby =
        samples_between(profile, task, wait.from_ns.saturating_sub(NEARBY_NS), wait.from_ns).last();
    Some(
        nearby.map_or(stack, |sample| Stack {
            source: StackSource::NearbySample,
            ..Stack::of(sample)
        }),
    )
}

/// How JSON spells whether a block is certain to be on a lock.
pub fn certainty(is_certain: bool) -> &'static str {
    if is_certain { "certain" } else { "possible" }
}

pub fn actor_behind<'a>(focus: &Focus<'a>, wakeup: Wakeup) -> Actor<'a> {
    let sample = &focus.profile.samples[wakeup.sample];
    let task = wakeup.by.map(|task| &focus.history.tasks[task]);
    // A run has the priority that it ended with, so one that a lock lent it is gone by then.
    let run =
        task.and_then(|task| task.between(wakeup.time.saturating_sub(1), wakeup.time).first());
    Actor {
        context: sample.interrupt().unwrap_or(Context::Task),
        task,
        handler: wakeup.chain.and_then(|chain| focus.history.chains[chain].interrupt()),
        priority: run.map(|run| run.priority),
        cpu: sample.cpu,
        stack: Some(Stack::of(sample)),
    }
}

fn waker<'a>(focus: &Focus<'a>, wait: &Interval, wakeup: Wakeup) -> Waker<'a> {
    let (profile, actor) = (focus.profile, actor_behind(focus, wakeup));
    let meanwhile = actor.task.filter(|_| wait.state == ThreadState::Blocked).map(|task| {
        let (mut time, intervals) = ([0; 3], task.between(wait.from_ns, wait.to_ns));
        let overlap = |of: &Interval| of.overlap(wait.from_ns, wait.to_ns);
        intervals.iter().for_each(|of| time[of.state as usize] += overlap(of));
        let [running, runnable, blocked] = time;
        let waits = intervals.iter().filter(|of| of.state != ThreadState::Running);
        let stack = match running >= runnable + blocked {
            true => commonest(profile, samples_between(profile, task, wait.from_ns, wait.to_ns)),
            false => waits.max_by_key(|of| overlap(of)).and_then(|of| own_stack(profile, task, of)),
        };
        (time, stack)
    });
    Waker { actor, meanwhile }
}

/// The CPUs on which the thread waited, each from one time to another.
pub fn queues(task: &Task, wait: &Interval) -> Vec<(u16, u64, u64)> {
    let mut queues = vec![(wait.cpu, wait.from_ns, wait.to_ns)];
    let moves = &task.migrations[task.migrations.partition_point(|it| it.0 < wait.from_ns)..];
    for &(time, cpu) in moves.iter().take_while(|it| it.0 < wait.to_ns) {
        queues.last_mut().into_iter().for_each(|last| last.2 = time);
        queues.push((cpu, time, wait.to_ns));
    }
    queues
}

/// What ran on a CPU between two times: each task, with its run.
pub fn runs_between(
    history: &History,
    cpu: u16,
    from: u64,
    to: u64,
) -> impl Iterator<Item = (usize, &Interval)> {
    let run = |&(task, index): &(usize, usize)| (task, &history.tasks[task].intervals[index]);
    let runs = history.runs.get(&cpu).map_or(&[][..], Vec::as_slice);
    let runs = &runs[runs.partition_point(|it| run(it).1.to_ns <= from)..];
    runs.iter().map(run).take_while(move |it| it.1.from_ns < to)
}

fn ran_instead<'a>(focus: &Focus<'a>, waiter: &Task, wait: &Interval) -> Vec<(Actor<'a>, u64)> {
    let (profile, history) = (focus.profile, focus.history);
    let mut threads: BTreeMap<(usize, u16), (u64, &Interval)> = BTreeMap::new();
    let mut handlers: BTreeMap<(usize, u16), u64> = BTreeMap::new();
    for (cpu, from, to) in queues(waiter, wait) {
        let interrupts = |from, to| {
            history.interrupts.cpus.get(&cpu).into_iter().flat_map(move |of| of.between(from, to))
        };
        for slice in interrupts(from, to) {
            *handlers.entry((slice.of, cpu)).or_default() += slice.length();
        }
        for (task, run) in runs_between(history, cpu, from, to) {
            let taken = interrupts(run.from_ns.max(from), run.to_ns.min(to)).map(|of| of.length());
            let (time, longest) = threads.entry((task, cpu)).or_insert((0, run));
            *time += run.overlap(from, to).saturating_sub(taken.sum());
            if run.length() > longest.length() {
                *longest = run;
            }
        }
    }
    let threads = threads.into_iter().map(|((task, cpu), (time, run))| {
        let task = &history.tasks[task];
        let samples =
            samples_between(profile, task, wait.from_ns, wait.to_ns).filter(|of| of.cpu == cpu);
        let at_switch = || {
            let stack = Stack::of(&profile.samples[run.switch?]);
            Some(Stack { source: StackSource::SwitchOut, ..stack })
        };
        let stack = commonest(profile, samples).or_else(at_switch);
        let (task, priority) = (Some(task), Some(run.priority));
        (Actor { context: Context::Task, task, handler: None, priority, cpu, stack }, time)
    });
    let handlers = handlers.into_iter().map(|((handler, cpu), time)| {
        let (context, name) = &history.interrupts.handlers[handler];
        let handler = Some(name.as_str());
        (Actor { context: *context, task: None, handler, priority: None, cpu, stack: None }, time)
    });
    let mut actors: Vec<_> = threads.chain(handlers).collect();
    actors.sort_by_key(|&(_, time)| Reverse(time));
    actors
}

pub fn samples_between<'a>(
    profile: &'a Profile,
    task: &'a Task,
    from: u64,
    to: u64,
) -> impl Iterator<Item = &'a Sample> {
    let first = task.cpu_samples.partition_point(|&of| profile.samples[of].offset_ns < from);
    let samples = task.cpu_samples[first..].iter().map(|&index| &profile.samples[index]);
    samples.take_while(move |sample| sample.offset_ns <= to)
}

/// A sample from the path of functions that weighs most.
pub fn commonest<'a>(
    profile: &'a Profile,
    samples: impl Iterator<Item = &'a Sample>,
) -> Option<Stack> {
    let mut paths = BTreeMap::new();
    for sample in samples {
        let path: Vec<_> = profile.frames(sample).map(|frame| &frame.symbol.function).collect();
        paths.entry(path).or_insert((0, sample)).0 += u128::from(sample.period.max(1));
    }
    paths.into_values().max_by_key(|&(weight, _)| weight).map(|(_, sample)| Stack::of(sample))
}
