//! The C library's own frames at the root of every stack, named by their place when it is stripped.

use stackwire_profile::StackId;
use stackwire_unwind::{ElfAddress, Frame};

use super::Walker;
use crate::timeline::Maps;

/// So many frames from the root decide the names.
pub const DEPTH: usize = 4;

impl Walker<'_> {
    /// `roots` are the outer frames of a whole walk, root first.
    pub(super) fn name_roots(&mut self, maps: Maps, roots: &[(Frame, StackId)]) {
        let stacks = &self.store.stacks;
        let name = |depth: usize| {
            let (_, leaf) = stacks.pop(roots.get(depth)?.1)?;
            stacks.symbols(leaf).last()?.function.as_deref()
        };
        let binary = |depth: usize| Some(maps.find(roots.get(depth)?.0.lookup_address().0)?.binary);
        let (depth, known) = match (name(0), name(1)) {
            (Some("clone" | "__clone"), _) if binary(0) == binary(1) => (1, "start_thread"),
            (Some("_start"), Some("__libc_start_main"))
                if binary(1) == binary(2) && binary(3) == binary(0) =>
            {
                (2, "__libc_start_call_main")
            }
            _ => (0, "_start"),
        };
        if name(depth).is_some_and(|name| name.contains("+0x")) {
            self.learn_name(maps, roots[depth].0, known);
        }
    }

    fn learn_name(&mut self, maps: Maps, frame: Frame, name: &'static str) -> Option<()> {
        let map = maps.find(frame.address.0)?;
        let (binary, address) =
            self.binaries.locate(map, frame.address.0, self.arch, &mut self.store);
        let module = binary.module.as_ref().filter(|module| match name {
            "_start" => module.is_near_entry(address.0),
            // The others call the user's function through a pointer.
            _ => module.follows_indirect_call(address),
        })?;
        let start = module.function_at(ElfAddress(address.0.wrapping_sub(1)))?.start;
        binary.well_known.push((start, name));
        for (&(of, address, ..), &id) in &self.named {
            if of == Some(map.binary) {
                self.store.name(id, self.binaries.symbols(map.binary, ElfAddress(address)));
            }
        }
        Some(())
    }
}
