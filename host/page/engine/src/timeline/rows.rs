//! Which rows a recording has.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::json;
use stackwire_profile::allocations::levels;
use stackwire_profile::schedule::Task;
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, duration};
use stackwire_profile::{LossCause, Profile, Slice};
use stackwire_views::export::gap_in_words;
use stackwire_views::query::filter::{Filter, Scope};
use stackwire_views::query::selection::Owner;
use stackwire_views::sched::{Focus, chains, startup};

use super::{Entry, Group, LaneRows, Look, Row, Timeline};
use crate::contents::Contents;
use crate::evidence::Witness;
use crate::item::{Item, Kind, Lane};

const FIRST_ENTRIES: usize = 8;
/// The keys step through so many moments of the heap.
const HEAP_MOMENTS: u64 = 100;

/// What is known of one thread, or of one kind of interrupt.
#[derive(Default)]
struct Thread {
    name: String,
    is_of_job: bool,
    samples: u64,
    states: Vec<Slice<Item>>,
    /// By depth.
    spans: Vec<Vec<Slice<Item>>>,
    /// The ends of the spans that are open.
    open: Vec<u64>,
}

pub fn row(name: &str, note: String, look: Look, items: Vec<Slice<Item>>) -> Row {
    Row { name: printable(name).into(), note, look, ..Row::default() }.with_items(items)
}

/// A click on its name shows the longest, or the first of moments.
fn counted_row(name: &str, look: Look, items: Vec<Slice<Item>>) -> Row {
    let longest = items.iter().rev().max_by_key(|it| it.length()).map(|it| it.of);
    Row { change: json!({"goTo": longest}), ..row(name, count(items.len() as u64), look, items) }
}

fn states(index: usize, task: &Task, scope: &Scope) -> impl Iterator<Item = Slice<Item>> {
    let intervals = task.intervals.iter().zip(0..).filter(|it| it.0.touches(&scope.window));
    intervals.map(move |(it, number)| it.with(Item(Kind::Interval, index as u32, number)))
}

impl<'a> Timeline<'a> {
    pub fn new(contents: &'a Contents, witness: &Witness<'a>) -> Result<Self> {
        let (rows, groups, lanes, heap) = Default::default();
        let (mut timeline, filter) =
            (Self { rows, groups, lanes, series: None, heap }, contents.filter(None, None));
        let scope = filter.scope(&contents.profile)?;
        let focus = witness.focus.as_ref().map(|it| it.moved(&filter, false)).transpose()?;
        timeline.add_moments(&contents.profile, &scope, focus.as_ref());
        timeline.add_heap(contents, &filter)?;
        focus.inspect(|focus| timeline.add_processes(&contents.profile, &scope, focus));
        timeline.add_spans(contents, &scope);
        timeline.add_threads(contents, &scope);
        timeline.add_tracks(contents, &scope);
        timeline.show_series(contents, 0)?;
        Ok(timeline)
    }

    /// Each row is an entry, with its rank.
    pub(super) fn add_group(
        &mut self,
        title: &'static str,
        first: usize,
        rows: impl Iterator<Item = (Row, usize)>,
    ) {
        let entries =
            rows.map(|(row, rank)| Entry { rows: vec![self.add(row)], rank, lane: None }).collect();
        self.groups.push(Group { title, first, entries });
    }

    fn add(&mut self, row: Row) -> usize {
        self.rows.push(row);
        self.rows.len() - 1
    }

