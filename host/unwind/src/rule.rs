//! The one small rule that tables and analysis both yield.

use crate::{End, FrameKind, Registers, Stack};

/// The most registers that a call preserves on any architecture.
pub(crate) const MAX_PRESERVED: usize = 11;

/// Where a value of the caller's is now.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Lost,
    Register(u8),
    /// At this offset from the caller's stack pointer.
    Stack(i32),
}

/// How to get from a frame's registers to its caller's.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Rule {
    /// The caller's stack pointer is this register plus `offset`.
    pub base: u8,
    /// If set, the word this far above `base` takes its place.
    pub base_slot: Option<i32>,
    pub offset: i32,
    pub return_address: Place,
    /// The registers that a call preserves, lowest first.
    pub preserved: [Place; MAX_PRESERVED],
}

/// What a table or the analysis says about an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Answer {
    Caller(Rule),
    /// Just after the `clone` system call, where only the parent has a caller.
    CallerUnlessNewThread(Rule),
    /// The caller made no call, and goes on at the return address. If the number is not 0, its `lr`
    /// was pushed in that many bytes.
    Interrupted(Rule, u8),
    /// The rule holds once this register is added to the stack pointer.
    Padded(Rule, u8),
    /// The rule depends on the length of SVE's vectors.
    Scalable,
    /// The code that a stack starts in.
    Origin,
    /// x86-64 code, which framehop steps through.
    Framehop,
}

impl Rule {
    /// The rule at a function's first instruction.
    pub(crate) fn at_entry(arch: crate::Arch) -> Self {
        let mut preserved = [Place::Lost; MAX_PRESERVED];
        for (place, register) in preserved.iter_mut().zip(arch.preserved()) {
            *place = Place::Register(register);
        }
        Self {
            base: arch.sp(),
            base_slot: None,
            offset: 0,
            return_address: Place::Register(arch.lr()),
            preserved,
        }
    }

    /// The caller's registers. Its pc still has any Thumb bit and authentication code.
    pub(crate) fn apply(
        &self,
        registers: &Registers,
        kind: FrameKind,
        stack: &Stack,
    ) -> Result<Registers, End> {
        let arch = registers.arch();
        let sp = registers.sp().ok_or(End::MissingRegister)?;
        let mut base = registers.get(self.base).ok_or(End::MissingRegister)?;
        if let Some(slot) = self.base_slot {
            base = stack.word(arch, base.wrapping_add_signed(slot.into()))?;
        }
        let caller_sp = base.wrapping_add_signed(self.offset.into());
        if caller_sp < sp {
            return Err(End::BadReturnAddress);
        }
        let fetch = |place, register| match place {
            Place::Lost => Err(End::NoRule),
            // The function made a call without saving its return address.
            Place::Register(holder) if holder == arch.lr() && kind == FrameKind::Return => {
                Err(End::NoRule)
            }
            Place::Register(holder) => registers.get(holder).ok_or(End::MissingRegister),
            Place::Stack(offset) => match caller_sp.wrapping_add_signed(offset.into()) {
                // Tables often go on naming a slot after the epilogue has popped it.
                slot if slot < sp && kind == FrameKind::Interrupted => {
                    registers.get(register).ok_or(End::MissingRegister)
                }
                slot => stack.word(arch, slot),
            },
        };
        let mut caller = *registers;
        // The others stay too. A rule names one only if its code knows that the callee spares it.
        caller.set(arch.lr(), None);
        caller.set(arch.pc(), Some(fetch(self.return_address, arch.lr())?));
        caller.set(arch.sp(), Some(caller_sp));
        for (&place, register) in self.preserved.iter().zip(arch.preserved()) {
            if place != Place::Register(register) {
                caller.set(register, fetch(place, register).ok());
            }
        }
        Ok(caller)
    }
}
