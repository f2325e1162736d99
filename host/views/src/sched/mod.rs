//! Who waited, where, and for whom.
//!
//! [`events`] reads the tracepoints and [`history`] turns them into intervals of each thread's time.
//! From those come the totals, the waits worth a look ([`worst`]), what lay behind each of them
//! ([`explain`]), and the off-CPU and wall-clock profiles ([`series`]).

mod events;
mod explain;
mod history;
mod interrupts;
mod json;
mod series;
#[cfg(test)]
mod tests;
mod text;
mod totals;
mod worst;

use anyhow::{Result, ensure};

use crate::query::selection::Selection;

pub use history::History;
pub use json::json;
pub use series::Weighing;
pub use text::write_text;

use stackwire_profile::Profile;

use crate::query::filter::{Filter, Scope};
use crate::query::schedule::{Schedule, Span, Wait};
use explain::Explained;
use history::{Interval, Task};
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
}

pub struct Report<'a> {
    focus: &'a Focus<'a>,
    threads: Vec<Totals<'a>>,
    worst: Vec<Explained<'a>>,
    choice: Choice,
}

/// A selection with what scheduler events add: a schedule, and on request another way to weigh.
pub fn select<'a>(
    profile: &'a Profile,
    filter: &Filter,
    weighing: Weighing,
) -> Result<Selection<'a>> {
    let mut selection = Selection::new(profile, filter)?;
    let (history, by_time) = (History::new(profile), weighing.off_cpu || weighing.wall);
    ensure!(history.is_some() || !by_time, NEEDS_SCHED);
    let Some(history) = history else { return Ok(selection) };
    let focus = Focus::new(profile, &history, filter, false)?;
    selection.schedule = focus.schedule();
    if by_time {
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
        let is_filtered = !(filter.pid.is_empty() && filter.thread.is_empty());
        let has_job = history.tasks.iter().any(|task| task.is_of_job);
        let is_kept = |task: &Task| match is_filtered {
            true => task.names.iter().any(|&thread| scope.keeps_thread(thread)),
            false => task.is_of_job || everything || !has_job,
        };
        let tasks =
            (0..history.tasks.len()).filter(|&task| is_kept(&history.tasks[task])).collect();
        let names_threads = !filter.thread.is_empty();
        Ok(Self { profile, history, scope, tasks, names_threads, everything })
    }

    fn tasks(&self) -> impl Iterator<Item = &'a Task> {
        self.tasks.iter().map(|&task| &self.history.tasks[task])
    }

    /// A task's intervals that touch the window, each with the part of it that lies inside.
    fn intervals(&self, task: &'a Task) -> impl Iterator<Item = (&'a Interval, (u64, u64))> {
        let (start, end) = self.scope.window.clone().into_inner();
        let intervals = task.between(start, end).iter().filter(|of| self.scope.keeps_cpu(of.cpu));
        intervals.map(move |interval| (interval, (interval.from.max(start), interval.to.min(end))))
    }

    pub fn report(&'a self, waits: usize) -> Report<'a> {
        let (choice, worst) = worst::choose(self, waits);
        let worst = worst.into_iter().map(|(task, interval)| Explained::new(self, task, interval));
        Report { focus: self, threads: totals::of_threads(self), worst: worst.collect(), choice }
    }

    /// The spans of every thread that the filter keeps, since others than the job's can be to blame.
    pub fn schedule(&self) -> Schedule {
        let span = |task: &Task, interval: &Interval| {
            Some(Span {
                thread: *task.names.last()?,
                from_ns: interval.from,
                to_ns: interval.to,
                state: interval.state,
                cpu: Some(interval.cpu),
                priority: Some(interval.priority),
            })
        };
        let is_kept = |task: &&Task| task.names.iter().any(|&name| self.scope.keeps_thread(name));
        let spans = self.history.tasks.iter().filter(is_kept).flat_map(|task| {
            self.intervals(task).filter_map(move |(interval, _)| span(task, interval))
        });
        let worst = worst::choose(self, WAITS_ON_A_TIMELINE).1.into_iter();
        let worst = worst.filter_map(|(task, interval)| {
            let wait = Explained::new(self, task, interval);
            Some(Wait {
                span: span(task, interval)?,
                kernel_stack: wait.stack.map(|stack| stack.kernel).unwrap_or_default(),
                user_stack: wait.stack.map(|stack| stack.user).unwrap_or_default(),
                notes: text::notes(self.profile, &wait),
            })
        });
        Schedule { spans: spans.collect(), worst: worst.collect() }
    }
}
