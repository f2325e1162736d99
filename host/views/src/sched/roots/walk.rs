//! The walk. Each moment of the victim's time is handed on, from a waiter to what it waited for,
//! until it comes to something that waited for nobody. So the paths add up to the time.

use std::rc::Rc;

use rustc_hash::FxHashMap;
use stackwire_profile::schedule::{Interval, Task};
use stackwire_profile::{StackId, ThreadState};

use super::tree::{Above, Step, Tree, Who, identity};
use super::wakers::{Waker, Wakers};
use super::work::Work;
use super::{Doing, Doubt, Ending, Path};
use crate::query::selection::Weighted;
use crate::sched::Focus;
use crate::sched::explain::own_stack;
use crate::sched::locks::{self, Holders};

/// No path has more links. This also bounds how often one moment is handed on.
pub const MOST_LINKS: usize = 128;

/// A stretch of one thread's time that is still to be explained.
#[derive(Clone, Copy)]
pub struct Visit<'a> {
    pub above: Above,
    pub depth: usize,
    pub task: &'a Task,
    pub from: u64,
    pub to: u64,
    pub doubt: Option<Doubt>,
}

/// A thread's latest block at one place.
struct Round<'a> {
    waker: Waker<'a>,
    to: u64,
    /// When the thread asked for what ended it, or 0. It is worked out when it is needed.
    asked: Option<u64>,
}

pub struct Walk<'a, 'f> {
    pub(super) focus: &'f Focus<'a>,
    pub(super) tree: Tree<'a>,
    pending: Vec<Visit<'a>>,
    wakers: Wakers,
    /// By task and beginning, like the next.
    holders: FxHashMap<(usize, u64), Rc<Holders<'a>>>,
    pub(super) throttled: FxHashMap<(usize, u64), bool>,
    pub(super) work: Work<'a>,
    /// If it is wanted: each root's stack, with the time that is owed to it.
    pub(super) weighed: Option<Vec<Weighted>>,
}

impl<'a> Visit<'a> {
    pub fn length(&self) -> u64 {
        self.to - self.from
    }

    /// The part of it between two times, which may be empty.
    pub fn within(self, from: u64, to: u64) -> Self {
        let from = from.clamp(self.from, self.to);
        Self { from, to: to.clamp(from, self.to), ..self }
    }

    /// The same time, one link further.
    pub fn below(self, node: usize, task: &'a Task) -> Self {
        Self { above: Some(node), depth: self.depth + 1, task, ..self }
    }

    fn doubting(self, doubt: Option<Doubt>) -> Self {
        Self { doubt: self.doubt.or(doubt), ..self }
    }
}

impl<'a, 'f> Walk<'a, 'f> {
    pub fn new(focus: &'f Focus<'a>) -> Self {
        let (pending, wakers, holders, throttled, work, weighed) = Default::default();
        let tree = Tree::new(focus.profile);
        Self { focus, tree, pending, wakers, holders, throttled, work, weighed }
    }

    /// Time before the task's birth or after its end is owed to nothing.
    pub fn add(&mut self, task: &'a Task, from: u64, to: u64) {
        let born = task.intervals.first().filter(|_| task.parent.is_some());
        let ended = task.intervals.last().filter(|_| task.has_exited);
        let end = ended.map_or(self.focus.profile.duration_ns, |it| it.to_ns);
        let all = Visit { above: None, depth: 0, task, from, to: to.max(from), doubt: None };
        self.pending.push(all.within(born.map_or(0, |it| it.from_ns), end));
        while let Some(visit) = self.pending.pop() {
            self.visit(visit);
        }
    }

