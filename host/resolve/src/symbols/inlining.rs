//! Where a function has been inlined, so that no probe on it sees those calls.

use rustc_hash::FxHashMap;

use super::Found;

impl Found {
    /// In how many places the compiler has inlined each function, by its mangled name.
    /// None if there is no DWARF to tell.
    pub fn inlined_counts(&self) -> Option<FxHashMap<String, u32>> {
        let (dies, mut by_origin) = (self.dies()?, FxHashMap::default());
        // Many copies share an origin, whose name is then read only once.
        dies.each(gimli::DW_TAG_inlined_subroutine, |copy| {
            let origin = copy.follow(gimli::DW_AT_abstract_origin).unwrap_or(copy);
            by_origin.entry(origin.id()).or_insert_with(|| (origin.symbol(), 0)).1 += 1;
        })
        .ok()?;
        let mut counts = FxHashMap::default();
        for (symbol, copies) in by_origin.into_values() {
            if let Some(symbol) = symbol {
                *counts.entry(symbol).or_default() += copies;
            }
        }
        Some(counts)
    }
}
