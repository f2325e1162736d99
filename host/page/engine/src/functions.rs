//! The call tree, which is weighed anew for each choice of filters, and its functions' names.

use std::hash::{DefaultHasher, Hash, Hasher};

use rustc_hash::FxHashMap;
use stackwire_profile::Profile;
use stackwire_views::query::names::shorten;
use stackwire_views::query::selection::{Cost, Series};
use stackwire_views::query::tree::{CallTree, Function, Kind, ROOT, TreeBuilder};

/// Of a name, where there is no room for all of it.
pub const NAME_WIDTH: usize = 72;
/// A function's key is this or more, and JavaScript's numbers hold it exactly.
pub const LEAST_KEY: u64 = 1 << 50;

pub struct Functions<'a> {
    builder: TreeBuilder<'a>,
    /// By the tree's functions. Their places depend on what was asked before, and their keys do not.
    keys: Vec<u64>,
    places: FxHashMap<u64, usize>,
    /// By the same. None without a search.
    matches: Option<Vec<bool>>,
}

pub fn key(name: &str, module: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    (name, module).hash(&mut hasher);
    hasher.finish() % LEAST_KEY + LEAST_KEY
}

impl<'a> Functions<'a> {
    pub fn new(profile: &'a Profile) -> Self {
        Self {
            builder: TreeBuilder::new(profile),
            keys: Vec::new(),
            places: FxHashMap::default(),
            matches: None,
        }
    }

    pub fn weigh(&mut self, series: &Series) {
        self.builder.reweigh(series);
        for Function { name, module, .. } in &self.builder.tree().functions[self.keys.len()..] {
            let key = key(name, module);
            self.places.insert(key, self.keys.len());
            self.keys.push(key);
        }
    }

    pub fn tree(&self) -> &CallTree {
        self.builder.tree()
    }

    pub fn get(&self, function: usize) -> &Function {
        &self.tree().functions[function]
    }

    pub fn short(&self, function: usize) -> String {
        shorten(&self.get(function).name, NAME_WIDTH)
    }

    pub fn key(&self, function: usize) -> u64 {
        self.keys[function]
    }

    pub fn find(&self, key: Option<u64>) -> Option<usize> {
        self.places.get(&key?).copied()
    }

    /// A search passes over threads' names.
    pub fn names(&self, first: usize) -> Vec<Option<&str>> {
        let functions = self.tree().functions.iter().skip(first);
        functions.map(|it| (it.kind != Kind::Group).then_some(&*it.name)).collect()
    }

    /// Returns whether there is a search.
    pub fn set_matches(&mut self, found: Option<Vec<usize>>) -> bool {
        self.matches = found
            .map(|found| (0..self.keys.len()).map(|it| found.binary_search(&it).is_ok()).collect());
        self.matches.is_some()
    }

    /// None without a search.
    pub fn is_match(&self, function: usize) -> Option<bool> {
        Some(self.matches.as_ref()?.get(function) == Some(&true))
    }

    /// Of the samples that have a match on their stack.
    pub fn matched_cost(&self) -> Option<Cost> {
        let (nodes, mut pending, mut cost) = (&self.tree().nodes, vec![ROOT], Cost::default());
        while let Some(node) = pending.pop() {
            match self.is_match(nodes[node].function)? {
                true => cost += nodes[node].total,
                false => pending.extend(&nodes[node].children),
            }
        }
        Some(cost)
    }
}
