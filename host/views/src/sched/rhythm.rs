//! The place where a thread rests in each of its rounds, and so how long its rounds take.

use rustc_hash::FxHashMap;
use stackwire_profile::schedule::{Interval, Task};
use stackwire_profile::{StackId, ThreadState};

use super::Focus;
use super::explain::own_stack;
use super::totals::ORDINARY;
use crate::query::own_code::own_frames;

/// A round's length says something only after so many.
const STEADY_ROUNDS: usize = 8;

pub struct Rhythm<'a> {
    /// Its waits in the place where it waits longest in all, of those that it keeps coming to.
    pub rests: Vec<&'a Interval>,
    /// Its other blocks that are not for a lock.
    pub blocks: Vec<&'a Interval>,
}

pub fn is_real_time(priority: i32) -> bool {
    priority < ORDINARY
}

impl<'a> Rhythm<'a> {
    pub fn of(focus: &Focus<'a>, task: &'a Task) -> Self {
        let (profile, mut known) = (focus.profile, FxHashMap::default());
        // One call of a library's can wait in several ways, so a place ends at the user's own code.
        let mut place = |wait| {
            let stack = own_stack(profile, task, wait).map_or(StackId::EMPTY, |it| it.user);
            *known.entry(stack).or_insert_with(|| {
                let outward =
                    std::iter::successors(Some(stack), |&it| Some(profile.stacks.pop(it)?.0));
                let frames = Vec::from_iter(profile.stacks.frames(stack));
                let own = own_frames(&frames).first().map(|&index| frames[index].location);
                let is_own = |&it: &StackId| {
                    profile.stacks.pop(it).map(|it| profile.stacks.location(it.1)) == own
                };
                { outward }.find(is_own).filter(|_| own.is_some()).unwrap_or(stack)
            })
        };
        let blocks = task.intervals.iter().filter(|it| it.state == ThreadState::Blocked);
        let blocks = blocks.filter(|it| focus.verdicts().is_for_lock(task, it) != Some(true));
        let (blocks, mut totals) = (
            Vec::from_iter(blocks.map(|it| (place(it), it))),
            FxHashMap::<_, (usize, u64)>::default(),
        );
        for (place, wait) in &blocks {
            let (count, time) = totals.entry(*place).or_default();
            (*count, *time) = (*count + 1, *time + wait.length());
        }
        let most = totals.values().map(|it| it.0).max().unwrap_or(0);
        let home = totals
            .into_iter()
            .filter(|it| 4 * it.1.0 >= most)
            .max_by_key(|it| (it.1.1, it.0.0))
            .map(|it| it.0);
        let (rests, blocks): (Vec<_>, Vec<_>) =
            blocks.into_iter().partition(|it| Some(it.0) == home);
        let [rests, blocks] = [rests, blocks].map(|all| all.into_iter().map(|it| it.1).collect());
        Self { rests, blocks }
    }

    /// The usual time from the end of one rest to the end of the next, if most rounds are alike.
    pub fn period(&self) -> Option<u64> {
        let mut rounds =
            Vec::from_iter(self.rests.windows(2).map(|pair| pair[1].to_ns - pair[0].to_ns));
        rounds.sort_unstable();
        let quartile = |which| rounds[rounds.len() * which / 4];
        (rounds.len() >= STEADY_ROUNDS && quartile(3) / 2 <= quartile(1)).then(|| quartile(2))
    }
}
