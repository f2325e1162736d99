//! Self and total cost for each function, and for each call from one to another.

use std::cmp::Reverse;
use std::hash::Hash;

use rustc_hash::FxHashMap;

use crate::query::selection::Cost;
use crate::query::tree::{CallTree, Kind, Visit};

#[derive(Clone, Copy, Debug)]
pub struct FunctionCost {
    /// An index into the tree's functions.
    pub function: usize,
    pub own: Cost,
    /// A sample counts once, however often the function is on its stack.
    pub total: Cost,
}

/// By self cost, then by total cost, then by name.
pub fn function_costs(tree: &CallTree) -> Vec<FunctionCost> {
    let mut own = vec![Cost::default(); tree.functions.len()];
    for node in &tree.nodes {
        own[node.function] += node.own;
    }
    let mut costs: Vec<_> = totals_by(tree, |node| Some(tree.nodes[node].function))
        .into_iter()
        .filter(|&(function, _)| tree.functions[function].kind != Kind::Group)
        .map(|(function, total)| FunctionCost { function, own: own[function], total })
        .collect();
    costs.sort_by_key(|cost| {
        (Reverse((cost.own.weight, cost.total.weight)), &tree.functions[cost.function])
    });
    costs
}

/// Each caller and callee, with the cost below such calls. The costliest comes first.
pub fn call_costs(tree: &CallTree) -> Vec<((usize, usize), Cost)> {
    let call = |node: usize| {
        let node = &tree.nodes[node];
        Some((tree.nodes[node.parent].function, node.function))
    };
    let mut calls: Vec<_> = totals_by(tree, call).into_iter().collect();
    calls.retain(|&((caller, _), _)| tree.functions[caller].kind != Kind::Group);
    calls.sort_by_key(|&(call, cost)| (Reverse(cost.weight), call));
    calls
}

/// One function's callers or callees, as [`call_costs`] weighs them. The costliest comes first.
pub fn calls_of(tree: &CallTree, function: usize, is_of_callers: bool) -> Vec<(usize, Cost)> {
    let other = |node: usize| {
        let (caller, callee) =
            (tree.nodes[tree.nodes[node].parent].function, tree.nodes[node].function);
        let (own, other) = if is_of_callers { (callee, caller) } else { (caller, callee) };
        (own == function && tree.functions[caller].kind != Kind::Group).then_some(other)
    };
    let mut calls = Vec::from_iter(totals_by(tree, other));
    calls.sort_by_key(|&(other, cost)| (Reverse(cost.weight), &tree.functions[other]));
    calls
}

/// Sums the nodes that have no ancestor with the same key.
fn totals_by<K: Hash + Eq>(
    tree: &CallTree,
    key: impl Fn(usize) -> Option<K>,
) -> FxHashMap<K, Cost> {
    let mut totals = FxHashMap::<K, (Cost, u32)>::default();
    for visit in tree.walk() {
        let (Visit::Enter(node) | Visit::Leave(node)) = visit;
        let Some(key) = key(node) else { continue };
        let (total, open) = totals.entry(key).or_default();
        match visit {
            Visit::Enter(_) => *open += 1,
            Visit::Leave(_) => *open -= 1,
        }
        if *open == 0 {
            *total += tree.nodes[node].total;
        }
    }
    totals.into_iter().map(|(key, (total, _))| (key, total)).collect()
}
