//! The instructions that a call of a function can run, without those of the functions that it calls.
//!
//! Branches are followed from the entry. Cases of a `switch` and handlers of exceptions have no
//! branch that leads to them, so the gaps of a function that has those are explored too.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::text::Text;
use super::{Atomic, Flow, Instruction, Obstacle};
use crate::ElfAddress;

const MAX_INSTRUCTIONS: usize = 1 << 19;
/// A `switch` computes its target at most so many instructions before it jumps.
const SWITCH_REACH: usize = 8;
/// ARM guarantees progress only for an exclusive access that is no longer.
const MAX_ATOMIC: usize = 32;

pub(crate) struct Node {
    pub instruction: Instruction,
    /// False only if the function surely has a frame here, so that a jump cannot be a tail call.
    pub may_be_frameless: bool,
    /// No branch from the entry is known to lead here.
    pub is_swept: bool,
    part: usize,
}

/// A function, or a cold part of one.
struct Part {
    extent: Range<u64>,
    /// How many tail calls lead here.
    tail_calls: u32,
    is_cold: bool,
    is_swept: bool,
    /// Its jumps through pointers go to its own labels.
    has_computed_gotos: bool,
}

pub(crate) struct Graph<'a> {
    pub text: &'a Text<'a>,
    pub entry: u64,
    pub nodes: BTreeMap<u64, Node>,
    /// The branches that lead to code which is not explored, and their targets.
    pub departures: BTreeMap<u64, u64>,
    parts: Vec<Part>,
    literals: BTreeSet<u64>,
    /// Lowest first, so that a literal is known from its load before anything falls into it.
    queue: BTreeSet<(u64, usize, bool)>,
    max_tail_calls: u32,
}

impl<'a> Graph<'a> {
    pub fn explore(
        text: &'a Text,
        entry: u64,
        cold: &[ElfAddress],
        max_tail_calls: u32,
    ) -> Result<Self, Obstacle> {
        let (nodes, departures, parts, literals, queue) = Default::default();
        let mut graph =
            Self { text, entry, nodes, departures, parts, literals, queue, max_tail_calls };
        let own = graph.add_part(text.extent(entry).ok_or(Obstacle::NoExtent)?, 0, false);
        graph.queue.insert((entry, own, true));
        for extent in cold.iter().filter_map(|start| text.extent(start.0)) {
            graph.add_part(extent, 0, true);
        }
        graph.follow()?;
        while let Some(part) = graph.parts.iter().position(|part| !part.is_swept) {
            graph.sweep(part)?;
        }
        graph.check_overlaps().map(|()| graph)
    }

    pub fn extents(&self) -> Vec<Range<u64>> {
        self.parts.iter().map(|part| part.extent.clone()).collect()
    }

    pub fn calls(&self) -> impl Iterator<Item = u64> {
        self.nodes.iter().filter(|(_, it)| it.instruction.flow == Flow::Call).map(|(&at, _)| at)
    }

    pub fn is_shared(&self, address: u64) -> bool {
        self.nodes.get(&address).is_none_or(|node| self.parts[node.part].tail_calls > 0)
    }

    /// The instruction that falls through to `address`.
    pub fn before(&self, address: u64) -> Option<(u64, &Instruction)> {
        let (&at, Node { instruction, .. }) = self.nodes.range(..address).next_back()?;
        (at + instruction.size == address && instruction.goes_on()).then_some((at, instruction))
    }

    /// Whether the instruction at `address` is a tail call through a pointer.
    pub fn leaves_by_pointer(&self, address: u64) -> bool {
        self.nodes.get(&address).is_some_and(|node| {
            node.may_be_frameless
                && !self.parts[node.part].has_computed_gotos
                && self.is_switch(address, node) == Some(false)
        })
    }

    /// Even a probe whose condition fails may trap, and a trap makes the exclusive store fail.
    pub fn is_inside_atomic(&self, address: u64) -> bool {
        let mut ahead = BTreeSet::from([address]);
        for _ in 0..MAX_ATOMIC {
            for at in std::mem::take(&mut ahead) {
                let Some(node) = self.nodes.get(&at) else { continue };
                let instruction = &node.instruction;
                match (instruction.atomic, instruction.flow) {
                    (Some(Atomic::Store), _) => return true,
                    (Some(Atomic::Load), _) | (_, Flow::Call) => continue,
                    (_, Flow::Branch(target)) => _ = ahead.insert(target),
                    _ => {}
                }
                ahead.extend(instruction.goes_on().then_some(at + instruction.size));
            }
        }
        false
    }

    /// None unless it jumps to a computed address.
    pub fn is_switch(&self, address: u64, node: &Node) -> Option<bool> {
        Some(match node.instruction.flow {
            Flow::Switch => true,
            Flow::PointerTable(table) => self.text.pointer_at(table).is_some_and(|case| {
                self.parts.iter().any(|it| it.extent.start < case && case < it.extent.end)
                    || self.parts.iter().any(|it| it.is_cold && it.extent.start == case)
            }),
            Flow::Pointer(Some(register)) => {
                let earlier = std::iter::successors(self.before(address), |it| self.before(it.0));
                let writes = |it: &&Instruction| it.writes.unbounded_shr(register.into()) & 1 == 1;
                earlier.take(SWITCH_REACH).map(|it| it.1).find(writes).is_some_and(|it| it.is_sum)
            }
            Flow::Pointer(None) => false,
            _ => return None,
        })
    }

    fn add_part(&mut self, extent: Range<u64>, tail_calls: u32, is_cold: bool) -> usize {
        let (part, recovery) = (self.parts.len(), self.text.recovery(extent.start));
        self.queue.extend(recovery.filter(|it| extent.contains(it)).map(|it| (it, part, false)));
        let (is_swept, has_computed_gotos) = (false, false);
        self.parts.push(Part { extent, tail_calls, is_cold, is_swept, has_computed_gotos });
        part
    }

