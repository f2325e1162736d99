//! The flame graph's blocks. Only those that are wide enough to see are worked out.
//!
//! Narrower ones share *bundles*, which can be zoomed in on. A zoom in one direction picks the samples
//! for the other, so inverting the graph keeps it.

use std::cmp::Reverse;
use std::collections::VecDeque;
use std::ops::Range;

use rustc_hash::FxHashMap;
use serde::Serialize;
use serde_json::{Value, json};
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, counted};
use stackwire_views::query::selection::Cost;
use stackwire_views::query::tree::{Kind, Node, ROOT};

use crate::Engine;
use crate::functions::{Functions, LEAST_KEY};
use crate::table::percent;

const NARROWEST_PIXELS: f64 = 3.0;
/// Zooming in shows what lies beyond.
const MOST_BLOCKS: usize = 2500;
/// A bundle's step is its first block times this, plus the number of its blocks.
const BUNDLE_STEP: u64 = 1 << 25;

#[derive(Clone)]
struct Branch {
    function: usize,
    cost: Cost,
    /// Its node. In the inverted graph, each node with the leaf that led to it.
    members: Vec<(usize, usize)>,
}

/// One branch, or a bundle of them.
enum Block {
    One(Branch),
    Bundle(Vec<Branch>, u64),
}

/// What is remembered of a block that the page has drawn.
pub struct Drawn {
    parent: Option<usize>,
    step: u64,
    function: Option<usize>,
    label: String,
    cost: Cost,
}

/// A label, classes, a depth, the left edge and the width as parts of the whole, a share, a parent, and a shade.
#[derive(Serialize)]
pub struct Shape(String, String, usize, f32, f32, String, Option<usize>, u64);

struct Graph<'g> {
    functions: &'g Functions<'g>,
    nodes: &'g [Node],
    is_inverted: bool,
    /// By node, of the samples in the graph: its own if that is inverted, and else its total.
    costs: Vec<Cost>,
}

impl<'g> Graph<'g> {
    /// `other` has the functions that the other direction is zoomed in on.
    fn new(functions: &'g Functions, is_inverted: bool, other: &[usize]) -> (Self, Branch) {
        let nodes = &functions.tree().nodes[..];
        let above = |node| {
            std::iter::successors(Some(node), |&it: &usize| Some(nodes[it].parent))
                .take_while(|&it| it != ROOT)
        };
        // By node, how many steps of the zoom from the root it has followed, or None if it has left them.
        let mut followed = vec![Some(0); if is_inverted { nodes.len() } else { 0 }];
        for index in 1..followed.len() {
            followed[index] =
                followed[nodes[index].parent].and_then(|done| match other.get(done) {
                    Some(&next) => (next == nodes[index].function).then_some(done + 1),
                    None => Some(done),
                });
        }
        let is_kept = |leaf: usize| match is_inverted {
            true => followed[leaf] == Some(other.len()),
            false => {
                above(leaf).take(other.len()).map(|it| nodes[it].function).eq(other.iter().copied())
            }
        };
        let own = |(index, node): (usize, &Node)| {
            if node.own.weight > 0 && is_kept(index) { node.own } else { Cost::default() }
        };
        let mut costs = Vec::from_iter(nodes.iter().enumerate().map(own));
        let cost = costs.iter().copied().sum();
        for index in (1..nodes.len()).rev().filter(|_| !is_inverted) {
            let total = costs[index];
            costs[nodes[index].parent] += total;
        }
        let root = Branch {
            function: other.last().copied().unwrap_or(0),
            cost,
            members: vec![(ROOT, ROOT)],
        };
        (Self { functions, nodes, is_inverted, costs }, root)
    }

    /// The heaviest first.
    fn branches(&self, block: &Block) -> Vec<Branch> {
        let members = match block {
            Block::One(branch) => &branch.members,
            Block::Bundle(branches, _) => return branches.clone(),
        };
        let mut branches = FxHashMap::<usize, Branch>::default();
        let mut add = |node: usize, leaf: usize| {
            if node != ROOT && self.costs[leaf].weight > 0 {
                let function = self.nodes[node].function;
                let branch = branches.entry(function).or_insert(Branch {
                    function,
                    cost: Cost::default(),
                    members: Vec::new(),
                });
                branch.cost += self.costs[leaf];
                branch.members.push((node, leaf));
            }
        };
        match members[0].0 {
            node if !self.is_inverted => {
                self.nodes[node].children.iter().for_each(|&it| add(it, it))
            }
            ROOT => (1..self.nodes.len()).for_each(|leaf| add(leaf, leaf)),
            _ => members.iter().for_each(|&(node, leaf)| add(self.nodes[node].parent, leaf)),
        }
        let mut branches = Vec::from_iter(branches.into_values());
        branches
            .sort_unstable_by_key(|it| (Reverse(it.cost.weight), self.functions.key(it.function)));
        branches
    }

