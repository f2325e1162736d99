//! The 32-bit Thumb-2 instructions, with the first halfword in the upper bits.

use super::arm::{coprocessor, vector_transfer};
use super::{
    Condition, Fields, HARMLESS, Indexing, List, Op, PC, UNTRACKED, clobber, literal, mask,
    multiple, narrow_transfer, signed, transfer,
};

pub(super) fn decode(word: u32, address: u32) -> (Condition, Op) {
    let pc = address.wrapping_add(4);
    let op = match word.bits(31, 24) {
        0xe8 | 0xe9 if word.bit(22) => pair_or_exclusive(word, pc & !3),
        0xe8 | 0xe9 if word.bit(23) == word.bit(24) => Op::Invalid,
        0xe8 | 0xe9 => {
            let (list, up) = (word.bits(15, 0), word.bit(23));
            multiple(word.bit(20), list, word.register(16), up, !up, word.bit(21))
        }
        0xea | 0xeb => shifted_register(word),
        0xef | 0xff => HARMLESS,
        0xf0..=0xf7 if word.bit(15) => return control(word, pc),
        0xf0..=0xf7 if word.bit(25) => plain_immediate(word, pc & !3),
        0xf0..=0xf7 => modified_immediate(word),
        0xf9 if !word.bit(20) => vector_transfer(word),
        0xf8 | 0xf9 => single_transfer(word, pc & !3),
        // Long multiplies have a second result. Divisions put 15 in its place.
        0xfb if word.bit(23) && word.register(12) != PC => {
            results(mask(word.register(8)) | mask(word.register(12)))
        }
        0xfa if word.register(12) != PC => Op::Invalid,
        0xfa | 0xfb => results(mask(word.register(8))),
        _ => coprocessor(word, pc & !3),
    };
    (Condition::ALWAYS, op)
}

/// Arithmetic cannot write the pc in Thumb-2.
fn results(registers: u32) -> Op {
    if registers & mask(PC) == 0 { Op::Clobber(registers) } else { Op::Invalid }
}

fn pair_or_exclusive(word: u32, pool: u32) -> Op {
    let (base, first, second) = (word.register(16), word.register(12), word.register(8));
    let (load, amount) = (word.bit(20), signed(word.bit(23), 4 * word.bits(7, 0)));
    if word.bit(24) || word.bit(21) {
        let indexing = Indexing::new(word.bit(24), word.bit(21));
        return match base {
            _ if first == PC || second == PC => Op::Invalid,
            PC => Op::Literal {
                to: [first, second],
                address: pool.wrapping_add_signed(amount),
                size: 8,
            },
            _ => transfer(load, List::Two(first, second), base, amount, indexing),
        };
    }
    match (word.bit(23), load) {
        (true, true) if word.bits(15, 5) == 0x780 => {
            Op::TableBranch { base, index: word.register(0), entry_size: 1 + word.bits(4, 4) }
        }

        (true, true) if second != PC => results(mask(first) | mask(second)),
        (_, true) => results(mask(first)),
        (true, false) => Op::Clobber(mask(word.register(0)) & !mask(PC)),
        (false, false) => results(mask(second)),
    }
}

fn shifted_register(word: u32) -> Op {
    let (to, left, right) = (word.register(8), word.register(16), word.register(0));
    let shift = (word.bits(14, 12) << 2 | word.bits(7, 6)) as u8;
    let shifts_left = word.bits(5, 4) == 0;
    match word.bits(24, 21) {
        _ if word.bit(15) => Op::Invalid,
        0 | 4 | 8 | 13 if to == PC && word.bit(20) => HARMLESS,
        _ if to == PC => Op::Invalid,
        2 if left == PC && shifts_left && shift == 0 => Op::Add { to, from: right, amount: 0 },
        code @ (8 | 13) if shifts_left => {
            Op::Combine { to, left, right, shift, subtract: code == 13 }
        }
        5 | 7 | 9 | 12 | 15 => Op::Invalid,
        _ => clobber(to),
    }
}

fn twelve_bits(word: u32) -> u32 {
    word.bits(26, 26) << 11 | word.bits(14, 12) << 8 | word.bits(7, 0)
}