    fn add_moments(&mut self, profile: &Profile, scope: &Scope, focus: Option<&Focus>) {
        let mut all = BTreeMap::<(&str, &str), Vec<_>>::new();
        for (gap, index) in profile.gaps.iter().zip(0..) {
            let slice = Slice {
                from_ns: gap.from_ns,
                to_ns: gap.to_ns.max(gap.from_ns),
                of: Item(Kind::Gap, index, 0),
            };
            let colour = if matches!(gap.cause, LossCause::Evicted | LossCause::Thinned { .. }) {
                "blocked"
            } else {
                "lost"
            };
            all.entry((gap_in_words(gap).0, colour))
                .or_default()
                .extend(slice.touches(&scope.window).then_some(slice));
        }
        for (it, index) in profile.instants.iter().zip(0..).filter(|it| scope.has_moment_of(it.0)) {
            let slice = Slice {
                from_ns: it.offset_ns,
                to_ns: it.offset_ns,
                of: Item(Kind::Instant, index, 0),
            };
            all.entry((it.origin.title, "accent")).or_default().push(slice);
        }
        let rows = all
            .into_iter()
            .map(|((name, colour), items)| counted_row(name, Look::Marks(colour), items));
        let chains = focus
            .into_iter()
            .flat_map(chains::waits)
            .map(|(task, wait, _)| wait.with(Item::of_interval(profile, task, wait)));
        let rows =
            rows.chain([counted_row("Interrupt to thread", Look::Lengths, chains.collect())]);
        self.add_group("", usize::MAX, rows.filter(|row| !row.items.is_empty()).zip(0..));
    }

    fn add_heap(&mut self, contents: &'a Contents, filter: &Filter) -> Result<()> {
        let Some(selection) = contents.select_held(filter.clone())? else { return Ok(()) };
        self.heap = selection.heap.map(|it| it.blocks_by_function()).unwrap_or_default();
        self.heap.sort_by_cached_key(|it| {
            Reverse(levels(it.1.iter().copied()).into_iter().map(|it| it.1).max())
        });
        let [start, end] = contents.window;
        let moments = (1..=HEAP_MOMENTS).map(|it| {
            contents.snapped([0, start + end.saturating_sub(start) / HEAP_MOMENTS * it])[1]
        });
        let moments =
            moments.map(|time| Slice { from_ns: time, to_ns: time, of: Item(Kind::Heap, 0, time) });
        self.add_group(
            "Heap held, by function",
            1,
            [(row("", String::new(), Look::Heap, moments.collect()), 0)].into_iter(),
        );
        Ok(())
    }

    /// Those that `report` lists show first.
    fn add_processes(&mut self, profile: &Profile, scope: &Scope, focus: &Focus) {
        let (Some(history), long) = (profile.history(), startup::lineages(focus, false)) else {
            return;
        };
        let rows = startup::lineages(focus, true).into_iter().filter_map(|lineage| {
            let index = *lineage.last()?;
            let (task, is_long) =
                (&history.tasks[index], long.iter().any(|it| it.last() == Some(&index)));
            let (from, to) = startup::life(task)?;
            let row = row(
                &task.name(),
                format!("{} · {}", task.tid, duration(to - from)),
                Look::States,
                states(index, task, scope).collect(),
            );
            let row = Row {
                indent: lineage.len() - 1,
                change: json!({"goTo": Item(Kind::Process, index as u32, 0)}),
                ..row
            };
            Some((row, (!is_long, Reverse(to - from), index)))
        });
        let rows = Vec::from_iter(rows);
        let mut order = Vec::from_iter(rows.iter().map(|it| it.1));
        order.sort_unstable();
        let ranked =
            rows.into_iter().map(|(row, key)| (row, order.partition_point(|it| *it < key)));
        self.add_group("Start-up", long.len().max(FIRST_ENTRIES), ranked);
    }

    fn add_spans(&mut self, contents: &Contents, scope: &Scope) {
        let mut by_name = BTreeMap::<u32, Vec<_>>::new();
        for (span, number) in contents.spans().filter(|it| scope.keeps_span(it.0)) {
            by_name.entry(span.name).or_default().push(span.with(Item(
                Kind::Span,
                span.name,
                number,
            )));
        }
        let mut by_name = Vec::from_iter(by_name);
        let has_late = |name: u32| contents.late_from.iter().any(|it| it.0 == name);
        by_name.sort_by_cached_key(|(name, all)| {
            Reverse((has_late(*name), all.iter().map(Slice::length).sum::<u64>()))
        });
        let rows = by_name.into_iter().map(|(name, all)| {
            counted_row(&contents.profile.slices.names[name as usize], Look::Lengths, all)
        });
        self.add_group("Spans", FIRST_ENTRIES, rows.zip(0..));
    }

