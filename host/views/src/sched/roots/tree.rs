//! What a walk has found. Like paths share their nodes, so the result stays small.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;
use stackwire_profile::schedule::{Interval, Task};
use stackwire_profile::{Profile, StackId};

use super::{Doing, Doubt, Ending, Link, Path};
use crate::sched::Stack;

/// A doubt is stated if it concerns one part in so many of a path's time.
const DOUBTED_PART: u64 = 4;

/// Where a walk stands: at a node, or before the first.
pub type Above = Option<usize>;

#[derive(Clone, Copy)]
pub enum Who<'a> {
    Task(&'a Task),
    Handler(&'a str),
}

/// Some time of one thread or handler.
#[derive(Clone, Copy)]
pub struct Step<'a> {
    pub who: Who<'a>,
    pub doing: Doing,
    pub stack: Option<Stack>,
    pub interval: Option<&'a Interval>,
    pub ns: u64,
}

/// What is above, the task or the handler, what it did, and the place.
type Key<'a> = (Above, (usize, &'a str), Doing, usize);

struct Node<'a> {
    above: Above,
    total_ns: u64,
    longest: Step<'a>,
}

#[derive(Default)]
struct Leaf {
    ns: u64,
    doubts: BTreeMap<Doubt, u64>,
}

pub struct Tree<'a> {
    profile: &'a Profile,
    nodes: Vec<Node<'a>>,
    children: FxHashMap<Key<'a>, usize>,
    leaves: BTreeMap<(usize, Ending), Leaf>,
    /// Stacks that pass through the same functions of the user's have one number.
    places: FxHashMap<(StackId, StackId), usize>,
    numbers: FxHashMap<Vec<String>, usize>,
}

/// A tid can have several lives, so a task is known by its address.
pub fn identity(task: &Task) -> usize {
    std::ptr::from_ref(task).addr()
}

impl<'a> Tree<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        let (nodes, children, leaves, places, numbers) = Default::default();
        Self { profile, nodes, children, leaves, places, numbers }
    }

    pub fn add(&mut self, above: Above, step: Step<'a>) -> usize {
        let who = match step.who {
            Who::Task(task) => (identity(task), ""),
            Who::Handler(name) => (0, name),
        };
        // Where a thread was preempted is chance.
        let is_placed = !matches!(step.doing, Doing::Runnable | Doing::Throttled);
        let place = step.stack.filter(|_| is_placed).map_or(0, |stack| self.place(stack));
        let index = *self.children.entry((above, who, step.doing, place)).or_insert_with(|| {
            self.nodes.push(Node { above, total_ns: 0, longest: step });
            self.nodes.len() - 1
        });
        let node = &mut self.nodes[index];
        node.total_ns += step.ns;
        if step.ns > node.longest.ns {
            node.longest = step;
        }
        index
    }

    pub fn end(&mut self, node: usize, ns: u64, ending: Ending, doubt: Option<Doubt>) {
        let leaf = self.leaves.entry((node, ending)).or_default();
        leaf.ns += ns;
        doubt.into_iter().for_each(|doubt| *leaf.doubts.entry(doubt).or_default() += ns);
    }

    pub fn place(&mut self, stack: Stack) -> usize {
        *self.places.entry((stack.kernel, stack.user)).or_insert_with(|| {
            let mut names = stack.own_functions(self.profile);
            if names.is_empty() {
                names.extend(stack.function(self.profile));
            }
            let next = self.numbers.len() + 1;
            *self.numbers.entry(names.into_iter().map(String::from).collect()).or_insert(next)
        })
    }

    /// The steps from a node up to the victim.
    pub fn upwards(&self, from: Above) -> impl Iterator<Item = (&Step<'a>, u64)> {
        let nodes = std::iter::successors(from, |&index| self.nodes[index].above);
        nodes.map(|index| (&self.nodes[index].longest, self.nodes[index].total_ns))
    }

    /// The largest first, without those below `least_ns`.
    pub fn paths(&self, least_ns: u64) -> Vec<Path<'a>> {
        let link = |(step, duration_ns): (&Step<'a>, u64)| {
            let (task, name) = match step.who {
                Who::Task(task) => (Some(task), task.name()),
                Who::Handler(name) => (None, name.into()),
            };
            let Step { doing, stack, interval, .. } = *step;
            Link { task, name, duration_ns, stack, doing, interval }
        };
        let leaves = self.leaves.iter().filter(|(_, leaf)| leaf.ns >= least_ns.max(1));
        let mut paths = Vec::from_iter(leaves.map(|(&(node, ending), leaf)| {
            let mut links = Vec::from_iter(self.upwards(Some(node)).map(link));
            links.reverse();
            let is_doubted = leaf.doubts.values().sum::<u64>() >= leaf.ns / DOUBTED_PART;
            let doubt = leaf.doubts.iter().max_by_key(|it| it.1).filter(|_| is_doubted);
            Path { links, duration_ns: leaf.ns, ending, doubt: doubt.map(|it| it.0.words().into()) }
        }));
        paths.sort_by_key(|path| Reverse(path.duration_ns));
        paths
    }
}
