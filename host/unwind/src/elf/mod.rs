//! The parts of an ELF file that unwinding needs. Section headers are optional, since small
//! systems strip them.

mod dynamic;
mod pointers;
mod symbols;

use std::ops::Range;
use std::sync::OnceLock;

use object::{Architecture, Object, ObjectSection, SectionKind};

use crate::bytes::View;
use crate::{Arch, Bytes, Damage, sections};
pub(crate) use dynamic::Imports;
pub(crate) use symbols::{Symbols, instruction_regions};

const PT_LOAD: u32 = 1;
const PT_DYNAMIC: u32 = 2;
const PT_GNU_EH_FRAME: u32 = 0x6474_e550;
const PT_ARM_EXIDX: u32 = 0x7000_0001;

/// A compressed section that claims more than this is taken for damage.
const LARGEST_SECTION: u64 = 512 << 20;

struct Segment {
    kind: u32,
    executable: bool,
    offset: u64,
    address: u64,
    size: u64,
}

#[derive(Clone)]
pub(crate) struct Section {
    pub address: u64,
    pub bytes: Bytes,
}

impl Section {
    pub fn addresses(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }
}

pub(crate) struct Elf {
    pub arch: Arch,
    pub image: Bytes,
    /// Where a process starts, with its Thumb bit. Only programs and loaders have one.
    pub entry: Option<u64>,
    /// The addresses that hold instructions, in order.
    pub code: Vec<Range<u64>>,
    segments: Vec<Segment>,
    addends: OnceLock<rustc_hash::FxHashMap<u64, u64>>,
}

impl Elf {
    pub fn parse(image: Bytes) -> Result<Self, Damage> {
        let file = open(&image)?;
        let arch = match file.architecture() {
            Architecture::Arm if file.is_little_endian() && !file.is_64() => Arch::Arm,
            Architecture::Aarch64 if file.is_little_endian() => Arch::Aarch64,
            Architecture::X86_64 => Arch::X86_64,
            _ => {
                return Err(Damage::new("ELF header", "not little-endian ARM or x86-64 code"));
            }
        };
        let segments = segments(arch, View::new(0, &image))
            .ok_or_else(|| Damage::new("program headers", "they reach beyond the file's end"))?;
        let executable = segments.iter().filter(|it| it.kind == PT_LOAD && it.executable);
        let executable: Vec<_> = executable.map(|it| it.address..it.address + it.size).collect();
        let mut code: Vec<_> = file
            .sections()
            .filter(|section| section.kind() == SectionKind::Text && section.size() > 0)
            .map(|section| section.address()..section.address().saturating_add(section.size()))
            .filter(|it| executable.iter().any(|all| all.start <= it.start && it.end <= all.end))
            .collect();
        if code.is_empty() {
            code = executable;
        }
        code.sort_by_key(|range| range.start);
        let (entry, fixed) = (file.entry(), file.kind() == object::ObjectKind::Executable);
        let mut elf = Self {
            arch,
            image: image.clone(),
            entry: None,
            code,
            segments,
            addends: OnceLock::new(),
        };
        elf.entry = (entry != 0 && (fixed || elf.starts_processes())).then_some(entry);
        Ok(elf)
    }

    /// Bare instructions at address 0.
    pub fn from_code(arch: Arch, image: Bytes) -> Self {
        let size = image.len() as u64;
        let segment = Segment { kind: PT_LOAD, executable: true, offset: 0, address: 0, size };
        let code = std::iter::once(0..size).collect();
        Self { arch, image, entry: None, code, segments: vec![segment], addends: OnceLock::new() }
    }

    fn loaded(&self) -> impl Iterator<Item = &Segment> {
        self.segments.iter().filter(|segment| segment.kind == PT_LOAD)
    }

    fn segment_at(&self, address: u64) -> Option<&Segment> {
        self.loaded().find(|segment| address.wrapping_sub(segment.address) < segment.size)
    }

