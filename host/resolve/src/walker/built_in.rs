//! Code that a runtime generated when it was built. It is in a stripped file, and the runtime lists
//! it with the rest of its code, which may be long after it first ran.

use stackwire_profile::{LocationId, Symbol};

use super::Walker;
use crate::generated::Lookup;

/// Where and when a process was at a location that its file does not name.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub pid: u32,
    pub time: u64,
    pub address: u64,
}

/// Whether a file has no more than an offset to say of a location.
pub fn is_nameless(symbols: &[Symbol]) -> bool {
    symbols.last().is_some_and(|it| it.function.as_ref().is_none_or(|name| name.contains("+0x")))
}

impl Walker<'_> {
    pub(super) fn name_if_built_in(&mut self, id: LocationId, seen: Sighting) {
        if !self.binaries.generated.has_names_for(seen.pid) {
            return;
        }
        let Some(last_seen) = self.nameless.get_mut(&id) else { return };
        *last_seen = seen;
        let found = self.binaries.generated_at(seen.pid, seen.time, seen.address);
        if matches!(found, Lookup::Named { .. }) {
            self.store.name(id, vec![found.symbol()]);
            self.nameless.remove(&id);
        }
    }

    /// Names what ran only before it was listed.
    pub fn name_remaining_built_ins(&mut self) {
        for (id, seen) in self.nameless.clone() {
            self.name_if_built_in(id, seen);
        }
    }
}
