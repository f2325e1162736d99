//! An instruction of any architecture, as far as probes depend on it.

use std::ops::Range;

use crate::Arch;
use crate::decode::{Condition, Op};

#[derive(Clone, Debug)]
pub struct Instruction {
    pub size: u64,
    pub flow: Flow,
    /// It may go on to the next instruction instead.
    pub is_conditional: bool,
    pub stepping: Stepping,
    /// What it adds to the stack pointer, if that is known.
    pub sp_change: Option<i32>,
    /// A bit for each register that it writes.
    pub writes: u32,
    /// It writes the sum of two registers, which is how a `switch` finds its case.
    pub is_sum: bool,
    /// The bytes that it loads by their distance from itself.
    pub literals: Vec<Range<u64>>,
    pub atomic: Option<Atomic>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    Next,
    Padding,
    Call,
    SystemCall,
    Branch(u64),
    Return(Return),
    /// A jump to a computed address, which may be in this register.
    Pointer(Option<u8>),
    /// A jump to one of the addresses in the table at this address.
    PointerTable(u64),
    /// A jump that can only be a `switch`.
    Switch,
    Trap,
}

/// Whether the kernel can run an instruction that it has replaced with a probe. Where it cannot,
/// it accepts the probe all the same, and leaves it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stepping {
    Safe,
    /// It does so by borrowing the stack pointer, so samples have no stack meanwhile.
    HidesStack,
    Refused,
}

/// The two ends of an exclusive access.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Atomic {
    Load,
    Store,
}

/// Registers have perf's numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operand {
    Register(u8),
    /// The word so far above where a register points.
    Memory(u8, i32),
    /// A word of the floating-point registers. Only a patch can read it.
    Float(u8),
}

/// The stack pointer at the function's entry was `base` plus `above`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Return {
    pub base: Operand,
    pub above: i32,
    pub address: Operand,
}

impl Return {
    /// For a place where the stack pointer is `above` bytes short of its value at the entry.
    pub fn plain(arch: Arch, above: i32) -> Self {
        let address = match arch {
            Arch::X86_64 => Operand::Memory(arch.sp(), above),
            Arch::Arm | Arch::Aarch64 => Operand::Register(arch.lr()),
        };
        Self { base: Operand::Register(arch.sp()), above, address }
    }
}

impl Instruction {
    pub(crate) fn goes_on(&self) -> bool {
        self.is_conditional
            || matches!(self.flow, Flow::Next | Flow::Padding | Flow::Call | Flow::SystemCall)
    }

    /// Whether a probe can be moved across it, and what the stack pointer gains on the way.
    pub(super) fn passage(&self) -> Option<i32> {
        let is_plain = matches!(self.flow, Flow::Next | Flow::Padding) && self.atomic.is_none();
        self.sp_change.filter(|&change| is_plain && (change == 0 || !self.is_conditional))
    }

    /// What ARM and aarch64 have in common. The rest is as for an instruction that does nothing.
    pub(super) fn of(arch: Arch, decoded: crate::decode::Instruction) -> Option<Self> {
        let bit = |register: u8| 1u32.checked_shl(register.into()).unwrap_or(0);
        let writes = match decoded.op {
            Op::Clobber(registers) => registers,
            Op::Number { to, .. }
            | Op::HighHalf { to, .. }
            | Op::Address { to, .. }
            | Op::Add { to, .. }
            | Op::Combine { to, .. }
            | Op::LoadIndexed { to, .. } => bit(to),
            Op::Literal { to: [first, second], .. } => bit(first) | bit(second),
            Op::Transfer(it) if it.load => it.registers.map(bit).fold(0, |all, one| all | one),
            _ => 0,
        };
        let sp_change = match decoded.op {
            Op::Add { to, from, amount } if [to, from] == [arch.sp(); 2] => Some(amount),
            _ if writes & bit(arch.sp()) != 0 => None,
            Op::Transfer(transfer) if transfer.base == arch.sp() => Some(transfer.writeback),
            _ => Some(0),
        };
        let flow = match decoded.op {
            Op::Nop => Flow::Padding,
            Op::Call(_) | Op::CallRegister => Flow::Call,
            Op::SystemCall => Flow::SystemCall,
            Op::Branch(target) => Flow::Branch(target.into()),
            Op::Jump(register) if register == arch.lr() => Flow::Return(Return::plain(arch, 0)),
            Op::Jump(register) => Flow::Pointer(Some(register)),
            Op::Trap => Flow::Trap,
            Op::Invalid => return None,
            _ => Flow::Next,
        };
        let literal = match decoded.op {
            Op::Literal { address, size, .. } => Some((u64::from(address), u64::from(size))),
            _ => None,
        };
        Some(Self {
            size: decoded.size.into(),
            flow,
            is_conditional: decoded.condition != Condition::ALWAYS,
            stepping: Stepping::Refused,
            sp_change,
            writes,
            is_sum: false,
            literals: Vec::from_iter(literal.map(|(address, size)| address..address + size)),
            atomic: None,
        })
    }
}
