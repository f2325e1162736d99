//! The 16-bit Thumb instructions.

use super::{
    Condition, Fields, HARMLESS, Indexing, List, Op, clobber, literal, multiple, signed, transfer,
};

const SP: u8 = 13;

pub(super) fn decode(half: u32, address: u32) -> (Condition, Op) {
    let branch = |distance: i32| Op::Branch(address.wrapping_add(5).wrapping_add_signed(distance));
    match half {
        0xd000..=0xddff => (Condition(half.register(8)), branch(2 * half.signed(7, 0))),
        0xe000.. => (Condition::ALWAYS, branch(2 * half.signed(10, 0))),
        // cbz and cbnz
        _ if half & 0xf500 == 0xb100 => {
            let distance = half.bits(9, 9) << 6 | half.bits(7, 3) << 1;
            (Condition(half.bit(11).into()), branch(distance as i32))
        }
        _ => (Condition::ALWAYS, operation(half, address)),
    }
}

fn operation(half: u32, address: u32) -> Op {
    let low_register = |low| half.bits(low + 2, low) as u8;
    let (first, second, upper) = (low_register(0), low_register(3), low_register(8));
    let (any_first, any_second) = (first | (half.bits(7, 7) << 3) as u8, half.register(3));
    let (byte, load) = (half.bits(7, 0), half.bit(11));
    let pool = (address.wrapping_add(4) & !3).wrapping_add(4 * byte);
    let word = |register, base, words: u32| {
        transfer(load, List::One(register), base, 4 * words as i32, Indexing::Offset)
    };
    match half {
        // `movs r0, r0`, which is only ever zeroed memory.
        0 => Op::Invalid,
        0x0001..=0x003f => Op::Add { to: first, from: second, amount: 0 },
        0x0040..=0x17ff => clobber(first),
        0x1800..=0x1bff => {
            let (right, subtract) = (low_register(6), half.bit(9));
            Op::Combine { to: first, left: second, right, shift: 0, subtract }
        }
        0x1c00..=0x1fff => {
            Op::Add { to: first, from: second, amount: signed(!half.bit(9), half.bits(8, 6)) }
        }
        0x2000..=0x27ff => Op::Number { to: upper, value: byte },
        0x2800..=0x2fff => Op::Compare { register: upper, value: byte },
        0x3000..=0x3fff => Op::Add { to: upper, from: upper, amount: signed(!half.bit(11), byte) },
        // tst, cmp and cmn
        0x4200..=0x423f | 0x4280..=0x42ff | 0x4500..=0x45ff => HARMLESS,
        0x4000..=0x43ff => clobber(first),
        0x4400..=0x44ff => Op::Combine {
            to: any_first,
            left: any_first,
            right: any_second,
            shift: 0,
            subtract: false,
        },
        0x46c0 | 0xbf00 => Op::Nop,
        0x4600..=0x46ff => Op::Add { to: any_first, from: any_second, amount: 0 },
        0x4700..=0x477f if first == 0 => Op::Jump(any_second),
        0x4780..=0x47f7 if first == 0 => Op::CallRegister,
        0x4800..=0x4fff => literal(upper, pool, 4),
        0x5000..=0x55ff => HARMLESS,
        0x5800..=0x59ff => Op::LoadIndexed { to: first, base: second, index: low_register(6) },
        0x5600..=0x5fff => clobber(first),
        0x6000..=0x6fff => word(first, second, half.bits(10, 6)),
        0x7000..=0x8fff if load => clobber(first),
        0x7000..=0x8fff => HARMLESS,
        0x9000..=0x9fff => word(upper, SP, byte),
        0xa000..=0xa7ff => Op::Address { to: upper, value: pool },
        0xa800..=0xafff => Op::Add { to: upper, from: SP, amount: 4 * byte as i32 },
        0xb000..=0xb0ff => {
            Op::Add { to: SP, from: SP, amount: signed(!half.bit(7), 4 * half.bits(6, 0)) }
        }
        0xb200..=0xb2ff | 0xba00..=0xba7f | 0xbac0..=0xbaff => clobber(first),
        0xb400..=0xb5ff => multiple(false, byte | half.bits(8, 8) << 14, SP, false, true, true),
        // setend
        0xb650 | 0xb658 => HARMLESS,
        0xbc00..=0xbdff => multiple(true, byte | half.bits(8, 8) << 15, SP, true, false, true),
        0xbe00..=0xbeff | 0xde00..=0xdeff => Op::Trap,
        0xbf00..=0xbfff if half.bits(3, 0) == 0 => HARMLESS,
        0xbf00..=0xbfef => Op::IfThen(byte as u8),
        0xc000..=0xcfff => {
            multiple(load, byte, upper, true, false, !(load && byte.bit(upper.into())))
        }
        0xdf00..=0xdfff => Op::SystemCall,
        _ => Op::Invalid,
    }
}
