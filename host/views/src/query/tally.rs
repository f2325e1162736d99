//! Self and total cost by any trait of samples and their frames, such as the thread or the line.

use std::hash::Hash;
use std::ops::Range;

use rustc_hash::FxHashMap;
use stackwire_profile::{Frame, LocationId, Profile};

use crate::query::numbering::Numbering;
use crate::query::selection::{Cost, Series, Weighted};
use crate::query::tree::path_key;

#[derive(Clone, Copy, Debug, Default)]
pub struct Costs {
    pub own: Cost,
    /// A sample counts once, however many of its frames share the trait.
    pub total: Cost,
}

/// One sample for each path and CPU, with the cost of all that share them.
pub fn distinct(samples: &[Weighted]) -> Vec<(&Weighted, Cost)> {
    let (mut keys, mut paths) = (Numbering::default(), Vec::new());
    for weighted in samples {
        let number = keys.number((path_key(weighted), weighted.sample.cpu));
        if number == paths.len() {
            paths.push((weighted, Cost::default()));
        }
        paths[number].1 += weighted.cost();
    }
    paths
}

/// `counted` is given the traits of a stack's frames, leaf first, and says which of them count.
/// A sample without frames has no frame's trait.
pub fn tally<'a, S: Copy + Eq + Hash, F: Clone + Eq + Hash>(
    profile: &'a Profile,
    series: &Series,
    of_sample: impl Fn(&Weighted) -> S,
    of_frame: impl Fn(Frame<'a>) -> F,
    counted: impl Fn(&[&F]) -> Range<usize>,
) -> Vec<(S, Option<F>, Costs)> {
    let (stacks, mut traits) = (&profile.stacks, Numbering::default());
    let mut at_location = FxHashMap::<LocationId, Vec<usize>>::default();
    // With each, the last path that was added to its total.
    let mut costs = FxHashMap::<(S, Option<usize>), (Costs, Option<usize>)>::default();
    for (path, (weighted, cost)) in distinct(&series.samples).into_iter().enumerate() {
        let (mut frames, mut leaf) = (Vec::new(), 0);
        for stack in [weighted.sample.kernel_stack, weighted.sample.user_stack] {
            // A thread that waits is charged to its own code, not the scheduler's.
            if weighted.state.is_some() && stacks.pop(stack).is_some() {
                leaf = frames.len();
            }
            for location in stacks.walk(stack) {
                frames.extend_from_slice(at_location.entry(location).or_insert_with(|| {
                    stacks.frames_at(location).map(|it| traits.number(of_frame(it))).collect()
                }));
            }
        }
        let part = counted(&frames.iter().map(|&frame| &traits.items[frame]).collect::<Vec<_>>());
        for index in part.chain(frames.is_empty().then_some(0)) {
            let key = (of_sample(weighted), frames.get(index).copied());
            let (costs, last_path) = costs.entry(key).or_default();
            if index == leaf {
                costs.own += cost;
            }
            if last_path.replace(path) != Some(path) {
                costs.total += cost;
            }
        }
    }
    let with_trait = |frame: Option<usize>| frame.map(|frame| traits.items[frame].clone());
    costs
        .into_iter()
        .map(|((sample, frame), (costs, _))| (sample, with_trait(frame), costs))
        .collect()
}
