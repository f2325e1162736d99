//! Reading from an index what a question needs. Each function gives None if the index is damaged.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};

use rayon::prelude::*;
use rustc_hash::FxHashSet;
use stackwire_profile::recording::PagePlace;
use stackwire_profile::schedule::{Bridge, MARGIN_PAGES, Pier};
use stackwire_profile::{Detail, Need, Profile, Rows, Sample, Stretch};

use super::sums::Sums;
use super::{Directory, Index, page};
use crate::{Asking, Opened};

/// Fewer pages are not worth a thread.
const PAGES_OF_A_THREAD: usize = 16;
const PAGES_OF_A_PART: usize = 64;

impl Index {
    /// Windows that follow each other and cover all time, each with few enough samples to hold at once.
    pub fn parts(&self) -> Option<Vec<RangeInclusive<u64>>> {
        let directory: Directory = page::read(&self.pages, &self.summary)?;
        let starts = directory.rows.iter().step_by(PAGES_OF_A_PART).skip(1).map(|it| *it.0.start());
        let starts = Vec::from_iter(BTreeSet::from_iter(starts.chain([0])));
        let ends = starts[1..].iter().map(|next| next - 1).chain([u64::MAX]);
        Some(starts.iter().zip(ends).map(|(&start, end)| start..=end).collect())
    }

    pub fn read(self, need: Asking) -> Option<Opened> {
        let (directory, mut opened): (Directory, Opened) = page::read(&self.pages, &self.summary)?;
        let profile = &mut opened.profile;
        profile.stacks = directory.stacks.with_only_modules();
        profile.excerpt = Some(directory.excerpt.clone());
        is_sound(profile).then_some(())?;
        let Need { window, detail } = need(profile);
        let is_of_all = *window.start() == 0 && *window.end() >= profile.duration_ns;
        let touches = |(times, _): &(RangeInclusive<u64>, _)| overlaps(times, &window);
        let all = &directory.rows;
        // A window between two pages still lies within runs and waits.
        let next = || all.iter().take_while(|it| it.0.end() < window.start()).count();
        let first = all.iter().position(touches).unwrap_or_else(next);
        let numbers = first..all.iter().rposition(touches).map_or(first, |last| last + 1);
        let mut rows = match detail {
            Detail::Totals => Rows::default(),
            Detail::Sums { parts: 1, by_cpu: false } if is_of_all => {
                self.join(directory.sums.iter(), profile)?
            }
            Detail::Sums { parts, by_cpu } => {
                let window = *window.start()..=profile.duration_ns.min(*window.end());
                let edges = Vec::from_iter((1..parts).map(|part| Need::edge(&window, part, parts)));
                self.sum(&all[numbers], profile, window, (&edges, by_cpu))?
            }
            Detail::Steps(step) => {
                let multiples =
                    window.start().div_ceil(step)..=profile.duration_ns.min(*window.end()) / step;
                let edges = Vec::from_iter(multiples.flat_map(|it| [it * step, it * step + 1]));
                self.sum(&all[numbers], profile, window, (&edges, true))?
            }
            Detail::Each if is_of_all => {
                profile.excerpt = None;
                self.join(all.iter().map(|it| &it.1), profile)?
            }
            Detail::Each => {
                let (rows, stretch) = self.stretch(&directory, numbers, profile)?;
                profile.excerpt.as_mut()?.stretch = Some(stretch);
                rows
            }
        };
        profile.swap_rows(&mut rows);
        profile.sort_samples();
        directory.stacks.read(&self.pages, profile)?;
        Some(Opened { index: Some(self), ..opened })
    }

    fn rows(&self, place: &PagePlace, profile: &Profile) -> Option<Rows> {
        let rows = page::from_steps(page::read(&self.pages, place)?)?;
        rows.samples.iter().all(|sample| fits(profile, sample)).then_some(rows)
    }

