//! What a page holds: a profile, the filters that it was exported with, and what was worked out beforehand.

use std::ops::RangeInclusive;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackwire_profile::spans::Span;
use stackwire_profile::{Profile, Role, Sample, ThreadState, Unit};
use stackwire_views::query::filter::Filter;
use stackwire_views::query::moment::Moment;
use stackwire_views::query::selection::{Selection, Series, Weighted};
use stackwire_views::sched::{self, Focus, Weighing};

use crate::columns::{Rows, Tables};
use crate::evidence::Evidence;
use crate::item::Item;
use crate::quotes::{Listings, Quotes};

#[derive(Default, Serialize, Deserialize)]
pub struct Contents {
    /// Only what the queries read of it is packed.
    #[serde(skip)]
    pub profile: Profile,
    pub window: [u64; 2],
    pub limits: Limits,
    pub deadlines: Vec<(String, u64)>,
    pub all_frames: bool,
    /// Whether each thread is the job's. None if all are.
    pub job: Option<Vec<bool>>,
    pub measures: Vec<Measure>,
    /// If like samples were summed: within steps of this length. A range then keeps to whole steps.
    pub step_ns: Option<u64>,
    /// For each of the profile's spans, its number among all of the recording's that have its name.
    pub span_numbers: Vec<u32>,
    /// Only the longest spans of the window are here.
    pub lacks_spans: bool,
    /// By the name of spans, the length from which they are late.
    pub late_from: Vec<(u32, u64)>,
    /// It comes before what the engine could work out.
    pub evidence: Vec<(Item, Evidence)>,
    pub first_item: Option<Item>,
    pub listings: Listings,
    pub quotes: Quotes,
    /// The command that made the page, without its window.
    pub command: String,
    /// JSON, for the page alone.
    pub header: String,
}

/// An export's filters, but for its events and its window.
#[derive(Default, Serialize, Deserialize)]
pub struct Limits {
    pub pid: Vec<String>,
    pub thread: Vec<String>,
    pub cpu: Vec<RangeInclusive<u16>>,
    pub module: Vec<String>,
    pub during: Vec<String>,
    /// A moment, and how far the window reaches around it.
    pub at: Option<[u64; 2]>,
}

/// A way to weigh stacks: by an event's samples, or by threads' time.
#[derive(Serialize, Deserialize)]
pub struct Measure {
    pub name: String,
    pub off_cpu: bool,
    pub wall: bool,
    /// Of an event, in the whole window and of every thread.
    pub samples: u64,
}

impl Measure {
    pub fn weighing(&self) -> Weighing {
        Weighing { off_cpu: self.off_cpu, wall: self.wall, critical_path: false }
    }
}

impl Contents {
    /// All but the samples.
    pub fn pack(&mut self) -> Result<Vec<u8>> {
        let tables = Tables::take(&mut self.profile, &std::mem::take(&mut self.span_numbers));
        let packed = postcard::to_allocvec(&(&self, &tables))?;
        self.span_numbers = tables.put_back(&mut self.profile);
        Ok(packed)
    }

    pub fn pack_rows(
        samples: &[Sample],
        waits: &[(ThreadState, Sample)],
        payloads: &[u8],
    ) -> Result<Vec<u8>> {
        let (states, waits): (Vec<_>, Vec<_>) = waits.iter().copied().unzip();
        Ok(postcard::to_allocvec(&(
            Rows::new(samples, payloads),
            Rows::new(&waits, payloads),
            states,
        ))?)
    }

    pub fn unpack(tables: &[u8], rows: &[u8]) -> Result<Self> {
        let (mut contents, tables): (Self, Tables) = postcard::from_bytes(tables)?;
        let (samples, waits, states): (Rows, Rows, Vec<ThreadState>) = postcard::from_bytes(rows)?;
        let profile = &mut contents.profile;
        contents.span_numbers = tables.put_back(profile);
        profile.samples = samples.into_samples(&mut profile.payloads);
        profile.slices.sampled_waits =
            states.into_iter().zip(waits.into_samples(&mut profile.payloads)).collect();
        Ok(contents)
    }