    fn is_data(&self, address: u64) -> bool {
        self.literals.contains(&address) || !self.text.may_be_instruction(address)
    }

    fn follow(&mut self) -> Result<(), Obstacle> {
        while let Some((address, part, may_be_frameless)) = self.queue.pop_first() {
            if self.nodes.get(&address).is_some_and(|it| it.may_be_frameless || !may_be_frameless) {
                continue;
            }
            let instruction =
                self.text.decode(address).filter(|_| self.nodes.len() < MAX_INSTRUCTIONS);
            let instruction = instruction.ok_or(Obstacle::Undecodable(ElfAddress(address)))?;
            self.literals.extend(instruction.literals.clone().into_iter().flatten());
            let is_swept = self.parts.iter().any(|part| part.is_swept);
            // An `it` block may take the frame down before it branches.
            let drops_frame = matches!(instruction.flow, Flow::Branch(_) | Flow::Pointer(_))
                && instruction.is_conditional
                && instruction.sp_change.is_none_or(|change| change > 0);
            let is_frameless_after = match instruction.sp_change {
                _ if instruction.is_conditional && instruction.flow != Flow::Next => {
                    may_be_frameless
                }
                _ if instruction.flow == Flow::Call => false,
                Some(0) => may_be_frameless,
                change => change.is_none_or(|change| change > 0),
            };
            if let Flow::Branch(target) = instruction.flow {
                self.branch(address, target, part, may_be_frameless || drops_frame);
            }
            let next = address + instruction.size;
            if instruction.goes_on() && !self.is_data(next) {
                if self.parts[part].extent.contains(&next) {
                    self.queue.insert((next, part, is_frameless_after));
                } else if is_frameless_after && instruction.flow == Flow::Next {
                    // Assembly may run on into the next function.
                    self.branch(address, next, part, true);
                }
            }
            let may_be_frameless = may_be_frameless || drops_frame;
            self.nodes.insert(address, Node { instruction, may_be_frameless, is_swept, part });
        }
        Ok(())
    }

    fn branch(&mut self, from: u64, target: u64, part: usize, may_be_frameless: bool) {
        let known = self.parts.iter().position(|part| part.extent.contains(&target));
        // A branch with a frame leads to a cold part, which belongs to the same call.
        let tail_calls = self.parts[part].tail_calls + u32::from(may_be_frameless);
        let is_wanted = tail_calls <= self.max_tail_calls && !self.is_data(target);
        let new = || self.text.extent(target).filter(|_| is_wanted);
        let extent = if known.is_none() { new() } else { None };
        match known.or_else(|| Some(self.add_part(extent?, tail_calls, !may_be_frameless))) {
            // Compilers branch to nowhere for a case that cannot happen.
            Some(_) if self.is_data(target) => {}
            Some(part) => _ = self.queue.insert((target, part, may_be_frameless)),
            None if may_be_frameless => _ = self.departures.insert(from, target),
            None => {}
        }
    }

    fn sweep(&mut self, part: usize) -> Result<(), Obstacle> {
        self.parts[part].is_swept = true;
        let Part { ref extent, is_cold, .. } = self.parts[part];
        let (mut address, end) = (extent.start, extent.end);
        let nodes = || self.nodes.range(address..end);
        let jumps =
            nodes().filter_map(|(&at, it)| Some((self.is_switch(at, it)?, it.may_be_frameless)));
        let jumps = BTreeSet::from_iter(jumps);
        let makes_calls = nodes().any(|(_, it)| it.instruction.flow == Flow::Call);
        let has_hidden_code = is_cold
            || makes_calls && self.text.may_catch(address)
            || jumps.iter().any(|&(is_switch, may_be_frameless)| is_switch || !may_be_frameless);
        // If nothing else explains a gap, it is where the jumps through pointers go.
        let has_computed_gotos = !has_hidden_code && !jumps.is_empty();
        let may_be_frameless = has_computed_gotos || jumps.contains(&(true, true));
        while (has_hidden_code || has_computed_gotos)
            && let Some(gap) = self.next_gap(address..end)?
        {
            self.parts[part].has_computed_gotos = has_computed_gotos;
            self.queue.insert((gap, part, may_be_frameless));
            self.follow()?;
            address = gap;
        }
        Ok(())
    }

    /// The first instruction in `range` that has not been reached, and is not padding.
    fn next_gap(
        &self,
        Range { start: mut address, end }: Range<u64>,
    ) -> Result<Option<u64>, Obstacle> {
        while address < end {
            address += match self.nodes.get(&address) {
                Some(node) => node.instruction.size,
                None if self.is_data(address) => self.text.alignment(),
                None => match self.text.decode(address) {
                    Some(it) if matches!(it.flow, Flow::Padding | Flow::Trap) => it.size,
                    // Go puts a branch to itself in front of its literals.
                    Some(it) if it.flow == Flow::Branch(address) => it.size,
                    Some(_) => return Ok(Some(address)),
                    None => return Err(Obstacle::Undecodable(ElfAddress(address))),
                },
            };
        }
        Ok(None)
    }

    /// A byte that is in two instructions, or is also loaded, means that data was taken for code.
    fn check_overlaps(&self) -> Result<(), Obstacle> {
        let mut end = 0;
        for (&address, node) in &self.nodes {
            let overlaps = address < end;
            end = address + node.instruction.size;
            if overlaps || self.literals.range(address..end).next().is_some() {
                return Err(Obstacle::Undecodable(ElfAddress(address)));
            }
        }
        Ok(())
    }
}
