//! What each of the user's functions holds, and how that has changed.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_profile::allocations::{Allocation, levels};
use stackwire_profile::{Sample, StackId};

use super::evidence::{self, Block};
use super::growth::{self, Entry, Group, Judge, common_depth};
use super::trend::{LEAST_STEPS, Levels, MOMENTS, Pace, Trend};
use super::{Heap, copies};
use crate::query::frames::function_name;
use crate::query::own_code::own_frames;
use crate::query::selection::Cost;

/// So many of a site's levels are shown.
const STRETCHES: usize = 10;
/// A process's time starts with its first sample, or at the latest after so long.
const LOADING_NS: u64 = 50_000_000;
/// A process is soon gone if another lives so many times as long.
const BRIEF: u64 = 10;
/// One that has lived so long is more than a helper, whatever lives beside it.
const WORKER_NS: u64 = 2_000_000_000;
/// Growing stacks share a site if so many of their innermost functions are the same.
const NAMED_FRAMES: usize = 4;

/// One of the user's functions, with what was allocated in it and in the libraries below it.
/// It has several if only some of its callers grow.
pub struct Site<'a> {
    pub function: Cow<'a, str>,
    /// Those that tell it from the function's other sites, the nearest first.
    pub callers: Vec<Cow<'a, str>>,
    pub held: Cost,
    /// Of the bytes that it holds: those that are in memory, and those of which that is not known.
    pub touched: u64,
    pub unmeasured: u64,
    /// Of the stack that has gained most if it grows, and else of the one that holds most.
    pub sample: Sample,
    pub levels: [u64; STRETCHES],
    pub trend: Trend,
    /// It holds no more than before, but touches more of that. The levels are of what it touches.
    pub grows_by_touch: bool,
    pub is_of_threads: bool,
    /// What of it is no longer held at the end, and why.
    pub gone: Option<(Gone, u64)>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Gone {
    /// The figures are from just before its process freed it and exited.
    FreedAtExit,
    /// It grew in so many processes that are left out. The figures are of the largest, with this pid.
    WithProcesses(usize, u32),
}

/// A row, with whether it is held at the end.
type Verdict<'r> = (&'r Allocation, bool);

/// The user's frames of every stack, with a number for each function.
#[derive(Default)]
struct Chains<'a> {
    names: Vec<Cow<'a, str>>,
    by_stack: FxHashMap<StackId, Vec<(usize, u64)>>,
}

/// What is the same however the rows are judged.
struct Survey<'h, 'a> {
    heap: &'h Heap<'a>,
    chains: Chains<'a>,
    /// By process.
    starts: Vec<u64>,
    waits: Vec<Option<u64>>,
    longest_ns: u64,
}

impl<'a> Heap<'a> {
    /// What grows comes first, and otherwise what takes most memory.
    pub fn sites(&self) -> Vec<Site<'a>> {
        let (survey, ends) = (Survey::new(self), self.ends());
        let with_copies = copies::add_touched(self, &ends);
        let verdicts = |ends| {
            let all = self.verdicts(ends).into_iter().enumerate();
            Vec::from_iter(
                all.map(|(at, (row, is_held))| (with_copies.get(&at).unwrap_or(row), is_held)),
            )
        };
        let (at_end, mut sites, mut listed) = (verdicts(&ends), Vec::new(), FxHashSet::default());
        let teardowns = if self.moment.is_none() { self.teardowns() } else { ends.clone() };
        if teardowns != ends {
            for (site, rows) in survey.sites(&verdicts(&teardowns), &teardowns) {
                let kept = rows.iter().map(|&row| at_end[row]).filter(|it| it.1);
                let kept: u64 = kept.map(|it| it.0.sample.period).sum();
                if site.trend == Trend::Growing && site.held.weight / 2 > kept {
                    let gone = Some((Gone::FreedAtExit, site.held.weight - kept));
                    sites.push(Site { gone, ..site });
                    listed.extend(rows);
                }
            }
        }
        let rest = at_end.iter().enumerate().filter(|it| !listed.contains(&it.0)).map(|it| *it.1);
        sites.extend(survey.sites(&Vec::from_iter(rest), &ends).into_iter().map(|it| it.0));
        let mut of_workers = survey.of_workers_that_are_gone(&ends);
        let growing = Vec::from_iter(sites.iter().filter(|it| it.trend == Trend::Growing));
        of_workers.retain(|it| {
            growing.iter().all(|other| other.sample.user_stack != it.sample.user_stack)
        });
        sites.extend(of_workers);
        sites.sort_by_key(|site| {
            let is_left_out = matches!(site.gone, Some((Gone::WithProcesses(..), _)));
            let class = (site.trend != Trend::Growing, site.trend == Trend::Exited, is_left_out);
            (class, Reverse((site.touched + site.unmeasured, site.held.weight)))
        });
        sites
    }
}

