//! Time on a CPU, and waits for one.
//!
//! Running time is exact, and CPU samples are sparse. So all the runs of a thread at one point of a
//! path are pooled, and their samples share out the time.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stackwire_profile::schedule::{Interval, Task};
use stackwire_profile::{Sample, StackSource};

use super::tree::{Above, Step, Who, identity};
use super::walk::{Visit, Walk};
use super::{Doing, Doubt, Ending};
use crate::query::selection::Weighted;
use crate::query::weights::Shares;
use crate::sched::explain::{queues, runs_between, samples_between};
use crate::sched::totals::ORDINARY;
use crate::sched::{Stack, throttling};

/// With fewer samples than this, the function that has most of them may have them by chance.
const ENOUGH_SAMPLES: usize = 3;

struct Pool<'a> {
    /// The longest part, with its run.
    longest: (Visit<'a>, &'a Interval),
    /// The time, by the doubt that the way here has raised.
    ns: BTreeMap<Option<Doubt>, u64>,
    samples: Vec<&'a Sample>,
}

#[derive(Default)]
pub struct Work<'a> {
    /// In the order in which they were found, so that results do not depend on addresses.
    pools: Vec<Pool<'a>>,
    indexes: FxHashMap<(Above, usize), usize>,
}

impl<'a> Walk<'a, '_> {
    pub(super) fn run(&mut self, visit: Visit<'a>, run: &'a Interval) {
        let ns = self.without_interrupts(visit, run.cpu, |walk, part| {
            let queued = part.above.filter(|&node| walk.is_queued(node));
            queued.unwrap_or_else(|| walk.link(part, Doing::Runnable, None))
        });
        let Work { pools, indexes } = &mut self.work;
        let index = *indexes.entry((visit.above, identity(visit.task))).or_insert_with(|| {
            pools.push(Pool { longest: (visit, run), ns: BTreeMap::new(), samples: Vec::new() });
            pools.len() - 1
        });
        let pool = &mut pools[index];
        *pool.ns.entry(visit.doubt).or_default() += ns;
        let samples = samples_between(self.focus.profile, visit.task, visit.from, visit.to - 1);
        // Where handlers are not recorded, only their samples tell of their time.
        let has_handlers = self.focus.history.interrupts.cpus.contains_key(&run.cpu);
        pool.samples.extend(samples.filter(|it| !has_handlers || it.interrupt().is_none()));
        if visit.length() > pool.longest.0.length() {
            pool.longest = (visit, run);
        }
    }

    fn is_queued(&self, node: usize) -> bool {
        self.tree.upwards(Some(node)).next().is_some_and(|it| it.0.doing == Doing::Runnable)
    }

    /// Charges the handlers that ran meanwhile, each below the node that it held up. Gives the rest.
    fn without_interrupts(
        &mut self,
        visit: Visit<'a>,
        cpu: u16,
        held_up: impl Fn(&mut Self, Visit<'a>) -> usize,
    ) -> u64 {
        let (interrupts, mut rest) = (&self.focus.history.interrupts, visit.length());
        let slices = interrupts.cpus.get(&cpu).map(|it| it.between(visit.from, visit.to));
        for slice in slices.into_iter().flatten() {
            let (part, (context, name)) =
                (visit.within(slice.from_ns, slice.to_ns), &interrupts.handlers[slice.of]);
            let above = held_up(self, part);
            let node = self.handler(Some(above), name, part.length());
            self.tree.end(node, part.length(), Ending::Device, visit.doubt);
            let sample =
                self.focus.stackless(visit.task).map(|it| Sample { context: Some(*context), ..it });
            self.weigh_work(sample, part.from, part.length());
            rest -= part.length();
        }
        rest
    }

    /// A wait for a CPU is owed to what ran there.
    pub(super) fn queue(&mut self, visit: Visit<'a>, wait: &'a Interval) {
        let history = self.focus.history;
        let is_throttled = wait.length() >= throttling::SHORTEST_NS
            && *(self.throttled.entry((identity(visit.task), wait.from_ns)))
                .or_insert_with(|| throttling::of(history, visit.task, wait).is_some());
        for (cpu, from, to) in queues(visit.task, wait) {
            let (part, mut since) = (visit.within(from, to), from);
            for (task, run) in runs_between(history, cpu, part.from, part.to) {
                // Under a limit on its time, it would not have had the CPU anyway.
                let is_lesser = run.priority >= ORDINARY && wait.priority < ORDINARY;
                let behind = part.within(run.from_ns, run.to_ns);
                if behind.length() > 0 && !(is_throttled && is_lesser) {
                    self.idle(part.within(since, run.from_ns), wait, cpu, is_throttled);
                    let node = self.link(behind, Doing::Runnable, Some(wait));
                    self.run(behind.below(node, &history.tasks[task]), run);
                    since = run.to_ns;
                }
            }
            self.idle(part.within(since, to), wait, cpu, is_throttled);
        }
    }

    /// No thread was in the way.
    fn idle(&mut self, visit: Visit<'a>, wait: &'a Interval, cpu: u16, is_throttled: bool) {
        if visit.length() == 0 {
            return;
        }
        let doing = if is_throttled { Doing::Throttled } else { Doing::Runnable };
        let node = self.link(visit, doing, Some(wait));
        let rest = self.without_interrupts(visit, cpu, |_, _| node);
        // A thread that holds its CPU all along causes no event, and so has no run.
        let is_unexplained = !is_throttled && wait.is_open_ended();
        let ending = if is_unexplained { Ending::Gap } else { Ending::Scheduler };
        self.end(visit.within(visit.from, visit.from + rest), node, ending, Some(wait));
    }

    pub(super) fn share_out_work(&mut self) {
        for pool in std::mem::take(&mut self.work).pools {
            let ((visit, run), total) = (pool.longest, pool.ns.values().sum());
            let mut places = BTreeMap::<usize, Vec<&Sample>>::new();
            for &sample in &pool.samples {
                places.entry(self.tree.place(Stack::of(sample))).or_default().push(sample);
            }
            let weight = |sample: &&Sample| sample.period.max(1);
            let all = pool.samples.iter().map(weight).fold(0, u64::saturating_add);
            let mut shares = Shares::new(total, all);
            for samples in places.into_values() {
                let mut ns = 0;
                for sample in &samples {
                    let share = shares.take(weight(sample));
                    self.weigh_work(Some(**sample), sample.offset_ns, share);
                    ns += share;
                }
                let doubt = (pool.samples.len() < ENOUGH_SAMPLES).then_some(Doubt::FewSamples);
                self.worked(&pool, commonest_place(&samples), ns, doubt);
            }
            if pool.samples.is_empty() {
                self.weigh_work(self.focus.stackless(visit.task), visit.from, total);
                self.worked(
                    &pool,
                    self.stand_in(visit.task, run, visit.to),
                    total,
                    Some(Doubt::NoSample),
                );
            }
        }
    }

    /// For work without a sample: the run's last sample before it, or else where the run ended.
    fn stand_in(&self, task: &'a Task, run: &Interval, time: u64) -> Option<Stack> {
        let profile = self.focus.profile;
        let before = task.cpu_samples.partition_point(|&it| profile.samples[it].offset_ns <= time);
        let near = task.cpu_samples[..before].last().map(|&it| &profile.samples[it]);
        let near = near.filter(|it| it.offset_ns >= run.from_ns && it.interrupt().is_none());
        let near = near.map(|it| (it, StackSource::NearbySample));
        let (sample, source) =
            near.or(run.departure(profile).map(|it| (it, StackSource::SwitchOut)))?;
        Some(Stack { source, ..Stack::of(sample) })
    }

    fn worked(&mut self, pool: &Pool<'a>, stack: Option<Stack>, ns: u64, doubt: Option<Doubt>) {
        let ((visit, run), doing) = (pool.longest, Doing::Running);
        let step = Step { who: Who::Task(visit.task), doing, stack, interval: Some(run), ns };
        let node = self.tree.add(visit.above, step);
        let mut shares = Shares::new(ns, pool.ns.values().sum());
        for (earlier, &part) in &pool.ns {
            self.tree.end(node, shares.take(part), Ending::Work, earlier.or(doubt));
        }
    }

    fn weigh_work(&mut self, sample: Option<Sample>, offset_ns: u64, period: u64) {
        if let Some((weighed, sample)) = self.weighed.as_mut().zip(sample).filter(|_| period > 0) {
            weighed.push(Weighted::exactly(Sample { offset_ns, period, ..sample }));
        }
    }
}

/// Of samples in the same functions, one from the very place that has most.
fn commonest_place(samples: &[&Sample]) -> Option<Stack> {
    let mut places = BTreeMap::new();
    for sample in samples {
        places.entry((sample.user_stack.0, sample.kernel_stack.0)).or_insert((0, sample)).0 += 1;
    }
    places.into_values().max_by_key(|it| it.0).map(|it| Stack::of(it.1))
}
