//! Leaving code that a runtime has generated. We have neither its bytes nor tables for it.

use super::{Position, Walk};
use crate::rule::{Answer, Place, Rule};
use crate::source::Source;
use crate::{AddressSpace, Arch, End, FrameKind, Location, Module, Registers, RuntimeAddress, Via};

/// The most that a trace adds to its interpreter's frame, with that frame.
const TRACE_FRAME: u64 = 1536;
const SMALLEST_INTERPRETER: u64 = 4096;

impl<Space: AddressSpace> Walk<'_, Space> {
    pub(super) fn leave_generated_code(&mut self, at: &Position) -> Result<Position, End> {
        let by_record = self.follow_frame_pointer(&at.registers);
        if let Some(caller) = self.caller_of_frameless(at, by_record.as_ref().ok()) {
            return Ok(caller);
        }
        by_record.or_else(|end| match self.leave_interpreter_frame(&at.registers) {
            Some(caller) => Ok(caller),
            None if matches!(end, End::Truncated | End::AbsentStackPage) => Err(end),
            None => Err(End::GeneratedCode),
        })
    }

    /// The frame pointer leads to its caller's, and above that lies the return address.
    pub(super) fn follow_frame_pointer(&mut self, registers: &Registers) -> Result<Position, End> {
        let (arch, word) = (registers.arch(), registers.arch().word_size() as i32);
        let preserved = arch.preserved();
        let mut rule = Rule::at_entry(arch);
        (rule.base, rule.offset, rule.return_address) =
            (preserved.end - 1, 2 * word, Place::Stack(-word));
        rule.preserved[preserved.len() - 1] = Place::Stack(-2 * word);
        if registers.get(rule.base) < registers.sp() {
            return Err(End::BadReturnAddress);
        }
        let caller = rule.apply(registers, FrameKind::Return, self.stack)?;
        self.returned(caller, Via::FramePointer)
    }

    /// One of V8's built-in functions. That by which C++ calls JavaScript saves more above its record.
    pub(super) fn leave_built_in(
        &mut self,
        at: &Position,
        is_entry: bool,
    ) -> Result<Position, End> {
        const SAVED_BYTES: i32 = 2 * 4 + 8 * 8 + 7 * 4;
        if !is_entry {
            return self.leave_generated_code(at);
        }
        let mut rule = Rule::at_entry(Arch::Arm);
        (rule.base, rule.offset, rule.return_address) =
            (11, SAVED_BYTES, Place::Stack(4 - SAVED_BYTES));
        for (register, place) in (0..).zip(&mut rule.preserved[..8]) {
            *place = Place::Stack(if register == 7 { -SAVED_BYTES } else { 4 * (register - 7) });
        }
        let caller = rule.apply(&at.registers, FrameKind::Return, self.stack)?;
        self.returned(caller, Via::FramePointer)
    }

    /// Before its prologue and after its epilogue, a function's frame pointer is its caller's, and
    /// `lr` points into that caller. In between, `lr` points into itself, or is in the frame too.
    fn caller_of_frameless(
        &mut self,
        at: &Position,
        by_record: Option<&Position>,
    ) -> Option<Position> {
        let arch = at.registers.arch();
        let rule = Rule::at_entry(arch);
        let caller = rule.apply(&at.registers, at.frame.kind, self.stack).ok()?;
        let caller = self.returned(caller, Via::Registers).ok()?;
        let mut function = |address| match self.space.locate(address) {
            Location::Generated { function } => function,
            _ => None,
        };
        let (own, other) = (function(at.frame.address)?, function(caller.frame.lookup_address()));
        // 32-bit code can return without `lr`, which then stays in some callee.
        let is_caller =
            other.map_or(arch == Arch::Aarch64 && caller.site.is_ok(), |other| other != own);
        (is_caller && by_record?.frame.address != caller.frame.address).then_some(caller)
    }

    /// LuaJIT's traces make no frame: they borrow the interpreter's, and grow it by what they spill.
    fn leave_interpreter_frame(&mut self, registers: &Registers) -> Option<Position> {
        let (arch, sp) = (registers.arch(), registers.sp()?);
        (sp..sp.saturating_add(TRACE_FRAME)).step_by(arch.word_size() as usize).find_map(|slot| {
            let word = self.stack.word(arch, slot).ok()?;
            let Location::Code { module, address } = self.space.locate(RuntimeAddress(word)) else {
                return None;
            };
            let rule = module.interpreter_rule(module.direct_callee(address.0)?)?;
            let Place::Stack(offset) = rule.return_address else { return None };
            let own_sp = slot.checked_add_signed(-i64::from(offset) - i64::from(rule.offset))?;
            let mut in_interpreter = *registers;
            in_interpreter.set(arch.sp(), Some(own_sp).filter(|&own| own >= sp));
            let caller = rule.apply(&in_interpreter, FrameKind::Return, self.stack).ok()?;
            self.returned(caller, Via::Deduced).ok()
        })
    }
}

impl Module {
    /// On 32-bit ARM, it soon ends with `pop {fp, lr}`, `vpop {d8-d15}` and `pop {r4-r10}`.
    pub(super) fn is_in_javascript_entry(&self, address: u64) -> bool {
        const ENDING: [u8; 12] = [0, 0x48, 0xbd, 0xe8, 0x10, 0x8b, 0xbd, 0xec, 0xf0, 7, 0xbd, 0xe8];
        let (code, mut ahead) = (self.elf.view(address), (address..address + 128).step_by(4));
        self.arch() == Arch::Arm && ahead.any(|place| code.has(place, &ENDING))
    }

    /// The frame of an interpreter in assembly, if `entry` is one of its many ways in. Its table has
    /// one rule for all of its code, which saves every register.
    fn interpreter_rule(&self, entry: u64) -> Option<Rule> {
        let whole = self.described_function(entry).or_else(|| self.exidx_function(entry))?;
        let sources = [Source::EhFrame, Source::DebugFrame, Source::Exidx];
        let Answer::Caller(rule) = sources.into_iter().find_map(|it| self.answer(it, entry))?
        else {
            return None;
        };
        let saved = &rule.preserved[..self.arch().preserved().len()];
        let is_interpreter = entry & !1 > whole.start
            && whole.end - whole.start >= SMALLEST_INTERPRETER
            && rule.base == self.arch().sp()
            && saved.iter().all(|place| matches!(place, Place::Stack(_)));
        is_interpreter.then_some(rule)
    }
}