impl<'a> Heap<'a> {
    /// Every block of the chosen processes, held or not, by the function that its site is named after.
    pub fn blocks_by_function(&self) -> Vec<(Cow<'a, str>, Vec<&'a Allocation>)> {
        let Chains { names, by_stack } = Chains::new(self);
        let mut all = Vec::from_iter(names.into_iter().map(|name| (name, Vec::new())));
        for &row in self.rows.iter().filter(|row| self.counts[row.process].is_some()) {
            all[by_stack[&row.sample.user_stack][0].0].1.push(row);
        }
        all.retain(|it| !it.1.is_empty());
        all
    }

    /// The last moment at which a function held its most.
    pub fn peak_of(&self, function: &str) -> u64 {
        let blocks = self.blocks_by_function().into_iter().filter(|it| it.0 == function);
        let levels = levels(blocks.flat_map(|it| it.1));
        levels.into_iter().max_by_key(|level| level.1).map_or(0, |peak| peak.0)
    }
}

impl<'a> Chains<'a> {
    fn new(heap: &Heap<'a>) -> Self {
        let (mut chains, mut numbers) = (Self::default(), FxHashMap::default());
        for Allocation { sample, .. } in &heap.rows {
            chains.by_stack.entry(sample.user_stack).or_insert_with(|| {
                let frames = Vec::from_iter(heap.profile.frames(sample));
                let own = own_frames(&frames).into_iter().map(|index| &frames[index]);
                let mut own =
                    Vec::from_iter(own.map(|it| (function_name(it), it.location.address)));
                if own.is_empty() {
                    own.push((frames.first().map_or("[no stack]".into(), function_name), 0));
                }
                Vec::from_iter(own.into_iter().map(|(name, address)| {
                    let number = numbers.entry(name).or_insert_with_key(|name: &Cow<'a, str>| {
                        chains.names.push(name.clone());
                        chains.names.len() - 1
                    });
                    (*number, address)
                }))
            });
        }
        chains
    }
}

impl<'h, 'a> Survey<'h, 'a> {
    fn new(heap: &'h Heap<'a>) -> Self {
        let (mut starts, mut longest_ns) = (vec![u64::MAX; heap.counts.len()], 0);
        for row in &heap.rows {
            let process = &heap.profile.heap_processes[row.process];
            let start = row.from_ns.min(process.from_ns.saturating_add(LOADING_NS));
            starts[row.process] = start.min(starts[row.process]);
            if heap.counts[row.process] == Some(true) {
                longest_ns = heap.life_ns(process).max(longest_ns);
            }
        }
        Self { heap, chains: Chains::new(heap), starts, waits: heap.waits(&heap.rows), longest_ns }
    }

