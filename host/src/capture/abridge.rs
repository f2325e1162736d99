//! The parts of an ELF file that unwinding and function names can do without.

use std::ops::Range;

use anyhow::Result;

const EM_ARM: u64 = 40;
const SHT_NOBITS: u32 = 8;
/// A table or a list of names that is larger is taken for damage.
const MAX_TABLE: u64 = 64 << 10;

/// What to leave out of a file.
#[derive(Default)]
pub struct Abridgement {
    /// Each section's bytes, and the offset of its type in the section table.
    omitted: Vec<(Range<u64>, u64)>,
    pub drops_dwarf: bool,
}

fn number(bytes: &[u8], at: u64, size: u64) -> u64 {
    let bytes = bytes.get(at as usize..(at + size) as usize).unwrap_or_default();
    bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte))
}

fn is_needless(name: &[u8], machine: u64) -> bool {
    match name {
        b".debug_frame" | b".zdebug_frame" => false,
        b".data" | b".data.rel.ro" | b".hash" | b".gnu.hash" | b".gcc_except_table" => true,
        // Elsewhere it holds jump tables, which analysis follows. ARM has them among its code.
        b".rodata" => machine == EM_ARM,
        _ => name.starts_with(b".debug_") || name.starts_with(b".zdebug_"),
    }
}

impl Abridgement {
    /// Nothing is left out of the ranges in `keep`, or of a file without a sound section table.
    pub fn plan(
        size: u64,
        keep: &[Range<u64>],
        read: &mut dyn FnMut(u64, usize) -> Result<Vec<u8>>,
    ) -> Result<Self> {
        let header = read(0, 64)?;
        let word = match header.get(..6) {
            Some(b"\x7fELF\x01\x01") => 4,
            Some(b"\x7fELF\x02\x01") => 8,
            _ => return Ok(Self::default()),
        };
        let (machine, table_at) = (number(&header, 18, 2), number(&header, 24 + 2 * word, word));
        let [stride, count, names_index] = [34, 36, 38].map(|at| number(&header, at + 3 * word, 2));
        let fits = |at: u64, len: u64| len <= MAX_TABLE && at.saturating_add(len) <= size;
        if stride != 16 + 6 * word || !fits(table_at, stride * count) {
            return Ok(Self::default());
        }
        let table = read(table_at, (stride * count) as usize)?;
        let extent = |index: u64| {
            let [at, len] =
                [2, 3].map(|field| number(&table, index * stride + 8 + field * word, word));
            at.min(size)..at.saturating_add(len).min(size)
        };
        let names = extent(names_index);
        let names = read(names.start, (names.end - names.start).min(MAX_TABLE) as usize)?;
        let mut plan = Self::default();
        for index in 0..count {
            let name = names.get(number(&table, index * stride, 4) as usize..).unwrap_or_default();
            let name = name.split(|&byte| byte == 0).next().unwrap_or_default();
            let (bytes, type_at) = (extent(index), index * stride + 4);
            let is_kept = keep.iter().any(|kept| kept.start < bytes.end && bytes.start < kept.end);
            let has_bytes = number(&table, type_at, 4) != u64::from(SHT_NOBITS);
            if is_needless(name, machine) && has_bytes && !is_kept {
                plan.drops_dwarf |= name.ends_with(b"debug_info");
                plan.omitted.push((bytes, table_at + type_at));
            }
        }
        plan.omitted.sort_by_key(|(bytes, _)| bytes.start);
        Ok(plan)
    }

    /// What is left of a file of `size` bytes, in order.
    pub fn needed(&self, size: u64) -> Vec<Range<u64>> {
        let (mut ranges, mut at) = (Vec::new(), 0);
        for bytes in self.omitted.iter().map(|(bytes, _)| bytes).chain([&(size..size)]) {
            ranges.extend((at < bytes.start).then_some(at..bytes.start));
            at = at.max(bytes.end);
        }
        ranges
    }

    /// The file, from the bytes of [`Self::needed`]. What it lacks is marked as having no contents.
    pub fn assemble(&self, size: u64, mut fetched: &[u8]) -> Vec<u8> {
        let mut file = vec![0; size as usize];
        for range in self.needed(size) {
            let part;
            (part, fetched) = fetched.split_at((range.end - range.start) as usize);
            file[range.start as usize..range.end as usize].copy_from_slice(part);
        }
        for &(_, type_at) in &self.omitted {
            file[type_at as usize..][..4].copy_from_slice(&SHT_NOBITS.to_le_bytes());
        }
        file
    }
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection};
    use proptest::prelude::*;
    use stackwire_protocol::elf::slice_at;

    use super::*;

    fn abridged(file: &[u8]) -> Vec<u8> {
        let size = file.len() as u64;
        let plan =
            Abridgement::plan(size, &[], &mut |at, len| Ok(slice_at(file, at, len))).unwrap();
        let parts =
            plan.needed(size).into_iter().map(|part| &file[part.start as usize..part.end as usize]);
        plan.assemble(size, &parts.collect::<Vec<_>>().concat())
    }

    #[test]
    fn code_stays_and_data_is_marked_as_absent() {
        let whole = std::fs::read("/bin/sh").unwrap();
        let short = abridged(&whole);
        let data = |file, name| {
            let file = object::File::parse(file).unwrap();
            file.section_by_name(name).unwrap().data().unwrap().to_vec()
        };
        assert_eq!(data(&short[..], ".text"), data(&whole[..], ".text"));
        assert_eq!(data(&short[..], ".eh_frame"), data(&whole[..], ".eh_frame"));
        assert!(data(&short[..], ".data").is_empty() && !data(&whole[..], ".data").is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..<_>::default() })]

        #[test]
        fn damaged_headers_keep_the_size(edits in prop::collection::vec((0..2000usize, any::<u8>()), 40)) {
            let mut file = std::fs::read("/bin/sh").unwrap();
            let len = file.len();
            for (at, byte) in edits {
                file[if at < 58 { at + 6 } else { len - at }] = byte;
            }
            prop_assert_eq!(abridged(&file).len(), len);
        }
    }
}
