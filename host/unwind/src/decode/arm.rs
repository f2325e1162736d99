//! The ARM instruction set, and the coprocessor encodings that Thumb-2 shares with it.

use super::{
    Condition, Fields, HARMLESS, Indexing, List, Op, PC, UNTRACKED, clobber, literal, mask,
    multiple, narrow_transfer, signed, transfer,
};

pub(super) fn decode(word: u32, address: u32) -> (Condition, Op) {
    let pc = address.wrapping_add(8);
    let target = pc.wrapping_add_signed(4 * word.signed(23, 0));
    if word.bits(31, 28) == 15 {
        let op = match word.bits(27, 24) {
            4 if !word.bit(20) => vector_transfer(word),
            2..=7 => HARMLESS,
            10 | 11 => Op::Call(target | word.bits(24, 24) << 1 | 1),
            12..=14 => coprocessor(word, pc),
            // setend
            _ if word & !0x200 == 0xf101_0000 => HARMLESS,
            _ => Op::Invalid,
        };
        return (Condition::ALWAYS, op);
    }
    let op = match word.bits(27, 25) {
        _ if word == 0 => Op::Invalid,
        _ if word == 0xe1a0_0000 || word == 0xe320_f000 => Op::Nop,
        0 if word & 0xf0 == 0x90 => multiply_or_exclusive(word),
        0 if word & 0x90 == 0x90 => halfword_or_pair(word, pc),
        0 | 1 if word & 0x0190_0000 == 0x0100_0000 => miscellaneous(word),
        0 | 1 => arithmetic(word),
        3 if word.bit(4) => media(word),
        2 | 3 => word_or_byte(word, pc),
        4 if word.bit(22) => Op::Invalid,
        4 => {
            let (list, base) = (word.bits(15, 0), word.register(16));
            multiple(word.bit(20), list, base, word.bit(23), word.bit(24), word.bit(21))
        }
        5 if word.bit(24) => Op::Call(target),
        5 => Op::Branch(target),
        _ if word.bits(27, 24) == 15 => Op::SystemCall,
        _ => coprocessor(word, pc),
    };
    (Condition(word.register(28)), op)
}

/// Several encodings put 15 in a register field to say that it is unused.
fn results(first: u8, second: u8) -> Op {
    Op::Clobber((mask(first) | mask(second)) & !mask(PC))
}

fn multiply_or_exclusive(word: u32) -> Op {
    let (high, low) = (word.register(16), word.register(12));
    match word.bits(24, 20) {
        0x04 | 0x08..=0x0f => results(high, low),
        0x00..=0x07 => results(high, PC),
        0x1b => results(low, low | 1),
        _ => results(low, PC),
    }
}

fn halfword_or_pair(word: u32, pc: u32) -> Op {
    let (base, first) = (word.register(16), word.register(12));
    let is_pair = !word.bit(20) && word.bit(6);
    let load = word.bit(20) || (is_pair && !word.bit(5));
    let second = if is_pair { first | 1 } else { UNTRACKED };
    let amount = signed(word.bit(23), word.bits(11, 8) << 4 | word.bits(3, 0));
    let indexing = Indexing::new(word.bit(24), word.bit(21));
    if first == PC || second == PC || second == first {
        Op::Invalid
    } else if !word.bit(22) {
        by_register(load, mask(first) | mask(second), base, indexing)
    } else if base == PC && load {
        let size = if is_pair { 8 } else { 2 };
        Op::Literal { to: [first, second], address: pc.wrapping_add_signed(amount), size }
    } else if is_pair {
        transfer(load, List::Two(first, second), base, amount, indexing)
    } else {
        narrow_transfer(load, first, base, amount, indexing)
    }
}

fn by_register(load: bool, registers: u32, base: u8, indexing: Indexing) -> Op {
    let moved = if indexing == Indexing::Offset { 0 } else { mask(base) };
    Op::Clobber(moved | if load { registers } else { 0 })
}

