//! Unwind rules and function starts, worked out from the code alone.
//!
//! Each function is run from its entry with symbols for values, which gives the frame's shape at
//! every instruction. Functions are found from the entry point, from symbols if there are any, from
//! calls, and last from the gaps that those leave.

mod exits;
mod explorer;
mod gaps;
mod instruction_set;
mod map;
mod no_return;
mod shape;
mod startup;
mod state;
mod step;
mod switch;
mod trace;
mod value;

use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::bytes::View;
use crate::decode::{Instruction, Mode, Op};
use crate::rule::{Answer, Place, Rule};
use crate::tables::Flavor;
use crate::{Arch, Module};
use explorer::Explorer;
use map::{Cell, Map};
use shape::{Role, Shape};
pub use startup::Startup;
use state::State;
use value::Value;

/// Addresses are 32 bits wide, with room to step past the last without overflow.
const ADDRESS_LIMIT: u64 = 0xff00_0000;
/// Linkers make one executable segment, and tools that rewrite binaries add a few.
const MAX_SEGMENTS: usize = 4;
const LONGEST_PLT_STUB: usize = 8;
const LONGEST_ENDING: usize = 24;
/// The functions in 32-bit ARM's `[vectors]` page. Their places are part of the kernel's ABI.
pub const KERNEL_HELPERS: [(u32, &str); 4] = [
    (0xf60, "__kuser_cmpxchg64"),
    (0xfa0, "__kuser_memory_barrier"),
    (0xfc0, "__kuser_cmpxchg"),
    (0xfe0, "__kuser_get_tls"),
];

fn narrow(address: u64) -> u32 {
    address.min(ADDRESS_LIMIT) as u32
}

/// Instructions that share a shape. It ends where the next begins.
struct Stretch {
    start: u32,
    code: Option<(u32, Mode)>,
}

/// The outcome for one executable segment.
pub(crate) struct Analysis {
    arch: Arch,
    stretches: Vec<Stretch>,
    shapes: Vec<Shape>,
    alternatives: FxHashMap<u32, u32>,
    starts: Vec<u32>,
}

impl Analysis {
    pub fn of(module: &Module) -> Vec<Self> {
        let elf = &module.elf;
        let segments = elf.code.chunk_by(|a, b| elf.view(a.start).base == elf.view(b.start).base);
        let usable = segments.filter(|sections| sections.iter().all(|it| it.end < ADDRESS_LIMIT));
        usable.take(MAX_SEGMENTS).map(|sections| Self::of_segment(module, sections)).collect()
    }

    /// One function that is not Thumb code, taking all other code on trust.
    pub fn of_function(module: &Module, function: Range<u64>) -> Self {
        let code = module.elf.view(function.start);
        let end = function.end.min(code.base + code.bytes.len() as u64);
        let span = narrow(function.start) & !1..narrow(end);
        let mut map = Map::new(span.clone(), Cell::Described);
        map.fill(span.clone(), Cell::Unexplored);
        let mut explorer = Explorer::new(module.arch(), code, map, &|_| None);
        explorer.add_function(span.start);
        explorer.explore_known_functions();
        explorer.explore_gaps();
        Self::from_explorer(explorer)
    }

    fn of_segment(module: &Module, sections: &[Range<u64>]) -> Self {
        let (arch, code) = (module.arch(), module.elf.view(sections[0].start));

        let end = sections.iter().map(|section| section.end).max().unwrap_or(0);
        let end = end.min(code.base + code.bytes.len() as u64);
        let mut map = Map::new(narrow(sections[0].start) & !1..narrow(end), Cell::Outside);
        for section in sections {
            map.fill(narrow(section.start)..narrow(section.end), Cell::Unexplored);
        }
        // aarch64's tables are exact at every instruction, so only what they omit is explored.
        let tables =
            [Flavor::EhFrame, Flavor::DebugFrame].into_iter().filter(|_| arch == Arch::Aarch64);
        for cfi in tables.filter_map(|flavor| module.cfi(flavor)) {
            let mut covered = 0;
            for function in cfi.functions() {
                map.fill(
                    narrow(function.start.max(covered))..narrow(function.end),
                    Cell::Described,
                );
                covered = covered.max(function.end);
            }
        }
        let import = |slot: u32| module.imports().name(&module.elf, slot.into());
        let mut explorer = Explorer::new(arch, code, map, &import);
        // A symbol with no size may be a label inside a function.
        for symbol in module.symbols().0.iter().filter(|symbol| symbol.size > 0).rev() {
            explorer.add_function(narrow(symbol.address));
        }
        if module.elf.is_bare() && arch == Arch::Arm {
            KERNEL_HELPERS.iter().for_each(|&(start, _)| explorer.add_function(start));
        }
        if let Some(entry) = module.elf.entry {
            explorer.explore_entry(narrow(entry));
        }
        explorer.explore_known_functions();
        explorer.explore_gaps();
        Self::from_explorer(explorer)
    }