    /// The largest first, without those below `least_ns`.
    pub fn paths(mut self, least_ns: u64) -> Vec<Path<'a>> {
        self.share_out_work();
        self.tree.paths(least_ns)
    }

    pub fn weigh(focus: &'f Focus<'a>) -> Vec<Weighted> {
        let mut walk = Self { weighed: Some(Vec::new()), ..Self::new(focus) };
        for task in focus.tasks() {
            let stretches = focus.scope.stretches(task.tid);
            stretches.into_iter().for_each(|(from, to)| walk.add(task, from, to));
        }
        walk.share_out_work();
        walk.weighed.unwrap_or_default()
    }

    /// It goes backwards, since a thread's last wake-up tells which of the earlier ones mattered.
    fn visit(&mut self, visit: Visit<'a>) {
        let all = &visit.task.intervals;
        let (earlier, later) = all.split_at(all.partition_point(|it| it.from_ns < visit.to));
        let (mut rounds, mut until, mut next) = (FxHashMap::default(), visit.to, later.first());
        for interval in earlier.iter().rev().take_while(|it| it.to_ns > visit.from) {
            self.unseen(visit.within(interval.to_ns, until), next);
            (until, next) = (interval.from_ns, Some(interval));
            let part = visit.within(interval.from_ns, interval.to_ns);
            match interval.state {
                _ if part.length() == 0 => {}
                ThreadState::Running => self.run(part, interval),
                ThreadState::Runnable => self.queue(part, interval),
                ThreadState::Blocked => self.block(part, interval, (visit.from, &mut rounds)),
            }
        }
        self.unseen(visit.within(visit.from, until), next);
    }

    /// Time that has no interval. `next` is the one after it.
    fn unseen(&mut self, visit: Visit<'a>, next: Option<&'a Interval>) {
        if visit.length() == 0 {
            return;
        }
        let (task, profile) = (visit.task, self.focus.profile);
        let is_first = next.zip(task.intervals.first()).is_some_and(|(a, b)| std::ptr::eq(a, b));
        if let Some(parent) = task.parent.filter(|_| is_first) {
            let node = self.link(visit, Doing::Unborn, None);
            return self.hand_on(visit, node, &self.focus.history.tasks[parent]);
        }
        // A thread that is woken was blocked, for as long before as no event is missing.
        let woken = next.filter(|it| it.wakeup.is_some() && !profile.metadata.skips_cpus);
        let known_since = woken.map_or(u64::MAX, |woken| {
            let gaps = profile.gaps.in_events().filter(|gap| gap.from_ns < woken.from_ns);
            let stretch = profile.excerpt.as_ref().and_then(|it| it.stretch.as_ref());
            gaps.map(|gap| gap.to_ns).chain(stretch.map(|it| *it.whole.start())).max().unwrap_or(0)
        });
        let (lost, blocked) = (visit.within(0, known_since), visit.within(known_since, u64::MAX));
        if lost.length() > 0 {
            let node = self.link(lost, Doing::Unknown, None);
            self.end(lost, node, Ending::Gap, None);
        }
        if let Some(woken) = woken.filter(|_| blocked.length() > 0) {
            let waker = self.wakers.of(self.focus, task, woken);
            self.woken(blocked, None, Doing::Blocked, waker);
        }
    }

    fn block(
        &mut self,
        visit: Visit<'a>,
        wait: &'a Interval,
        (since, rounds): (u64, &mut FxHashMap<(StackId, StackId), Round<'a>>),
    ) {
        let (focus, task) = (self.focus, visit.task);
        let waker = self.wakers.of(focus, task, wait);
        if focus.verdicts().is_for_lock(task, wait) == Some(true) {
            return self.lock(visit, wait, waker);
        }
        let place = wait.departure(focus.profile).map(|it| (it.kernel_stack, it.user_stack));
        let place = place.filter(|&it| it != Default::default());
        // An event loop or a worker is woken at one place for many things. It was its last wake-up
        // that let it go on to the victim, so it has waited for that one since it asked for it.
        if let Some(last) = place.and_then(|place| rounds.get_mut(&place))
            && let Some(doubt) = overrules(last.waker, waker)
        {
            let asked = *last.asked.get_or_insert_with(|| match last.waker {
                Waker::Thread(by) => {
                    self.wakers.last_request(focus, task, (by, last.to), since).unwrap_or(0)
                }
                _ => 0,
            });
            if asked <= wait.from_ns {
                return self.woken(visit.doubting(doubt), Some(wait), Doing::Blocked, last.waker);
            }
        }
        if let Some(place) = place {
            let round = Round { waker, to: wait.to_ns, asked: None };
            let kept = rounds.remove(&place).filter(|last| is_same(last.waker, waker));
            rounds.insert(place, kept.unwrap_or(round));
        }
        self.woken(visit, Some(wait), Doing::Blocked, waker);
    }

    /// Each holder answers for the time from the release before its own.
    fn lock(&mut self, visit: Visit<'a>, wait: &'a Interval, waker: Waker<'a>) {
        let holders = self.holders.entry((identity(visit.task), wait.from_ns));
        let holders =
            holders.or_insert_with(|| locks::holders(self.focus, visit.task, wait).into()).clone();
        let visit = visit.doubting(holders.is_shared.then_some(Doubt::Readers));
        let (mut since, all) = (visit.from, &holders.releases);
        for &(holder, released) in &all[all.partition_point(|it| it.1 <= visit.from)..] {
            self.woken(
                visit.within(since, released),
                Some(wait),
                Doing::Locked,
                Waker::Thread(holder),
            );
            since = released;
            if since >= visit.to {
                return;
            }
        }
        let doubt = matches!(waker, Waker::Timer).then_some(Doubt::TimedOut);
        self.woken(visit.within(since, visit.to).doubting(doubt), Some(wait), Doing::Locked, waker);
    }

    fn woken(&mut self, visit: Visit<'a>, wait: Option<&'a Interval>, how: Doing, by: Waker<'a>) {
        if visit.length() == 0 {
            return;
        }
        let is_sleep = matches!(by, Waker::Timer) && how == Doing::Blocked;
        let node = self.link(visit, if is_sleep { Doing::Sleeping } else { how }, wait);
        match by {
            Waker::Thread(task) => self.hand_on(visit, node, task),
            Waker::Timer => self.end(visit, node, Ending::Sleep, wait),
            Waker::Unknown => self.end(visit, node, Ending::Gap, wait),
            Waker::Device(name, doubt) => {
                let node = self.handler(Some(node), name, visit.length());
                self.end(visit.doubting(doubt), node, Ending::Device, wait);
            }
        }
    }

    fn hand_on(&mut self, visit: Visit<'a>, node: usize, task: &'a Task) {
        let is_task = |step: &Step| matches!(step.who, Who::Task(it) if std::ptr::eq(it, task));
        if self.tree.upwards(Some(node)).any(|(step, _)| is_task(step)) {
            self.end(visit, node, Ending::Cycle, None);
        } else if visit.depth + 3 > MOST_LINKS {
            self.end(visit, node, Ending::Limit, None);
        } else {
            self.pending.push(visit.below(node, task));
        }
    }

    pub(super) fn link(
        &mut self,
        visit: Visit<'a>,
        doing: Doing,
        wait: Option<&'a Interval>,
    ) -> usize {
        let stack = wait.and_then(|wait| own_stack(self.focus.profile, visit.task, wait));
        let (who, ns) = (Who::Task(visit.task), visit.length());
        self.tree.add(visit.above, Step { who, doing, stack, interval: wait, ns })
    }

    pub(super) fn handler(&mut self, above: Above, name: &'a str, ns: u64) -> usize {
        let (who, doing) = (Who::Handler(name), Doing::Interrupt);
        self.tree.add(above, Step { who, doing, stack: None, interval: None, ns })
    }

    pub(super) fn end(
        &mut self,
        visit: Visit,
        node: usize,
        ending: Ending,
        wait: Option<&Interval>,
    ) {
        self.tree.end(node, visit.length(), ending, visit.doubt);
        if let Some(weighed) = &mut self.weighed {
            weighed.extend(self.focus.weighed_wait(visit.task, wait, (visit.from, visit.to)));
        }
    }
}

fn is_same(one: Waker, other: Waker) -> bool {
    match (one, other) {
        (Waker::Thread(one), Waker::Thread(other)) => std::ptr::eq(one, other),
        _ => std::mem::discriminant(&one) == std::mem::discriminant(&other),
    }
}

/// Whether a later wake-up makes an earlier one at the same place irrelevant, and with what doubt.
fn overrules(later: Waker, earlier: Waker) -> Option<Option<Doubt>> {
    match (later, earlier) {
        _ if is_same(later, earlier) => None,
        (Waker::Timer | Waker::Unknown, _) | (_, Waker::Unknown) => None,
        (Waker::Thread(_), Waker::Timer) => Some(None),
        _ => Some(Some(Doubt::OtherWakers)),
    }
}
