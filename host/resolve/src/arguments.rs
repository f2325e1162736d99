//! The address that a blocked thread has given the kernel, which tells one lock from another.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use stackwire_profile::{Arch, Argument, Event, Metadata, Module, Role};
use stackwire_stream::record::Sample;

use crate::binaries::Binaries;
use crate::timeline::Maps;

/// No program's static data reaches further beyond its code.
const DATA_REACH: u64 = 1 << 30;

#[derive(Default)]
pub struct Arguments {
    pub by_thread: BTreeMap<u32, Vec<Argument>>,
    modules: FxHashSet<Arc<Module>>,
}

impl Arguments {
    pub fn are_in(event: &Event, metadata: &Metadata) -> bool {
        metadata.sched && (event.is_switch() || event.role == Role::SyscallEntry)
    }

    pub fn note(
        &mut self,
        sample: &Sample,
        offset_ns: u64,
        maps: Maps,
        binaries: &Binaries,
    ) -> Option<()> {
        let user = sample.user?;
        let is_x86 = user.registers.len() == Arch::X86_64.sampled_registers();
        let value = *user.registers.get(if is_x86 { 5 } else { 0 })?;
        let value = if user.wide { value } else { value & u64::from(u32::MAX) };
        let earlier = self.by_thread.entry(sample.tid).or_default();
        // Each holds until the next, so a repeat says nothing.
        earlier.last().is_none_or(|last| last.value != value).then_some(())?;
        let below =
            maps.own().iter().rfind(|map| map.start <= value && value - map.start < DATA_REACH);
        let place =
            below.and_then(|map| binaries.data_place(map, value)).map(|(module, address)| {
                let shared = self.modules.get(&module).cloned().unwrap_or_else(|| module.into());
                self.modules.insert(shared.clone());
                (shared, address)
            });
        earlier.push(Argument { offset_ns, value, place });
        Some(())
    }
}
