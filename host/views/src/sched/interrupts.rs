//! Time in interrupt handlers, for a recording that has their entries and exits.

use std::collections::BTreeMap;

use stackwire_profile::Context;

/// Time in one handler, without the handlers that interrupted it.
#[derive(Clone, Copy)]
pub struct Slice {
    pub handler: usize,
    pub from: u64,
    pub to: u64,
}

#[derive(Default)]
pub struct Interrupts {
    pub handlers: Vec<(Context, String)>,
    pub cpus: BTreeMap<u16, OnCpu>,
}

#[derive(Default)]
pub struct OnCpu {
    /// In time order.
    slices: Vec<Slice>,
    nested: Vec<usize>,
    since: u64,
}

impl OnCpu {
    fn advance(&mut self, to: u64) {
        let from = std::mem::replace(&mut self.since, to);
        self.slices.extend(self.nested.last().map(|&handler| Slice { handler, from, to }));
    }

    /// The slices in an interval of time, cut to it.
    pub fn between(&self, from: u64, to: u64) -> impl Iterator<Item = Slice> {
        let slices = &self.slices[self.slices.partition_point(|slice| slice.to <= from)..];
        let slices = slices.iter().take_while(move |slice| slice.from < to);
        slices.map(move |slice| Slice {
            from: slice.from.max(from),
            to: slice.to.min(to),
            ..*slice
        })
    }
}

impl Interrupts {
    pub fn enter(&mut self, cpu: u16, time: u64, handler: (Context, String)) {
        let index = self.handlers.iter().position(|known| *known == handler).unwrap_or_else(|| {
            self.handlers.push(handler);
            self.handlers.len() - 1
        });
        let cpu = self.cpus.entry(cpu).or_default();
        // Handlers of one kind never nest, so an open one means that its exit was not recorded.
        cpu.nested.retain(|&open| self.handlers[open].0 != self.handlers[index].0);
        cpu.advance(time);
        cpu.nested.push(index);
    }

    pub fn exit(&mut self, cpu: u16, time: u64) {
        if let Some(cpu) = self.cpus.get_mut(&cpu) {
            cpu.advance(time);
            cpu.nested.pop();
        }
    }

    /// A switch or a gap: what is open on that CPU, or on all, has no known end.
    pub fn abandon(&mut self, only: Option<u16>) {
        let cpus = self.cpus.iter_mut().filter(|(cpu, _)| only.is_none_or(|only| only == **cpu));
        cpus.for_each(|(_, cpu)| cpu.nested.clear());
    }
}