fn modified_immediate(word: u32) -> Op {
    let (to, from, encoded) = (word.register(8), word.register(16), twelve_bits(word));
    let value = match encoded.bits(11, 8) {
        pattern @ 0..4 => {
            encoded.bits(7, 0) * [1, 0x1_0001, 0x100_0100, 0x101_0101][pattern as usize]
        }
        _ => (0x80 | encoded.bits(6, 0)).rotate_right(encoded.bits(11, 7)),
    };
    match word.bits(24, 21) {
        13 if to == PC && word.bit(20) => Op::Compare { register: from, value },
        0 | 4 | 8 if to == PC && word.bit(20) => HARMLESS,
        _ if to == PC => Op::Invalid,
        2 if from == PC => Op::Number { to, value },
        3 if from == PC => Op::Number { to, value: !value },
        code @ (8 | 13) => Op::Add { to, from, amount: signed(code == 8, value) },
        5..=7 | 9 | 12 | 15 => Op::Invalid,
        _ => clobber(to),
    }
}

fn plain_immediate(word: u32, pool: u32) -> Op {
    let (to, from) = (word.register(8), word.register(16));
    let amount = signed(!word.bit(23), twelve_bits(word));
    let value = word.bits(19, 16) << 12 | twelve_bits(word);
    match word.bits(24, 20) {
        _ if to == PC || word.bit(20) => Op::Invalid,
        0 | 10 if from == PC => Op::Address { to, value: pool.wrapping_add_signed(amount) },
        0 | 10 => Op::Add { to, from, amount },
        4 => Op::Number { to, value },
        12 => Op::HighHalf { to, value },
        16..=28 => clobber(to),
        _ => Op::Invalid,
    }
}

fn control(word: u32, pc: u32) -> (Condition, Op) {
    let (sign, j1, j2) = (word.bits(26, 26), word.bits(13, 13), word.bits(11, 11));
    let low = word.bits(10, 0) << 1;
    let far = sign << 24 | (j1 ^ sign ^ 1) << 23 | (j2 ^ sign ^ 1) << 22 | word.bits(25, 16) << 12;
    let target = pc.wrapping_add_signed((far | low).signed(24, 0));
    let op = match (word.bit(14), word.bit(12)) {
        (true, true) => Op::Call(target | 1),
        (true, false) if word.bit(0) => Op::Invalid,
        (true, false) => Op::Call(target & !3),
        (false, true) => Op::Branch(target | 1),
        (false, false) if word.bits(25, 23) != 7 => {
            let near = sign << 20 | j2 << 19 | j1 << 18 | word.bits(21, 16) << 12 | low;
            let target = pc.wrapping_add_signed(near.signed(20, 0));
            return (Condition(word.register(22)), Op::Branch(target | 1));
        }
        (false, false) => match word.bits(26, 20) {
            _ if word == 0xf3af_8000 => Op::Nop,
            0x38..=0x3b => HARMLESS,
            0x3e => results(mask(word.register(8))),
            0x7f if word.bit(13) => Op::Trap,
            _ => Op::Invalid,
        },
    };
    (Condition::ALWAYS, op)
}

fn single_transfer(word: u32, pool: u32) -> Op {
    let (base, load, size) = (word.register(16), word.bit(20), 1 << word.bits(22, 21));
    let register = match word.register(12) {
        // A narrow load into the pc is a prefetch.
        PC if size < 4 && load => UNTRACKED,
        PC if !load => return Op::Invalid,
        register => register,
    };
    let (amount, indexing) = match base {
        _ if size == 8 || (size == 4 && word.bit(24)) => return Op::Invalid,
        PC if !load => return Op::Invalid,
        PC if register == UNTRACKED => return HARMLESS,
        PC => {
            let distance = signed(word.bit(23), word.bits(11, 0));
            return literal(register, pool.wrapping_add_signed(distance), size);
        }
        _ if word.bit(23) => (word.bits(11, 0) as i32, Indexing::Offset),
        _ if word.bit(11) => {
            (signed(word.bit(9), word.bits(7, 0)), Indexing::new(word.bit(10), word.bit(8)))
        }
        _ if word.bits(10, 6) != 0 => return Op::Invalid,
        _ if load && size == 4 => {
            return Op::LoadIndexed { to: register, base, index: word.register(0) };
        }
        _ => return narrow_transfer(load, register, base, 0, Indexing::Offset),
    };
    match size {
        4 => transfer(load, List::One(register), base, amount, indexing),
        _ => narrow_transfer(load, register, base, amount, indexing),
    }
}
