//! Code that no direct branch leads to: functions called through pointers, the targets of computed
//! jumps, and exception landing pads.
//!
//! Functions lie end to end, so a gap begins either a new function or more of the one before it.
//! Each guess is traced, and kept only if nothing contradicts it.

use rustc_hash::FxHashSet;

use super::explorer::{Explorer, Finding};
use super::map::Cell;
use super::state::State;
use super::trace::Trust;
use crate::Arch;
use crate::decode::{Mode, Op};

/// What the sweep has passed in the current function.
struct Context {
    start: u32,
    mode: Mode,
    /// The shape at its calls, which a landing pad shares.
    body: Option<u32>,
    /// The guesses that have failed since the last instruction.
    failures: u32,
    /// Whether to look in such gaps for functions that have no prologue.
    searches_data: bool,
}

impl Context {
    /// Assembly keeps tables among its code. Somewhere in a table, some guess will pass by chance.
    fn is_in_data(&self) -> bool {
        self.failures >= 8
    }
}

impl Explorer<'_> {
    pub(super) fn explore_gaps(&mut self) {
        let literals = self.literals_behind_their_loads();
        // What looks like data may yet be claimed by a call, so it is searched last.
        if self.sweep(&literals, false) {
            self.sweep(&literals, true);
        }
    }

    /// Returns whether any gap looked like data.
    fn sweep(&mut self, literals: &FxHashSet<u32>, searches_data: bool) -> bool {
        let span = self.map.span();
        let mut context = Context {
            start: span.start,
            mode: self.mode_at(0),
            body: None,
            failures: 0,
            searches_data,
        };
        let (mut address, mut met_data) = (span.start, false);
        while address < span.end && self.budget > 0 {
            if self.map.get(address) == Cell::Unexplored && !literals.contains(&address) {
                if let Some(size) = self.padding(address, context.mode) {
                    address += size;
                    continue;
                }
                self.guess(address, &context);
                context.failures += 1;
                met_data |= context.is_in_data();
            }
            if self.map.is_start(address) {
                (context.start, context.body) = (address, None);
            }
            if let Cell::Code { shape, mode, is_call } = self.map.get(address) {
                (context.mode, context.failures) = (mode, 0);
                // Later calls may have arguments on the stack, which a landing pad does not.
                if is_call && (context.body.is_none() || self.shapes[shape].dynamic) {
                    context.body = Some(shape);
                }
            }
            address += 2;
        }
        met_data
    }

    /// Literals that lie before their loads, so that the sweep meets them first. Loads that reach
    /// backward have long encodings, which other bytes seldom imitate.
    fn literals_behind_their_loads(&self) -> FxHashSet<u32> {
        let mut literals = FxHashSet::default();
        let (mut mode, mut address) = (Mode::Thumb, self.map.span().start);
        while self.arch == Arch::Arm && address < self.map.span().end {
            let mut size = 2;
            match self.map.get(address) {
                Cell::Code { mode: known, .. } => mode = known,
                Cell::Unexplored => {
                    let instruction = mode.decode(self.code, address);
                    size = instruction.map_or(2, |instruction| instruction.size);
                    if let Some(Op::Literal { address: literal, size, .. }) =
                        instruction.map(|it| it.op)
                        && literal < address
                        && literal.is_multiple_of(4)
                    {
                        literals.extend((literal..literal + size).step_by(2));
                    }
                }
                _ => {}
            }
            address += size;
        }
        literals
    }

    /// gcc leaves entries in a pool that nothing loads. Most are small offsets, and no compiler
    /// writes the instructions that their upper half would be.
    fn is_unused_literal(&self, address: u32) -> bool {
        let Some(word) = self.code.u32(address.into()) else { return false };
        let is_small = (word as i32).unsigned_abs() < 4 << 20;
        let is_one_thumb_instruction = word & 0xffff >= 0xe800;
        let in_pool =
            [address.wrapping_sub(2), address + 4].map(|it| self.map.get(it) == Cell::Data);
        self.arch == Arch::Arm
            && address.is_multiple_of(4)
            && is_small
            && if is_one_thumb_instruction { in_pool == [true; 2] } else { word & 0xff87 != 0x4700 }
    }

    fn padding(&self, address: u32, mode: Mode) -> Option<u32> {
        // lld fills the space between sections with this.
        const FILLER: u32 = 0xd4d4_d4d4;
        if self.code.u32(address.into()) == Some(FILLER) || self.is_unused_literal(address) {
            return Some(4);
        }
        if mode == Mode::Thumb
            && address % 4 == 2
            && self.code.u16(address.into()) == Some(FILLER as u16)
        {
            return Some(2);
        }
        [mode, self.mode_at(0), self.mode_at(1)].into_iter().find_map(|mode| {
            let instruction = mode.decode(self.code, address)?;
            (instruction.op == Op::Nop).then_some(instruction.size)
        })
    }

    fn guess(&mut self, address: u32, context: &Context) {
        let function = self.map.between_starts(address);
        let jumps = |range| self.computed_jumps.range(range).map(|(_, &jump)| jump);
        let jump = (jumps(function.start..address).next_back())
            .or_else(|| jumps(address..function.end).next());
        let landing_pad = context.body.map(|shape| (shape, context.mode));
        let [likeliest, other] = self.likely_modes(address, context.mode);
        let jump = jump.filter(|&(_, mode)| {
            let has_prologue = |mode: Mode| self.has_prologue(address | mode.thumb_bit());
            !has_prologue(mode)
                && !likeliest.is_some_and(has_prologue)
                && !self.returns_at_once(address | mode.thumb_bit())
        });
        let found = self.guess_continuation(address, context, jump)
            || self.guess_function(address, context, likeliest)
            || self.guess_continuation(address, context, landing_pad)
            || self.guess_function(address, context, other);
        if found {
            self.claim_leading_nop(address);
            self.explore_known_functions();
        }
    }

    /// aarch64 assembly begins with a `nop` where other builds have a `bti` landing pad.
    fn claim_leading_nop(&mut self, start: u32) {
        let before = start.wrapping_sub(4);
        if self.arch == Arch::Aarch64
            && self.map.get(before) == Cell::Unexplored
            && self.padding(before, Mode::Aarch64).is_some()
        {
            self.map.fill(before..start, self.map.get(start));
        }
    }

    fn guess_continuation(
        &mut self,
        address: u32,
        context: &Context,
        body: Option<(u32, Mode)>,
    ) -> bool {
        let Some((shape, mode)) = body.filter(|_| !context.is_in_data()) else { return false };
        let state = State::with_shape(self.arch, &self.shapes[shape]);
        let start = context.start | mode.thumb_bit();
        let findings = self.trace(start, address | mode.thumb_bit(), state, Trust::Guess);
        findings.map(|findings| self.finish(start, findings)).is_some()
    }

    fn guess_function(&mut self, address: u32, context: &Context, mode: Option<Mode>) -> bool {
        let Some(mode) = mode else { return false };
        let start = address | mode.thumb_bit();
        let has_prologue = self.has_prologue(start);
        let trust =
            if has_prologue && !context.is_in_data() { Trust::Likely } else { Trust::Guess };
        if context.is_in_data()
            && !has_prologue
            && !(context.searches_data && self.returns_at_once(start))
        {
            return false;
        }
        let Some(mut findings) = self.trace(start, start, self.entry_state(start), trust) else {
            return false;
        };
        // A case of a frameless function's switch rejoins that function, and starts none.
        let rejoins = |finding: &mut Finding| {
            matches!(*finding, Finding::TailCall(target) if !has_prologue
                && (context.start + 2..address).contains(&(target & !1))
                && !self.map.is_start(target))
        };
        if findings.extract_if(.., rejoins).count() == 0 {
            self.map.add_start(address);
        }
        self.finish(start, findings);
        true
    }

    /// Most ARM instructions are unconditional, and so begin with 0xe. Few pairs of Thumb do.
    fn likely_modes(&self, address: u32, previous: Mode) -> [Option<Mode>; 2] {
        if previous == Mode::Aarch64 {
            return [Some(previous), None];
        }
        let word = |index: u64| self.code.u32(u64::from(address & !3) + 4 * index).unwrap_or(0);
        let votes = (0..6).filter(|&index| word(index) >> 28 == 0xe).count();
        // Read as Thumb, every other halfword would be a jump.
        let jumps = |words| (0..words).filter(|&index| word(index) >> 27 == 0x1c).count();
        // NEON has no conditions. Its instructions begin with 0xf2 to 0xf4.
        let neon = (0..6).filter(|&index| matches!(word(index) >> 24, 0xf2..=0xf4)).count();
        let is_surely_arm = jumps(3) == 3 || (votes >= 4 && jumps(6) >= 3);
        match previous {
            _ if is_surely_arm => [address.is_multiple_of(4).then_some(Mode::Arm), None],
            _ if !address.is_multiple_of(4) && previous == Mode::Arm => [None, None],
            Mode::Arm if votes < 4 && votes + neon == 6 => [Some(Mode::Arm), Some(Mode::Thumb)],
            _ if !address.is_multiple_of(4) || votes == 0 => [Some(Mode::Thumb), None],
            _ if jumps(2) == 2 => [Some(Mode::Arm), Some(Mode::Thumb)],
            Mode::Arm if votes >= 4 => [Some(Mode::Arm), None],
            Mode::Arm if votes >= 2 => [Some(Mode::Arm), Some(Mode::Thumb)],
            _ => [Some(Mode::Thumb), Some(Mode::Arm)],
        }
    }
}