    /// The job's come first, and among those the ones that have spans, and then the busiest.
    fn add_threads(&mut self, contents: &Contents, scope: &Scope) {
        let (profile, mut threads) = (&contents.profile, BTreeMap::<Lane, Thread>::new());
        let mut samples = vec![0; profile.threads.len() + 2];
        let owners = || {
            (0..profile.threads.len() as u32).map(Owner::Thread).chain([Owner::Softirq, Owner::Irq])
        };
        let waits = profile.slices.sampled_waits.iter().map(|it| &it.1);
        for sample in
            profile.samples.iter().chain(waits).filter(|it| scope.window.contains(&it.offset_ns))
        {
            let index = match Owner::of(sample) {
                Owner::Thread(index) => index as usize,
                owner => profile.threads.len() + usize::from(owner == Owner::Irq),
            };
            samples[index] += u64::from(sample.count);
        }
        for (owner, samples) in owners().zip(samples) {
            let (is_kept, is_of_job) = match owner {
                Owner::Thread(it) => (
                    scope.keeps_thread(it)
                        && (profile.threads[it as usize].has_id() || !profile.metadata.sched),
                    contents.job.as_ref().is_none_or(|job| job[it as usize]),
                ),
                _ => (samples > 0, contents.job.is_none()),
            };
            if is_kept {
                let thread = threads.entry(Lane::of(profile, owner)).or_default();
                thread.name = owner.name(profile).into();
                thread.samples += samples;
                thread.is_of_job |= is_of_job;
            }
        }
        for (index, task) in profile.history().into_iter().flat_map(|it| &it.tasks).enumerate() {
            threads
                .entry(Lane::of_tid(task.tid))
                .and_modify(|it| it.states.extend(states(index, task, scope)));
        }
        for (span, number) in contents.spans().filter(|it| scope.keeps_span(it.0)) {
            let Some(thread) = threads.get_mut(&Lane::of(profile, Owner::Thread(span.thread)))
            else {
                continue;
            };
            while thread.open.pop_if(|end| *end <= span.from_ns).is_some() {}
            thread.spans.resize_with(thread.spans.len().max(thread.open.len() + 1), Vec::new);
            thread.spans[thread.open.len()].push(span.with(Item(Kind::Span, span.name, number)));
            thread.open.push(span.to_ns);
        }
        let mut threads = Vec::from_iter(threads);
        threads.retain(|(_, it)| it.samples > 0 || !(it.states.is_empty() && it.spans.is_empty()));
        threads.sort_by_key(|(_, it)| Reverse((it.is_of_job, !it.spans.is_empty(), it.samples)));
        let entries = threads.into_iter().zip(0..).map(|((lane, thread), rank)| {
            let (tid, blank) = (lane.note(), |look, items| row("", String::new(), look, items));
            let label = printable(format!("{} {tid}", thread.name).trim_end()).into();
            let samples = self.add(row(&thread.name, tid, Look::Samples, Vec::new()));
            let states =
                (!thread.states.is_empty()).then(|| self.add(blank(Look::States, thread.states)));
            self.lanes
                .insert(lane, LaneRows { label, is_of_job: thread.is_of_job, samples, states });
            let spans = thread.spans.into_iter().map(|level| self.add(blank(Look::Spans, level)));
            Entry {
                rows: [samples].into_iter().chain(states).chain(spans).collect(),
                rank,
                lane: Some(lane),
            }
        });
        let entries = entries.collect();
        self.groups.push(Group { title: "Threads", first: FIRST_ENTRIES, entries });
    }
}
