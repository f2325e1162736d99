//! Writing an instruction of the file into a stub, so that it does there what it did in its place.

use super::assembler::{Assembler, Constant, Field};
use crate::bytes::View;
use crate::decode::{Condition, Instruction, Mode, Op, PC};
use crate::probing::thumb;

/// What a stub does in place of a branch or a return. It gets the branch's target, and says whether the
/// instruction is still to be carried out.
pub(super) type OnLeaving<'a> = &'a mut dyn FnMut(&mut Assembler, Option<u64>) -> Option<bool>;

/// Moves the instruction or the `it` block at `address`. None if that cannot be done.
pub(super) fn write(
    out: &mut Assembler,
    code: View,
    address: u64,
    leaving: OnLeaving,
) -> Option<()> {
    let parts = match out.mode {
        Mode::Thumb => thumb::block(code, address)?,
        mode => vec![(address, mode.decode(code, address.try_into().ok()?)?)],
    };
    for &(at, instruction @ Instruction { size, condition, op }) in &parts {
        let bits = match (out.mode, size) {
            (Mode::Thumb, 2) => code.u16(at)?.into(),
            (Mode::Thumb, _) => code.u32(at)?.rotate_left(16),
            _ => code.u32(at)?,
        };
        out.stand_for(at);
        match op {
            Op::Call(callee) if parts.len() == 1 && out.mode == Mode::Thumb => {
                return out.call(callee, at + 4);
            }
            Op::Combine { to: to @ ..13, right: PC, .. } if parts.len() == 1 && size == 2 => {
                return out.add_pc(to, at);
            }
            _ => {}
        }
        let target = if let Op::Branch(target) = op { Some(u64::from(target & !1)) } else { None };
        if target.is_none() && !out.mode.writes_pc(op) {
            copy(out, code, (at, bits), instruction)?;
            continue;
        }
        let mut leave = |out: &mut Assembler| match (leaving(out, target)?, target) {
            (false, _) => Some(()),
            (true, Some(target)) => {
                out.jump(target);
                Some(())
            }
            (true, None) if out.mode == Mode::Arm => {
                copy(out, code, (at, bits & 0x0fff_ffff | 0xe000_0000), instruction)
            }
            (true, None) => copy(out, code, (at, bits), instruction),
        };
        match out.mode {
            // As the last of the block, a short branch has its condition.
            Mode::Thumb if parts.len() > 1 => out.when(0xe000, leave)?,
            _ if condition == Condition::ALWAYS => leave(out)?,
            Mode::Thumb if bits & 0xffff_f500 == 0xb100 => out.when(bits & 0xfd07, leave)?,
            Mode::Thumb => out.when(0xd000 | u32::from(condition.0) << 8, leave)?,
            Mode::Arm => out.when(u32::from(condition.0) << 28 | 0x0a00_0000, leave)?,
            Mode::Aarch64 if condition == Condition::OTHER => {
                out.when(bits & 0xfff8_001f | 0x40, leave)?
            }
            Mode::Aarch64 => out.when(bits & 0xff00_001f | 0x40, leave)?,
        }
    }
    Some(())
}

/// It writes exactly one instruction, as an `it` block needs.
fn copy(
    out: &mut Assembler,
    code: View,
    (at, bits): (u64, u32),
    instruction: Instruction,
) -> Option<()> {
    let read = |address: u32, size: u32| {
        Some(Constant::Bytes(code.from(address.into())?.get(..size as usize)?.into()))
    };
    match (out.mode, instruction.op) {
        (_, Op::Call(_) | Op::CallRegister | Op::TableBranch { .. }) => return None,
        (_, Op::SystemCall | Op::Trap | Op::Invalid) => return None,
        (_, Op::Address { to: to @ ..31, value }) => {
            out.load_constant(to, Constant::Address(value))
        }
        (Mode::Arm, Op::Add { to, from: PC, amount })
            if to != PC && bits & 0xf010_0000 == 0xe000_0000 =>
        {
            out.load_constant(to, Constant::Address((at as u32 + 8).wrapping_add_signed(amount)))
        }
        (Mode::Aarch64, Op::Literal { address, size, .. }) => {
            out.put_load(bits & 0xff00_001f, Field::Wide, read(address, size)?)
        }
        (Mode::Thumb, Op::Literal { to: [to, _], address, size }) if instruction.size == 2 => {
            out.load_constant(to, read(address, size)?)
        }
        (mode, Op::Literal { address, size, .. }) => {
            const UP: u32 = 1 << 23;
            let is_in_bytes =
                if mode == Mode::Thumb { bits >> 25 == 0x7c } else { bits >> 25 & 7 == 2 };
            match is_in_bytes {
                true => out.put_load(bits & !0xfff | UP, Field::Bytes, read(address, size)?),
                // ARM's pairs and halfwords have their distance in two parts.
                false if mode == Mode::Arm && bits >> 25 & 7 == 0 => return None,
                false => out.put_load(bits & !0xff | UP, Field::Words, read(address, size)?),
            }
        }
        (_, Op::Address { .. }) => return None,
        (Mode::Thumb, Op::Add { from: PC, .. } | Op::Jump(PC)) => return None,
        (Mode::Thumb, Op::Combine { left, right, .. }) if left == PC || right == PC => return None,
        (Mode::Arm, _) if arm_reads_pc(bits) => return None,
        (Mode::Aarch64, _) if bits & 0x3b00_0000 == 0x1800_0000 => return None,
        _ => out.put(bits),
    }
    Some(())
}

/// In doubt, it does.
fn arm_reads_pc(word: u32) -> bool {
    let [rn, rd, rm] = [16, 12, 0].map(|low| word >> low & 15 == 15);
    let is_store = word & 1 << 20 == 0;
    match word >> 25 & 7 {
        // NEON and hints.
        0..=5 if word >> 28 == 15 => false,
        // `bx` and its kin; then `movw`, `movt` and hints.
        0 if word & 0x0190_0080 == 0x0100_0000 => rm,
        1 if word & 0x0190_0000 == 0x0100_0000 => false,
        0 if word & 0x90 == 0x90 => rn,
        0 => rn || rm,
        1 | 6 => rn,
        3 if word & 0x10 != 0 => false,
        2 | 3 => rn || rd && is_store,
        4 => rn || is_store && word & 1 << 15 != 0,
        _ => false,
    }
}
