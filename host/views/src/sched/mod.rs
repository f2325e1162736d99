//! Who waited, where, and for whom.
//!
//! From the profile's [`History`] come the totals, the waits worth a look ([`worst`]), what lay behind each
//! ([`explain`]), its [`roots`], and the off-CPU and wall-clock profiles ([`series`]).

mod chains;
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
#[cfg(test)]
mod tests;
mod text;
mod throttling;
mod totals;
mod worst;

use std::cell::OnceCell;

use anyhow::{Result, ensure};

use crate::query::selection::Selection;

pub use explain::Stack;
pub use json::json;
pub use series::Weighing;
pub use stacks::Folding;
pub use text::{write_latencies, write_text};

use stackwire_profile::{Profile, Role};

use crate::query::filter::{Filter, Scope};
use crate::query::job::Job;
use crate::query::schedule::{Place, Repeats, Schedule, Wait};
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
    verdicts: OnceCell<Verdicts>,
    handovers: OnceCell<Handovers>,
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

/// A selection with what scheduler events add: a schedule, and on request another way to weigh.
pub fn select<'a>(
    profile: &'a Profile,
    filter: &Filter,
    weighing: Weighing,
    is_of_all: bool,
) -> Result<Selection<'a>> {
    let mut selection = Selection::new(profile, filter)?;
    let (history, by_time) = (profile.history(), weighing.is_by_time());
    if by_time && !weighing.critical_path && profile.metadata.event_with(Role::Blocked).is_some() {
        selection.series = vec![series::sampled(profile, &filter.scope(profile)?, weighing.wall)];
        return Ok(selection);
    }
    ensure!(history.is_some() || !by_time, NEEDS_SCHED);
    if !(is_of_all || by_time || filter.picks_threads()) {
        selection.job = Job::of(profile).threads;
    }
    let Some(history) = history else { return Ok(selection) };
    let focus = Focus::new(profile, history, filter, is_of_all)?;
    selection.schedule = focus.schedule();
    if weighing.critical_path {
        selection.series = vec![focus.critical_path()];
    } else if by_time {
        selection.series = vec![focus.series(weighing.wall)];
    }
    Ok(selection)
}

impl<'a> Focus<'a> {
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
            verdicts: OnceCell::new(),
            handovers: OnceCell::new(),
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
        let groups = self.explain_groups(&waits, limit);
        Report { focus: self, threads: totals::of_threads(self), waits, limit, groups, choice }
    }

    fn explain_groups(
        &self,
        waits: &[(&'a Task, &'a Interval)],
        limit: usize,
    ) -> Vec<(Explained<'a>, Repeats)> {
        let groups = groups::group(self, waits).into_iter().take(limit);
        groups.map(|(task, wait, repeats)| (Explained::new(self, task, wait), repeats)).collect()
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
        let explained = self.explain_groups(&waits, WAITS_ON_A_TIMELINE).into_iter();
        let explained = explained.filter_map(|(wait, repeats)| {
            Some(Wait {
                span: span(wait.task, wait.wait)?,
                heading: text::headline(&wait),
                repeats,
                kernel_stack: wait.stack.map(|stack| stack.kernel).unwrap_or_default(),
                user_stack: wait.stack.map(|stack| stack.user).unwrap_or_default(),
                notes: text::notes(self.profile, &wait),
            })
        });
        let worst = waits.iter().take(WAITS_ON_A_TIMELINE).filter_map(|wait| span(wait.0, wait.1));
        Schedule {
            spans: spans.collect(),
            worst: worst.collect(),
            explained: explained.collect(),
            chains: chains::episodes(self),
            processes: startup::processes(self),
        }
    }
}
