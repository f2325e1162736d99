//! The timeline. Each row is a list of things in time, so that all are drawn, picked and stepped through alike.

mod folding;
mod paint;
mod picking;
mod rows;
mod strip;
mod telling;
mod tracks;

use std::borrow::Cow;

use anyhow::Result;
use rustc_hash::FxHashMap;
use serde_json::Value;
use stackwire_profile::Slice;
use stackwire_profile::allocations::Allocation;
use stackwire_views::query::selection::Series;

use crate::contents::Contents;
use crate::item::{Item, Kind, Lane};

pub struct Timeline<'a> {
    rows: Vec<Row>,
    groups: Vec<Group>,
    lanes: FxHashMap<Lane, LaneRows>,
    /// The measure that the rows of samples show, with its samples in the whole window.
    series: Option<(usize, Series)>,
    /// The heap's functions, the one that ever holds most first.
    heap: Vec<(Cow<'a, str>, Vec<&'a Allocation>)>,
}

#[derive(Default)]
struct Row {
    name: String,
    note: String,
    indent: usize,
    look: Look,
    /// What a click on its name does to the view.
    change: Value,
    /// In the order of their beginnings.
    items: Vec<Slice<Item>>,
    longest_ns: u64,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Look {
    /// A bar is as tall as it is long.
    #[default]
    Lengths,
    /// Bars of one colour.
    Marks(&'static str),
    Samples,
    States,
    /// One level of nested spans.
    Spans,
    Track(usize),
    Heap,
}

/// Rows of one kind. Where they are many, only the `first` entries by rank show until more are asked for.
struct Group {
    title: &'static str,
    first: usize,
    /// In the order in which they are drawn.
    entries: Vec<Entry>,
}

struct Entry {
    rows: Vec<usize>,
    rank: usize,
    lane: Option<Lane>,
}

struct LaneRows {
    label: String,
    is_of_job: bool,
    samples: usize,
    states: Option<usize>,
}

impl Row {
    fn with_items(mut self, mut items: Vec<Slice<Item>>) -> Self {
        if !items.is_sorted_by_key(|it| it.from_ns) {
            items.sort_by_key(|it| it.from_ns);
        }
        self.longest_ns = items.iter().map(Slice::length).max().unwrap_or(0);
        Self { items, ..self }
    }

    /// Those that touch a window.
    fn between(&self, from: u64, to: u64) -> impl Iterator<Item = &Slice<Item>> + Clone {
        let later =
            &self.items[self.items.partition_point(|it| it.from_ns + self.longest_ns < from)..];
        later[..later.partition_point(|it| it.from_ns <= to)]
            .iter()
            .filter(move |it| it.to_ns >= from)
    }
}

impl Timeline<'_> {
    /// None unless the recording has that thread.
    pub fn label(&self, lane: Lane) -> Option<&str> {
        Some(&self.lanes.get(&lane)?.label)
    }

    pub fn is_of_job(&self, lane: Lane) -> bool {
        self.lanes.get(&lane).is_none_or(|it| it.is_of_job)
    }

    pub fn show_series(&mut self, contents: &Contents, mut index: usize) -> Result<()> {
        let measures = &contents.measures;
        // The threads' states show their waits already.
        if contents.profile.history().is_some()
            && measures.get(index).is_some_and(|it| it.weighing().is_by_time())
        {
            index = measures
                .iter()
                .position(|it| !it.weighing().is_by_time())
                .unwrap_or(measures.len());
        }
        if self.series.as_ref().is_some_and(|it| it.0 == index) {
            return Ok(());
        }
        let series = contents.series(index, &contents.filter(None, None), None, true)?;
        let mut items = FxHashMap::<Lane, Vec<_>>::default();
        for (it, number) in series.samples.iter().zip(0..) {
            let (time, of) = (it.sample.offset_ns, Item(Kind::Sample, index as u32, number));
            let [from_ns, to_ns] = match contents.step_ns {
                Some(_) => contents.snapped([time, time + 1]),
                None => [time, if series.sampled { time } else { time + it.sample.period }],
            };
            items.entry(Lane::of(&contents.profile, it.owner())).or_default().push(Slice {
                from_ns,
                to_ns,
                of,
            });
        }
        for (lane, rows) in &self.lanes {
            let row = &mut self.rows[rows.samples];
            *row = std::mem::take(row).with_items(items.remove(lane).unwrap_or_default());
        }
        self.series = Some((index, series));
        Ok(())
    }
}
