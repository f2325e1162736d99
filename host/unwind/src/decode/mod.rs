//! Instruction decoders that keep only what moves the stack, a saved register or the pc.
//!
//! A disassembler tells apart a thousand operations. Analysis needs fifteen, at tens of millions
//! a second, and for every other instruction only which registers it overwrites.

mod aarch64;
mod arm;
mod thumb16;
mod thumb32;

use crate::bytes::View;

/// The pc of 32-bit ARM. On aarch64 it is not a register.
pub(crate) const PC: u8 = 15;
/// An operand that analysis does not track: a vector register, or aarch64's zero register.
pub(crate) const UNTRACKED: u8 = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Mode {
    Arm,
    Thumb,
    Aarch64,
}

/// ARM's four-bit condition code.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Condition(pub u8);

impl Condition {
    pub const EQUAL: Self = Self(0);
    pub const NOT_EQUAL: Self = Self(1);
    pub const HIGHER: Self = Self(8);
    pub const LOWER_OR_SAME: Self = Self(9);
    pub const ALWAYS: Self = Self(14);
    /// A test that the flags have no part in.
    pub const OTHER: Self = Self(15);
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Instruction {
    pub size: u32,
    pub condition: Condition,
    pub op: Op,
}

impl Instruction {
    /// Whether it always runs, and can leave the straight line only by writing the pc.
    pub fn is_plain(&self) -> bool {
        let leaves = matches!(
            self.op,
            Op::Branch(_)
                | Op::Call(_)
                | Op::CallRegister
                | Op::TableBranch { .. }
                | Op::IfThen(_)
                | Op::SystemCall
                | Op::Trap
                | Op::Invalid
        );
        self.condition == Condition::ALWAYS && !leaves
    }
}

/// Code addresses carry the Thumb bit. A write to `PC` is a jump.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Op {
    /// What assemblers pad with.
    Nop,
    /// Overwrites the registers in this mask, which may be empty.
    Clobber(u32),
    Number {
        to: u8,
        value: u32,
    },
    HighHalf {
        to: u8,
        value: u32,
    },
    /// An address computed from the pc.
    Address {
        to: u8,
        value: u32,
    },
    /// Also a move, with an amount of 0.
    Add {
        to: u8,
        from: u8,
        amount: i32,
    },
    /// `to = left ± (right << shift)`.
    Combine {
        to: u8,
        left: u8,
        right: u8,
        shift: u8,
        subtract: bool,
    },
    /// A load of `size` bytes that lie among the instructions.
    Literal {
        to: [u8; 2],
        address: u32,
        size: u32,
    },
    Transfer(Transfer),
    LoadIndexed {
        to: u8,
        base: u8,
        index: u8,
    },
    Compare {
        register: u8,
        value: u32,
    },
    Branch(u32),
    Call(u32),
    CallRegister,
    Jump(u8),
    /// `tbb` and `tbh`.
    TableBranch {
        base: u8,
        index: u8,
        entry_size: u32,
    },
    IfThen(u8),
    SystemCall,
    Trap,
    Invalid,
}

/// A load or a store of whole registers, at consecutive addresses from `base + offset`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Transfer {
    pub load: bool,
    pub registers: List,
    pub base: u8,
    pub offset: i32,
    /// What is added to the base afterwards.
    pub writeback: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum List {
    One(u8),
    Two(u8, u8),
    Mask(u16),
}

impl Iterator for List {
    type Item = u8;

    fn next(&mut self) -> Option<u8> {
        let (first, rest) = match *self {
            Self::Mask(0) => return None,
            Self::Mask(mask) => (mask.trailing_zeros() as u8, Self::Mask(mask & (mask - 1))),
            Self::One(only) => (only, Self::Mask(0)),
            Self::Two(first, second) => (first, Self::One(second)),
        };
        *self = rest;
        Some(first)
    }
}

/// When a load or a store adds its offset to its base.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Indexing {
    Offset,
    Before,
    After,
}

impl Indexing {
    fn new(before: bool, writeback: bool) -> Self {
        match (before, writeback) {
            (true, false) => Self::Offset,
            (true, true) => Self::Before,
            (false, _) => Self::After,
        }
    }
}

impl Mode {
    /// The smallest instruction.
    pub fn alignment(self) -> u32 {
        if self == Self::Thumb { 2 } else { 4 }
    }

