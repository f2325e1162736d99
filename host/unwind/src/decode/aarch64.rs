//! The A64 instruction set. The stack pointer is register 31.

use super::{
    Condition, Fields, HARMLESS, Indexing, List, Op, UNTRACKED, clobber, literal, mask,
    narrow_transfer, signed, transfer,
};

pub(super) fn decode(word: u32, address: u32) -> (Condition, Op) {
    let op = match word.bits(28, 25) {
        // `udf #0` is only ever zeroed memory.
        0 if word == 0 => Op::Invalid,
        0 if word.bits(31, 16) == 0 => Op::Trap,
        1 | 3 => Op::Invalid,
        // SVE's `addvl` moves its target by an amount that only the CPU knows.
        2 if word & 0xffa0_f800 == 0x0420_5000 => clobber(or_sp(word, 0)),
        8 | 9 => immediate(word, address),
        10 | 11 => return control(word, address),
        5 | 13 => registers(word),
        4 | 6 | 12 | 14 => load_or_store(word, address),
        // Moves and conversions from a vector register to an integer one.
        15 if word & 0x7f20_fc00 == 0x1e20_0000 && !matches!(word.bits(18, 16), 2 | 3 | 7) => {
            clobber(or_zero(word, 0))
        }
        7 if word & 0xbfe0_ec00 == 0x0e00_2c00 => clobber(or_zero(word, 0)),
        _ => HARMLESS,
    };
    (Condition::ALWAYS, op)
}

/// A register field in which 31 means the stack pointer.
fn or_sp(word: u32, low: u32) -> u8 {
    word.bits(low + 4, low) as u8
}

/// A register field in which 31 means zero.
fn or_zero(word: u32, low: u32) -> u8 {
    Some(or_sp(word, low)).filter(|&register| register != 31).unwrap_or(UNTRACKED)
}

fn immediate(word: u32, address: u32) -> Op {
    let (to, is_wide) = (or_zero(word, 0), word.bit(31));
    match word.bits(25, 23) {
        0 | 1 => {
            let distance = word.signed(23, 5) << 2 | word.bits(30, 29) as i32;
            let value = match word.bit(31) {
                true => (address & !0xfff).wrapping_add_signed(distance << 12),
                false => address.wrapping_add_signed(distance),
            };
            Op::Address { to, value }
        }
        2 if is_wide && !word.bit(29) => {
            let amount = signed(!word.bit(30), word.bits(21, 10) << (12 * word.bits(22, 22)));
            Op::Add { to: or_sp(word, 0), from: or_sp(word, 5), amount }
        }
        4 if word.bits(30, 29) != 3 => clobber(or_sp(word, 0)),
        5 => match (word.bits(30, 29), word.bits(22, 21), word.bits(20, 5)) {
            (2, half @ (0 | 1), value) => Op::Number { to, value: value << (16 * half) },
            (3, 1, value) => Op::HighHalf { to, value },
            _ => clobber(to),
        },
        _ => clobber(to),
    }
}

fn control(word: u32, address: u32) -> (Condition, Op) {
    let target = |high, low| address.wrapping_add_signed(4 * word.signed(high, low));
    let op = match word.bits(31, 24) {
        0x14..=0x17 => Op::Branch(target(25, 0)),
        0x94..=0x97 => Op::Call(target(25, 0)),
        0x54 => return (Condition(word.register(0).min(14)), Op::Branch(target(23, 5))),
        0x34 | 0x35 | 0xb4 | 0xb5 => {
            return (Condition(word.bit(24).into()), Op::Branch(target(23, 5)));
        }
        0x36 | 0x37 | 0xb6 | 0xb7 => return (Condition::OTHER, Op::Branch(target(18, 5))),
        0xd4 if word & 0x00e0_001f == 1 => Op::SystemCall,
        0xd4 => Op::Trap,
        0xd5 if word == 0xd503_201f => Op::Nop,
        0xd5 if word.bit(21) => clobber(or_zero(word, 0)),
        // Hints, among them those that sign the return address where it is.
        0xd5 => HARMLESS,
        0xd6 | 0xd7 => match word.bits(23, 21) {
            1 => Op::CallRegister,
            2 if word.bit(11) => Op::Jump(30),
            0 | 2 => Op::Jump(or_zero(word, 5)),
            _ => Op::Invalid,
        },
        _ => Op::Invalid,
    };
    (Condition::ALWAYS, op)
}

fn registers(word: u32) -> Op {
    let (to, right) = (or_zero(word, 0), or_zero(word, 16));
    if word & 0xffe0_ffe0 == 0xaa00_03e0 {
        Op::Add { to, from: right, amount: 0 }
    } else if word & 0xbfe0_0000 == 0x8b20_0000 {
        let (shift, subtract) = (word.bits(12, 10) as u8, word.bit(30));
        Op::Combine { to: or_sp(word, 0), left: or_sp(word, 5), right, shift, subtract }
    } else if word & 0xffff_0000 == 0xdac1_0000 || word.bits(28, 21) == 0xd2 {
        // Signing a pointer does not change where it leads, and `ccmp` writes only flags.
        HARMLESS
    } else {
        clobber(to)
    }
}

fn load_or_store(word: u32, address: u32) -> Op {
    let is_vector = word.bit(26);
    let tracked = |low| if is_vector { UNTRACKED } else { or_zero(word, low) };
    let (first, base, size) = (tracked(0), or_sp(word, 5), word.bits(31, 30));
    match word.bits(29, 28) {
        0 if is_vector && word.bit(23) => clobber(base),
        0 if is_vector => HARMLESS,
        // Exclusives: a load writes its targets, a store its status. Unused fields hold 31.
        0 if word.bit(22) => Op::Clobber(mask(first) | mask(tracked(10)) | mask(tracked(16))),
        0 => clobber(tracked(16)),
        1 if word.bit(24) || size == 3 => HARMLESS,
        1 => {
            let bytes = if is_vector { 4 << size } else { 4 << (size & 1) };
            literal(first, address.wrapping_add_signed(4 * word.signed(23, 5)), bytes)
        }
        2 => {
            let (load, second) = (word.bit(22), tracked(10));
            let amount = word.signed(21, 15) << if is_vector { 2 + size } else { 2 + size / 2 };
            let indexing = Indexing::new(word.bits(24, 23) != 1, word.bit(23));
            if is_vector || size == 2 {
                transfer(load, List::Two(first, second), base, amount, indexing)
            } else if load && indexing == Indexing::Offset {
                Op::Clobber(mask(first) | mask(second))
            } else {
                narrow_transfer(load, first, base, amount, indexing)
            }
        }
        _ => single_transfer(word, first, base),
    }
}

fn single_transfer(word: u32, register: u8, base: u8) -> Op {
    let (size, load) = (word.bits(31, 30), word.bits(23, 22) != 0);
    let (amount, indexing) = match word.bits(11, 10) {
        _ if size == 3 && word.bit(23) => return HARMLESS,
        _ if word.bit(24) => ((word.bits(21, 10) << size) as i32, Indexing::Offset),
        // Atomics return the old value.
        0 if word.bit(21) => return clobber(register),
        _ if word.bit(21) => return narrow_transfer(load, register, base, 0, Indexing::Offset),
        form => (word.signed(20, 12), Indexing::new(form != 1, form & 1 == 1)),
    };
    match size {
        3 => transfer(load, List::One(register), base, amount, indexing),
        _ => narrow_transfer(load, register, base, amount, indexing),
    }
}
