//! A64 instructions. What the kernel can step is a subset of `arch/arm64/kernel/probes/decode-insn.c`.

use super::{Atomic, Instruction, Stepping};
use crate::Arch;
use crate::bytes::View;
use crate::decode::{Mode, Op};

pub(super) fn decode(code: View, address: u64) -> Option<Instruction> {
    let word = code.u32(address)?;
    let decoded = Mode::Aarch64.decode(code, address.try_into().ok()?)?;
    let atomic = match word & 0x3fc0_0000 {
        0x0840_0000 => Some(Atomic::Load),
        0x0800_0000 => Some(Atomic::Store),
        _ => None,
    };
    let stepping = if can_step(word) { Stepping::Safe } else { Stepping::Refused };
    let is_sum = word >> 24 == 0x8b;
    // Zeros lie between functions.
    let op = if word == 0 { Op::Trap } else { decoded.op };
    let plain = Instruction::of(Arch::Aarch64, crate::decode::Instruction { op, ..decoded })?;
    Some(Instruction { atomic, stepping, is_sum, ..plain })
}

fn can_step(word: u32) -> bool {
    let has = |mask: u32, value: u32| word & mask == value;
    match word >> 25 & 15 {
        // Branches are simulated, but for those that authenticate. Older kernels refuse hints such as `bti`.
        10 | 11 => {
            let is_direct = has(0x5c00_0000, 0x1400_0000) || has(0xff00_0010, 0x5400_0000);
            is_direct || has(0xff9f_fc1f, 0xd61f_0000)
        }
        // Not literals, exclusives, or the memory copies that take three instructions.
        4 | 6 | 12 | 14 => {
            !has(0x3b00_0000, 0x1800_0000)
                && !has(0x3f00_0000, 0x0800_0000)
                && !has(0x3b20_0c00, 0x1900_0400)
        }
        0..=3 => false,
        _ => true,
    }
}
