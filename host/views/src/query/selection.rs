//! The weighted samples that feed reports and exports.

use std::ops::{AddAssign, RangeInclusive};

use anyhow::Result;
use stackwire_profile::{Context, Figures, Profile, Role, Sample, Unit};

use crate::query::filter::Filter;
use crate::query::frames::attributed;
use crate::query::heap::Heap;
use crate::query::schedule::Schedule;
use stackwire_profile::ThreadState;

pub struct Selection<'a> {
    pub profile: &'a Profile,
    /// Offsets into the recording, cut to its length.
    pub window: RangeInclusive<u64>,
    /// Weights of different series cannot be added.
    pub series: Vec<Series>,
    pub schedule: Schedule,
    /// Whether each thread is the job's, where `--sched` has recorded others beside them.
    pub job: Option<Vec<bool>>,
    pub heap: Option<Heap<'a>>,
}

/// Samples that are weighed in one unit: those of one event, or stretches of threads' time.
pub struct Series {
    pub name: String,
    pub unit: Unit,
    /// False if each sample is a stretch of time, so that counting them says little.
    pub sampled: bool,
    /// In time order.
    pub samples: Vec<Weighted>,
}

#[derive(Clone, Copy)]
pub struct Weighted {
    /// Its period is the weight.
    pub sample: Sample,
    /// Shown as a last frame, such as `[blocked]`.
    pub state: Option<ThreadState>,
}

/// What a sample is charged to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Owner {
    /// An index into the profile's threads.
    Thread(u32),
    Softirq,
    Irq,
}

/// A number of samples, and their weight.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cost {
    pub samples: u64,
    pub weight: u64,
}

impl<'a> Selection<'a> {
    /// A series for each event that the filter keeps, weighed by period.
    pub fn new(profile: &'a Profile, filter: &Filter) -> Result<Self> {
        let scope = filter.scope(profile)?;
        let mut kept = vec![Vec::new(); profile.metadata.events.len()];
        for sample in profile.samples.iter().filter(|sample| scope.keeps(sample)) {
            let is_exact = profile.event(sample).role == Role::Allocation;
            let weighted =
                if is_exact { Weighted::exactly(*sample) } else { Weighted::new(sample) };
            kept[usize::from(sample.event)].push(weighted);
        }
        let (mut window, mut heap) = (scope.window.clone(), None);
        if let Some(live) = profile.metadata.event_with(Role::Held) {
            let held = &mut kept[usize::from(live)];
            *held = heap.insert(Heap::new(profile, filter, &scope, live)).live();
            if let Some(first) = held.first().filter(|_| scope.keeps_event(live)) {
                window = first.sample.offset_ns.min(*window.start())..=*window.end();
            }
        }
        let events = profile.metadata.events.iter().zip(kept).enumerate();
        let mut series: Vec<_> = events
            .filter(|&(index, _)| scope.keeps_event(index as u16))
            .map(|(_, (event, samples))| Series {
                name: event.name.clone(),
                unit: event.unit,
                sampled: true,
                samples,
            })
            .collect();
        // Viewers open on the first series, so it should have stacks and say where the time went.
        series.sort_by_key(|series| {
            let event =
                profile.metadata.shown_events().find(|(_, event)| event.name == series.name);
            let is_aside = event.is_some_and(|(_, event)| {
                profile.metadata.sched && (event.format.is_some() || !event.has_stacks)
            });
            (series.samples.is_empty(), is_aside, series.unit != Unit::Bytes)
        });
        let end = profile.duration_ns.max(profile.samples.last().map_or(0, |last| last.offset_ns));
        let window = *window.start()..=end.min(*window.end());
        Ok(Self { profile, window, series, schedule: Schedule::default(), job: None, heap })
    }

    /// Leaves out the events that `--sched` added. In a report, they would only bury the others.
    pub fn drop_scheduler_events(&mut self) {
        self.series.retain(|series| !self.profile.metadata.has_added(&series.name));
    }

