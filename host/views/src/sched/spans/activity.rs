//! Where a span's time went, by cause and by function.

use std::borrow::Cow;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_profile::spans::Span;
use stackwire_profile::{Profile, Sample, Unit};

use crate::query::weights::{Shares, nanoseconds_per_unit};
use crate::sched::Focus;
use crate::sched::explain::{Stack, own_stack};
use crate::sched::roots::{Path, main_paths};
use stackwire_profile::ThreadState;
use stackwire_profile::schedule::{Interval, Task};

/// How many more or fewer a span may get when samples are thinned.
const CHANCE_SAMPLES: u64 = 3;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    Work,
    Lock,
    Blocked,
    Preemption,
    Interrupts,
    /// Without `--sched`, all that the samples do not account for.
    OffCpu,
    /// There are too few samples to tell work from waiting.
    Unknown,
}

impl Cause {
    pub fn name(self) -> &'static str {
        match self {
            Self::Work => "work",
            Self::Lock => "lock",
            Self::Blocked => "blocked",
            Self::Preemption => "preemption",
            Self::Interrupts => "interrupts",
            Self::OffCpu => "off-cpu",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Default)]
pub struct Activity<'a> {
    pub ns: u64,
    pub stack: Option<Stack>,
    pub longest_wait: Option<(&'a Task, &'a Interval)>,
}

#[derive(Default)]
pub struct Activities<'a> {
    pub all: BTreeMap<(Cause, Option<String>), Activity<'a>>,
    /// By [`ThreadState`]. None without `--sched`.
    pub states: Option<[u64; 3]>,
    /// A part of the running time.
    pub interrupts_ns: u64,
    /// By how much its times may be off, if a full spool has kept its samples by chance.
    pub chance_ns: u64,
    /// The user's own, anywhere in the stacks of its CPU samples.
    functions: FxHashSet<Cow<'a, str>>,
}

impl Activities<'_> {
    pub fn total(&self, cause: Cause) -> u64 {
        self.all.iter().filter(|(key, _)| key.0 == cause).map(|(_, activity)| activity.ns).sum()
    }
}

pub struct Timesheets<'a, 'f> {
    profile: &'a Profile,
    focus: Option<&'f Focus<'a>>,
    /// By tid.
    cpu_samples: FxHashMap<u32, Vec<&'a Sample>>,
    tasks: FxHashMap<u32, Vec<&'a Task>>,
    /// The time that a unit of their weight stands for, if that is known.
    unit_ns: Option<f64>,
    /// What may have run since a thread's last sample.
    period_ns: u64,
}

impl<'a, 'f> Timesheets<'a, 'f> {
    pub fn new(profile: &'a Profile, focus: Option<&'f Focus<'a>>) -> Self {
        let events = &profile.metadata.events;
        let timed =
            events.iter().position(|it| it.frequency.is_some() || it.unit == Unit::Nanoseconds);
        let (mut cpu_samples, mut tasks) =
            <(FxHashMap<_, Vec<_>>, FxHashMap<_, Vec<_>>)>::default();
        let samples = || profile.samples.iter().filter(|it| Some(it.event.into()) == timed);
        for sample in samples() {
            cpu_samples.entry(profile.thread(sample).tid).or_default().push(sample);
        }
        for task in focus.iter().flat_map(|focus| &focus.history.tasks) {
            tasks.entry(task.tid).or_default().push(task);
        }
        let unit_ns = timed.and_then(|index| nanoseconds_per_unit(events[index].unit, samples()));
        let mean_period =
            samples().map(|it| it.period as f64).sum::<f64>() / samples().count() as f64;
        let period_ns = (mean_period * unit_ns.unwrap_or(0.0)) as u64;
        Self { profile, focus, cpu_samples, tasks, unit_ns, period_ns }
    }