    fn follow(&self, block: &Block, step: u64) -> Option<Block> {
        let mut branches = self.branches(block);
        if step >= LEAST_KEY {
            return branches
                .into_iter()
                .find(|it| self.functions.key(it.function) == step)
                .map(Block::One);
        }
        let first = (step / BUNDLE_STEP) as usize;
        branches.truncate(first + (step % BUNDLE_STEP) as usize);
        (first < branches.len()).then(|| Block::Bundle(branches.split_off(first), step))
    }

    /// By node, whether it or any beyond it is of a wanted function.
    fn leads_to(&self, is_wanted: impl Fn(usize) -> bool) -> Vec<bool> {
        let mut leads = Vec::from_iter(self.nodes.iter().map(|it| is_wanted(it.function)));
        for index in 1..leads.len() {
            let (from, to) = match self.is_inverted {
                true => (self.nodes[index].parent, index),
                false => (leads.len() - index, self.nodes[leads.len() - index].parent),
            };
            leads[to] |= leads[from] && (self.is_inverted || self.costs[from].weight > 0);
        }
        leads
    }
}

impl Block {
    fn cost(&self) -> Cost {
        self.parts().iter().map(|it| it.cost).sum()
    }

    fn parts(&self) -> &[Branch] {
        match self {
            Self::One(branch) => std::slice::from_ref(branch),
            Self::Bundle(branches, _) => branches,
        }
    }
}

/// Those of at least `least` stand alone. A bundle holds about as many as can be seen once it fills `room` times that.
fn bundles(branches: &[Branch], least: f64, room: f64) -> Vec<Range<usize>> {
    let (mut all, mut first, mut weight) = (Vec::new(), 0, 0.0);
    for (index, branch) in branches.iter().enumerate() {
        weight += branch.cost.weight as f64;
        let next = branches.get(index + 1).map(|it| it.cost.weight as f64);
        if next
            .is_none_or(|next| weight >= least && (first == index || weight + next > next * room))
        {
            all.push(first..index + 1);
            (first, weight) = (index + 1, 0.0);
        }
    }
    all
}

