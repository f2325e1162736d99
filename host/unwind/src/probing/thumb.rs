//! Thumb instructions. An `it` and those that it guards count as one, since nothing may branch between them.

use super::{Atomic, Flow, Instruction, Operand, Return};
use crate::Arch;
use crate::bytes::View;
use crate::decode::{self, Mode, Op, PC};

const LR: u8 = 14;

/// The instruction at `address`, and if that is an `it`, those that it guards. Each has its address.
pub(crate) fn block(code: View, address: u64) -> Option<Vec<(u64, decode::Instruction)>> {
    let first = Mode::Thumb.decode(code, address.try_into().ok()?)?;
    let guarded =
        if let Op::IfThen(bits) = first.op { 4 - (bits & 15).trailing_zeros() } else { 0 };
    let (mut all, mut at) = (vec![(address, first)], address + u64::from(first.size));
    for _ in 0..guarded {
        let next = Mode::Thumb.decode(code, at.try_into().ok()?)?;
        all.push((at, next));
        at += u64::from(next.size);
    }
    Some(all)
}

pub(super) fn decode(code: View, address: u64) -> Option<Instruction> {
    let mut parts = block(code, address)?.into_iter().map(|(at, it)| single(code, at, it));
    let first = parts.next()??;
    parts.try_fold(first, |before, next| {
        // Only the last may branch. A system call may be anywhere.
        let next =
            next.filter(|_| matches!(before.flow, Flow::Next | Flow::Padding | Flow::SystemCall))?;
        Some(Instruction {
            size: before.size + next.size,
            flow: match (before.flow, next.flow) {
                (Flow::SystemCall, Flow::Next | Flow::Padding) => Flow::SystemCall,
                (_, Flow::Padding) => Flow::Next,
                (_, flow) => flow,
            },
            is_conditional: true,
            sp_change: before.sp_change.zip(next.sp_change).map(|(a, b)| a.wrapping_add(b)),
            writes: before.writes | next.writes,
            literals: [before.literals, next.literals].concat(),
            atomic: before.atomic.max(next.atomic),
            ..next
        })
    })
}

fn single(code: View, address: u64, decoded: decode::Instruction) -> Option<Instruction> {
    let first = code.u16(address)?;
    // Zeros lie between functions.
    let op = if first == 0 { Op::Trap } else { decoded.op };
    let plain = Instruction::of(Arch::Arm, decode::Instruction { op, ..decoded })?;
    let flow = match op {
        Op::Branch(target) => Flow::Branch((target & !1).into()),
        Op::TableBranch { .. } => Flow::Switch,
        _ if !Mode::Thumb.writes_pc(op) => plain.flow,
        // It goes on in ARM code.
        Op::Jump(PC) => return None,
        Op::Jump(_) => plain.flow,
        Op::Add { from: LR, .. } => Flow::Return(Return::plain(Arch::Arm, 0)),
        Op::Add { from, .. } => Flow::Pointer(Some(from)),
        Op::Transfer(transfer) => match super::arm::pop(transfer) {
            Some(frame @ Return { base: Operand::Register(_), .. }) => Flow::Return(frame),
            _ => Flow::Pointer(None),
        },
        Op::Combine { .. } | Op::LoadIndexed { .. } => Flow::Switch,
        _ => Flow::Pointer(None),
    };
    let atomic = match first & 0xff70 {
        0xe850 if !matches!(op, Op::TableBranch { .. }) => Some(Atomic::Load),
        0xe840 => Some(Atomic::Store),
        _ => None,
    };
    let is_sum = matches!(op, Op::Combine { right, .. } if right != PC);
    Some(Instruction { flow, atomic, is_sum, ..plain })
}
