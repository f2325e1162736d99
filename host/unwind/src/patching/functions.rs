//! The instructions at which a function begins and leaves, each of which a patch can replace.

use std::collections::BTreeMap;
use std::ops::Range;

use super::assembler::Assembler;
use super::cancellation::Cancellation;
use super::moving;
use crate::decode::Mode;
use crate::probing::graph::Graph;
use crate::probing::text::Text;
use crate::probing::{Flow, Obstacle, Return};
use crate::{Arch, ElfAddress};

/// `bti` in its four forms, `paciasp` and `pacibsp`. An indirect call may have to land on one.
const LANDING_PADS: [u32; 6] =
    [0xd503_241f, 0xd503_245f, 0xd503_249f, 0xd503_24df, 0xd503_233f, 0xd503_237f];

/// `ldr w0, [x0]`
const LOAD_FLAG: u32 = 0xb940_0000;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Exit {
    Return(Return),
    /// A tail call, to this address if it is a direct one.
    Jump(Option<u64>),
    /// A branch back to the entry, which is no new call.
    Loop,
}

pub(super) struct Function {
    pub mode: Mode,
    /// The first instruction that may be replaced.
    pub entry: u64,
    pub exits: BTreeMap<u64, Exit>,
    pub code: Vec<Range<u64>>,
    pub return_slots: Option<Vec<i32>>,
}

impl Function {
    pub fn new(
        text: &Text,
        start: u64,
        cold: &[ElfAddress],
        cancellation: &Cancellation,
    ) -> Result<Self, Obstacle> {
        if text.is_go(start)? {
            return Err(Obstacle::Go);
        } else if !text.may_be_instruction(start) {
            return Err(Obstacle::Undecodable(ElfAddress(start)));
        }
        let (graph, code) = (Graph::explore(text, start, cold, 0)?, text.view(start));
        let is_wide = text.arch() == Arch::Aarch64;
        let is_pad =
            |at: &u64| is_wide && code.u32(*at).is_some_and(|it| LANDING_PADS.contains(&it));
        let entry = (start..).step_by(4).find(|at| !is_pad(at)).unwrap_or(start);
        // musl's way begins by loading a flag, and its signal handler looks at the pc.
        let loads_flag = is_wide && code.u32(entry) == Some(LOAD_FLAG);
        let has_call = || graph.nodes.values().any(|it| it.instruction.flow == Flow::SystemCall);
        if cancellation.functions.contains(&start) || loads_flag && has_call() {
            return Err(Obstacle::Cancellable);
        }
        let mut exits = BTreeMap::new();
        for (&at, node) in &graph.nodes {
            // A system call clears the scalable registers.
            if is_wide && code.u32(at).is_some_and(|word| word >> 25 & 15 == 2) {
                return Err(Obstacle::Scalable(ElfAddress(at)));
            }
            let exit = match (node.instruction.flow, graph.departures.get(&at)) {
                (Flow::Return(frame), _) => Exit::Return(frame),
                (Flow::Branch(target), _) if (start..=entry).contains(&target) => Exit::Loop,
                (Flow::Branch(_), Some(&target)) => Exit::Jump(Some(target)),
                (_, Some(_)) => return Err(Obstacle::Unmovable(ElfAddress(at))),
                _ if graph.leaves_by_pointer(at) => Exit::Jump(None),
                _ => continue,
            };
            exits.insert(at, exit);
        }
        for &at in exits.keys().chain([&entry]) {
            if graph.is_inside_atomic(at) && exits.get(&at) != Some(&Exit::Loop) {
                return Err(Obstacle::Atomic(ElfAddress(at)));
            } else if !can_move(text, at) {
                return Err(Obstacle::Unmovable(ElfAddress(at)));
            }
        }
        let return_slots = graph.calls().next().map(|_| text.return_slots(graph.calls()));
        Ok(Self { mode: text.mode, entry, exits, code: graph.extents(), return_slots })
    }

    /// The analysis finds only functions whose pops match their pushes, which data next to never has.
    pub fn pops_its_frame(&self) -> bool {
        self.exits.values().any(|it| matches!(it, Exit::Return(Return { above: 8.., .. })))
    }

    pub fn tail_calls(&self) -> impl Iterator<Item = u64> {
        self.exits.values().filter_map(|exit| if let Exit::Jump(to) = exit { *to } else { None })
    }
}

pub(super) fn can_move(text: &Text, address: u64) -> bool {
    let mut trial = Assembler::new();
    trial.mode = text.mode;
    moving::write(&mut trial, text.view(address), address, &mut |_, _| Some(true)).is_some()
}
