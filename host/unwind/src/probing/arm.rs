//! ARM instructions. What the kernel can step is a subset of `arch/arm/probes/decode-arm.c`.

use super::{Atomic, Flow, Instruction, Operand, Return, Stepping};
use crate::Arch;
use crate::bytes::View;
use crate::decode::{Mode, Op, PC, Transfer};

const SP: u8 = 13;
const LR: u8 = 14;
const MOV_LR_PC: u32 = 0x01a0_e00f;
const POP_PC_BY_REGISTER: u32 = 0x069d_f000;

pub(super) fn decode(code: View, address: u64) -> Option<Instruction> {
    let (word, decoded) = (code.u32(address)?, Mode::Arm.decode(code, address.try_into().ok()?)?);
    // Go pads its code with zeros, which run as `andeq r0, r0, r0`.
    let op = if word == 0 { Op::Nop } else { decoded.op };
    let plain = Instruction::of(Arch::Arm, crate::decode::Instruction { op, ..decoded })?;
    let is_linked =
        code.u32(address.wrapping_sub(4)).is_some_and(|it| it & 0x0fff_ffff == MOV_LR_PC);
    let flow = match op {
        _ if !Mode::Arm.writes_pc(op) => plain.flow,
        // Before ARMv5, that is how a pointer is called.
        _ if is_linked => Flow::Call,
        Op::Jump(_) => plain.flow,
        Op::Add { from: LR, amount: 0, .. } => Flow::Return(Return::plain(Arch::Arm, 0)),
        Op::Add { from, amount: 0, .. } => Flow::Pointer(Some(from)),
        Op::Transfer(transfer) => pop(transfer).map_or(Flow::Pointer(None), Flow::Return),
        _ if word & 0x0fff_fff0 == POP_PC_BY_REGISTER => {
            // Go takes a large frame down so, with a size that it has just loaded.
            let above = constant_before(code, address, (word & 15) as u8)?;
            let address = Operand::Memory(SP, 0);
            Flow::Return(Return { base: Operand::Register(SP), above, address })
        }
        Op::Combine { .. } | Op::LoadIndexed { base: PC, .. } => Flow::Switch,
        _ => Flow::Pointer(None),
    };
    let atomic = match word & 0x0f90_0ff0 {
        0x0190_0f90 | 0x0190_0e90 => Some(Atomic::Load),
        0x0180_0f90 | 0x0180_0e90 => Some(Atomic::Store),
        _ => None,
    };
    Some(Instruction { flow, atomic, stepping: stepping(word), ..plain })
}

fn constant_before(code: View, address: u64, register: u8) -> Option<i32> {
    let value = match Mode::Arm.decode(code, address.checked_sub(4)?.try_into().ok()?)?.op {
        Op::Number { to, value } if to == register => value,
        Op::Literal { to: [to, _], address, size: 4 } if to == register => {
            code.u32(address.into())?
        }
        _ => return None,
    };
    value.try_into().ok()
}

/// A load of the pc that also takes the frame down.
pub(super) fn pop(transfer: Transfer) -> Option<Return> {
    let slot = |wanted| {
        let index = { transfer.registers }.position(|register| register == wanted)?;
        Some(Operand::Memory(transfer.base, transfer.offset + 4 * index as i32))
    };
    let (base, above) = match slot(SP) {
        // APCS frames keep the caller's stack pointer.
        Some(saved) => (saved, 0),
        None if transfer.base == SP => (Operand::Register(SP), transfer.writeback),
        None => return None,
    };
    Some(Return { base, above, address: slot(PC)? })
}

fn stepping(word: u32) -> Stepping {
    let has = |mask: u32, value: u32| word & mask == value;
    let [rn, rd, rm] = [16, 12, 0].map(|low| (word >> low & 15) as u8);
    let is_unprivileged = has(0x0120_0000, 0x0020_0000);
    let moves_pc = rn == PC && !has(0x0120_0000, 0x0100_0000);
    // The kernel puts the highest register that the instruction does not use in place of the pc.
    let with = |registers: &[u8]| match registers.contains(&PC) && registers.contains(&LR) {
        true => Stepping::HidesStack,
        false => Stepping::Safe,
    };
    match word >> 25 & 7 {
        _ if word >> 28 == 15 => Stepping::Refused,
        0 if has(0x0fff_fff0, 0x012f_ff10) && rm != PC => Stepping::Safe,
        // Halfwords and pairs, at a constant offset.
        0 if has(0x0040_0090, 0x0040_0090) && !has(0x60, 0) => {
            let is_plain = !is_unprivileged && rn != PC && rd < LR;
            if is_plain { Stepping::Safe } else { Stepping::Refused }
        }
        0 if has(0x10, 0x10) => Stepping::Refused,
        // `movw` and `movt`.
        1 if has(0x0fb0_0000, 0x0300_0000) && rd != PC => Stepping::Safe,
        // Hints and status registers; and returns from exceptions.
        0 | 1 if has(0x0190_0000, 0x0100_0000) || has(0x0010_f000, 0x0010_f000) => {
            Stepping::Refused
        }
        0 => with(&[rn, rd, rm]),
        1 => with(&[rn, rd]),
        2 | 3 if is_unprivileged || moves_pc || has(0x0040_f000, 0x0040_f000) => Stepping::Refused,
        2 => with(&[rn, rd]),
        3 if !has(0x10, 0x10) && rm != PC => with(&[rn, rd, rm]),
        // In a list, only lr can stand in for the pc.
        4 if rn != PC && !has(1 << 22, 1 << 22) && (word | 1 << rn) & 0xc000 != 0xc000 => {
            Stepping::Safe
        }
        5 => Stepping::Safe,
        _ => Stepping::Refused,
    }
}