    pub fn thumb_bit(self) -> u32 {
        (self == Self::Thumb).into()
    }

    /// The mode that a jump to `target` continues in.
    pub fn at(self, target: u32) -> Self {
        match self {
            Self::Aarch64 => self,
            _ if target & 1 == 1 => Self::Thumb,
            _ => Self::Arm,
        }
    }

    pub fn writes_pc(self, op: Op) -> bool {
        match op {
            Op::Jump(_) => true,
            _ if self == Self::Aarch64 => false,
            Op::Clobber(registers) => registers & mask(PC) != 0,
            Op::Transfer(mut transfer) => transfer.load && transfer.registers.any(|it| it == PC),
            Op::Number { to, .. }
            | Op::Add { to, .. }
            | Op::Combine { to, .. }
            | Op::Literal { to: [to, _], .. }
            | Op::LoadIndexed { to, .. } => to == PC,
            _ => false,
        }
    }

    #[inline]
    pub fn decode(self, code: View, address: u32) -> Option<Instruction> {
        let at = u64::from(address);
        let (size, (condition, op)) = match self {
            _ if !address.is_multiple_of(self.alignment()) => return None,
            Self::Arm => (4, arm::decode(code.u32(at)?, address)),
            Self::Aarch64 => (4, aarch64::decode(code.u32(at)?, address)),
            Self::Thumb => match code.u16(at)? {
                half @ ..0xe800 => (2, thumb16::decode(half.into(), address)),
                _ => (4, thumb32::decode(code.u32(at)?.rotate_left(16), address)),
            },
        };
        Some(Instruction { size, condition, op })
    }
}

/// Bit fields of an encoding, numbered as in ARM's manuals.
trait Fields: Copy {
    fn bits(self, high: u32, low: u32) -> u32;

    fn bit(self, index: u32) -> bool {
        self.bits(index, index) == 1
    }

    /// The four-bit register number that starts at `low`.
    fn register(self, low: u32) -> u8 {
        self.bits(low + 3, low) as u8
    }

    fn signed(self, high: u32, low: u32) -> i32 {
        let unused = 31 - (high - low);
        (self.bits(high, low) << unused) as i32 >> unused
    }
}

impl Fields for u32 {
    #[inline]
    fn bits(self, high: u32, low: u32) -> u32 {
        self >> low & u32::MAX >> (31 - (high - low))
    }
}

const HARMLESS: Op = Op::Clobber(0);

fn mask(register: u8) -> u32 {
    1u32.checked_shl(register.into()).unwrap_or(0)
}

fn clobber(register: u8) -> Op {
    Op::Clobber(mask(register))
}

fn signed(up: bool, magnitude: u32) -> i32 {
    if up { magnitude as i32 } else { (magnitude as i32).wrapping_neg() }
}

fn literal(to: u8, address: u32, size: u32) -> Op {
    Op::Literal { to: [to, UNTRACKED], address, size }
}

fn transfer(load: bool, registers: List, base: u8, amount: i32, indexing: Indexing) -> Op {
    let offset = if indexing == Indexing::After { 0 } else { amount };
    let writeback = if indexing == Indexing::Offset { 0 } else { amount };
    Op::Transfer(Transfer { load, registers, base, offset, writeback })
}

/// A load or a store of less than a register: it can only move its base and spoil its target.
fn narrow_transfer(load: bool, register: u8, base: u8, amount: i32, indexing: Indexing) -> Op {
    match indexing {
        Indexing::Offset if load => clobber(register),
        Indexing::Offset => HARMLESS,
        _ if load && register != UNTRACKED => Op::Clobber(mask(register) | mask(base)),
        _ => Op::Add { to: base, from: base, amount },
    }
}

/// `ldm` and `stm`, and so `push` and `pop`.
fn multiple(load: bool, list: u32, base: u8, up: bool, before: bool, writeback: bool) -> Op {
    if list == 0 {
        return Op::Invalid;
    }
    let size = signed(up, 4 * list.count_ones());
    let offset = size.min(0) + if up == before { 4 } else { 0 };
    let writeback = if writeback { size } else { 0 };
    Op::Transfer(Transfer { load, registers: List::Mask(list as u16), base, offset, writeback })
}

#[cfg(test)]
mod tests;