    /// Work is named by the call at which it leaves the usual ways, and not by a helper that both use.
    pub fn of(&self, span: &Span, usual: &Activities) -> Activities<'a> {
        let is_new =
            |name: &Cow<str>| !usual.functions.is_empty() && !usual.functions.contains(name);
        self.sum(std::slice::from_ref(span), is_new)
    }

    pub fn roots(&self, span: &Span) -> Vec<Path<'a>> {
        let tasks = self.tasks.get(&self.profile.threads[span.thread as usize].tid);
        let task =
            tasks.into_iter().flatten().find(|it| !it.between(span.from_ns, span.to_ns).is_empty());
        let paths = |(focus, &task)| main_paths(focus, task, span.from_ns, span.to_ns);
        self.focus.zip(task).map(paths).unwrap_or_default()
    }

    /// Their samples are pooled, since most short spans have none of their own.
    pub fn mean(&self, spans: &[Span]) -> Activities<'a> {
        self.sum(spans, |_| false)
    }

    fn sum(&self, spans: &[Span], is_new: impl Fn(&Cow<str>) -> bool) -> Activities<'a> {
        let (mut found, mut samples) = (Activities::default(), Vec::<&Sample>::new());
        for span in spans {
            let tid = self.profile.threads[span.thread as usize].tid;
            let own = self.cpu_samples.get(&tid).map_or(&[][..], Vec::as_slice);
            let own = &own[own.partition_point(|it| it.offset_ns < span.from_ns)..];
            samples.extend(own.iter().take_while(|it| it.offset_ns <= span.to_ns));
            if self.profile.gaps.thinned().any(|(gap, _)| span.touches(&(gap.from_ns..=gap.to_ns)))
            {
                let period = own.first().zip(self.unit_ns).map(|(it, ns)| it.period as f64 * ns);
                found.chance_ns =
                    found.chance_ns.max(CHANCE_SAMPLES * period.unwrap_or(0.0) as u64);
            }
            for task in self.tasks.get(&tid).into_iter().flatten() {
                task.between(span.from_ns, span.to_ns)
                    .iter()
                    .for_each(|it| self.add(&mut found, span, task, it));
            }
        }
        let length = spans.iter().map(Span::length).sum::<u64>();
        let weight = samples.iter().map(|it| it.period).fold(0, u64::saturating_add);
        let mut add = |cause, function, ns, stack: Option<Stack>| {
            let activity = found.all.entry((cause, function)).or_default();
            (activity.ns, activity.stack) = (activity.ns + ns, activity.stack.or(stack));
        };
        let work = match (found.states, self.unit_ns.map(|ns| (ns * weight as f64) as u64)) {
            (Some([running, ..]), _) => running.saturating_sub(found.interrupts_ns),
            (None, Some(sampled))
                if length.saturating_sub(sampled) <= found.chance_ns.max(2 * self.period_ns) =>
            {
                length
            }
            (None, sampled) => sampled.unwrap_or(0),
        };
        let rest = if self.unit_ns.is_some() { Cause::OffCpu } else { Cause::Unknown };
        add(Cause::Interrupts, None, found.interrupts_ns, None);
        add(rest, None, if found.states.is_none() { length - work } else { 0 }, None);
        add(Cause::Work, None, if weight == 0 { work } else { 0 }, None);
        let mut shares = Shares::new(work, weight);
        for (stack, weight) in samples.into_iter().map(|it| (Stack::of(it), it.period)) {
            let own = stack.own_functions(self.profile);
            let name = own.iter().rfind(|it| is_new(it)).cloned().or(stack.function(self.profile));
            add(Cause::Work, name.map(String::from), shares.take(weight), Some(stack));
            found.functions.extend(own);
        }
        found.all.values_mut().for_each(|activity| activity.ns /= spans.len().max(1) as u64);
        found
    }

    fn add(&self, found: &mut Activities<'a>, span: &Span, task: &'a Task, interval: &'a Interval) {
        let (profile, ns) = (self.profile, interval.overlap(span.from_ns, span.to_ns));
        found.states.get_or_insert_default()[interval.state as usize] += ns;
        let stack = own_stack(profile, task, interval);
        let function = || stack?.function(profile).map(String::from);
        let lock = self.focus.and_then(|it| it.verdicts().is_for_lock(task, interval));
        let key = match interval.state {
            ThreadState::Running => {
                let cpu = self.focus.and_then(|it| it.history.interrupts.cpus.get(&interval.cpu));
                let (from, to) =
                    (interval.from_ns.max(span.from_ns), interval.to_ns.min(span.to_ns));
                let slices = cpu.into_iter().flat_map(|cpu| cpu.between(from, to));
                return found.interrupts_ns += slices.map(|it| it.length()).sum::<u64>();
            }
            ThreadState::Runnable => (Cause::Preemption, None),
            ThreadState::Blocked if lock == Some(true) => (Cause::Lock, function()),
            ThreadState::Blocked => (Cause::Blocked, function()),
        };
        let activity = found.all.entry(key).or_default();
        activity.ns += ns;
        if activity.longest_wait.is_none_or(|(_, longest)| longest.length() < interval.length()) {
            (activity.longest_wait, activity.stack) = (Some((task, interval)), stack);
        }
    }
}
