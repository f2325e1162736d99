//! Trees of callers or callees, grown from the costliest branch outward until a limit is met.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use crate::query::selection::Cost;
use crate::query::tree::{CallTree, ROOT, Visit};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Toward {
    Callers,
    Callees,
}

#[derive(Clone, Copy)]
pub struct Limits {
    pub rows: usize,
    pub min_percent: f64,
}

/// A line of a tree. Rows come depth first, the costliest sibling first.
pub struct Row {
    pub depth: usize,
    pub function: usize,
    pub cost: Cost,
    pub is_first: bool,
    pub is_last: bool,
}

/// Nodes of one function, each with the part of its cost that concerns this tree.
type Members = Vec<(usize, Cost)>;

struct Branch {
    parent: Option<usize>,
    function: usize,
    cost: Cost,
    members: Members,
    shown: Vec<usize>,
}

/// The whole tree, from each thread name down.
pub fn from_roots(tree: &CallTree, limits: Limits) -> Vec<Row> {
    let roots = tree.nodes[ROOT].children.iter().map(|&node| (node, tree.nodes[node].total));
    grow(tree, roots.collect(), Toward::Callees, limits)
}

/// The callers or callees of each wanted function, from its outermost call on each stack.
pub fn around(tree: &CallTree, wanted: &[usize], toward: Toward, limits: Limits) -> Vec<Row> {
    let mut open = vec![None; tree.functions.len()];
    wanted.iter().for_each(|&function| open[function] = Some(0u32));
    let mut outermost = Vec::new();
    for visit in tree.walk() {
        let (Visit::Enter(node) | Visit::Leave(node)) = visit;
        let Some(open) = &mut open[tree.nodes[node].function] else { continue };
        match visit {
            Visit::Enter(_) => *open += 1,
            Visit::Leave(_) => *open -= 1,
        }
        if *open == 0 {
            outermost.push((node, tree.nodes[node].total));
        }
    }
    grow(tree, outermost, toward, limits)
}

fn grow(tree: &CallTree, seeds: Members, toward: Toward, limits: Limits) -> Vec<Row> {
    let (mut branches, mut roots) = (Vec::<Branch>::new(), Vec::new());
    let mut candidates = BinaryHeap::new();
    let (mut parent, mut next) = (None, seeds);
    for _ in 0..limits.rows {
        let mut groups = BTreeMap::<usize, Members>::new();
        for member in next {
            groups.entry(tree.nodes[member.0].function).or_default().push(member);
        }
        for (function, members) in groups {
            let cost: Cost = members.iter().map(|member| member.1).sum();
            if parent.is_none() || cost.percent_of(tree.total()) >= limits.min_percent {
                candidates.push((cost.weight, Reverse(branches.len())));
                branches.push(Branch { parent, function, cost, members, shown: Vec::new() });
            }
        }
        let Some((_, Reverse(index))) = candidates.pop() else { break };
        match branches[index].parent {
            Some(parent) => branches[parent].shown.push(index),
            None => roots.push(index),
        }
        parent = Some(index);
        next = neighbours(tree, std::mem::take(&mut branches[index].members), toward);
    }
    flatten(&branches, &roots)
}

/// The next nodes along. A function that calls itself is passed through, so it takes one row.
fn neighbours(tree: &CallTree, mut members: Members, toward: Toward) -> Members {
    let mut found = Vec::new();
    while let Some((index, cost)) = members.pop() {
        let node = &tree.nodes[index];
        let mut reach = |next: usize, cost| match tree.nodes[next].function == node.function {
            true => members.push((next, cost)),
            false => found.push((next, cost)),
        };
        match toward {
            Toward::Callers if node.parent == ROOT => {}
            Toward::Callers => reach(node.parent, cost),
            Toward::Callees => node.children.iter().for_each(|&c| reach(c, tree.nodes[c].total)),
        }
    }
    found
}

fn flatten(branches: &[Branch], roots: &[usize]) -> Vec<Row> {
    let mut rows = Vec::new();
    let mut pending = vec![(roots, 0)];
    while let Some((siblings, position)) = pending.last_mut() {
        let Some(&index) = siblings.get(*position) else {
            pending.pop();
            continue;
        };
        *position += 1;
        let (is_first, is_last) = (*position == 1, *position == siblings.len());
        let Branch { function, cost, ref shown, .. } = branches[index];
        rows.push(Row { depth: pending.len() - 1, function, cost, is_first, is_last });
        pending.push((shown, 0));
    }
    rows
}
