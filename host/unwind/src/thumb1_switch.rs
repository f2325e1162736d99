//! libgcc's helpers for `switch` in Thumb-1. A table follows the call, and they return to a case.

use crate::Arch;
use crate::bytes::View;
use crate::rule::{Answer, Rule};

/// What a helper's table holds.
#[derive(Clone, Copy)]
pub(crate) struct Entries {
    pub size: u32,
    is_signed: bool,
}

impl Entries {
    /// If a helper starts at `callee`.
    pub fn of(code: View, callee: u32) -> Option<Self> {
        let half = |index: u64| code.u16(u64::from(callee & !1) + 2 * index);
        let (size, is_signed) = match [half(0)?, half(1)?, half(2)?, half(4)?, half(5)?] {
            [0xb402, 0x4671, 0x0849, load @ (0x5609 | 0x5c09), _] => (1, load == 0x5609),
            [0xb403, 0x4671, 0x0849, _, load @ (0x5a09 | 0x5e09)] => (2, load == 0x5e09),
            [0xb403, 0x4671, 0x3102, ..] => (4, true),
            _ => return None,
        };
        Some(Self { size, is_signed })
    }

    /// Where the entry at `entry` leads.
    pub fn case(self, code: View, table: u32, entry: u32) -> Option<u32> {
        let entry = entry.into();
        let distance = match (self.size, self.is_signed) {
            (1, true) => 2 * i32::from(code.u8(entry)? as i8),
            (1, false) => 2 * i32::from(code.u8(entry)?),
            (2, true) => 2 * i32::from(code.u16(entry)? as i16),
            (2, false) => 2 * i32::from(code.u16(entry)?),
            _ => code.u32(entry)? as i32,
        };
        Some(table.wrapping_add_signed(distance) | 1)
    }
}

/// For a helper's last two instructions, where `lr` already holds the case.
pub(crate) fn answer(code: View, address: u64) -> Option<Answer> {
    const ENDINGS: [(&[u8], i32); 3] = [
        (&[0x8e, 0x44, 0x02, 0xbc, 0x70, 0x47], 4),
        (&[0x8e, 0x44, 0x03, 0xbc, 0x70, 0x47], 8),
        (&[0x86, 0x46, 0x03, 0xbc, 0xf7, 0x46], 8),
    ];
    let offset = ENDINGS.into_iter().find_map(|(ending, pushed)| {
        let is_at = |back| code.has(address.wrapping_sub(back), ending);
        is_at(2).then_some(pushed).or(is_at(4).then_some(0))
    })?;
    Some(Answer::Interrupted(Rule { offset, ..Rule::at_entry(Arch::Arm) }, 0))
}