    fn contents(&self, segment: &Segment) -> View<'_> {
        View::new(segment.address, &self.image[segment.offset as usize..][..segment.size as usize])
    }

    fn segment(&self, kind: u32) -> Option<View<'_>> {
        Some(self.contents(self.segments.iter().find(|segment| segment.kind == kind)?))
    }

    /// The loaded segment around `address`; empty if there is none.
    pub fn view(&self, address: u64) -> View<'_> {
        self.segment_at(address).map(|segment| self.contents(segment)).unwrap_or_default()
    }

    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let segment = self.loaded().find(|it| offset.wrapping_sub(it.offset) < it.size)?;
        Some(segment.address + (offset - segment.offset))
    }

    pub fn offset_of(&self, address: u64) -> Option<u64> {
        self.segment_at(address).map(|segment| segment.offset + (address - segment.address))
    }

    /// None if there is no such section, or the file holds none of its bytes.
    pub fn section_address(&self, name: &str) -> Option<u64> {
        let file = open(&self.image).ok()?;
        file.section_by_name(name).filter(|it| it.file_range().is_some()).map(|it| it.address())
    }

    pub fn section_extent(&self, name: &str) -> Option<Range<u64>> {
        let file = open(&self.image).ok()?;
        file.section_by_name(name).map(|it| it.address()..it.address().saturating_add(it.size()))
    }

    /// Whether Go's linker has left its build id, which follows the headers.
    pub fn has_go_note(&self) -> bool {
        self.image.windows(8).take(8 << 10).any(|it| it == b"\x04\0\0\0Go\0\0")
    }

    pub fn exidx(&self) -> Option<View<'_>> {
        self.segment(PT_ARM_EXIDX).filter(|_| self.arch == Arch::Arm)
    }

    pub fn eh_frame(&self) -> Result<Option<Section>, Damage> {
        let named = if self.is_bare() { None } else { section(&self.image, ".eh_frame")? };
        Ok(named.or_else(|| self.eh_frame_from_header()))
    }

    /// Whether this was made by `from_code`.
    pub fn is_bare(&self) -> bool {
        !self.image.starts_with(b"\x7fELF")
    }

    fn eh_frame_from_header(&self) -> Option<Section> {
        let header = self.segment(PT_GNU_EH_FRAME)?;
        let bases = gimli::BaseAddresses::default().set_eh_frame_hdr(header.base);
        let parsed = gimli::EhFrameHdr::new(header.bytes, gimli::LittleEndian)
            .parse(&bases, self.arch.word_size() as u8)
            .ok()?;
        let address = parsed.eh_frame_ptr().direct().ok()?;
        let segment = self.segment_at(address)?;
        let skipped = address - segment.address;
        let bytes = self.image.slice(segment.offset + skipped, segment.size - skipped)?;
        Some(Section { address, bytes })
    }
}

fn open(image: &[u8]) -> Result<object::File<'_>, Damage> {
    object::File::parse(image).map_err(|error| Damage::new("ELF headers", error))
}

/// A section by name, decompressed if need be.
pub(crate) fn section(image: &Bytes, name: &'static str) -> Result<Option<Section>, Damage> {
    let file = open(image)?;
    let Some(section) = sections::named(&file, name) else {
        return Ok(None);
    };
    let damage = |error| Damage::new(name, error);
    let stored = section.compressed_file_range().map_err(damage)?;
    let bytes = if stored.format == object::CompressionFormat::None {
        image.slice(stored.offset, stored.compressed_size)
    } else if stored.uncompressed_size <= LARGEST_SECTION {
        let bytes = sections::decompressed(section.compressed_data().map_err(damage)?);
        Some(bytes.map_err(|error| Damage::new(name, error))?.into_owned().into())
    } else {
        None
    };
    let bytes = bytes.ok_or_else(|| Damage::new(name, "its size is impossible"))?;
    Ok((!bytes.is_empty()).then(|| Section { address: section.address(), bytes }))
}

/// The segments that we use, each checked to lie within the file.
fn segments(arch: Arch, file: View) -> Option<Vec<Segment>> {
    let word = arch.word_size();
    let table = file.word(24 + word, word)?;
    let (stride, count) = (file.u16(30 + 3 * word)?, file.u16(32 + 3 * word)?);
    let mut segments = Vec::new();
    for index in 0..u64::from(count) {
        let header = View::new(0, file.from(table.checked_add(index * u64::from(stride))?)?);
        let segment = Segment {
            kind: header.u32(0)?,
            executable: header.u32(if word == 4 { 24 } else { 4 })? & 1 == 1,
            offset: header.word(word, word)?,
            address: header.word(2 * word, word)?,
            size: header.word(4 * word, word)?,
        };
        let used = [PT_LOAD, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_ARM_EXIDX].contains(&segment.kind);
        if used && segment.size > 0 {
            file.from(segment.offset.checked_add(segment.size)?)?;
            // Room to spare lets readers step past an address without checking for overflow.
            segment.address.checked_add(segment.size)?.checked_add(1 << 16)?;
            segments.push(segment);
        }
    }
    Some(segments)
}
