//! Where to put probes so that each call of a function is seen to begin and to end.
//!
//! A return probe would replace the return address, which breaks exceptions, coroutines, Go's
//! moving stacks and Thumb callers. So the probes go on the instructions that leave the function.

mod aarch64;
mod arm;
pub(crate) mod graph;
mod instruction;
mod placement;
pub(crate) mod text;
pub(crate) mod thumb;

use std::ops::Range;

use stackwire_stream::call::Step;

use crate::{ElfAddress, Module};
use graph::Graph;
pub use instruction::{Atomic, Flow, Instruction, Operand, Return, Stepping};
use text::Text;

/// How many tail calls in a row are followed, as long as they need no more than `FEW_SITES`.
const MAX_TAIL_CALLS: u32 = 4;
const FEW_SITES: usize = 48;
/// Each site takes a descriptor for each thread and CPU.
pub const MAX_SITES: usize = 200;

/// Decodes the x86-64 instruction at the start of these bytes, which have this address.
pub type X86Decoder<'a> = &'a dyn Fn(&[u8], u64) -> Option<Instruction>;

/// An instruction to probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub address: ElfAddress,
    pub is_entry: bool,
    pub step: Step,
    /// It is in another function, which a tail call leads to.
    pub is_shared: bool,
    /// How to find the entry's stack pointer, and the return address, just before it runs.
    pub frame: Return,
}

#[derive(Debug)]
pub struct Sites {
    /// The entry is the last.
    pub all: Vec<Site>,
    /// The function, its cold parts, and the functions that are timed with it.
    pub code: Vec<Range<u64>>,
    pub is_go: bool,
    /// Where the return address lies while it calls others, from the entry's stack pointer. None if it calls nothing.
    pub return_slots: Option<Vec<i32>>,
}

/// Why a function cannot be timed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    NoExtent,
    Undecodable(ElfAddress),
    Unsteppable(ElfAddress),
    /// A trap there would make an exclusive store fail for ever.
    Atomic(ElfAddress),
    TooManyExits,
    /// Before 1.18, Go's table does not show that x86-64 code keeps its goroutine in a register.
    OldGo,
    /// The rest hold for patches only. This instruction cannot run in another place.
    Unmovable(ElfAddress),
    /// No island is within reach of this 2-byte instruction.
    NoRoom(ElfAddress),
    Scalable(ElfAddress),
    /// Only the analysis takes it for a function.
    Unconfirmed,
    Cancellable,
    /// Its stacks have no room to spare, and its runtime looks at the pc in signal handlers.
    Go,
}

impl Module {
    /// `cold` has the starts of the parts that the compiler has moved out of the function.
    pub fn probe_sites(
        &self,
        ElfAddress(entry): ElfAddress,
        cold: &[ElfAddress],
        x86: X86Decoder,
    ) -> Result<Sites, Obstacle> {
        let text = Text::new(self, x86);
        let is_go = text.is_go(entry)?;
        let attempt = |tail_calls, most_sites| {
            let graph = Graph::explore(&text, entry, cold, tail_calls)?;
            let all = placement::sites(&graph)?;
            let return_slots = graph.calls().next().map(|_| text.return_slots(graph.calls()));
            let mut code = graph.extents();
            // A thread that has not passed the entry's probe is in no call yet.
            code[0].start = all.last().map_or(entry, |site| site.address.0 + 1);
            let sites = Sites { all, code, is_go, return_slots };
            Some(sites).filter(|it| it.all.len() <= most_sites).ok_or(Obstacle::TooManyExits)
        };
        let followed = (1..=MAX_TAIL_CALLS).rev().find_map(|it| attempt(it, FEW_SITES).ok());
        followed.map_or_else(|| attempt(0, MAX_SITES), Ok)
    }
}
