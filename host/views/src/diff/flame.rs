//! A differential flame graph: the new profile's shape, red where it grew and blue where it shrank.
//!
//! A function that is gone keeps the width that it had.

use std::io::{self, Write};

use rustc_hash::FxHashMap;

use super::recordings::part_change;
use super::text::delta_text;
use super::{Change, Comparison, EventChange};
use crate::flame::{self, Block, Flame, Placed};
use crate::query::selection::Cost;
use crate::query::tree::{CallTree, Node, ROOT};

const GREW: [f64; 3] = [240.0, 96.0, 84.0];
const SHRANK: [f64; 3] = [92.0, 156.0, 240.0];
const GONE: &str = "#c3b1ec";
const SAME: [f64; 3] = [232.0, 230.0, 226.0];

/// Several events stand side by side, equally wide.
pub fn write(out: &mut impl Write, comparison: &Comparison) -> io::Result<()> {
    let width = 1.0 / comparison.events.len() as f64;
    let (mut blocks, mut totals) = (Vec::new(), Vec::new());
    let events = comparison.events.iter().filter_map(|it| Some((it, it.trees.as_ref()?)));
    let events = Vec::from_iter(events.map(|(event, trees)| (event, trees, Merged::new(trees))));
    for (index, (event, trees, merged)) in events.iter().enumerate() {
        let root = Placed { node: ROOT, depth: 0, left: index as f64 * width, width };
        blocks.extend(event_blocks(event, trees, merged, (index, root)));
        totals.push(format!("{} {}", event.name, event.total.percent_text()));
    }
    let legend = [(1.0, "grew"), (0.0, "same"), (-1.0, "shrank")]
        .map(|(strength, label)| (fill(strength), label));
    Flame {
        title: &format!("{} → {}", comparison.old_name, comparison.new_name),
        subtitle: format!(
            "{} · widths are the new profile's, and the old one's for what is gone",
            totals.join(", ")
        ),
        legend: legend.into_iter().chain([(GONE.into(), "gone")]).collect(),
        blocks,
        trees: events.iter().map(|it| (&*it.0.name, &it.2.tree)).collect(),
    }
    .write(out)
}

/// The new tree, and after its nodes those that lead to functions which only the old one has.
struct Merged {
    /// A node's total is its width.
    tree: CallTree,
    /// For each node, the same in the old tree.
    twins: Vec<Option<usize>>,
}

impl Merged {
    fn new([old, new]: &[CallTree; 2]) -> Self {
        let mut tree = new.clone();
        let mut places = FxHashMap::from_iter(
            new.functions.iter().zip(0..).map(|(it, at)| ((&it.name, it.kind), at)),
        );
        let functions = Vec::from_iter(old.functions.iter().map(|it| {
            *places.entry((&it.name, it.kind)).or_insert_with(|| {
                tree.functions.push(it.clone());
                tree.functions.len() - 1
            })
        }));
        let mut gone = vec![Cost::default(); old.nodes.len()];
        let mut is_gone = vec![false; old.nodes.len()];
        for (index, node) in old.nodes.iter().enumerate() {
            is_gone[index] =
                is_gone[node.parent] || functions[node.function] >= new.functions.len();
        }
        for (index, node) in old.nodes.iter().enumerate().rev() {
            gone[index] = if is_gone[index] {
                node.total
            } else {
                node.children.iter().map(|&it| gone[it]).sum()
            };
        }
        let mut children = FxHashMap::from_iter(
            new.nodes.iter().zip(0..).skip(1).map(|(it, at)| ((it.parent, it.function), at)),
        );
        let (mut twins, mut merged) = (vec![None; new.nodes.len()], vec![Some(ROOT)]);
        (twins[ROOT], tree.nodes[ROOT].total) =
            (Some(ROOT), [new.total(), gone[ROOT]].into_iter().sum());
        for (index, node) in old.nodes.iter().enumerate().skip(1) {
            let key = merged[node.parent].map(|parent| (parent, functions[node.function]));
            if let Some((parent, function)) =
                key.filter(|key| gone[index].weight > 0 && !children.contains_key(key))
            {
                children.insert((parent, function), twins.len());
                tree.nodes[parent].children.push(twins.len());
                tree.nodes.push(Node::new(parent, function));
                twins.push(None);
            }
            merged.push(key.and_then(|key| children.get(&key).copied()));
            if let Some(place) = merged[index] {
                twins[place] = Some(index);
                tree.nodes[place].total += gone[index];
            }
        }
        Self { tree, twins }
    }
}

fn event_blocks(
    event: &EventChange,
    [old, new]: &[CallTree; 2],
    Merged { tree, twins }: &Merged,
    (index, root): (usize, Placed),
) -> Vec<Block> {
    let noises =
        event.functions.iter().map(|it| ((&*it.function.name, it.function.kind), it.total.noise));
    let noises = FxHashMap::from_iter(noises);
    let changes = flame::layout(tree, root).into_iter().map(|place| {
        let (function, after) = (
            tree.function(place.node),
            new.nodes.get(place.node).map_or(Cost::default(), |it| it.total),
        );
        let before = twins[place.node].map_or(Cost::default(), |twin| old.nodes[twin].total);
        let change = part_change([before, after], [old.total(), new.total()], event.total);
        let noise = noises.get(&(&*function.name, function.kind)).copied().unwrap_or(f64::MAX);
        (place, Change { noise: change.noise.min(noise), ..change })
    });
    let changes: Vec<(Placed, Change)> = changes.collect();
    let largest = changes.iter().map(|(_, change)| change.delta().abs()).fold(1.0, f64::max);
    let blocks = changes.into_iter().map(|(place, change)| {
        let certainty = if change.is_significant() { 1.0 } else { 0.3 };
        let name = if place.node == ROOT { &event.name } else { &tree.function(place.node).name };
        let (before, after) = (event.amount(change.old), event.amount(change.new));
        Block {
            place,
            name: name.clone(),
            detail: format!(
                "{before} → {after}, {}, {}",
                delta_text(event, change),
                change.percent_text()
            ),
            fill: if place.node < new.nodes.len() {
                fill(certainty * change.delta() / largest)
            } else {
                GONE.into()
            },
            tree: Some(index),
        }
    });
    blocks.collect()
}

/// From -1 for the largest fall to 1 for the largest rise.
fn fill(strength: f64) -> String {
    let (end, share) = (if strength > 0.0 { GREW } else { SHRANK }, strength.abs().powf(0.7));
    let [red, green, blue] = [0, 1, 2].map(|i| (SAME[i] + (end[i] - SAME[i]) * share) as u8);
    format!("#{red:02x}{green:02x}{blue:02x}")
}