fn miscellaneous(word: u32) -> Op {
    let (high, to) = (word.register(16), word.register(12));
    let value = word.bits(19, 16) << 12 | word.bits(11, 0);
    match (word.bits(27, 20), word.bits(7, 4)) {
        (0x30 | 0x34, _) if to == PC => Op::Invalid,
        (0x30, _) => Op::Number { to, value },
        (0x34, _) => Op::HighHalf { to, value },
        (0x32 | 0x36, _) => HARMLESS,
        (0x12, 1 | 3) if word.bits(19, 8) != 0xfff => Op::Invalid,
        (0x12, 1) => Op::Jump(word.register(0)),
        (0x12, 3) => Op::CallRegister,
        (0x12, 7) => Op::Trap,
        (0x14, 8..) => results(high, to),
        (_, 8..) => results(high, PC),
        _ => results(to, PC),
    }
}

fn arithmetic(word: u32) -> Op {
    let (to, left, right) = (word.register(12), word.register(16), word.register(0));
    let code = word.bits(24, 21);
    if word.bit(25) {
        let value = word.bits(7, 0).rotate_right(2 * word.bits(11, 8));
        return match code {
            2 | 4 => Op::Add { to, from: left, amount: signed(code == 4, value) },
            10 => Op::Compare { register: left, value },
            8..=11 => HARMLESS,
            13 => Op::Number { to, value },
            15 => Op::Number { to, value: !value },
            _ => clobber(to),
        };
    }
    match code {
        2 | 4 if word.bits(6, 4) == 0 => {
            Op::Combine { to, left, right, shift: word.bits(11, 7) as u8, subtract: code == 2 }
        }
        8..=11 => HARMLESS,
        13 if word.bits(11, 4) == 0 => Op::Add { to, from: right, amount: 0 },
        _ => clobber(to),
    }
}

fn media(word: u32) -> Op {
    match word.bits(27, 20) {
        0x7f if word.bits(7, 4) == 15 => Op::Trap,
        0x74 => results(word.register(16), word.register(12)),
        0x70..=0x78 => results(word.register(16), PC),
        _ => results(word.register(12), PC),
    }
}

fn word_or_byte(word: u32, pc: u32) -> Op {
    let (base, register) = (word.register(16), word.register(12));
    let (load, is_byte) = (word.bit(20), word.bit(22));
    let amount = signed(word.bit(23), word.bits(11, 0));
    let indexing = Indexing::new(word.bit(24), word.bit(21));
    if word.bit(25) && load && !is_byte && indexing == Indexing::Offset {
        Op::LoadIndexed { to: register, base, index: word.register(0) }
    } else if word.bit(25) {
        by_register(load, mask(register), base, indexing)
    } else if base == PC && load {
        literal(register, pc.wrapping_add_signed(amount), if is_byte { 1 } else { 4 })
    } else if is_byte {
        narrow_transfer(load, register, base, amount, indexing)
    } else {
        transfer(load, List::One(register), base, amount, indexing)
    }
}

/// NEON's `vld1` and its kin.
pub(super) fn vector_transfer(word: u32) -> Op {
    let base = word.register(16);
    let whole_registers = match word.bits(11, 8) {
        _ if word.bit(23) => None,
        0..=3 => Some(4),
        4..=6 => Some(3),
        7 => Some(1),
        _ => Some(2),
    };
    match (word.register(0), whole_registers) {
        (PC, _) => HARMLESS,
        (13, Some(count)) if base != PC => Op::Add { to: base, from: base, amount: 8 * count },
        (right, _) if right != 13 && base != PC => {
            Op::Combine { to: base, left: base, right, shift: 0, subtract: false }
        }
        _ => results(base, PC),
    }
}

/// Floating point, `vpush` and `vpop` included, and the system coprocessor.
pub(super) fn coprocessor(word: u32, pool: u32) -> Op {
    let (base, register, load) = (word.register(16), word.register(12), word.bit(20));
    let amount = signed(word.bit(23), 4 * word.bits(7, 0));
    match word.bits(27, 21) {
        0x62 if load => results(register, base),
        0x62 => HARMLESS,
        0x60..=0x6f if base == PC && load => {
            literal(UNTRACKED, pool.wrapping_add_signed(amount), 4 << word.bits(8, 8))
        }
        0x60..=0x6f if word.bit(21) && base != PC => Op::Add { to: base, from: base, amount },
        0x70.. if load && word.bit(4) => results(register, PC),
        _ => HARMLESS,
    }
}