    fn from_explorer(mut explorer: Explorer) -> Self {
        for &(from, to) in &explorer.frameless_branches {
            let is_empty = |shape| explorer.shapes[shape].is_empty(explorer.arch);
            if matches!(explorer.map.get(to), Cell::Code { shape, .. } if is_empty(shape))
                && !explorer.map.between_starts(from).contains(&to)
            {
                explorer.map.add_start(to);
            }
        }
        let Explorer { arch, map, shapes, alternatives, .. } = explorer;
        let mut stretches: Vec<Stretch> = Vec::new();
        for start in (map.span().start..=map.span().end).step_by(2) {
            let code = match map.get(start) {
                Cell::Rest => continue,
                Cell::Code { shape, mode, .. } => Some((shape, mode)),
                _ => None,
            };
            if stretches.last().is_none_or(|last| last.code != code) {
                stretches.push(Stretch { start, code });
            }
        }
        let starts = map.starts.into_iter().collect();
        Self { arch, stretches, shapes: shapes.all, alternatives, starts }
    }

    fn code_at(&self, address: u64) -> Option<(u32, Mode)> {
        let after = self.stretches.partition_point(|it| u64::from(it.start) <= address);
        self.stretches[..after].last()?.code
    }

    fn shape_at(&self, address: u64) -> Option<&Shape> {
        Some(&self.shapes[self.code_at(address)?.0 as usize])
    }

    pub fn answer(&self, address: u64) -> Option<Answer> {
        self.shape_at(address)?.answer(self.arch)
    }

    /// The answer if the conditional epilogue around `address` is running. Only the flags could
    /// tell, and samples do not carry them.
    pub fn conditional_answer(&self, address: u64) -> Option<Answer> {
        self.shapes[*self.alternatives.get(&address.try_into().ok()?)? as usize].answer(self.arch)
    }

    /// Whether the code has no frame, and has given up its return address, as `getcontext` does.
    pub fn has_no_way_back(&self, address: u64) -> bool {
        self.shape_at(address).is_some_and(|it| {
            it.role == Role::Ordinary && it.sp == Some(0) && it.return_address == Place::Lost
        })
    }

    /// The answer if a few instructions lead to a return and leave sp and lr alone, however those
    /// came about. That is so in the end of `longjmp`.
    pub fn answer_by_return(&self, code: View, address: u64) -> Option<Answer> {
        let (mut address, mode) = (address as u32, self.code_at(address)?.1);
        let mut state = State::at_entry(self.arch);
        for _ in 0..LONGEST_ENDING {
            let Instruction { size, op, .. } = mode.decode(code, address)?;
            match op {
                Op::Branch(target) if target & !1 > address => address = target & !1,
                Op::Branch(_) | Op::Call(_) | Op::CallRegister | Op::TableBranch { .. } => break,
                Op::Invalid | Op::Trap => break,
                _ => match state.execute(op, mode, address, code) {
                    _ if !state.is_empty() => break,
                    None => address += size,
                    Some(target) if target != Value::Entry(self.arch.lr()) => break,
                    Some(_) => return state.shape(mode).answer(self.arch),
                },
            }
        }
        None
    }

    /// Whether this says what `stated` says of the caller's sp and pc, from whichever register.
    pub fn confirms(&self, stated: &Rule, address: u64) -> bool {
        let place = self.shape_at(address).map(|shape| shape.return_address);
        self.offset_from(stated.base, address) == Some(stated.offset)
            && place == Some(stated.return_address)
    }

    /// What to add to `base` to get the caller's stack pointer.
    fn offset_from(&self, base: u8, address: u64) -> Option<i32> {
        let shape = self.shape_at(address)?;
        let sp = shape.sp.filter(|_| !shape.dynamic).map(|offset| (self.arch.sp(), offset));
        sp.into_iter().chain(shape.anchor).find(|it| it.0 == base)?.1.checked_neg()
    }

    pub fn function_start(&self, address: u64) -> Option<u64> {
        self.code_at(address)?;
        let after = self.starts.partition_point(|&start| u64::from(start) <= address);
        self.starts[..after].last().map(|&start| start.into())
    }

    pub fn starts(&self) -> impl Iterator<Item = u64> {
        self.starts.iter().map(|&start| start.into())
    }

    pub fn start_after(&self, address: u64) -> Option<u64> {
        let after = self.starts.partition_point(|&start| u64::from(start) <= address);
        self.starts.get(after).map(|&start| start.into())
    }

    /// If the function at `start` does nothing but jump through a GOT slot, that slot.
    pub fn plt_slot(&self, code: View, start: u64) -> Option<u64> {
        let (mut address, mut mode) = (start as u32, self.code_at(start)?.1);
        let mut state = State::at_entry(self.arch);
        for _ in 0..LONGEST_PLT_STUB {
            let instruction = mode.decode(code, address).filter(|it| it.is_plain())?;
            match state.execute(instruction.op, mode, address, code) {
                None => address += instruction.size,
                Some(Value::Loaded(slot)) => return Some(slot.into()),
                Some(Value::Address(next)) if next == address + 4 => {
                    (address, mode) = (next, Mode::Arm)
                }
                Some(_) => return None,
            }
        }
        None
    }
}
