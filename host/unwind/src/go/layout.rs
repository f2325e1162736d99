//! Finding Go's `pclntab`, and the parts that its header points to.

use crate::Damage;
use crate::elf::Elf;

/// Each is named for the first release that wrote it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Version {
    Go12,
    Go116,
    Go118,
    Go120,
}

/// Addresses in the ELF file.
pub(crate) struct Table {
    pub(super) version: Version,
    pub(super) instruction_size: u64,
    pub(super) count: u64,
    /// Pairs of a function's entry and its record, each of `entry_size` bytes.
    pub(super) functions: u64,
    pub(super) entry_size: u64,
    // What offsets of each kind count from.
    pub(super) text: u64,
    pub(super) records: u64,
    pub(super) names: u64,
    pub(super) units: u64,
    pub(super) files: u64,
    pub(super) values: u64,
    /// Known since Go 1.18. Without it, inlined functions pass for their callers.
    pub(super) function_data: Option<u64>,
}

// Places of words in the runtime's `moduledata`.
const TEXT: u64 = 22;
const FUNCTION_DATA_118: u64 = 38;
const FUNCTION_DATA_120: u64 = 40;

pub(super) fn damage(fault: &str) -> Damage {
    Damage::new(".gopclntab", fault)
}

impl Table {
    pub fn find(elf: &Elf) -> Result<Option<Self>, Damage> {
        let named = [".gopclntab", ".data.rel.ro.gopclntab"]
            .into_iter()
            .find_map(|it| elf.section_address(it));
        let table = match named {
            Some(header) => Self::at(elf, header),
            // Another linker merges it into a section of its own.
            None if elf.has_go_note() => {
                elf.words(4).find_map(|(at, word)| version(word).and_then(|_| Self::at(elf, at)))
            }
            None => return Ok(None),
        };
        table
            .map(Some)
            .ok_or_else(|| damage("its header is unsound, or from an unknown release of Go"))
    }

    fn at(elf: &Elf, header: u64) -> Option<Self> {
        let (bytes, word) = (elf.view(header), elf.arch.word_size());
        let version = version(bytes.u32(header)?.into())?;
        let &[0, 0, instruction_size @ (1 | 4), pointer_size, ..] = bytes.from(header + 4)? else {
            return None;
        };
        let size = bytes.from(header)?.len() as u64;
        let field =
            |index: u64| bytes.word(header + 8 + index * word, word).filter(|&it| it < size);
        let count = field(0).filter(|_| u64::from(pointer_size) == word)?;
        let first: u64 = if version >= Version::Go118 { 3 } else { 2 };
        let part = |index: u64| {
            if version == Version::Go12 {
                Some(header)
            } else {
                Some(header + field(first + index)?)
            }
        };
        let mut table = Self {
            version,
            instruction_size: instruction_size.into(),
            count,
            functions: part(4)?,
            entry_size: word,
            text: 0,
            names: part(0)?,
            units: part(1)?,
            files: part(2)?,
            values: part(3)?,
            records: part(4)?,
            function_data: None,
        };
        if version == Version::Go12 {
            table.functions += 8 + word;
            table.units += u64::from(bytes.u32(table.functions + (2 * count + 1) * word)?);
        } else if version >= Version::Go118 {
            let is_module = |&at: &u64| elf.pointer_at(at + word) == Some(table.names);
            let module = elf.pointers_to(header).find(is_module);
            let of_module = |index| elf.pointer_at(module? + index * word);
            let data =
                if version == Version::Go118 { FUNCTION_DATA_118 } else { FUNCTION_DATA_120 };
            table.text = of_module(TEXT).or_else(|| elf.pointer_at(header + 8 + 2 * word))?;
            (table.entry_size, table.function_data) = (4, of_module(data));
        }
        bytes.word(table.functions + 2 * count * table.entry_size, table.entry_size)?;
        Some(table)
    }
}

fn version(magic: u64) -> Option<Version> {
    match magic {
        0xffff_fffb => Some(Version::Go12),
        0xffff_fffa => Some(Version::Go116),
        0xffff_fff0 => Some(Version::Go118),
        0xffff_fff1 => Some(Version::Go120),
        _ => None,
    }
}
