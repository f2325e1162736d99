//! Where DWARF says that a parameter is at its function's first instruction.

use gimli::{Expression, Operation, RawLocListEntry as Raw, Reader, constants as dw};
use stackwire_profile::signature::Word;

use super::conventions::Convention;
use crate::symbols::dies::{Attribute, Die};
use crate::symbols::dwarf_bytes::DwarfBytes;

#[derive(Clone, Debug, PartialEq)]
pub enum Location {
    Words(Vec<Word>),
    Constant(u64),
    /// It has one place in the frame, which the prologue fills.
    Frame,
    /// It has a place at the entry, but not one that a probe copies.
    Elsewhere,
    /// It has places only later.
    Later,
    Nowhere,
}

pub struct Locator {
    pub convention: Convention,
    pub entry: u64,
    /// The frame base is the entry's stack pointer, as with GCC.
    pub base_is_entry_sp: bool,
    /// The compiler has tracked variables, so a single location holds from the first instruction.
    pub is_tracked: bool,
}

/// The bits of its `DW_AT_const_value`.
pub fn constant(die: &Die) -> Option<u64> {
    match die.value(dw::DW_AT_const_value)? {
        Attribute::Sdata(number) => Some(number as u64),
        Attribute::Block(bytes) => little_endian(bytes),
        other => other.udata_value(),
    }
}

fn little_endian(mut bytes: DwarfBytes) -> Option<u64> {
    let len = Some(bytes.len()).filter(|len| (1..=8).contains(len))?;
    bytes.read_uint(len).ok()
}

fn operations(die: &Die, expression: Expression<DwarfBytes>) -> Vec<Operation<DwarfBytes>> {
    expression.operations(die.unit().encoding()).collect::<Result<_, _>>().unwrap_or_default()
}

/// Those of an attribute that is a single expression.
fn single(die: &Die, name: dw::DwAt) -> Option<Vec<Operation<DwarfBytes>>> {
    Some(operations(die, die.value(name)?.exprloc_value()?))
}

pub fn base_is_entry_sp(function: &Die) -> bool {
    matches!(single(function, dw::DW_AT_frame_base).as_deref(), Some([Operation::CallFrameCFA]))
}

/// Whether it stays in memory throughout, as all parameters do without optimization.
pub fn is_in_frame(parameter: &Die) -> bool {
    matches!(
        single(parameter, dw::DW_AT_location).as_deref(),
        Some([Operation::FrameOffset { .. } | Operation::RegisterOffset { .. }, ..])
    )
}

/// The register that holds its address.
pub fn base_register(parameter: &Die) -> Option<u16> {
    match single(parameter, dw::DW_AT_location)?[..] {
        [Operation::RegisterOffset { register, offset: 0, .. }] => Some(register.0),
        _ => None,
    }
}

impl Locator {
    pub fn locate(&self, parameter: &Die, size: u32) -> Location {
        if let Some(bits) = constant(parameter) {
            return Location::Constant(bits);
        }
        let Some(list) = parameter.value(dw::DW_AT_location) else { return Location::Nowhere };
        let operations = match single(parameter, dw::DW_AT_location) {
            Some(_) if !self.is_tracked => return Location::Frame,
            Some(operations) => operations,
            None => match self.first_at_entry(parameter, list) {
                Some(expression) => operations(parameter, expression),
                None => return Location::Later,
            },
        };
        match &operations[..] {
            [] => Some(Location::Nowhere),
            [Operation::UnsignedConstant { value }, Operation::StackValue] => {
                Some(Location::Constant(*value))
            }
            [Operation::SignedConstant { value }, Operation::StackValue] => {
                Some(Location::Constant(*value as u64))
            }
            [Operation::ImplicitValue { data }] => {
                little_endian(data.clone()).map(Location::Constant)
            }
            pieces => self.words(pieces, size).map(Location::Words),
        }
        .unwrap_or(if is_in_frame(parameter) {
            Location::Frame
        } else {
            Location::Elsewhere
        })
    }

    /// It reads the raw list, because empty ranges count: if the first statement assigns to a
    /// parameter, GCC gives the argument an empty range, and the new value the next one.
    fn first_at_entry(&self, die: &Die, list: Attribute) -> Option<Expression<DwarfBytes>> {
        let unit = die.unit();
        let mut list = unit.raw_locations(unit.attr_locations_offset(list).ok()??).ok()?;
        let (mut base, address) = (unit.low_pc, |index| unit.address(index).ok());
        loop {
            let (begin, data) = match list.next().ok()?? {
                Raw::BaseAddress { addr } => {
                    base = addr;
                    continue;
                }
                Raw::BaseAddressx { addr } => {
                    base = address(addr)?;
                    continue;
                }
                Raw::AddressOrOffsetPair { begin, data, .. }
                | Raw::OffsetPair { begin, data, .. } => (base.wrapping_add(begin), data),
                Raw::StartxEndx { begin, data, .. } | Raw::StartxLength { begin, data, .. } => {
                    (address(begin)?, data)
                }
                Raw::StartEnd { begin, data, .. } | Raw::StartLength { begin, data, .. } => {
                    (begin, data)
                }
                Raw::DefaultLocation { .. } => continue,
            };
            if begin & !1 == self.entry {
                return Some(data);
            }
        }
    }

    /// None unless they hold the whole value.
    fn words(&self, operations: &[Operation<DwarfBytes>], size: u32) -> Option<Vec<Word>> {
        let word = self.convention.word();
        let mut words = Vec::new();
        for piece in operations.chunks(2) {
            let bytes = match piece {
                [_] if operations.len() == 1 => size,
                [_, Operation::Piece { size_in_bits, bit_offset: None | Some(0) }] => {
                    u32::try_from(size_in_bits / 8).ok()?
                }
                _ => return None,
            };
            (bytes == size || bytes == word).then_some(())?;
            words.extend(self.piece(&piece[0], bytes.div_ceil(word))?);
        }
        (size > 0 && words.len() as u32 == size.div_ceil(word)).then_some(words)
    }

    fn piece(&self, operation: &Operation<DwarfBytes>, count: u32) -> Option<Vec<Word>> {
        let (word, is_arm) = (self.convention.word(), self.convention != Convention::Aarch64);
        match *operation {
            Operation::Register { register } => match (u32::from(register.0), count) {
                (number, 1) if number < self.convention.registers() => {
                    Some(vec![Word::Register(number as u8)])
                }
                (number @ 64..80, 1) if is_arm || number < 72 => {
                    Some(vec![Word::Float(number as u8 - 64)])
                }
                (number @ 256..264, 2) if is_arm => {
                    let low = 2 * (number - 256) as u8;
                    Some(vec![Word::Float(low), Word::Float(low + 1)])
                }
                _ => None,
            },
            Operation::FrameOffset { offset } if self.base_is_entry_sp => {
                let start = u32::from(u16::try_from(offset).ok()?);
                Some((0..count).map(|it| Word::Stack(start + it * word)).collect())
            }
            _ => None,
        }
    }
}
