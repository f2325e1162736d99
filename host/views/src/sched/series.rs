//! Off-CPU and wall-clock profiles: stacks weighed by how long a thread was at them.

use stackwire_profile::{Detail, End, Profile, Sample, StackId, Unit};

use super::Focus;
use super::roots::Walk;
use crate::query::filter::Scope;
use crate::query::selection::{Series, Weighted};
use crate::query::weights::Shares;
use stackwire_profile::ThreadState;
use stackwire_profile::schedule::{Interval, Task};

/// With none of these, stacks are weighed by their samples.
#[derive(Clone, Copy, Default)]
pub struct Weighing {
    /// By how long threads were blocked or runnable at them.
    pub off_cpu: bool,
    /// By all of each thread's time.
    pub wall: bool,
    /// The same, with each wait charged to the stack at its root.
    pub critical_path: bool,
}

impl Weighing {
    pub fn is_by_time(self) -> bool {
        self.off_cpu || self.wall || self.critical_path
    }

    /// `usual` is what a view needs if stacks are weighed by their samples.
    pub fn detail(self, usual: Detail) -> Detail {
        if self.is_by_time() { Detail::Each } else { usual }
    }
}

fn of_time(mut samples: Vec<Weighted>, with_running: bool) -> Series {
    samples.sort_by_key(|weighted| weighted.sample.offset_ns);
    let name = if with_running { "wall-clock" } else { "off-cpu" }.into();
    Series { name, unit: Unit::Nanoseconds, sampled: false, samples }
}

/// From the ptrace sampler, whose samples already stand for a thread's time in each state.
pub fn sampled(profile: &Profile, scope: &Scope, with_running: bool) -> Series {
    let waits = profile.slices.sampled_waits.iter();
    let waits = waits.map(|&(state, sample)| Weighted { sample, state: Some(state) });
    let running = profile.samples.iter().filter(|_| with_running).map(Weighted::new);
    of_time(waits.chain(running).filter(|it| scope.keeps(&it.sample)).collect(), with_running)
}

impl<'a> Focus<'a> {
    pub fn series(&self, with_running: bool) -> Series {
        let mut samples = Vec::new();
        for task in self.tasks() {
            let (mut running, mut first_run) = (0, None);
            for (interval, (from, to)) in self.intervals(task).filter(|(_, (from, to))| to > from) {
                if interval.state == ThreadState::Running {
                    running += to - from;
                    first_run.get_or_insert(from);
                    continue;
                }
                samples.extend(self.weighed_wait(task, Some(interval), (from, to)));
            }
            if let Some(first_run) = first_run.filter(|_| with_running) {
                self.share_out(task, running, first_run, &mut samples);
            }
        }
        of_time(samples, with_running)
    }

    pub fn critical_path(&self) -> Series {
        Series { name: "critical-path".into(), ..of_time(Walk::weigh(self), true) }
    }

    /// The stack of a wait, if it is known, with the weight of some of its time.
    pub(super) fn weighed_wait(
        &self,
        task: &Task,
        wait: Option<&Interval>,
        (from, to): (u64, u64),
    ) -> Option<Weighted> {
        let switch = wait.and_then(|it| it.departure(self.profile)).copied();
        let sample = switch.or_else(|| self.stackless(task)).filter(|_| to > from)?;
        let state = Some(wait.map_or(ThreadState::Blocked, |it| it.state));
        Some(Weighted { sample: Sample { offset_ns: from, period: to - from, ..sample }, state })
    }

    /// Running time is known exactly, and the thread's CPU samples say where it went.
    fn share_out(&self, task: &Task, running: u64, first_run: u64, out: &mut Vec<Weighted>) {
        let samples = task.cpu_samples.iter().map(|&index| self.profile.samples[index]);
        let is_kept = |sample: &Sample| {
            self.scope.window.contains(&sample.offset_ns)
                && self.scope.keeps_cpu(sample.cpu)
                && self.scope.is_during(sample.thread, sample.offset_ns)
        };
        let mut samples: Vec<_> = samples.filter(is_kept).collect();
        if samples.is_empty() {
            samples.extend(self.stackless(task).map(|of| Sample { offset_ns: first_run, ..of }));
        }
        let weight = |sample: &Sample| sample.period.max(1);
        let mut shares =
            Shares::new(running, samples.iter().map(weight).fold(0, u64::saturating_add));
        out.extend(samples.into_iter().map(|sample| {
            Weighted::exactly(Sample { period: shares.take(weight(&sample)), ..sample })
        }));
    }

    pub(super) fn stackless(&self, task: &Task) -> Option<Sample> {
        let census = &self.profile.calls.census;
        Some(Sample {
            thread: *task.names.first()?,
            kernel_stack: StackId::EMPTY,
            user_stack: StackId::EMPTY,
            end: End::NotRecorded,
            context: None,
            ..*self.profile.samples.first().or(census.first().map(|it| &it.sample))?
        })
    }
}
