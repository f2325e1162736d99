//! The parts of an ELF file that unwinding and function names can do without.

use std::io::{self, Read, Seek, SeekFrom};
use std::ops::Range;

use anyhow::Result;
use object::elf::{self, FileHeader32, FileHeader64, SectionHeader32};
use object::read::elf::{FileHeader, SectionHeader};
use object::{FileKind, LittleEndian as LE, ReadCache, ReadRef};

/// A table or a list of names that is larger is taken for damage.
const MAX_TABLE: usize = 64 << 10;

/// Gives the bytes at an offset.
type ReadAt<'a> = &'a mut dyn FnMut(u64, usize) -> Result<Vec<u8>>;

/// What to leave out of a file.
#[derive(Default)]
pub struct Stripping {
    /// Each section's bytes, and the offset of its entry in the section table.
    omitted: Vec<(Range<u64>, u64)>,
    pub drops_dwarf: bool,
}

fn is_needless(name: &[u8], is_arm: bool, is_go: bool) -> bool {
    match name {
        // Its tables can lie in any of these.
        b".rodata" | b".data" | b".data.rel.ro" if is_go => false,
        b".debug_frame" | b".zdebug_frame" => false,
        b".data" | b".data.rel.ro" | b".hash" | b".gnu.hash" | b".gcc_except_table" => true,
        // Elsewhere it holds jump tables, which analysis follows. ARM has them among its code.
        b".rodata" => is_arm,
        _ => name.starts_with(b".debug_") || name.starts_with(b".zdebug_"),
    }
}

impl Stripping {
    /// Nothing is left out of the ranges in `keep`, or of a file without a sound section table.
    pub fn plan(size: u64, keep: &[Range<u64>], read: ReadAt) -> Result<Self> {
        let file = ReadCache::new(RemoteFile { read, size, position: 0, failure: None });
        let plan = match FileKind::parse(&file) {
            Ok(FileKind::Elf32) => Self::of_sections::<FileHeader32<LE>>(&file, size, keep),
            Ok(FileKind::Elf64) => Self::of_sections::<FileHeader64<LE>>(&file, size, keep),
            _ => None,
        };
        file.into_inner().failure.map_or(Ok(plan.unwrap_or_default()), Err)
    }

    fn of_sections<'a, Elf: FileHeader<Endian = LE>>(
        file: impl ReadRef<'a>,
        size: u64,
        keep: &[Range<u64>],
    ) -> Option<Self> {
        let header = Elf::parse(file).ok()?;
        let sections = header.section_headers(LE, file).ok()?;
        // Read whole, the names cost one round trip, and not one each.
        let names = sections.get(header.shstrndx(LE, file).ok()? as usize)?.data(LE, file).ok()?;
        let names = object::StringTable::<&[u8]>::new(names);
        let is_go = sections.iter().any(|it| {
            it.name(LE, names)
                .is_ok_and(|name| name == b".note.go.buildid" || name == b".go.buildinfo")
        });
        let mut plan = Self::default();
        for (index, section) in sections.iter().enumerate() {
            let (Ok(name), Some((at, len))) = (section.name(LE, names), section.file_range(LE))
            else {
                continue;
            };
            let bytes = at.min(size)..at.saturating_add(len).min(size);
            let is_kept = keep.iter().any(|kept| kept.start < bytes.end && bytes.start < kept.end);
            if is_needless(name, header.e_machine(LE) == elf::EM_ARM, is_go) && !is_kept {
                plan.drops_dwarf |= name.ends_with(b"debug_info");
                let entry = (index * size_of::<Elf::SectionHeader>()) as u64;
                plan.omitted.push((bytes, header.e_shoff(LE).into() + entry));
            }
        }
        plan.omitted.sort_by_key(|(bytes, _)| bytes.start);
        Some(plan)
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
        for &(_, entry) in &self.omitted {
            // The type lies at the same place in a 64-bit entry.
            let entry = object::from_bytes_mut::<SectionHeader32<LE>>(&mut file[entry as usize..]);
            entry.into_iter().for_each(|(entry, _)| entry.sh_type.set(LE, elf::SHT_NOBITS));
        }
        file
    }
}

/// A file on the board, for `object` to read the headers of.
struct RemoteFile<'a> {
    read: ReadAt<'a>,
    size: u64,
    position: u64,
    /// `object` would take the link's failure for damage.
    failure: Option<anyhow::Error>,
}

impl Read for RemoteFile<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if buffer.len() > MAX_TABLE {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let read = (self.read)(self.position, buffer.len());
        let bytes = read.map_err(|error| self.failure = Some(error)).unwrap_or_default();
        let count = Read::read(&mut &bytes[..], buffer)?;
        self.position += count as u64;
        Ok(count)
    }
}

impl Seek for RemoteFile<'_> {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.position = match to {
            SeekFrom::Start(offset) => offset,
            SeekFrom::End(offset) => self.size.saturating_add_signed(offset),
            SeekFrom::Current(offset) => self.position.saturating_add_signed(offset),
        };
        Ok(self.position)
    }
}

#[cfg(test)]
mod tests {
    use object::{Object, ObjectSection};
    use proptest::prelude::*;
    use stackwire_stream::elf::slice_at;

    use super::*;

    fn stripped(file: &[u8]) -> Vec<u8> {
        let size = file.len() as u64;
        let plan = Stripping::plan(size, &[], &mut |at, len| Ok(slice_at(file, at, len))).unwrap();
        let parts =
            plan.needed(size).into_iter().map(|part| &file[part.start as usize..part.end as usize]);
        plan.assemble(size, &parts.collect::<Vec<_>>().concat())
    }

    #[test]
    fn code_stays_and_data_is_marked_as_absent() {
        let whole = std::fs::read("/bin/sh").unwrap();
        let short = stripped(&whole);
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
            prop_assert_eq!(stripped(&file).len(), len);
        }
    }
}
