//! Who calls whom, as far as direct calls and branches tell. Addresses carry the Thumb bit.

use crate::decode::{Instruction, Mode, Op, Transfer};
use crate::{Arch, ElfAddress, Module};

/// The most of a function that is read.
const REACH: u64 = 16 << 10;
const MAX_TAIL_CALLS: u32 = 3;

impl Module {
    fn mode_at(&self, address: u64) -> Option<Mode> {
        match self.arch() {
            Arch::Arm => Some(Mode::Arm.at(address as u32)),
            Arch::Aarch64 => Some(Mode::Aarch64),
            Arch::X86_64 => None,
        }
    }

    pub(crate) fn decode(&self, address: u64) -> Option<Instruction> {
        let at = address & !1;
        self.mode_at(address)?.decode(self.elf.view(at), at.try_into().ok()?)
    }

    pub(crate) fn start_of(&self, address: u64) -> Option<u64> {
        Some(self.function_at(ElfAddress(self.arch().instruction_address(address)))?.start.0)
    }

    /// What the call before `return_address` calls, if it is a direct one.
    pub(crate) fn direct_callee(&self, return_address: u64) -> Option<u64> {
        match self.decode(return_address.checked_sub(4)?)? {
            Instruction { size: 4, op: Op::Call(callee), .. } => Some(callee.into()),
            _ => None,
        }
    }

    /// Whether the call before a return address, which has no Thumb bit here, goes through a register.
    pub fn follows_indirect_call(&self, ElfAddress(address): ElfAddress) -> bool {
        let is_call = |back| {
            self.decode(address.wrapping_sub(back)).is_some_and(|it| it.op == Op::CallRegister)
        };
        is_call(4) || self.arch() == Arch::Arm && is_call(1)
    }

    /// From `address` to the next function, each instruction with the address after it.
    fn rest_of_function(&self, address: u64) -> impl Iterator<Item = (u64, Instruction)> {
        let (own, mut at) = (self.start_of(address), address);
        std::iter::from_fn(move || {
            self.start_of(at).is_none_or(|start| Some(start) == own).then_some(())?;
            let instruction = self.decode(at).filter(|_| at - address < REACH)?;
            at += u64::from(instruction.size);
            Some((at, instruction))
        })
    }

    /// The return address of a function's first call, where its frame is complete.
    pub(crate) fn first_call_in(&self, function: u64) -> Option<u64> {
        let is_call = |it: &(u64, Instruction)| matches!(it.1.op, Op::Call(_) | Op::CallRegister);
        self.rest_of_function(function).find(is_call).map(|(after, _)| after)
    }

    /// Whether a call of `called` can end up in the function at `start`, or with None, in another
    /// module. In doubt, it can.
    pub(crate) fn may_become(&self, called: u64, start: Option<u64>) -> bool {
        self.may_branch_to(called, start, MAX_TAIL_CALLS, &mut Vec::new())
    }

    fn may_branch_to(
        &self,
        from: u64,
        start: Option<u64>,
        depth: u32,
        seen: &mut Vec<u64>,
    ) -> bool {
        let Some(own) = self.function_at(ElfAddress(from & !1)) else { return true };
        if Some(own.start.0) == start || depth == 0 {
            return true;
        } else if own.plt_symbol.is_some() {
            // Only a library calls its own functions that way.
            return start.is_none() || self.elf.entry.is_none();
        } else if seen.contains(&own.start.0) {
            return false;
        }
        seen.push(own.start.0);
        let (mode, lr, sp) = (self.mode_at(from), self.arch().lr(), self.arch().sp());
        self.rest_of_function(from).any(|(after, Instruction { op, .. })| match op {
            _ if after - from >= REACH => true,
            Op::Branch(target) => {
                self.start_of(target.into()).is_some_and(|it| it != own.start.0)
                    && self.may_branch_to(target.into(), start, depth - 1, seen)
            }
            Op::Jump(register) => register != lr,
            Op::Transfer(Transfer { base, .. }) if base == sp => false,
            _ => mode.is_some_and(|mode| mode.writes_pc(op)) && self.start_of(after - 2).is_some(),
        })
    }
}
