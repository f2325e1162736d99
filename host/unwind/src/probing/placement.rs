//! Chooses the instructions to probe. A probe that the kernel would refuse moves to a neighbour.

use std::collections::{BTreeMap, BTreeSet};

use stackwire_stream::call::Step;

use super::graph::Graph;
use super::{Flow, Obstacle, Return, Site, Stepping};
use crate::{Arch, ElfAddress};

/// How many instructions a probe may move.
const MAX_MOVE: usize = 32;

struct Placer<'a> {
    graph: &'a Graph<'a>,
    arch: Arch,
    targets: BTreeSet<u64>,
    sites: BTreeMap<u64, Site>,
}

pub(super) fn sites(graph: &Graph) -> Result<Vec<Site>, Obstacle> {
    let targets = graph.nodes.values().filter_map(|node| match node.instruction.flow {
        Flow::Branch(target) => Some(target),
        _ => None,
    });
    let arch = graph.text.arch();
    let mut placer = Placer { graph, arch, targets: targets.collect(), sites: BTreeMap::new() };
    let entry = placer.at_or_after(graph.entry, Step::Onward)?;
    for (&address, node) in &graph.nodes {
        let instruction = &node.instruction;
        // ARM's probes take the condition of their instruction. Elsewhere they fire either way.
        let fires_in_vain = instruction.is_conditional && arch != Arch::Arm;
        let frameless = Return::plain(arch, 0);
        match (instruction.flow, graph.departures.get(&address)) {
            (Flow::Return(frame), _) => placer.at_or_before(address, Step::Return, frame)?,
            (Flow::Branch(target), _) if (graph.entry..=entry).contains(&target) => {
                let frame = Return::plain(arch, placer.depth_at(target));
                placer.at_or_before(address, Step::Loop, frame)?;
                if fires_in_vain {
                    placer.after_loop(address + instruction.size, frame)?;
                }
            }
            (flow, Some(&target)) if fires_in_vain || flow == Flow::Next => {
                placer.at_or_after(target, Step::Jump)?;
            }
            (_, Some(_)) => placer.at_or_before(address, Step::Jump, frameless)?,
            _ if graph.leaves_by_pointer(address) => {
                placer.at_or_before(address, Step::Jump, frameless)?;
            }
            _ => {}
        }
    }
    let mut sites = Vec::from_iter(placer.sites.into_values());
    sites.iter_mut().for_each(|site| site.is_entry = site.address.0 == entry);
    // Events are enabled in order and disabled in reverse, so no call begins that cannot be seen to end.
    sites.sort_by_key(|site| site.is_entry);
    Ok(sites)
}

impl Placer<'_> {
    /// How far the instructions from the entry to `address` lower the stack pointer.
    fn depth_at(&self, address: u64) -> i32 {
        let passed = self.graph.nodes.range(self.graph.entry..address);
        passed.filter_map(|(_, it)| it.instruction.sp_change).fold(0, i32::wrapping_sub)
    }

    fn after_loop(&mut self, address: u64, frame: Return) -> Result<(), Obstacle> {
        self.move_forward(address, Step::Onward, frame.above).map(drop)
    }

    /// For a place with no frame. Gives the address that is probed.
    fn at_or_after(&mut self, address: u64, step: Step) -> Result<u64, Obstacle> {
        self.move_forward(address, step, 0)
    }

    fn move_forward(&mut self, wanted: u64, step: Step, mut above: i32) -> Result<u64, Obstacle> {
        let mut address = wanted;
        for _ in 0..MAX_MOVE {
            let Some(instruction) = self.graph.text.decode(address) else { break };
            let always_fires = !instruction.is_conditional || self.arch != Arch::Arm;
            if instruction.stepping != Stepping::Refused && always_fires {
                return self.add(address, step, Return::plain(self.arch, above)).map(|()| address);
            } else if instruction.atomic.is_some() {
                return Err(Obstacle::Atomic(ElfAddress(address)));
            }
            let Some(change) = instruction.passage() else { break };
            (address, above) = (address + instruction.size, above.wrapping_sub(change));
            // In a loop it would trap on every pass.
            if self.targets.contains(&address) {
                break;
            }
        }
        Err(Obstacle::Unsteppable(ElfAddress(wanted)))
    }

    fn at_or_before(&mut self, address: u64, step: Step, frame: Return) -> Result<(), Obstacle> {
        let instruction = &self.graph.nodes[&address].instruction;
        let can_move =
            !instruction.is_conditional && frame == Return::plain(self.arch, frame.above);
        match (instruction.stepping, self.earlier(address, frame.above).filter(|_| can_move)) {
            (Stepping::Safe, _) | (Stepping::HidesStack, None) => self.add(address, step, frame),
            (_, Some((earlier, above))) => {
                self.add(earlier, step, Return::plain(self.arch, above))?;
                // The return address may have yet to be loaded, so it cannot tell whose call this is.
                self.sites.entry(earlier).and_modify(|site| site.is_shared = false);
                Ok(())
            }
            (Stepping::Refused, None) => Err(Obstacle::Unsteppable(ElfAddress(address))),
        }
    }

    /// The last instruction that can be probed, and that all ways to `address` lead through.
    fn earlier(&self, mut address: u64, mut above: i32) -> Option<(u64, i32)> {
        for _ in 0..MAX_MOVE {
            let is_joined = self.targets.contains(&address) || address == self.graph.entry;
            let (before, instruction) = self.graph.before(address).filter(|_| !is_joined)?;
            (address, above) = (before, above.wrapping_add(instruction.passage()?));
            if instruction.stepping == Stepping::Safe && !instruction.is_conditional {
                return Some((address, above));
            }
        }
        None
    }

    fn add(&mut self, address: u64, step: Step, frame: Return) -> Result<(), Obstacle> {
        if self.graph.is_inside_atomic(address) {
            return Err(Obstacle::Atomic(ElfAddress(address)));
        }
        let is_shared = self.graph.is_shared(address);
        let site = Site { address: ElfAddress(address), is_entry: false, step, is_shared, frame };
        let known = self.sites.entry(address).or_insert(site);
        if known.step < step {
            *known = site;
        }
        Ok(())
    }
}
