//! What the heap holds at a moment or at its end, and which of that keeps growing.

mod copies;
mod ends;
mod evidence;
mod growth;
mod sites;
#[cfg(test)]
mod tests;
mod trend;

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_profile::allocations::{Allocation, Process};
use stackwire_profile::{Profile, Sample};

pub use sites::{Gone, Site};
pub use trend::Trend;

use super::filter::{Filter, Scope};
use super::selection::Weighted;

/// The part of a recording's heap that a filter keeps.
pub struct Heap<'a> {
    profile: &'a Profile,
    /// That of what is held.
    event: u16,
    rows: Vec<&'a Allocation>,
    /// The pages that children have of their own in these rows.
    copies: Vec<&'a Allocation>,
    /// None for the end, which is each process's own.
    moment: Option<u64>,
    /// By process. None if the filter leaves it out, and else whether what it holds is counted.
    counts: Vec<Option<bool>>,
}

/// One process's account.
pub struct Account<'a> {
    pub process: &'a Process,
    /// At the moment that was asked for, or else at its end.
    pub held_bytes: u64,
    pub is_counted: bool,
}

/// How many are held at the end.
pub fn live_samples(profile: &Profile, event: u16) -> u64 {
    let filter = Filter::default();
    let heap = filter.scope(profile).map(|scope| Heap::new(profile, &filter, &scope, event));
    heap.map_or(0, |heap| heap.live().len() as u64)
}

/// The rows that a filter keeps and that last some time, each with whether `heap-live` counts it.
pub fn ledger<'a>(profile: &'a Profile, filter: &Filter) -> Vec<(&'a Allocation, bool)> {
    let filter = Filter { event: Vec::new(), ..filter.clone() };
    let event = profile.metadata.event_with(stackwire_profile::Role::Held);
    let Some((event, scope)) = event.zip(filter.scope(profile).ok()) else { return Vec::new() };
    let heap = Heap::new(profile, &filter, &scope, event);
    let mut verdicts = heap.verdicts(&heap.ends()).into_iter().peekable();
    let rows = heap
        .rows
        .iter()
        .map(|&row| (row, verdicts.next_if(|it| std::ptr::eq(it.0, row)).is_some_and(|it| it.1)));
    rows.filter(|(row, is_live)| *is_live || row.from_ns < row.until_ns).collect()
}

impl<'a> Heap<'a> {
    pub(crate) fn new(profile: &'a Profile, filter: &Filter, scope: &Scope, event: u16) -> Self {
        let (mut scope, (start, mut end)) = (scope.clone(), scope.window.clone().into_inner());
        if filter.at.is_some() {
            // That names a moment, and not a stretch of time.
            end -= filter.within().min(end - start);
            scope.window = 0..=end;
        }
        let is_kept = |row: &&Allocation| scope.keeps(&Sample { event, ..row.sample });
        let mut rows = Vec::from_iter(profile.allocations.iter().filter(is_kept));
        // A child that is chosen without its parent shows what it has touched of the parent's.
        let held = rows.iter().filter(|row| row.from_ns < row.until_ns);
        let blocks = FxHashSet::from_iter(held.map(|row| row.block));
        let inherited = profile.inherited_allocations.iter().filter(is_kept);
        let (mut copies, alone): (Vec<_>, _) = inherited.partition(|it| blocks.contains(&it.block));
        copies.retain(|copy| !copy.is_shared);
        rows.extend(alone);
        let threads = profile.threads.iter().zip(0..).filter(|it| scope.keeps_thread(it.1));
        let pids = FxHashSet::from_iter(threads.map(|(thread, _)| thread.pid));
        let moment = (end < profile.duration_ns).then_some(end);
        let counts = profile.heap_processes.iter().map(|process| {
            let is_chosen = !filter.picks_threads() || pids.contains(&process.pid);
            let is_there = |moment| (process.from_ns..process.until_ns).contains(&moment);
            (process.is_of_job && is_chosen).then(|| moment.map_or(!process.has_execed(), is_there))
        });
        let mut heap = Self { profile, event, rows, copies, moment, counts: counts.collect() };
        if moment.is_none() {
            heap.leave_out_the_passing();
        }
        heap
    }

    fn life_ns(&self, process: &Process) -> u64 {
        process.until_ns.min(self.profile.duration_ns).saturating_sub(process.from_ns)
    }

