//! Go's own tables, which it keeps even when stripped: names, lines, inlining and frame sizes.

mod layout;
mod runtime;

use std::ops::Range;

use crate::bytes::View;
use crate::elf::Elf;
use crate::{Damage, GoFrame};
pub(crate) use layout::Table;
use layout::Version;

const MAX_INLINE_DEPTH: usize = 256;
const MAX_NAME: usize = 4096;

// The 32-bit fields of a function's record, counted from the one after its entry.
const NAME: u64 = 0;
const RECOVERY: u64 = 2;
const FRAME_SIZES: u64 = 3;
const FILES: u64 = 4;
const LINES: u64 = 5;
const PC_TABLE_COUNT: u64 = 6;
const UNIT: u64 = 7;

// Their places among a function's further tables and data.
const INLINE_INDICES: u64 = 2;
const INLINE_TREE: u64 = 3;

/// One function of a [`Table`].
pub(crate) struct Function<'a> {
    table: &'a Table,
    elf: &'a Elf,
    bytes: View<'a>,
    pub start: u64,
    /// The address of its record's second field.
    fields: u64,
}

impl Table {
    pub fn function_at<'a>(&'a self, elf: &'a Elf, address: u64) -> Option<Function<'a>> {
        let (bytes, size) = (elf.view(self.functions), self.entry_size);
        let entry = |index: u64| {
            Some(bytes.word(self.functions + 2 * size * index, size)?.wrapping_add(self.text))
        };
        // One more entry than there are functions marks the end of the last.
        let (mut low, mut high) = (0, self.count + 1);
        while low < high {
            let middle = low.midpoint(high);
            if entry(middle)? <= address { low = middle + 1 } else { high = middle }
        }
        let index = low.checked_sub(1).filter(|&index| index < self.count)?;
        let record = bytes.word(self.functions + (2 * index + 1) * size, size)?;
        let fields = self.records + u64::from(u32::try_from(record).ok()?) + size;
        let function = Function { table: self, elf, bytes, start: entry(index)?, fields };
        // C code can lie between two Go functions, and the first one's tables stop short of it.
        function.frame_size(address).map(|_| function)
    }
}

impl<'a> Function<'a> {
    fn field(&self, index: u64) -> Option<u64> {
        self.bytes.u32(self.fields + 4 * index).map(u64::from)
    }

    /// The index of the field that holds its kind, its flags and its count of data.
    fn trailer(&self) -> u64 {
        if self.table.version >= Version::Go120 { UNIT + 2 } else { UNIT + 1 }
    }

    fn flags(&self) -> u64 {
        let has_flags = self.table.version >= Version::Go116;
        self.field(self.trailer()).filter(|_| has_flags).map_or(0, |trailer| trailer >> 8 & 0xff)
    }

    fn text(&self, address: u64) -> Option<&'a str> {
        let bytes = self.bytes.from(address)?;
        let text = std::ffi::CStr::from_bytes_until_nul(&bytes[..bytes.len().min(MAX_NAME)]);
        text.ok()?.to_str().ok()
    }

    pub fn name(&self) -> Option<&'a str> {
        self.text(self.table.names + self.field(NAME)?)
    }

    /// Where it goes on after a deferred function has recovered from a panic.
    pub fn recovery(&self) -> Option<u64> {
        self.start.checked_add(self.field(RECOVERY).filter(|&offset| offset != 0)?)
    }

    pub fn keeps_goroutine_in_register(&self) -> bool {
        self.elf.arch != crate::Arch::X86_64 || self.table.version >= Version::Go118
    }

    fn frame_size(&self, address: u64) -> Option<i32> {
        self.value(self.field(FRAME_SIZES)?, address)
    }

    fn frame_sizes(&self) -> impl Iterator<Item = (i32, Range<u64>)> {
        self.field(FRAME_SIZES).into_iter().flat_map(|offset| self.values(offset))
    }

    fn value(&self, offset: u64, address: u64) -> Option<i32> {
        Some(self.values(offset).find(|(_, code)| address < code.end)?.0)
    }

    /// Runs the table at `offset`: pairs of a change in the value and a count of instructions.
    fn values(&self, offset: u64) -> impl Iterator<Item = (i32, Range<u64>)> {
        let table = self.bytes.from(self.table.values + offset).filter(|_| offset != 0);
        let mut table = gimli::EndianSlice::new(table.unwrap_or_default(), gimli::LittleEndian);
        let mut number =
            move || u32::try_from(gimli::leb128::read::unsigned(&mut table).ok()?).ok();
        let (mut value, mut end) = (-1i32, self.start);
        std::iter::from_fn(move || {
            let start = end;
            let change = number().filter(|&change| change != 0 || start == self.start)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let length = number().filter(|&length| length != 0 || change != 0)?;
            end = start.checked_add(u64::from(length) * self.table.instruction_size)?;
            Some((value, start..end))
        })
    }

    fn file(&self, address: u64) -> Option<&'a str> {
        let index = u64::try_from(self.value(self.field(FILES)?, address)?).ok()?;
        let first = if self.table.version >= Version::Go116 { self.field(UNIT)? } else { 0 };
        let offset = self.bytes.u32(self.table.units + 4 * (first + index))?;
        self.text(self.table.files + u64::from(offset))
    }

    /// The function that is inlined at `address`, and an address that has the line of its call.
    fn inlined(&self, address: u64) -> Option<(&'a str, u64)> {
        let (tables, data) = (self.field(PC_TABLE_COUNT)?, self.field(self.trailer())? >> 24);
        if tables <= INLINE_INDICES || data <= INLINE_TREE {
            return None;
        }
        let after = |index| self.field(self.trailer() + 1 + index);
        let index = u64::try_from(self.value(after(INLINE_INDICES)?, address)?).ok()?;
        let tree = self.table.function_data?.checked_add(after(tables + INLINE_TREE)?)?;
        let (size, name_at) = if self.table.version >= Version::Go120 { (16, 4) } else { (20, 12) };
        let at = tree.checked_add(index * size + name_at)?;
        let call = self.elf.view(at).u64(at)?;
        Some((
            self.text(self.table.names + (call & 0xffff_ffff))?,
            self.start.checked_add(call >> 32)?,
        ))
    }

    /// The innermost inlined function first.
    pub fn frames(&self, mut address: u64) -> Result<Vec<GoFrame<'a>>, Damage> {
        let mut frames = Vec::new();
        while frames.len() < MAX_INLINE_DEPTH {
            let inlined = self.inlined(address);
            let Some(function) = inlined.map(|(name, _)| name).or_else(|| self.name()) else {
                break;
            };
            let line =
                self.field(LINES).and_then(|lines| self.value(lines, address)?.try_into().ok());
            frames.push(GoFrame { function, file: self.file(address), line });
            match inlined {
                Some((_, call)) => address = call,
                None => return Ok(frames),
            }
        }
        Err(layout::damage("a function's record is unsound"))
    }
}
