//! A profile of a large recording holds only the samples that a question needs.

use std::ops::RangeInclusive;

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::blocking::Call;
use crate::{End, Profile, Sample};

/// What a question needs of the samples.
#[derive(Clone)]
pub struct Need {
    pub window: RangeInclusive<u64>,
    pub detail: Detail,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Detail {
    /// Only [`Profile::totals`].
    Totals,
    /// Like samples may be [counted](Sample::count) as one within each of so many equal parts of the window.
    Sums { parts: u32, by_cpu: bool },
    /// The same within each multiple of this time, of which the window has at most 30,000. One that lies on
    /// a multiple stays apart. Each keeps its CPU.
    Steps(u64),
    /// Each sample, with its time and its payload.
    Each,
}

impl Need {
    pub const TOTALS: Self = Self::of_all(Detail::Totals);
    pub const SUMS: Self = Self::of_all(Detail::Sums { parts: 1, by_cpu: false });
    pub const EACH: Self = Self::of_all(Detail::Each);

    /// Where a part of the window begins.
    pub fn edge(window: &RangeInclusive<u64>, part: u32, parts: u32) -> u64 {
        let length = u128::from(window.end().saturating_sub(*window.start()));
        window.start() + (length * u128::from(part) / u128::from(parts)) as u64
    }

    const fn of_all(detail: Detail) -> Self {
        Self { window: 0..=u64::MAX, detail }
    }
}

/// What is known of the samples that were left out.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Excerpt {
    pub totals: Vec<Sample>,
    /// By thread, whether the scheduler's events show it to be the job's. Empty without them.
    pub threads_of_job: Vec<bool>,
    /// None if the samples are sums.
    #[serde(skip)]
    pub stretch: Option<Stretch>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Stretch {
    /// No sample of this time is missing. The others begin and end runs and waits that reach into it.
    pub whole: RangeInclusive<u64>,
    /// The threads that have such runs and waits.
    pub bridged: FxHashSet<u32>,
}

/// Some samples, with all that belongs to them alone.
#[derive(Default, Serialize, Deserialize)]
pub struct Rows {
    pub samples: Vec<Sample>,
    pub payloads: Vec<u8>,
    pub calls: FxHashMap<u32, Vec<(u64, Call)>>,
}

impl Rows {
    pub fn payload(&self, sample: &Sample) -> &[u8] {
        &self.payloads[sample.payload_start..][..sample.payload_len.into()]
    }

    pub fn push(&mut self, sample: Sample, payload: &[u8]) {
        self.samples.push(Sample { payload_start: self.payloads.len(), ..sample });
        self.payloads.extend_from_slice(payload);
    }

    /// It must be no earlier than the thread's last.
    pub fn push_call(&mut self, tid: u32, offset_ns: u64, call: Call) {
        let earlier = self.calls.entry(tid).or_default();
        if earlier.last().is_none_or(|last| last.1 != call) {
            earlier.push((offset_ns, call));
        }
    }

    pub fn append(&mut self, later: Self) {
        later.samples.iter().for_each(|sample| self.push(*sample, later.payload(sample)));
        for (tid, calls) in later.calls {
            calls.into_iter().for_each(|(offset_ns, call)| self.push_call(tid, offset_ns, call));
        }
    }
}

impl Profile {
    /// They count all of the recording's samples by thread, event, CPU, end, context and the CPU's
    /// clock. Their stacks say nothing.
    pub fn totals(&self) -> &[Sample] {
        self.excerpt.as_ref().map_or(&self.samples, |excerpt| &excerpt.totals)
    }

    pub fn count_samples(&self, counts: impl Fn(&Sample) -> bool) -> u64 {
        self.totals().iter().filter(|it| counts(it)).map(|it| u64::from(it.count)).sum()
    }

    pub fn sample_count(&self) -> u64 {
        self.count_samples(|_| true)
    }

    /// Samples taken in a live user process, of events that carry stacks.
    pub fn user_stacks(&self) -> u64 {
        self.count_samples(|sample| sample.end.has_user_stack())
    }

    pub fn complete_stacks(&self) -> u64 {
        self.count_samples(|sample| sample.end == End::Complete)
    }

    pub fn swap_rows(&mut self, rows: &mut Rows) {
        std::mem::swap(&mut self.samples, &mut rows.samples);
        std::mem::swap(&mut self.payloads, &mut rows.payloads);
        std::mem::swap(&mut self.calls.of_threads, &mut rows.calls);
    }

    /// Those of every table.
    pub fn all_samples_mut(&mut self) -> impl Iterator<Item = &mut Sample> {
        let Self { samples, slices, allocations, crashes, calls, .. } = self;
        let of_crashes = crashes.iter_mut().flat_map(|crash| {
            std::iter::once(&mut crash.sample).chain(&mut crash.before).chain(&mut crash.others)
        });
        samples
            .iter_mut()
            .chain(slices.sampled_waits.iter_mut().map(|wait| &mut wait.1))
            .chain(allocations.iter_mut().map(|allocation| &mut allocation.sample))
            .chain(calls.census.iter_mut().map(|reading| &mut reading.sample))
            .chain(of_crashes)
    }
}
