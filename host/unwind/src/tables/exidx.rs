//! `.ARM.exidx`, the exception tables of 32-bit ARM. They are right only at call sites.

use crate::Arch;
use crate::bytes::View;
use crate::elf::Elf;
use crate::rule::{Place, Rule};

const CANNOT_UNWIND: u32 = 1;
const FINISH: u8 = 0xb0;

pub(crate) struct Exidx<'a> {
    elf: &'a Elf,
    table: View<'a>,
}

impl<'a> Exidx<'a> {
    pub fn of(elf: &'a Elf) -> Option<Self> {
        Some(Self { elf, table: elf.exidx()? })
    }

    pub fn rule(&self, address: u64) -> Option<Rule> {
        interpret(&self.opcodes(self.entry_at(address)? + 4)?)
    }

    /// The code that shares an entry with `address`.
    pub fn function_at(&self, address: u64) -> Option<std::ops::Range<u64>> {
        let entry = self.entry_at(address)?;
        Some(follow(self.table, entry)? & !1..follow(self.table, entry + 8)? & !1)
            .filter(|it| it.contains(&address))
    }

    pub fn has_personality(&self, address: u64) -> bool {
        let first_word = || {
            let at = self.entry_at(address)? + 4;
            self.table.u32(at).filter(|&word| word != CANNOT_UNWIND && word >> 31 == 0)?;
            let at = follow(self.table, at)?;
            self.elf.view(at).u32(at)
        };
        first_word().is_some_and(|word| word >> 31 == 0)
    }

    fn entry_at(&self, address: u64) -> Option<u64> {
        let (entries, _) = self.table.bytes.as_chunks::<8>();
        let (mut low, mut high) = (0, entries.len() as u64);
        while low < high {
            let middle = low.midpoint(high);
            if follow(self.table, self.table.base + 8 * middle)? & !1 <= address {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Some(self.table.base + 8 * low.checked_sub(1)?)
    }

    fn opcodes(&self, at: u64) -> Option<Vec<u8>> {
        let inline = self.table.u32(at).filter(|&word| word != CANNOT_UNWIND)?;
        if inline >> 31 == 1 {
            return Some(inline.to_be_bytes()[1..].to_vec());
        }
        let mut at = follow(self.table, at)?;
        let extab = self.elf.view(at);
        let (more_words, header_size) = match extab.u32(at)?.to_be_bytes() {
            [0x80, ..] => (0, 1),
            [0x81 | 0x82, count, ..] => (count, 2),
            [0x83..=0xff, ..] => return None,
            // The address of a personality routine. Those of GCC and LLVM share one layout.
            _ => {
                at += 4;
                (extab.u32(at)?.to_be_bytes()[0], 1)
            }
        };
        let mut opcodes = Vec::new();
        for index in 0..=u64::from(more_words) {
            opcodes.extend(extab.u32(at + 4 * index)?.to_be_bytes());
        }
        Some(opcodes.split_off(header_size))
    }
}

/// Follows the 31-bit relative pointer at `address`.
fn follow(view: View, address: u64) -> Option<u64> {
    let distance = (view.u32(address)? << 1) as i32 >> 1;
    Some((address as u32).wrapping_add_signed(distance).into())
}

/// Runs the opcodes of the ARM exception-handling ABI on a symbolic stack pointer.
fn interpret(opcodes: &[u8]) -> Option<Rule> {
    let mut rule = Rule::at_entry(Arch::Arm);
    let mut slots = [None; 16];
    let mut opcodes = opcodes.iter().copied();
    while let Some(opcode) = opcodes.next().filter(|&opcode| opcode != FINISH) {
        let low = i32::from(opcode & 7);
        let (popped, skipped) = match opcode {
            0x00..=0x3f => (0, 4 * i32::from(opcode) + 4),
            0x40..=0x7f => (0, -4 * i32::from(opcode & 0x3f) - 4),
            0x80..=0x8f => match u16::from_be_bytes([opcode, opcodes.next()?]) << 4 {
                0 => return None,
                mask => (mask, 0),
            },
            0x90..=0x9c | 0x9e if slots == [None; 16] => {
                (rule.base, rule.offset) = (opcode & 15, 0);
                continue;
            }
            0xa0..=0xaf => (((2 << low) - 1) << 4 | u16::from(opcode & 8) << 11, 0),
            0xb1 => (u16::from(opcodes.next()? & 15), 0),
            0xb2 => (0, 0x204 + 4 * uleb128(&mut opcodes)?),
            0xb3 => (0, 8 * i32::from(opcodes.next()? & 15) + 12),
            0xb8..=0xbf => (0, 8 * low + 12),
            0xc6 | 0xc8 | 0xc9 => (0, 8 * i32::from(opcodes.next()? & 15) + 8),
            0xc7 => (0, 4 * (opcodes.next()? & 15).count_ones() as i32),
            0xc0..=0xc5 | 0xd0..=0xd7 => (0, 8 * low + 8),
            _ => return None,
        };
        for register in (0..16).filter(|register| popped >> register & 1 == 1) {
            slots[register] = Some(rule.offset);
            rule.offset = rule.offset.checked_add(4)?;
        }
        rule.offset = rule.offset.checked_add(skipped)?;
    }
    if slots[13].is_some() {
        return None;
    }
    let place = |slot: Option<i32>| Some(Place::Stack(slot?.checked_sub(rule.offset)?));
    rule.return_address = place(slots[15].or(slots[14])).unwrap_or(rule.return_address);
    for (preserved, &slot) in rule.preserved.iter_mut().zip(&slots[4..12]) {
        *preserved = place(slot).unwrap_or(*preserved);
    }
    Some(rule)
}

fn uleb128(bytes: &mut impl Iterator<Item = u8>) -> Option<i32> {
    let mut value = 0;
    for shift in [0, 7, 14, 21] {
        let byte = bytes.next()?;
        value |= i32::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some(value);
        }
    }
    None
}
