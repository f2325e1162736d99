//! What the heap holds at a moment, and which of that keeps growing.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stackwire_profile::allocations::Allocation;
use stackwire_profile::{Profile, Sample, StackId};

use super::filter::{Filter, Scope};
use super::frames::function_name;
use super::own_code::own_frames;
use super::selection::{Cost, Series, Weighted};

/// A site is judged by what it holds at the ends of so many equal stretches.
pub const STRETCHES: usize = 10;

/// The blocks that were allocated in the window, and are still held at its end.
pub(super) fn held(profile: &Profile, filter: &Filter, scope: &Scope, event: u16) -> Vec<Weighted> {
    let (mut scope, (start, mut end)) = (scope.clone(), scope.window.clone().into_inner());
    if filter.at.is_some() {
        // That names a moment, and not a stretch of time.
        end -= filter.within().min(end - start);
        scope.window = 0..=end;
    }
    let is_held = |block: &&Allocation| match end < profile.duration_ns {
        true => block.is_held_at(end),
        false => block.is_kept,
    };
    let samples =
        profile.allocations.iter().filter(is_held).map(|it| Sample { event, ..it.sample });
    samples.filter(|sample| scope.keeps(sample)).map(Weighted::exactly).collect()
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trend {
    Growing,
    StartUp,
    /// It rose in one or two steps later on, or rises and falls.
    Level,
}

impl Trend {
    pub fn name(self) -> &'static str {
        match self {
            Self::Growing => "growing",
            Self::StartUp => "start-up",
            Self::Level => "level",
        }
    }

    fn of(levels: &[u64; STRETCHES]) -> Self {
        let last = levels[STRETCHES - 1];
        // Start-up is the first fifth. A leak then adds its part in each of the other four.
        let rises = |fifth: usize| levels[2 * fifth + 1] > levels[2 * fifth - 1] + last / 25;
        match (1..5).filter(|&fifth| rises(fifth)).count() {
            3.. if rises(4) || rises(3) => Self::Growing,
            _ if levels[1] >= last - last / 10 => Self::StartUp,
            _ => Self::Level,
        }
    }
}

/// One of the user's functions, with what was allocated in it and in the libraries below it.
pub struct Site<'a> {
    pub function: Cow<'a, str>,
    pub held: Cost,
    /// Of the stack that holds most.
    pub sample: Sample,
    pub levels: [u64; STRETCHES],
    pub trend: Trend,
}

/// The one that holds most comes first. `until_ns` is the moment that `live` is of.
pub fn sites<'a>(profile: &'a Profile, live: &Series, until_ns: u64) -> Vec<Site<'a>> {
    let mut names = FxHashMap::<StackId, Cow<str>>::default();
    let mut site_of = |sample: &Sample| {
        let name = names.entry(sample.user_stack).or_insert_with(|| {
            let frames = Vec::from_iter(profile.frames(sample));
            let nearest = frames.get(own_frames(&frames).first().copied().unwrap_or(0));
            nearest.map_or("[no stack]".into(), function_name)
        });
        name.clone()
    };
    let mut held = BTreeMap::<_, FxHashMap<StackId, (Cost, Sample)>>::new();
    for weighted @ Weighted { sample, .. } in &live.samples {
        let stacks = held.entry(site_of(sample)).or_default();
        stacks.entry(sample.user_stack).or_insert((Cost::default(), *sample)).0 += weighted.cost();
    }
    let blocks = &profile.allocations
        [..profile.allocations.partition_point(|it| it.sample.offset_ns <= until_ns)];
    let [first, last] =
        [blocks.first(), blocks.last()].map(|it| it.map_or(0, |it| it.sample.offset_ns));
    let lives_on = blocks.iter().any(|block| block.until_ns == u64::MAX);
    let length = if lives_on { until_ns.max(last) } else { last } - first;
    let mut levels = FxHashMap::<_, [u64; STRETCHES]>::default();
    for block in blocks {
        let levels = levels.entry(site_of(&block.sample)).or_default();
        for (level, stretch) in levels.iter_mut().zip(1..) {
            let moment = first + length / STRETCHES as u64 * stretch + length % STRETCHES as u64;
            let counts =
                block.is_held_at(moment) || block.is_kept && block.sample.offset_ns <= moment;
            *level += if counts { block.sample.period } else { 0 };
        }
    }
    let sites = held.into_iter().filter_map(|(function, stacks)| {
        let levels = *levels.get(&function)?;
        let sample = stacks.values().max_by_key(|it| (it.0.weight, it.1.offset_ns))?.1;
        let held = stacks.values().map(|it| it.0).sum();
        Some(Site { function, held, sample, levels, trend: Trend::of(&levels) })
    });
    let mut sites = Vec::from_iter(sites);
    sites.sort_by_key(|site| Reverse(site.held.weight));
    sites
}

#[cfg(test)]
mod tests {
    use super::Trend;

    #[test]
    fn only_what_rises_all_along_is_growing() {
        assert_eq!(Trend::of(&[0, 1, 2, 3, 4, 5, 6, 7, 8, 9]), Trend::Growing);
        assert_eq!(Trend::of(&[50, 90, 90, 90, 90, 90, 90, 90, 91, 91]), Trend::StartUp);
        assert_eq!(Trend::of(&[0, 0, 0, 0, 0, 90, 90, 90, 90, 90]), Trend::Level);
        assert_eq!(Trend::of(&[10, 40, 70, 90, 88, 91, 90, 89, 90, 90]), Trend::Level);
    }
}