    /// What grew in processes that are left out, each judged over its own life.
    fn of_workers_that_are_gone(&self, ends: &[u64]) -> Vec<Site<'a>> {
        let (heap, mut by_process) = (self.heap, BTreeMap::<usize, Vec<Verdict>>::new());
        for &row in heap.rows.iter().filter(|row| heap.counts[row.process] == Some(false)) {
            let life_ns = heap.life_ns(&heap.profile.heap_processes[row.process]);
            if heap.moment.is_none() && life_ns >= WORKER_NS.min(self.longest_ns / BRIEF) {
                by_process.entry(row.process).or_default().push((row, row.is_kept));
            }
        }
        let mut by_stack = BTreeMap::<_, Vec<_>>::new();
        for (process, rows) in by_process.into_iter().filter(|it| it.1.len() >= LEAST_STEPS) {
            let sites = self.sites(&rows, ends).into_iter().map(|it| it.0);
            for site in sites.filter(|site| site.trend == Trend::Growing) {
                let chain = &self.chains.by_stack[&site.sample.user_stack];
                by_stack.entry(chain).or_default().push((site, process));
            }
        }
        Vec::from_iter(by_stack.into_values().filter_map(|all| {
            let count = all.len();
            let (site, process) = all.into_iter().max_by_key(|it| it.0.held.weight)?;
            let gone = Gone::WithProcesses(count, heap.profile.heap_processes[process].pid);
            Some(Site { gone: Some((gone, site.held.weight)), ..site })
        }))
    }

    /// Each with the places of its rows.
    fn sites(&self, rows: &[Verdict], ends: &[u64]) -> Vec<(Site<'a>, Vec<usize>)> {
        let mut by_function = BTreeMap::<_, Vec<usize>>::new();
        for (index, (row, _)) in rows.iter().enumerate() {
            let function = self.chains.by_stack[&row.sample.user_stack][0].0;
            by_function.entry(&self.chains.names[function]).or_default().push(index);
        }
        let functions =
            Vec::from_iter(by_function.into_values().map(|own| self.place(rows, &own, ends)));
        let sources = Vec::from_iter(functions.iter().flat_map(|it| growth::sources(&it.0)));
        let sites = functions.iter().flat_map(|(entries, moments, pace)| {
            self.of_function(&Judge { sources: &sources, moments, pace: *pace }, entries, ends)
        });
        sites.collect()
    }

    /// A function is judged over the time of its own processes. What is held at a process's end
    /// counts from there on, since processes end one after another.
    fn place<'r>(
        &'r self,
        rows: &[Verdict<'r>],
        own: &[usize],
        ends: &[u64],
    ) -> (Vec<Entry<'r>>, Levels, Pace) {
        let processes = own.iter().map(|&index| rows[index].0.process);
        let end = |process: usize| ends[process].min(self.heap.profile.duration_ns);
        let first = processes.clone().map(|it| self.starts[it]).min().unwrap_or(0);
        let length = processes.clone().map(end).max().unwrap_or(0).saturating_sub(first);
        let moments: Levels = std::array::from_fn(|index| {
            first + (u128::from(length) * (index as u128 + 1) / MOMENTS as u128) as u64
        });
        let before = |time: u64| moments.partition_point(|&moment| moment < time);
        let worked_ns = processes.map(|it| self.waits[it].unwrap_or(end(it))).max().unwrap_or(0);
        let pace = Pace { last: before(worked_ns).min(MOMENTS - 1), may_double: true };
        let entries = Vec::from_iter(own.iter().map(|&index| {
            let (row, is_held) = rows[index];
            let end = if is_held { MOMENTS } else { before(row.until_ns.min(ends[row.process])) };
            let block = Block {
                moments: before(row.from_ns).min(end)..end,
                bytes: row.sample.period,
                size: row.place.end - row.place.start,
                is_held,
                is_freed: !is_held && !row.is_kept,
            };
            Entry { row, block, chain: &self.chains.by_stack[&row.sample.user_stack], index }
        }));
        (entries, moments, pace)
    }

    fn of_function<'e, 'r>(
        &self,
        judge: &Judge<'_, 'e, 'r>,
        entries: &'e [Entry<'r>],
        ends: &[u64],
    ) -> Vec<(Site<'a>, Vec<usize>)> {
        let functions = |group: &[&Entry]| {
            let held = Vec::from_iter(group.iter().copied().filter(|it| it.block.is_held));
            let common = &held.first()?.chain[..common_depth(&held, |it| it.0)];
            Some(Vec::from_iter(common.iter().take(NAMED_FRAMES).map(|it| it.0)))
        };
        let (growing, rest) = judge.divide(entries.iter().collect());
        let mut groups = BTreeMap::<_, Group>::new();
        for (is_growing, group) in growing.into_iter().map(|it| (true, it)).chain([(false, rest)]) {
            if let Some(functions) = functions(&group) {
                groups.entry((functions, is_growing)).or_default().extend(group);
            }
        }
        let keys = Vec::from_iter(groups.keys());
        let sites = groups.iter().enumerate().filter_map(|(at, ((own, is_growing), group))| {
            // They are sorted, so the most alike are next to each other.
            let others = [at.wrapping_sub(1), at + 1].into_iter().filter_map(|it| keys.get(it));
            let alike = others.map(|it| it.0.iter().zip(own).take_while(|(a, b)| a == b).count());
            let named = alike.max().map_or(0, |same| if same == own.len() { 0 } else { same });
            let callers = own[1..=named].iter().map(|&it| self.chains.names[it].clone()).collect();
            let site = Site { callers, ..self.site(judge, group, *is_growing, ends)? };
            Some((site, group.iter().map(|it| it.index).collect()))
        });
        sites.collect()
    }

    fn site(&self, judge: &Judge, group: &[&Entry], grows: bool, ends: &[u64]) -> Option<Site<'a>> {
        let (mut stacks, mut blocks) = (FxHashMap::default(), FxHashSet::default());
        let (mut weight, mut touched, mut unmeasured) = (0, 0, 0);
        let held = group.iter().filter(|it| it.block.is_held);
        for Entry { row: row @ Allocation { sample, .. }, block, .. } in held.clone() {
            let ([gained, bytes], _) = stacks.entry(sample.user_stack).or_insert(([0; 2], *sample));
            *gained += if grows && block.moments.start >= MOMENTS / 5 { sample.period } else { 0 };
            *bytes += sample.period;
            blocks.insert((row.block, row.process));
            weight += sample.period;
            match row.touched_at(ends[row.process]) {
                Some(bytes) => touched += bytes,
                None => unmeasured += sample.period,
            }
        }
        let by_touch =
            (grows && !judge.holds_more(group)).then(|| judge.touched_levels(group)).flatten();
        let levels = by_touch.unwrap_or_else(|| evidence::levels(group.iter().map(|it| &it.block)));
        let is_gone = |entry: &&Entry| {
            let process = &self.heap.profile.heap_processes[entry.row.process];
            let is_brief = self.heap.life_ns(process) < self.longest_ns / BRIEF;
            process.has_exited && is_brief && self.heap.counts[entry.row.process] == Some(true)
        };
        Some(Site {
            function: self.chains.names[group[0].chain[0].0].clone(),
            callers: Vec::new(),
            held: Cost { samples: blocks.len() as u64, weight },
            touched,
            unmeasured,
            sample: stacks.values().max_by_key(|it| (it.0, it.1.offset_ns))?.1,
            levels: std::array::from_fn(|index| levels[(index + 1) * MOMENTS / STRETCHES - 1]),
            trend: match grows {
                _ if self.heap.moment.is_none() && group.iter().all(is_gone) => Trend::Exited,
                true => Trend::Growing,
                false => Trend::without_growth(&levels),
            },
            grows_by_touch: by_touch.is_some(),
            is_of_threads: held.clone().all(|it| it.row.is_thread_stack),
            gone: None,
        })
    }
}
