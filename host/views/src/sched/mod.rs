//! Who waited, where, and for whom.
//!
//! From the profile's [`History`] come the totals, the waits worth a look ([`worst`]), what lay behind each
//! ([`explain`]), its [`roots`], and the off-CPU and wall-clock profiles ([`series`]).

pub mod chains;
mod explain;
mod groups;
mod json;
pub mod locks;
pub(crate) mod notable;
pub(crate) mod rhythm;
pub mod roots;
pub mod rows;
mod series;
pub mod spans;
mod stacks;
pub mod startup;
mod story;
#[cfg(test)]
mod tests;
mod text;
mod throttling;
pub mod totals;
mod worst;

use std::cell::OnceCell;
use std::rc::Rc;

use anyhow::{Result, bail};

use crate::query::selection::Selection;

pub use explain::Stack;
pub use json::json;
pub use series::Weighing;
pub use stacks::Folding;
pub use story::Story;
pub use text::{LATENCY_TITLES, latency_cells, write_latencies, write_text};

use stackwire_profile::{Profile, Role};

use crate::query::filter::{Filter, Scope};
use crate::query::job::Job;
use crate::query::schedule::{Place, Repeats, Schedule};
use explain::Explained;
use locks::{Handovers, Verdicts};
use stackwire_profile::schedule::{History, Interval, Task};
use totals::Totals;
use worst::Choice;

pub const NEEDS_SCHED: &str = "this recording does not have every switch between threads, so it \
    cannot tell who waited. Record again with `stackwire record --sched`.";

/// How many waits the timelines point out.
const WAITS_ON_A_TIMELINE: usize = 20;

/// A history, and the part of it that the user asked about.
pub struct Focus<'a> {
    profile: &'a Profile,
    history: &'a History,
    scope: Scope,
    /// Indexes into the history's tasks.
    tasks: Vec<usize>,
    names_threads: bool,
    everything: bool,
    verdicts: Rc<OnceCell<Verdicts>>,
    handovers: Rc<OnceCell<Handovers>>,
}

pub struct Report<'a> {
    focus: &'a Focus<'a>,
    threads: Vec<Totals<'a>>,
    /// Every wait that is worth a look, longest first.
    waits: Vec<(&'a Task, &'a Interval)>,
    limit: usize,
    /// The worst of each kind among them.
    groups: Vec<(Explained<'a>, Repeats)>,
    choice: Choice,
}

/// A selection that knows the job's threads and a boot's processes, and on request has another way to weigh.
pub fn select<'a>(
    profile: &'a Profile,
    filter: &Filter,
    weighing: Weighing,
    is_of_all: bool,
) -> Result<Selection<'a>> {
    let focus = Focus::of(profile, filter, is_of_all)?;
    let mut selection = weigh(profile, filter, weighing, focus.as_ref())?;
    if !(is_of_all || weighing.is_by_time() || filter.picks_threads()) {
        selection.job = Job::of(profile).threads;
    }
    selection.schedule.processes = focus.as_ref().map(startup::processes).unwrap_or_default();
    Ok(selection)
}

/// The samples that a filter keeps, or the time of the threads that its `focus` has.
pub fn weigh<'a>(
    profile: &'a Profile,
    filter: &Filter,
    weighing: Weighing,
    focus: Option<&Focus<'a>>,
) -> Result<Selection<'a>> {
    let mut selection = Selection::new(profile, filter)?;
    selection.series = vec![match focus {
        _ if !weighing.is_by_time() => return Ok(selection),
        _ if !weighing.critical_path && profile.metadata.event_with(Role::Blocked).is_some() => {
            series::sampled(profile, &filter.scope(profile)?, weighing.wall)
        }
        None => bail!(NEEDS_SCHED),
        Some(focus) if weighing.critical_path => focus.critical_path(),
        Some(focus) => focus.series(weighing.wall),
    }];
    Ok(selection)
}

