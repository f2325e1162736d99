//! Code that no direct branch leads to: functions called through pointers, the targets of computed
//! jumps, and exception landing pads.
//!
//! Functions lie end to end, so a gap begins either a new function or more of the one before it.
//! Each guess is traced, and kept only if nothing contradicts it.

use super::explorer::{Explorer, Finding};
use super::map::Cell;
use super::state::State;
use super::trace::{Trust, is_prologue};
use crate::decode::{Mode, Op};

/// What the sweep has passed in the current function.
struct Context {
    start: u32,
    mode: Mode,
    /// The shape at its last call, which a landing pad shares.
    body: Option<u32>,
}

impl Explorer<'_> {
    pub(super) fn explore_gaps(&mut self) {
        let span = self.map.span();
        let mut context = Context { start: span.start, mode: self.mode_at(0), body: None };
        let mut address = span.start;
        while address < span.end && self.budget > 0 {
            if self.map.get(address) == Cell::Unexplored {
                if let Some(size) = self.padding(address, context.mode) {
                    address += size;
                    continue;
                }
                self.guess(address, &context);
            }
            if self.map.is_start(address) {
                (context.start, context.body) = (address, None);
            }
            if let Cell::Code { shape, mode, is_call } = self.map.get(address) {
                context.mode = mode;
                context.body = is_call.then_some(shape).or(context.body);
            }
            address += 2;
        }
    }

    fn padding(&self, address: u32, mode: Mode) -> Option<u32> {
        // lld fills the space between sections with this.
        const FILLER: u32 = 0xd4d4_d4d4;
        if self.code.u32(address.into()) == Some(FILLER) {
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
        let found = self.guess_continuation(address, context, jump)
            || self.guess_function(address, context)
            || self.guess_continuation(address, context, landing_pad);
        if found {
            self.explore_known_functions();
        }
    }

    fn guess_continuation(
        &mut self,
        address: u32,
        context: &Context,
        body: Option<(u32, Mode)>,
    ) -> bool {
        let Some((shape, mode)) = body else { return false };
        let state = State::with_shape(self.arch, &self.shapes[shape]);
        let start = context.start | mode.thumb_bit();
        let findings = self.trace(start, address | mode.thumb_bit(), state, Trust::Guess);
        findings.map(|findings| self.finish(start, findings)).is_some()
    }

    fn guess_function(&mut self, address: u32, context: &Context) -> bool {
        self.likely_modes(address, context.mode).into_iter().flatten().any(|mode| {
            let start = address | mode.thumb_bit();
            let first = mode.decode(self.code, address);
            let has_prologue = first.is_some_and(|first| is_prologue(self.arch, first.op));
            let trust = if has_prologue { Trust::Likely } else { Trust::Guess };
            let Some(findings) = self.trace(start, start, self.entry_state(start), trust) else {
                return false;
            };
            // A case of a frameless function's switch rejoins that function.
            let rejoins = |finding: &Finding| match *finding {
                Finding::TailCall(target) => {
                    (context.start + 2..address).contains(&(target & !1))
                        && !self.map.is_start(target)
                }
                _ => false,
            };
            if has_prologue || !findings.iter().any(rejoins) {
                self.map.add_start(address);
                self.finish(start, findings);
            } else {
                self.finish(
                    start,
                    findings.into_iter().filter(|it| !matches!(it, Finding::TailCall(_))).collect(),
                );
            }
            true
        })
    }

    /// Most ARM instructions are unconditional, and so begin with 0xe. Few pairs of Thumb do.
    fn likely_modes(&self, address: u32, previous: Mode) -> [Option<Mode>; 2] {
        if previous == Mode::Aarch64 {
            return [Some(previous), None];
        }
        let is_unconditional = |index: &u64| {
            self.code.u32(u64::from(address) + 4 * index).is_some_and(|word| word >> 28 == 0xe)
        };
        let votes = (0..6).filter(is_unconditional).count();
        match previous {
            _ if !address.is_multiple_of(4) && previous == Mode::Arm => [None, None],
            _ if !address.is_multiple_of(4) || votes == 0 => [Some(Mode::Thumb), None],
            _ if votes >= 4 => [Some(Mode::Arm), Some(Mode::Thumb).filter(|&it| it == previous)],
            Mode::Arm if votes >= 2 => [Some(Mode::Arm), Some(Mode::Thumb)],
            _ => [Some(Mode::Thumb), Some(Mode::Arm)],
        }
    }
}