    fn join<'a>(
        &self,
        places: impl Iterator<Item = &'a PagePlace>,
        profile: &Profile,
    ) -> Option<Rows> {
        let mut all = Rows::default();
        for some in Vec::from_iter(places).chunks(PAGES_OF_A_THREAD * 8) {
            let read = |place: &&PagePlace| self.rows(place, profile);
            let pages: Option<Vec<_>> = match some.len() > PAGES_OF_A_THREAD {
                true => some.par_iter().map(read).collect(),
                false => some.iter().map(read).collect(),
            };
            pages?.into_iter().for_each(|rows| all.append(rows));
        }
        Some(all)
    }

    fn sum(
        &self,
        pages: &[(RangeInclusive<u64>, PagePlace)],
        profile: &Profile,
        window: RangeInclusive<u64>,
        (edges, by_cpu): (&[u64], bool),
    ) -> Option<Rows> {
        let sum = |pages: &[(_, PagePlace)]| {
            let mut sums = Sums::default();
            for (_, place) in pages {
                let samples = self.rows(place, profile)?.samples;
                for sample in samples.iter().filter(|it| window.contains(&it.offset_ns)) {
                    let part = edges.partition_point(|&edge| edge <= sample.offset_ns) as u32;
                    sums.weigh(
                        profile,
                        sample,
                        part << 16 | u32::from(if by_cpu { sample.cpu } else { 0 }),
                    );
                }
            }
            Some(sums)
        };
        let sums = match pages.len() > PAGES_OF_A_THREAD {
            true => {
                let shares = pages.par_chunks(pages.len().div_ceil(rayon::current_num_threads()));
                shares
                    .map(sum)
                    .try_reduce(Sums::default, |first, next| Some(first.followed_by(next)))
            }
            false => sum(pages),
        };
        Some(Rows { samples: sums?.samples, ..Rows::default() })
    }

    /// Those pages, their neighbours, and the ends of the runs and waits that reach beyond these.
    fn stretch(
        &self,
        directory: &Directory,
        numbers: Range<usize>,
        profile: &Profile,
    ) -> Option<(Rows, Stretch)> {
        let (all, margin) = (&directory.rows, MARGIN_PAGES as usize);
        let margin = if directory.bridges.is_empty() { 0 } else { margin };
        let read = numbers.start.saturating_sub(margin)..all.len().min(numbers.end + margin);
        let (start, end) = (numbers.start as u32, numbers.end.saturating_sub(1) as u32);
        let wanted = start.min(end)..=start.max(end);
        let (mut piers, mut bridged) = (BTreeMap::<_, Pier>::new(), FxHashSet::default());
        for (_, place) in directory.bridges.iter().filter(|it| overlaps(&it.0, &wanted)) {
            let bridges: Vec<Bridge> = page::read(&self.pages, place)?;
            for bridge in
                bridges.into_iter().filter(|it| overlaps(&(it.first_page..=it.last_page), &wanted))
            {
                bridged.insert(bridge.tid);
                piers.extend(bridge.piers.into_iter().map(|pier| (pier.place, pier)));
            }
        }
        let add = |rows: &mut Rows, (_, pier): (_, &Pier)| {
            let Pier { sample, payload, call, .. } = pier;
            (fits(profile, sample) && payload.len() == usize::from(sample.payload_len))
                .then_some(())?;
            rows.push(*sample, payload);
            call.inspect(|&call| {
                rows.push_call(profile.thread(sample).tid, sample.offset_ns, call)
            });
            Some(())
        };
        let mut rows = Rows::default();
        piers.range(..(read.start as u32, 0)).try_for_each(|pier| add(&mut rows, pier))?;
        rows.append(self.join(all[read.clone()].iter().map(|it| &it.1), profile)?);
        piers.range((read.end as u32, 0)..).try_for_each(|pier| add(&mut rows, pier))?;
        let from = all[..read.start].last().map_or(0, |before| before.0.end().saturating_add(1));
        let to = all.get(read.end).map_or(u64::MAX, |after| after.0.start().saturating_sub(1));
        Some((rows, Stretch { whole: from..=to, bridged }))
    }
}

fn overlaps<T: Ord>(one: &RangeInclusive<T>, other: &RangeInclusive<T>) -> bool {
    one.start() <= other.end() && other.start() <= one.end()
}

fn fits(profile: &Profile, sample: &Sample) -> bool {
    (sample.thread as usize) < profile.threads.len()
        && usize::from(sample.event) < profile.metadata.events.len()
}

/// Whether the rows of its tables refer only to rows that there are.
fn is_sound(profile: &mut Profile) -> bool {
    let samples = Vec::from_iter(profile.all_samples_mut().map(|sample| {
        (sample.payload_start, sample.payload_len) = (0, 0);
        *sample
    }));
    let Profile { threads, slices, instants, allocations, heap_processes, excerpt, .. } = &*profile;
    let mut of_others =
        slices.spans.iter().map(|it| it.thread).chain(instants.iter().filter_map(|it| it.thread));
    samples.iter().chain(profile.totals()).all(|sample| fits(profile, sample))
        && profile
            .xruns
            .iter()
            .all(|it| (it.thread as usize) < threads.len() && it.since_ns <= it.offset_ns)
        && of_others.all(|thread| (thread as usize) < threads.len())
        && slices
            .spans
            .iter()
            .all(|it| (it.name as usize) < slices.names.len() && it.from_ns <= it.to_ns)
        && allocations.iter().all(|it| it.process < heap_processes.len())
        && excerpt.iter().all(|it| [0, threads.len()].contains(&it.threads_of_job.len()))
}