impl<'a> Focus<'a> {
    /// None if the recording has no history.
    pub fn of(profile: &'a Profile, filter: &Filter, everything: bool) -> Result<Option<Self>> {
        profile.history().map(|it| Self::new(profile, it, filter, everything)).transpose()
    }

    /// Another part of the same history. What is known of its locks is shared.
    pub fn moved(&self, filter: &Filter, everything: bool) -> Result<Self> {
        let (verdicts, handovers) = (self.verdicts.clone(), self.handovers.clone());
        Ok(Self {
            verdicts,
            handovers,
            ..Self::new(self.profile, self.history, filter, everything)?
        })
    }

    /// The threads that the filter names. Without any, those of the job, or all with `everything`.
    pub fn new(
        profile: &'a Profile,
        history: &'a History,
        filter: &Filter,
        everything: bool,
    ) -> Result<Self> {
        let scope = filter.scope(profile)?;
        let has_job = history.tasks.iter().any(|task| task.is_of_job)
            || profile.excerpt.as_ref().is_some_and(|it| it.threads_of_job.contains(&true));
        let is_kept = |task: &Task| match filter.picks_threads() {
            true => task.names.iter().any(|&thread| scope.keeps_thread(thread)),
            false => task.is_of_job || everything || !has_job,
        };
        let tasks =
            (0..history.tasks.len()).filter(|&task| is_kept(&history.tasks[task])).collect();
        let names_threads = !filter.thread.is_empty();
        Ok(Self {
            profile,
            history,
            scope,
            tasks,
            names_threads,
            everything,
            verdicts: Rc::default(),
            handovers: Rc::default(),
        })
    }

    fn verdicts(&self) -> &Verdicts {
        self.verdicts.get_or_init(|| Verdicts::new(self.profile, self.history))
    }

    fn handovers(&self) -> &Handovers {
        self.handovers.get_or_init(|| Handovers::new(self))
    }

    fn tasks(&self) -> impl Iterator<Item = &'a Task> {
        self.tasks.iter().map(|&task| &self.history.tasks[task])
    }

    /// A task's intervals that touch the window, each with the part of it that lies inside.
    fn intervals(&self, task: &'a Task) -> impl Iterator<Item = (&'a Interval, (u64, u64))> {
        self.scope.stretches(task.tid).into_iter().flat_map(move |(start, end)| {
            let intervals =
                task.between(start, end).iter().filter(|of| self.scope.keeps_cpu(of.cpu));
            intervals.map(move |interval| {
                (interval, (interval.from_ns.max(start), interval.to_ns.min(end)))
            })
        })
    }

    /// With so many waits, or all for 0.
    pub fn report(&'a self, limit: usize) -> Report<'a> {
        let limit = if limit == 0 { usize::MAX } else { limit };
        let (choice, waits) = worst::choose(self);
        let groups = groups::group(self, &waits).into_iter().take(limit);
        let groups =
            groups.map(|(task, wait, repeats)| (Explained::new(self, task, wait), repeats));
        let groups = groups.collect();
        Report { focus: self, threads: totals::of_threads(self), waits, limit, groups, choice }
    }

    /// The spans of every thread that the filter keeps, since others than the job's can be to blame.
    pub fn schedule(&self) -> Schedule {
        let span = |task: &Task, interval: &Interval| {
            let (thread, state) = (*task.names.last()?, interval.state);
            let (cpu, priority) = (Some(interval.cpu), Some(interval.priority));
            Some(interval.with(Place { thread, state, cpu, priority }))
        };
        let is_kept = |task: &&Task| task.names.iter().any(|&name| self.scope.keeps_thread(name));
        let spans = self.history.tasks.iter().filter(is_kept).flat_map(|task| {
            self.intervals(task).filter_map(move |(interval, _)| span(task, interval))
        });
        let waits = worst::choose(self).1;
        let worst = waits.iter().take(WAITS_ON_A_TIMELINE).filter_map(|wait| span(wait.0, wait.1));
        Schedule {
            spans: spans.collect(),
            worst: worst.collect(),
            chains: chains::episodes(self),
            processes: startup::processes(self),
        }
    }
}