    /// What a command would be given for the same range and thread.
    pub fn filter(&self, range: Option<[u64; 2]>, tid: Option<u32>) -> Filter {
        let Limits { pid, thread, cpu, module, during, at } = &self.limits;
        let at = at.filter(|_| range.is_none());
        let [from, to] = range.unwrap_or(self.window);
        // The heap's end, and readings that come a moment late, belong to a window that has no end.
        let to = (to < self.profile.duration_ns || range.is_some()).then_some(to);
        Filter {
            pid: if tid.is_some() { Vec::new() } else { pid.clone() },
            thread: tid.map_or_else(|| thread.clone(), |tid| vec![tid.to_string()]),
            cpu: cpu.clone(),
            module: module.clone(),
            during: during.clone(),
            from: Some(Moment::Offset(from.min(self.profile.duration_ns))),
            to: to.map(Moment::Offset),
            at: at.map(|it| Moment::Offset(it[0])),
            within: at.map(|it| Duration::from_nanos(it[1])),
            ..Filter::default()
        }
    }

    /// What `report` weighs, where `everyone` is its `--all`.
    pub fn series<'a>(
        &'a self,
        measure: usize,
        filter: &Filter,
        focus: Option<&Focus<'a>>,
        everyone: bool,
    ) -> Result<Series> {
        let empty = |name: &str| Series {
            name: name.into(),
            unit: Unit::Nanoseconds,
            sampled: false,
            samples: Vec::new(),
        };
        let Some(measure) = self.measures.get(measure) else { return Ok(empty("")) };
        let (name, is_by_time) = (&measure.name, measure.weighing().is_by_time());
        if is_by_time && self.step_ns.is_some() {
            let (scope, waits) = (filter.scope(&self.profile)?, &self.profile.slices.sampled_waits);
            let weighted = |&(state, sample)| Weighted {
                sample,
                state: (state != ThreadState::Running).then_some(state),
            };
            let is_kept = |it: &Weighted| {
                scope.window.contains(&it.sample.offset_ns) && scope.keeps_thread(it.sample.thread)
            };
            return Ok(Series {
                samples: waits.iter().map(weighted).filter(is_kept).collect(),
                ..empty(name)
            });
        }
        let filter =
            Filter { event: Vec::from_iter((!is_by_time).then(|| name.clone())), ..filter.clone() };
        let mut selection = sched::weigh(&self.profile, &filter, measure.weighing(), focus)?;
        if self.job.is_some() && !(everyone || is_by_time || filter.picks_threads()) {
            selection.job.clone_from(&self.job);
            selection.keep_the_job();
        }
        Ok(selection.series.into_iter().find(|it| it.name == *name).unwrap_or_else(|| empty(name)))
    }

    /// The measure that shows what the heap holds.
    pub fn held(&self) -> Option<&Measure> {
        let metadata = &self.profile.metadata;
        let name = &metadata.events[usize::from(metadata.event_with(Role::Held)?)].name;
        self.measures.iter().find(|it| it.name == *name)
    }

    /// That measure alone, within a filter. None without it.
    pub fn select_held(&self, filter: Filter) -> Result<Option<Selection<'_>>> {
        let filter = self.held().map(|it| Filter { event: vec![it.name.clone()], ..filter });
        filter.map(|it| Selection::new(&self.profile, &it)).transpose()
    }

    /// Each with its number.
    pub fn spans(&self) -> impl Iterator<Item = (&Span, u64)> {
        self.profile.slices.spans.iter().zip(self.span_numbers.iter().map(|&number| number.into()))
    }

    /// The command that exports this part of the recording.
    pub fn window_command(&self, [from, to]: [u64; 2]) -> String {
        let [from, to] = [from / 1000, to.div_ceil(1000)].map(|it| it as f64 / 1e6);
        format!("{} --from {from} --to {to}", self.command)
    }

    /// The smallest range that holds this one, and that the page has exact figures for.
    pub fn snapped(&self, [from, to]: [u64; 2]) -> [u64; 2] {
        let ([start, end], step) = (self.window, self.step_ns.unwrap_or(1));
        let [from, to] = [from, to].map(|time| time.clamp(start, end.max(start)));
        [(from / step * step).max(start), to.next_multiple_of(step).min(end)]
    }
}
