//! Room for islands: straight runs of Thumb code that nothing enters but from their start.
//!
//! If a run begins with an aligned 4-byte instruction, one store can turn that into a branch to a copy of
//! the run. The rest of the run is then free. Any other run takes an island first, and gives back more.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use rustc_hash::FxHashSet;
use stackwire_protocol::patches::{Form, Stage, TAIL};

use super::cancellation::Cancellation;
use super::cases::hidden_targets;
use super::functions::can_move;
use super::references::References;
use crate::probing::Flow;
use crate::probing::graph::{Graph, Node};
use crate::probing::text::Text;

/// A longer run's stub could not reach its pool.
const MAX_RUN: u64 = 64;
const SPARE_ISLANDS: usize = 8;
const SMALLEST_PAGE: u64 = 4096;

struct Run {
    /// Where each of its instructions ends.
    ends: Vec<u64>,
    is_in_loop: bool,
    holds_long_branch: bool,
}

/// What is known of a file's runs. Functions are looked at when an island is first needed near them.
pub(super) struct Land<'a> {
    text: &'a Text<'a>,
    references: &'a References,
    cancellation: &'a Cancellation,
    starts: Vec<u64>,
    surveyed: FxHashSet<u64>,
    runs: BTreeMap<u64, Run>,
}

/// The islands of one plan.
#[derive(Default)]
pub(super) struct Islands {
    is_thrifty: bool,
    /// By the instruction that they serve, each with the stage at which it can be written.
    pub places: BTreeMap<u64, (u64, Stage)>,
    /// From each run's start to where its copy leads back.
    pub evicted: BTreeMap<u64, u64>,
    /// Each with the start of its run, unless it lies behind the file's code.
    free: BTreeMap<u64, Option<u64>>,
}

pub(super) fn holds_long_branch(text: &Text, at: u64) -> bool {
    at.is_multiple_of(4) && text.view(at).u16(at) >= Some(0xe800)
}

fn reach_of(at: u64) -> Range<u64> {
    at.saturating_sub(Form::ShortThumb.reach())..at + Form::ShortThumb.reach()
}

impl Islands {
    /// It also evicts runs that need an island themselves, and starts with some behind the code's `end`.
    pub fn thrifty(end: u64) -> Self {
        let slots = (end.next_multiple_of(4)..).step_by(4).take(SPARE_ISLANDS);
        let slots = slots.filter(|slot| slot + 4 + TAIL <= end.next_multiple_of(SMALLEST_PAGE));
        Self { is_thrifty: true, free: slots.map(|slot| (slot, None)).collect(), ..Self::default() }
    }

    fn is_later(&self, run: Option<u64>) -> bool {
        run.is_some_and(|start| self.places.contains_key(&start))
    }

    pub fn stage_of_eviction(&self, start: u64) -> Stage {
        if self.is_later(Some(start)) { Stage::LaterEviction } else { Stage::Eviction }
    }

    fn open(&mut self, start: u64, room: Range<u64>) {
        self.evicted.insert(start, room.start);
        self.free.extend((room.start..room.end - 3).step_by(4).map(|slot| (slot, Some(start))));
    }

    fn take(&mut self, slot: u64, site: u64, runs: &BTreeMap<u64, Run>) -> Option<()> {
        let run = self.free.remove(&slot)?;
        if let Some(start) = run {
            let end = runs[&start].ends.iter().find(|&&end| end >= slot + 4)?;
            self.evicted.entry(start).and_modify(|known| *known = *end.max(known));
        }
        let stage = if self.is_later(run) { Stage::LaterIsland } else { Stage::Island };
        self.places.insert(site, (slot, stage));
        Some(())
    }

    /// What a run has to give, up to the first of its instructions that is spoken for.
    fn room(&self, start: u64, run: &Run, taken: &BTreeSet<u64>) -> Option<Range<u64>> {
        let is_used = |at: u64| {
            taken.contains(&at)
                || self.evicted.range(..=at).next_back().is_some_and(|it| at < *it.1)
                || self.free.range(at.saturating_sub(3)..at + 4).next().is_some()
        };
        let starts = std::iter::once(start).chain(run.ends.iter().copied());
        let end = *starts.zip(&run.ends).take_while(|it| !is_used(it.0)).last()?.1;
        Some(start + if run.holds_long_branch { 4 } else { 2 }..end)
            .filter(|it| it.start + 4 <= end)
    }
}

