//! Time in interrupt handlers, for a recording that has their entries and exits.

use std::collections::BTreeMap;

use crate::{Context, Slice, between};

#[derive(Default)]
pub struct Interrupts {
    pub handlers: Vec<(Context, String)>,
    pub cpus: BTreeMap<u16, OnCpu>,
}

#[derive(Default)]
pub struct OnCpu {
    /// Each is time in one of the handlers, without those that interrupted it. In time order.
    slices: Vec<Slice<usize>>,
    nested: Vec<usize>,
    since: u64,
}

impl OnCpu {
    fn advance(&mut self, to_ns: u64) {
        let from_ns = std::mem::replace(&mut self.since, to_ns);
        self.slices.extend(self.nested.last().map(|&of| Slice { from_ns, to_ns, of }));
    }

    /// The slices between two times, cut to them.
    pub fn between(&self, from: u64, to: u64) -> impl Iterator<Item = Slice<usize>> {
        let inside = between(&self.slices, from, to).iter().take_while(move |it| it.from_ns < to);
        inside.map(move |it| Slice {
            from_ns: it.from_ns.max(from),
            to_ns: it.to_ns.min(to),
            of: it.of,
        })
    }
}

impl Interrupts {
    pub(super) fn enter(&mut self, cpu: u16, time: u64, handler: (Context, String)) {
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

    pub(super) fn exit(&mut self, cpu: u16, time: u64) {
        if let Some(cpu) = self.cpus.get_mut(&cpu) {
            cpu.advance(time);
            cpu.nested.pop();
        }
    }

    /// A switch or a gap: what is open on that CPU, or on all, has no known end.
    pub(super) fn abandon(&mut self, only: Option<u16>) {
        let cpus = self.cpus.iter_mut().filter(|(cpu, _)| only.is_none_or(|only| only == **cpu));
        cpus.for_each(|(_, cpu)| cpu.nested.clear());
    }
}