    /// Leaves out the threads that are not the job's. Interrupts stay.
    pub fn keep_the_job(&mut self) {
        let mut all = std::mem::take(&mut self.series);
        all.iter_mut().for_each(|series| series.samples.retain(|it| self.is_of_job(it.owner())));
        self.series = all;
    }

    pub fn is_of_job(&self, owner: Owner) -> bool {
        match (&self.job, owner) {
            (Some(job), Owner::Thread(thread)) => job[thread as usize],
            _ => true,
        }
    }

    /// What its series are made of.
    pub fn figures(&self) -> Vec<Figures> {
        let of = |series: &Series| match series.unit {
            Unit::Bytes => Figures::Heap,
            _ if !series.sampled && self.profile.metadata.sched => Figures::Waits,
            _ => Figures::Samples,
        };
        self.series.iter().map(of).collect()
    }

    /// The CPU samples that were held back until the end of a context switch, and all CPU samples.
    pub fn samples_after_switches(&self) -> [u64; 2] {
        let Profile { stacks, .. } = self.profile;
        let is_switch = |it: &Weighted| {
            let leaf = stacks.pop(it.sample.kernel_stack).map(|(_, leaf)| stacks.symbols(leaf));
            let function = leaf.and_then(|symbols| symbols.last()?.function.as_deref());
            function.is_some_and(|name| name.starts_with("finish_task_switch"))
        };
        let samples = self.series.iter().filter(|it| it.sampled).flat_map(|it| &it.samples);
        let timed = samples.filter(|it| self.profile.event(&it.sample).frequency.is_some());
        timed.fold([0, 0], |[after, all], it| {
            let count = it.cost().samples;
            [after + if is_switch(it) { count } else { 0 }, all + count]
        })
    }

    pub fn sample_count(&self) -> u64 {
        self.series.iter().map(|series| series.total().samples).sum()
    }
}

impl Series {
    /// A weight as people read it.
    pub fn amount(&self, weight: u64) -> String {
        self.unit.amount(weight)
    }
}

impl Weighted {
    pub fn new(sample: &Sample) -> Self {
        // A sample without a period still happened once.
        Self { sample: Sample { period: sample.period.max(1), ..attributed(sample) }, state: None }
    }

    pub fn exactly(sample: Sample) -> Self {
        Self { sample, state: None }
    }

    pub fn cost(&self) -> Cost {
        Cost { samples: self.sample.count.into(), weight: self.sample.period }
    }

    pub fn owner(&self) -> Owner {
        Owner::of(&self.sample)
    }
}

impl Owner {
    pub fn of(sample: &Sample) -> Self {
        match sample.interrupt() {
            None => Self::Thread(sample.thread),
            Some(Context::Softirq) => Self::Softirq,
            Some(_) => Self::Irq,
        }
    }

    pub fn name(self, profile: &Profile) -> &str {
        match self {
            Self::Thread(index) => match profile.threads[index as usize].comm.as_str() {
                "" => "[unnamed]",
                comm => comm,
            },
            Self::Softirq => "[softirq]",
            Self::Irq => "[irq]",
        }
    }

    /// The process id and the thread id. An interrupt has none.
    pub fn ids(self, profile: &Profile) -> Option<(u32, u32)> {
        let Self::Thread(index) = self else { return None };
        let thread = &profile.threads[index as usize];
        Some((thread.pid, thread.tid))
    }
}

impl Cost {
    /// By weight.
    pub fn percent_of(self, whole: Self) -> f64 {
        100.0 * self.weight as f64 / whole.weight.max(1) as f64
    }
}

impl AddAssign for Cost {
    fn add_assign(&mut self, other: Self) {
        self.samples += other.samples;
        self.weight = self.weight.saturating_add(other.weight);
    }
}

impl std::iter::Sum for Cost {
    fn sum<I: Iterator<Item = Self>>(costs: I) -> Self {
        let mut total = Self::default();
        costs.for_each(|cost| total += cost);
        total
    }
}
