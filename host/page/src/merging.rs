//! Makes more samples alike, so that their sums are fewer.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_engine::contents::Contents;
use stackwire_engine::item::Lane;
use stackwire_profile::units::count;
use stackwire_profile::{LocationId, Thread, Via};

/// Of more than twice as many threads, only so many stay apart.
const BUSIEST_THREADS: usize = 50;

/// For each location, the first that the page cannot tell from it: they have the same lines, and no instructions.
pub fn stand_ins(contents: &Contents) -> Vec<LocationId> {
    let (stacks, mut firsts) = (&contents.profile.stacks, FxHashMap::default());
    Vec::from_iter(stacks.locations().iter().zip((0..).map(LocationId)).map(|(it, id)| {
        let address = it.inside();
        let is_listed = contents
            .listings
            .functions
            .iter()
            .any(|listed| listed.holds(stacks.module(it.module), address));
        *firsts
            .entry((
                it.module,
                stacks.symbols(id),
                it.via == Via::Deduced,
                is_listed.then_some(address),
            ))
            .or_insert(id)
    }))
}

/// A build or a script starts thousands of processes that run the same code. Those of one name become one.
pub fn merge_threads(contents: &mut Contents) -> Option<String> {
    let Contents { profile, job, limits, .. } = contents;
    let mut samples = FxHashMap::<u32, u64>::default();
    profile
        .samples
        .iter()
        .for_each(|it| *samples.entry(profile.thread(it).tid).or_default() += u64::from(it.count));
    profile
        .slices
        .spans
        .iter()
        .for_each(|it| _ = samples.insert(profile.threads[it.thread as usize].tid, u64::MAX));
    let mut tids = Vec::from_iter(samples);
    (tids.len() > 2 * BUSIEST_THREADS && limits.pid.is_empty() && limits.thread.is_empty())
        .then_some(())?;
    tids.sort_unstable_by_key(|&(tid, samples)| (Reverse(samples), tid));
    let (merged, mut crowds) =
        (FxHashSet::from_iter(tids[BUSIEST_THREADS..].iter().map(|it| it.0)), FxHashMap::default());
    let places = Vec::from_iter((0..profile.threads.len()).map(|index| {
        let (thread, is_of_job) =
            (profile.threads[index].clone(), job.as_ref().map(|job| job[index]));
        if !merged.contains(&thread.tid) {
            return index as u32;
        }
        let tid = Lane::FIRST_CROWD + crowds.len() as u32;
        *crowds.entry((thread.comm.clone(), is_of_job)).or_insert_with(|| {
            job.iter_mut().for_each(|job| job.extend(is_of_job));
            profile.threads.push(Thread { tid, ..thread });
            profile.threads.len() as u32 - 1
        })
    }));
    let waits = profile.slices.sampled_waits.iter_mut().map(|it| &mut it.1);
    profile.samples.iter_mut().chain(waits).for_each(|it| it.thread = places[it.thread as usize]);
    Some(format!(
        "Of {} threads, all but the {BUSIEST_THREADS} busiest share a row by name.",
        count(tids.len() as u64)
    ))
}
