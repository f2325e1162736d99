//! The slowest spans of a report, each with the largest thing that a usual one does not do.

use stackwire_profile::schedule::{Interval, Task};
use stackwire_profile::spans::Span;

use super::Report;
use super::activity::Cause;
use crate::sched::Stack;

pub struct Late<'a> {
    pub span: Span,
    /// Among those of its name, from 1.
    pub number: usize,
    pub usual_ns: u64,
    pub extra: Extra<'a>,
}

pub enum Extra<'a> {
    /// In this function, if that is known.
    Work(Option<String>, Option<Stack>),
    Wait(&'a Task, &'a Interval),
    Interrupts,
    /// It was not on a CPU, or has too few samples to tell.
    Unseen,
    /// It did nothing that the others do not.
    Nothing,
}

impl<'a> Report<'a> {
    pub fn late(&self) -> impl Iterator<Item = Late<'a>> {
        self.slowest.iter().map(|slow| {
            let extra =
                slow.differences.first().map_or(Extra::Nothing, |it| match (it.cause, &it.wait) {
                    (_, Some(wait)) => Extra::Wait(wait.task, wait.wait),
                    (Cause::Work, _) => Extra::Work(it.function.clone(), it.stack),
                    (Cause::Interrupts, _) => Extra::Interrupts,
                    _ => Extra::Unseen,
                });
            Late { span: slow.span, number: slow.number, usual_ns: slow.usual_ns, extra }
        })
    }
}