impl<'a> Land<'a> {
    pub fn new(
        text: &'a Text<'a>,
        references: &'a References,
        cancellation: &'a Cancellation,
    ) -> Self {
        let starts = Vec::from_iter(text.function_starts().into_iter().map(|it| it.0));
        Self {
            text,
            references,
            cancellation,
            starts,
            surveyed: FxHashSet::default(),
            runs: BTreeMap::new(),
        }
    }

    /// Gives `site` an island. Sites must come in rising order, and `taken` has all of them.
    pub fn serve(&mut self, site: u64, taken: &BTreeSet<u64>, islands: &mut Islands) -> Option<()> {
        let reach = reach_of(site);
        let mut near = |islands: &Islands, range: Range<u64>, is_long| {
            self.survey(&range);
            let runs = self.runs.range(range.start..range.end.saturating_sub(4).max(range.start));
            let runs = runs.filter(|it| it.1.holds_long_branch == is_long);
            Vec::from_iter(runs.filter_map(|(&start, run)| {
                Some((run.is_in_loop, start, islands.room(start, run, taken)?))
            }))
        };
        if islands.free.range(reach.clone()).next().is_none() {
            let (_, start, room) =
                near(islands, reach.clone(), true).into_iter().min_by_key(|it| (it.0, it.1))?;
            islands.open(start, room);
        }
        let mut free = islands.free.range(reach.clone());
        let (&slot, &run) = free.clone().find(|it| islands.is_later(*it.1)).or(free.next())?;
        if islands.is_thrifty && !islands.is_later(run) {
            let both = reach.start.max(reach_of(slot).start)..reach.end.min(reach_of(slot).end);
            let largest =
                near(islands, both, false).into_iter().max_by_key(|it| it.2.end - it.2.start);
            if let Some((_, start, room)) = largest.filter(|it| it.2.start + 8 <= it.2.end) {
                islands.take(slot, start, &self.runs)?;
                islands.open(start, room.clone());
                return islands.take(room.start, site, &self.runs);
            }
        }
        islands.take(slot, site, &self.runs)
    }

    fn survey(&mut self, range: &Range<u64>) {
        let first = self.starts.partition_point(|&it| it <= range.start).saturating_sub(1);
        for index in first..self.starts.partition_point(|&it| it < range.end) {
            let start = self.starts[index];
            if self.surveyed.insert(start)
                && self.text.may_be_instruction(start)
                && self.references.confirm(self.text, start)
                && self.text.is_go(start) == Ok(false)
                && let Ok(graph) = Graph::explore(self.text, start, &[], 0)
                && !self.cancellation.is_near(&graph)
                && let Some(cases) = hidden_targets(&graph)
            {
                self.add_runs(&graph, &cases);
            }
        }
    }

    fn add_runs(&mut self, graph: &Graph, cases: &FxHashSet<u64>) {
        let (text, own) = (self.text, graph.extents().swap_remove(0));
        let back = graph.nodes.iter().filter_map(|(&at, node)| match node.instruction.flow {
            Flow::Branch(target) if target <= at => Some(target..=at),
            _ => None,
        });
        let (loops, has_handlers) = (Vec::from_iter(back), text.has_handlers(graph.entry));
        let is_free = |&(&at, node): &(&u64, &Node)| {
            // Landing pads are among the code that no branch leads to.
            !(node.is_swept && has_handlers)
                && node.instruction.atomic.is_none()
                && own.contains(&at)
                && text.may_be_instruction(at)
                && can_move(text, at)
                && !graph.is_inside_atomic(at)
        };
        let free = Vec::from_iter(
            graph.nodes.iter().filter(is_free).map(|(&at, it)| (at, &it.instruction)),
        );
        let lines = free.chunk_by(|&(at, before), &(next, _)| {
            let is_entered = self.references.targets.contains(&next) || cases.contains(&next);
            at + before.size == next && before.goes_on() && before.flow != Flow::Call && !is_entered
        });
        for line in Vec::from_iter(lines) {
            for (index, &(start, _)) in line.iter().enumerate() {
                let near = line[index..].iter().take_while(|it| it.0 < start + MAX_RUN);
                let ends = near.map(|(at, instruction)| at + instruction.size).collect();
                let is_in_loop = loops.iter().any(|it| it.contains(&start));
                self.runs.insert(
                    start,
                    Run { ends, is_in_loop, holds_long_branch: holds_long_branch(text, start) },
                );
            }
        }
    }
}