    /// The kernel takes back what a process holds at its exit. That still tells of a program's leaks,
    /// unless the program goes on: in a process that lives over twice as long, or in a new start.
    fn leave_out_the_passing(&mut self) {
        let all = self.profile.heap_processes.iter().enumerate();
        let mut chosen = Vec::from_iter(all.filter(|it| self.counts[it.0].is_some()));
        chosen.sort_by_key(|(_, process)| Reverse(process.until_ns));
        let mut later = FxHashMap::<&str, (u64, u64)>::default();
        for (index, process) in chosen {
            let (longest_ns, last_start) = later.entry(&process.program).or_default();
            let life_ns = self.life_ns(process);
            if process.has_exited && (*longest_ns / 2 > life_ns || *last_start > process.until_ns) {
                self.counts[index] = Some(false);
            }
            *longest_ns = life_ns.max(*longest_ns);
            *last_start = if process.is_forked { 0 } else { process.from_ns }.max(*last_start);
        }
    }

    fn counted_rows(&self) -> impl Iterator<Item = &'a Allocation> {
        self.rows.iter().copied().filter(|row| self.counts[row.process] == Some(true))
    }

    /// By process: when it is judged.
    fn ends(&self) -> Vec<u64> {
        self.profile.heap_processes.iter().map(|it| self.moment.unwrap_or(it.until_ns)).collect()
    }

    fn is_held(&self, row: &Allocation, end: u64) -> bool {
        match end < self.profile.heap_processes[row.process].until_ns {
            true => row.is_held_at(end),
            false => row.is_kept,
        }
    }

    /// Each counted row, with whether it is held at its process's end. Of processes that shared a
    /// block, the one that lived last decides.
    fn verdicts(&self, ends: &[u64]) -> Vec<(&'a Allocation, bool)> {
        let is_last = self.last_holders(self.counted_rows());
        self.counted_rows()
            .map(|row| (row, is_last(row) && self.is_held(row, ends[row.process])))
            .collect()
    }

    /// Tells whether a row's process lived at least as long as any other that has its block in `rows`.
    fn last_holders(
        &self,
        rows: impl Iterator<Item = &'a Allocation>,
    ) -> impl Fn(&Allocation) -> bool {
        let lived_until = |row: &Allocation| {
            self.moment.unwrap_or(self.profile.heap_processes[row.process].until_ns)
        };
        let mut last = vec![0; self.rows.iter().map(|row| row.block + 1).max().unwrap_or(0)];
        rows.for_each(|row| last[row.block] = lived_until(row).max(last[row.block]));
        move |row| lived_until(row) == last[row.block]
    }

    /// By pid: the bytes that the processes which are not counted took with them.
    pub fn left_out(&self) -> BTreeMap<u32, u64> {
        let (is_last, mut bytes) = (self.last_holders(self.rows.iter().copied()), BTreeMap::new());
        for row in self.rows.iter().filter(|row| self.moment.is_none() && row.is_kept) {
            if self.counts[row.process] == Some(false) && is_last(row) {
                *bytes.entry(self.profile.heap_processes[row.process].pid).or_default() +=
                    row.sample.period;
            }
        }
        bytes
    }

    /// One for each allocation that is held, even if a mapping is in pieces by now.
    pub(super) fn live(&self) -> Vec<Weighted> {
        let mut held = Vec::from_iter(self.verdicts(&self.ends()).into_iter().filter(|it| it.1));
        held.sort_by_key(|(row, _)| (row.sample.offset_ns, row.block, row.process));
        let blocks = held.chunk_by(|(a, _), (b, _)| (a.block, a.process) == (b.block, b.process));
        let samples = blocks.map(|pieces| {
            let period = pieces.iter().map(|(row, _)| row.sample.period).sum();
            Sample { event: self.event, period, ..pieces[0].0.sample }
        });
        samples.map(Weighted::exactly).collect()
    }

    /// Of the processes that have allocated or hold something, or that could not be seen.
    pub fn accounts(&self) -> Vec<Account<'a>> {
        let (ends, mut held) = (self.ends(), vec![0u64; self.counts.len()]);
        for row in self.rows.iter().filter(|row| self.is_held(row, ends[row.process])) {
            held[row.process] += row.sample.period;
        }
        let all = self.profile.heap_processes.iter().zip(held).zip(&self.counts);
        let accounts = all.filter_map(|((process, held_bytes), &counts)| {
            let is_counted = counts?;
            let held_bytes = if is_counted || self.moment.is_none() { held_bytes } else { 0 };
            let has_news =
                held_bytes > 0 || process.allocated_bytes > 0 || process.unseen.is_some();
            has_news.then_some(Account { process, held_bytes, is_counted })
        });
        accounts.collect()
    }
}