impl Engine<'_> {
    pub(crate) fn flame(&mut self, pixels: f64) -> Vec<Shape> {
        let (view, functions) = (&self.view, &self.functions);
        let [own, other] =
            if view.inverted { [&view.zoom_up, &view.zoom] } else { [&view.zoom, &view.zoom_up] };
        let other = Vec::from_iter(other.iter().filter_map(|&step| functions.find(Some(step))));
        let (graph, root) = Graph::new(functions, view.inverted, &other);
        let chosen = functions.find(view.chosen);
        let is_match = |function| functions.is_match(function) == Some(true);
        let leads = [
            ("hides-match", functions.is_match(0).map(|_| graph.leads_to(is_match))),
            ("hides-chosen", chosen.map(|chosen| graph.leads_to(|it| it == chosen))),
        ];
        let hides = |shape: &mut Shape, branches: &[Branch]| {
            for (class, leads) in &leads {
                let mut members = branches.iter().flat_map(|it| &it.members);
                if leads.as_ref().is_some_and(|leads| members.any(|it| leads[it.0])) {
                    shape.1 += &format!(" {class}");
                }
            }
        };
        let (mut drawn, mut shapes) = (Vec::new(), Vec::<Shape>::new());
        let mut place = |shapes: &mut Vec<Shape>,
                         block: &Block,
                         parent: Option<usize>,
                         left: f64,
                         width: f64| {
            let (function, step, label, class) = match block {
                Block::Bundle(all, step) => {
                    (None, *step, format!("{} more", count(all.len() as u64)), "bundle".into())
                }
                &Block::One(Branch { function, .. }) => {
                    let marks =
                        [(is_match(function), " match"), (chosen == Some(function), " chosen")];
                    let marks =
                        String::from_iter(marks.into_iter().filter(|it| it.0).map(|it| it.1));
                    (
                        Some(function),
                        functions.key(function),
                        functions.short(function),
                        kind(functions.get(function).kind).to_owned() + &marks,
                    )
                }
            };
            let (cost, depth) = (block.cost(), parent.map_or(0, |it| shapes[it].2 + 1));
            let share = percent(cost, functions.tree().total());
            shapes.push(Shape(
                label.clone(),
                class,
                depth,
                left as f32,
                width as f32,
                share,
                parent,
                step % 3,
            ));
            drawn.push(Drawn { parent, step, function, label, cost });
            shapes.len() - 1
        };
        let (mut zoomed, mut parent) = (Block::One(root), None);
        for &step in own {
            let Some(next) = graph.follow(&zoomed, step) else { break };
            let index = place(&mut shapes, &std::mem::replace(&mut zoomed, next), parent, 0.0, 1.0);
            shapes[index].1 += " ancestor";
            parent = Some(index);
        }
        let (whole, room) = (zoomed.cost().weight.max(1) as f64, pixels / NARROWEST_PIXELS);
        let top = place(&mut shapes, &zoomed, parent, 0.0, 1.0);
        let mut queue = VecDeque::from([(zoomed, top, 0.0)]);
        while let Some((block, index, mut left)) = queue.pop_front() {
            let branches = graph.branches(&block);
            let (ranges, mut branches) =
                (bundles(&branches, whole / room, room / 2.0), branches.into_iter());
            for range in ranges {
                let mut parts = Vec::from_iter(branches.by_ref().take(range.len()));
                let child = match range.len() {
                    1 => Block::One(parts.remove(0)),
                    many => Block::Bundle(parts, range.start as u64 * BUNDLE_STEP + many as u64),
                };
                let width = child.cost().weight as f64 / whole;
                if index != top && (width * room < 1.0 || shapes.len() >= top + MOST_BLOCKS) {
                    hides(&mut shapes[index], child.parts());
                    continue;
                }
                let placed = place(&mut shapes, &child, Some(index), left, width);
                match child {
                    Block::One(_) => queue.push_back((child, placed, left)),
                    Block::Bundle(parts, _) => hides(&mut shapes[placed], &parts),
                }
                left += width;
            }
        }
        self.blocks = drawn;
        shapes
    }

    pub(crate) fn has_drawn(&self, key: u64) -> bool {
        self.blocks.iter().any(|it| it.step == key)
    }

    /// Its words, and the change that zooms in on it.
    pub(crate) fn block(&self, index: usize) -> Option<Value> {
        let (block, series) = (self.blocks.get(index)?, &self.picked.series);
        let path = std::iter::successors(Some(block), |it| Some(&self.blocks[it.parent?]));
        let mut path = Vec::from_iter(path.filter(|it| it.parent.is_some()).map(|it| it.step));
        path.reverse();
        let function = block.function.map(|it| self.functions.get(it));
        let detail = [
            Some(percent(block.cost, self.functions.tree().total())),
            (block.cost.weight != block.cost.samples).then(|| series.amount(block.cost.weight)),
            series.sampled.then(|| counted(block.cost.samples, "sample")),
            function.map(|it| printable(&it.module).into_owned()).filter(|it| !it.is_empty()),
        ];
        let chosen = function.filter(|it| it.kind != Kind::Group).map(|_| block.step);
        Some(json!({
            "name": function.map_or_else(|| format!("{} that are too narrow to draw", block.label), |it| printable(&it.name).into()),
            "detail": Vec::from_iter(detail.into_iter().flatten()).join(" · "),
            "causes": block.function.map(|it| self.causes_of(it)).unwrap_or_default(),
            "change": {if self.view.inverted { "zoomUp" } else { "zoom" }: path, "chosen": chosen, "line": null},
        }))
    }

    /// The change that zooms in on the heaviest block of a match.
    pub(crate) fn way_to_match(&self) -> Option<Value> {
        let (functions, nodes) = (&self.functions, &self.functions.tree().nodes);
        let is_match = |function| functions.is_match(function) == Some(true);
        let heaviest =
            |among: &mut dyn Iterator<Item = usize>| among.max_by_key(|&it| nodes[it].total.weight);
        let node = heaviest(
            &mut (1..nodes.len())
                .filter(|&it| is_match(nodes[it].function) && nodes[it].total.weight > 0),
        )?;
        let key = |node: usize| functions.key(nodes[node].function);
        let leaf = self.picked.costs.iter().find(|it| is_match(it.function) && it.own.weight > 0);
        let mut path: Vec<_> = match (self.view.inverted, leaf) {
            (true, Some(leaf)) => vec![functions.key(leaf.function)],
            (true, None) => {
                let below = |&it: &usize| {
                    heaviest(&mut nodes[it].children.iter().copied())
                        .filter(|&child| nodes[child].total.weight > nodes[it].own.weight)
                };
                std::iter::successors(Some(node), below).map(key).collect()
            }
            _ => std::iter::successors(Some(node), |&it| {
                Some(nodes[it].parent).filter(|&it| it != ROOT)
            })
            .map(key)
            .collect(),
        };
        path.reverse();
        let (chosen, none) = (path.last().copied(), Vec::new());
        let [zoom, up] = if self.view.inverted { [none, path] } else { [path, none] };
        Some(json!({"zoom": zoom, "zoomUp": up, "chosen": chosen, "line": null}))
    }
}

fn kind(kind: Kind) -> &'static str {
    match kind {
        Kind::User => "user",
        Kind::Kernel => "kernel",
        Kind::Marker => "marker",
        Kind::State => "state",
        Kind::Group => "group",
    }
}
