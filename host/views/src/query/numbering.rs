//! Small numbers for things that recur.

use std::hash::Hash;

use rustc_hash::FxHashMap;

/// Numbers things from 0, in the order in which they first appear.
pub struct Numbering<T> {
    pub items: Vec<T>,
    numbers: FxHashMap<T, usize>,
}

impl<T> Default for Numbering<T> {
    fn default() -> Self {
        Self { items: Vec::new(), numbers: FxHashMap::default() }
    }
}

impl<T: Clone + Eq + Hash> Numbering<T> {
    pub fn number(&mut self, item: T) -> usize {
        *self.numbers.entry(item).or_insert_with_key(|item| {
            self.items.push(item.clone());
            self.items.len() - 1
        })
    }

    /// Counted from 1, as protobuf formats do.
    pub fn id(&mut self, item: T) -> u64 {
        self.number(item) as u64 + 1
    }
}
