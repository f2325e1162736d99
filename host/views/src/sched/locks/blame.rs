//! Who held a lock during a wait for it. Each release ends one holder's stretch.

use std::ops::Range;

use rustc_hash::FxHashMap;
use stackwire_profile::recording::inspection::WaitKind;
use stackwire_profile::schedule::{Interval, Task};

use super::verdicts::{self, Block, Object};
use crate::sched::Focus;
use crate::sched::explain::{Stack, own_stack};

/// A release shows only if it wakes a thread.
#[derive(Clone, Copy)]
struct Release {
    time: u64,
    by: usize,
    sample: usize,
}

/// When a wait was over, and what had ended it.
type Arrival = (u64, Option<Release>);

pub struct Stretch<'a> {
    pub holder: &'a Task,
    pub stack: Stack,
    pub time: Range<u64>,
}

/// Of every thread, since one that a filter leaves out can be the holder.
pub struct Handovers {
    /// In time order.
    releases: FxHashMap<Object, Vec<Release>>,
    /// By lock and task.
    arrivals: FxHashMap<(Object, usize), Vec<Arrival>>,
}

fn release(wait: &Interval) -> Option<Release> {
    let wakeup = wait.wakeup?;
    Some(Release { time: wakeup.time, by: wakeup.by?, sample: wakeup.sample })
}

/// Who held the lock during one block.
pub struct Holders<'a> {
    /// Each with the end of its stretch, in time order.
    pub releases: Vec<(&'a Task, u64)>,
    /// Several threads can hold it at once.
    pub is_shared: bool,
}

pub fn holders<'a>(focus: &Focus<'a>, task: &Task, wait: &Interval) -> Holders<'a> {
    let block = focus.verdicts().of(task, wait);
    let stretches = block.map(|it| focus.handovers().during(focus, std::slice::from_ref(wait), it));
    Holders {
        releases: stretches.into_iter().flatten().map(|it| (it.holder, it.time.end)).collect(),
        is_shared: block.is_some_and(|it| it.kind == Some(WaitKind::Rwlock)),
    }
}

impl Handovers {
    pub fn new(focus: &Focus) -> Self {
        let mut all = Self { releases: <_>::default(), arrivals: <_>::default() };
        for (index, task) in focus.history.tasks.iter().enumerate() {
            for parts in verdicts::blocks(task) {
                let Some(block) = focus.verdicts().of(task, &parts[0]) else { continue };
                let arrival = (parts[parts.len() - 1].to_ns, release(&parts[0]));
                all.releases.entry(block.queue).or_default().extend(arrival.1);
                all.arrivals.entry((block.queue, index)).or_default().push(arrival);
            }
        }
        all.releases.values_mut().for_each(|releases| releases.sort_by_key(|it| it.time));
        all
    }

    /// The time in which the lock was on its way to a thread that had been woken is no one's.
    pub fn during<'a>(
        &self,
        focus: &Focus<'a>,
        parts: &[Interval],
        block: Block,
    ) -> Vec<Stretch<'a>> {
        let (Focus { profile, history, .. }, wait) = (focus, &parts[0]);
        let (mut since, mut stretches) = (wait.from_ns, Vec::new());
        for Release { time, by, sample } in self.releases_during(parts, block.queue) {
            let taken = self.arrival(block.queue, by, time).map_or(0, |it| it.0);
            let stack = Stack::of(&profile.samples[sample]);
            let holder = &history.tasks[by];
            stretches.push(Stretch { holder, stack, time: since.max(taken)..time });
            since = time;
        }
        let of_owner = || {
            let holder = &history.tasks[block.owner?];
            let read = Some(wait.reading(profile)?.sample.offset_ns).filter(|&it| it >= since)?;
            let stack = own_stack(profile, holder, holder.between(0, read).last()?)?;
            Some(Stretch { holder, stack, time: since..wait.to_ns })
        };
        stretches.extend(release(wait).is_none().then(of_owner).flatten());
        stretches
    }

    fn releases_during(&self, parts: &[Interval], object: Object) -> Vec<Release> {
        let (from, to) = (parts[0].from_ns, parts[parts.len() - 1].to_ns);
        if let Object::Word(_) = object {
            let all = self.releases.get(&object).map_or(&[][..], Vec::as_slice);
            let later = &all[all.partition_point(|it| it.time <= from)..];
            return later.iter().copied().take_while(|it| it.time <= to).collect();
        }
        // Several locks can share a place, so only those count that passed this one on.
        let before = |last: &Release| {
            self.arrival(object, last.by, last.time)?.1.filter(|it| it.time < last.time)
        };
        let chain = std::iter::successors(release(&parts[0]), before);
        let mut chain = Vec::from_iter(chain.take_while(|it| it.time > from));
        chain.reverse();
        chain
    }

    /// The last by that time.
    fn arrival(&self, object: Object, task: usize, time: u64) -> Option<Arrival> {
        let all = self.arrivals.get(&(object, task))?;
        all[..all.partition_point(|it| it.0 <= time)].last().copied()
    }
}
