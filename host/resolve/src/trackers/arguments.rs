//! The address that a blocked thread has given the kernel, which tells one lock from another.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashSet;
use stackwire_profile::recording::Resolved;
use stackwire_profile::{Arch, Argument, Metadata, Module, Profile, Role};
use stackwire_stream::record::Sample;

use super::{Scene, Tracker};

/// No program's static data reaches further beyond its code.
const DATA_REACH: u64 = 1 << 30;

#[derive(Default)]
struct Arguments {
    /// By event: whether its registers are those of a thread that blocks.
    is_of_blocking: Vec<bool>,
    by_thread: BTreeMap<u32, Vec<Argument>>,
    modules: FxHashSet<Arc<Module>>,
}

pub fn start(metadata: &Metadata) -> Option<Box<dyn Tracker>> {
    let events = metadata.sched.then_some(&metadata.events)?.iter();
    let is_of_blocking = events.map(|it| it.is_switch() || it.role == Role::SyscallEntry).collect();
    Some(Box::new(Arguments { is_of_blocking, ..Arguments::default() }))
}

impl Tracker for Arguments {
    fn sample(&mut self, sample: &mut Sample, _: &Resolved, scene: &mut Scene) {
        if self.is_of_blocking[usize::from(sample.event)] {
            self.note(sample, scene);
        }
    }

    fn finish(self: Box<Self>, profile: &mut Profile) {
        profile.arguments = self.by_thread;
    }
}

impl Arguments {
    fn note(&mut self, sample: &Sample, scene: &Scene) -> Option<()> {
        let (offset_ns, binaries) = (scene.now, &scene.walker.binaries);
        let user = sample.user?;
        let is_x86 = user.registers.len() == Arch::X86_64.sampled_registers();
        let value = *user.registers.get(if is_x86 { 5 } else { 0 })?;
        let value = if user.wide { value } else { value & u64::from(u32::MAX) };
        let earlier = self.by_thread.entry(sample.tid).or_default();
        // Each holds until the next, so a repeat says nothing.
        earlier.last().is_none_or(|last| last.value != value).then_some(())?;
        let maps = scene.tasks.maps(sample.pid);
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
