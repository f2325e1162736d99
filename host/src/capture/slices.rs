//! Parts of a run of `stat`: what follows a delay, each interval, and each thread.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use anyhow::Result;
use stackwire_profile::Counted;
use stackwire_protocol::extras::{Counts, Extra};
use stackwire_protocol::message::{Answer, Count, Outcome, Request};

use super::count::Repeats;
use crate::board::Device;
use crate::link::unexpected;

pub struct CountsOfStretch {
    /// When its interval ended.
    pub offset_ns: Option<u64>,
    /// A name and a tid.
    pub thread: Option<(String, u32)>,
    pub counted: Counted,
}

pub struct Slicer<'a> {
    pub device: &'a Device,
    pub delay: Option<Duration>,
    pub repeats: &'a Repeats<'a>,
    pub describe: &'a (dyn Fn(&Outcome) -> Counted + Sync),
}

/// The counts where the run begins to count, and at the end of the last interval.
#[derive(Default)]
struct Readings {
    first: Counts,
    last: Counts,
    names: BTreeMap<u32, String>,
}

impl Slicer<'_> {
    /// Reads the counters while `follow` waits for the run's end.
    pub fn during(&self, follow: impl FnOnce() -> Result<Outcome>) -> Result<Outcome> {
        if self.delay.is_none() && self.repeats.interval.is_none() && !self.repeats.per_thread {
            return follow();
        }
        let (running, ended) = channel::<()>();
        let (outcome, readings) = std::thread::scope(|scope| {
            let watcher = scope.spawn(move || self.watch(&ended));
            let outcome = follow();
            drop(running);
            (outcome, watcher.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        });
        let (outcome, readings, end) = (outcome?, readings?, self.read()?);
        let since = if self.repeats.interval.is_some() { &readings.last } else { &readings.first };
        if end.elapsed_ns > since.elapsed_ns {
            self.show(since, &end, &readings.names);
        }
        let Outcome { elapsed_ns, counts, .. } = between(&readings.first, &end, None);
        Ok(Outcome { elapsed_ns, counts, ..outcome })
    }

    fn watch(&self, ended: &Receiver<()>) -> Result<Readings> {
        let (mut next, mut readings) = (Instant::now(), Readings::default());
        for (_, tid, _) in self.read()?.counts.into_iter().filter(|_| self.repeats.per_thread) {
            if let std::collections::btree_map::Entry::Vacant(name) = readings.names.entry(tid) {
                name.insert(
                    self.device.agent.text(&format!("/proc/{tid}/comm"))?.unwrap_or_default(),
                );
            }
        }
        let mut runs_after = |time: Duration| {
            next += time;
            ended.recv_timeout(next.saturating_duration_since(Instant::now()))
                == Err(RecvTimeoutError::Timeout)
        };
        if let Some(delay) = self.delay {
            runs_after(delay);
            readings.first = self.read()?;
            readings.last = readings.first.clone();
        }
        while self.repeats.interval.is_some_and(&mut runs_after) {
            let now = self.read()?;
            self.show(&readings.last, &now, &readings.names);
            readings.last = now;
        }
        Ok(readings)
    }

    fn read(&self) -> Result<Counts> {
        match self.device.agent.call(Request::Extra(Extra::ReadCounts))?? {
            Answer::Counts(counts) => Ok(counts),
            other => Err(unexpected(&other)),
        }
    }

    fn show(&self, before: &Counts, now: &Counts, names: &BTreeMap<u32, String>) {
        let offset_ns = self.repeats.interval.map(|_| now.elapsed_ns);
        let threads = names.iter().map(|(&tid, name)| Some((name.clone(), tid)));
        for thread in threads.chain((offset_ns.is_some() && names.is_empty()).then_some(None)) {
            let counted = (self.describe)(&between(before, now, thread.as_ref().map(|it| it.1)));
            (self.repeats.show)(CountsOfStretch { offset_ns, thread, counted });
        }
    }
}

/// Of one thread, or of all.
fn between(before: &Counts, now: &Counts, thread: Option<u32>) -> Outcome {
    let sums = |reading: &Counts| {
        let mut sums = Vec::new();
        for (event, _, count) in
            reading.counts.iter().filter(|it| thread.is_none_or(|tid| tid == it.1))
        {
            sums.resize(sums.len().max(usize::from(*event) + 1), [0u64; 3]);
            let own = [count.value, count.enabled_ns, count.running_ns];
            sums[usize::from(*event)]
                .iter_mut()
                .zip(own)
                .for_each(|(sum, own)| *sum = sum.saturating_add(own));
        }
        sums
    };
    let earlier = sums(before).into_iter().chain(std::iter::repeat([0; 3]));
    let counts = sums(now).into_iter().zip(earlier).map(|(now, before)| {
        let [value, enabled_ns, running_ns] =
            [0, 1, 2].map(|it| now[it].saturating_sub(before[it]));
        Count { value, enabled_ns, running_ns }
    });
    Outcome {
        elapsed_ns: now.elapsed_ns.saturating_sub(before.elapsed_ns),
        counts: counts.collect(),
        ..Outcome::default()
    }
}
