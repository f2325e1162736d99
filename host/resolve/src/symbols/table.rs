//! The functions in ELF symbol tables.

use lzma_rust2::XzReader;
use object::elf::STT_GNU_IFUNC;
use object::{
    Architecture, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolFlags, SymbolKind,
};
use std::io::Read;

use super::demangle;
use super::dwarf::section_base;

/// MiniDebugInfo holds only symbols, so this is generous.
const MAX_MINI_DEBUG_INFO: usize = 256 << 20;

/// Hundreds of a template's instances can have the same code.
const MAX_NAMES: usize = 3;

pub struct Function {
    pub start: u64,
    /// Zero if the assembler was not told.
    pub size: u64,
    pub name: String,
    pub is_thumb: bool,
    /// Its code only chooses the function that runs under its name.
    pub is_indirect: bool,
    is_local: bool,
    is_weak: bool,
    /// It is exported by a library that has versions, and so keeps old names such as `cfree`.
    is_versioned: bool,
}

impl Function {
    fn is_mangled(&self) -> bool {
        self.name.starts_with("_Z") || self.name.starts_with("_R")
    }

    /// C libraries give a function further names that are weak, or start with an underscore.
    fn may_be_alias(&self) -> bool {
        self.size == 0
            || !self.is_mangled()
                && (self.is_weak || self.is_versioned || self.name.starts_with('_'))
    }
}

#[derive(Default)]
pub struct SymbolTable(Vec<Function>);

impl SymbolTable {
    pub fn new<'a>(files: impl IntoIterator<Item = &'a object::File<'a>>) -> Self {
        let mut table = Self::default();
        for file in files {
            table.add(file);
            let mini = mini_debug_info(file);
            mini.iter()
                .filter_map(|bytes| object::File::parse(&bytes[..]).ok())
                .for_each(|file| table.add(&file));
        }
        // Of several names for one function, the one that callers use comes first.
        table.0.sort_by_cached_key(|function| {
            let underscores = function.name.bytes().take_while(|&byte| byte == b'_').count();
            (
                function.start,
                function.size == 0,
                function.is_local,
                underscores,
                function.is_weak,
                function.name.len(),
                function.name.clone(),
            )
        });
        // A binary and its debug file, or its two symbol tables, list the same functions.
        table.0.dedup_by(|a, b| (a.start, &a.name) == (b.start, &b.name));
        table
    }

    fn add(&mut self, file: &object::File) {
        let thumb_bit = u64::from(file.architecture() == Architecture::Arm);
        let has_versions = file.section_by_name(".gnu.version_d").is_some();
        for symbol in file.symbols().chain(file.dynamic_symbols()) {
            let Some(index) = symbol.section_index() else { continue };
            let in_code = || {
                file.section_by_index(index)
                    .is_ok_and(|section| section.kind() == SectionKind::Text)
            };
            // Entry points in assembly often have no type. Local labels are no functions.
            let is_function = symbol.kind() == SymbolKind::Text
                || symbol.is_global() && symbol.kind() != SymbolKind::Data && in_code();
            let name = symbol.name_bytes().unwrap_or_default();
            if is_function && !name.is_empty() && !name.starts_with(b"$") {
                self.0.push(Function {
                    start: section_base(file, index).wrapping_add(symbol.address()) & !thumb_bit,
                    size: symbol.size(),
                    name: stackwire_profile::text::lossless(name),
                    is_thumb: symbol.address() & thumb_bit == 1,
                    is_indirect: matches!(symbol.flags(), SymbolFlags::Elf { st_info, .. } if st_info.st_type() == STT_GNU_IFUNC),
                    is_local: symbol.is_local(),
                    is_weak: symbol.is_weak(),
                    is_versioned: has_versions && !symbol.is_local(),
                });
            }
        }
    }

    pub fn starting_at(&self, start: u64) -> Option<&Function> {
        self.all_at(start).next()
    }

    /// A function, under each of its names.
    pub fn all_at(&self, start: u64) -> impl Iterator<Item = &Function> {
        let first = self.0.partition_point(|function| function.start < start);
        self.0[first..].iter().take_while(move |function| function.start == start)
    }

    /// The function that is declared to hold `address`.
    pub fn around(&self, address: u64) -> Option<&Function> {
        /// Entry points without a size can lie inside a function that has one.
        const LOOK_BACK: usize = 16;
        let before = &self.0[..self.0.partition_point(|function| function.start <= address)];
        let holder = before
            .iter()
            .rev()
            .take(LOOK_BACK)
            .find(|function| address - function.start < function.size)?;
        self.starting_at(holder.start)
    }

    /// For people. Where functions with the same code were folded into one, nothing tells which of
    /// them was called, so it is "a or b".
    pub fn name_of(&self, function: &Function) -> String {
        let mut names = vec![demangle(&function.name)];
        for other in self.all_at(function.start) {
            if function.may_be_alias() || other.may_be_alias() {
                continue;
            }
            let name = demangle(&other.name);
            let is_known =
                |known: &String| *known == name || !other.is_mangled() && are_forms(known, &name);
            if other.is_mangled() == function.is_mangled() && !names.iter().any(is_known) {
                if names.len() == MAX_NAMES {
                    return names.join(" or ") + " or others";
                }
                names.push(name);
            }
        }
        names.join(" or ")
    }

    pub fn all(&self) -> impl Iterator<Item = &Function> {
        self.0.iter()
    }

    pub fn named(&self, name: &str) -> impl Iterator<Item = &Function> {
        self.0.iter().filter(move |function| function.name == name)
    }
}

/// Whether one is the other's form for large files, as `open64` is.
fn are_forms(a: &str, b: &str) -> bool {
    a.replace("64", "") == b.replace("64", "")
}

/// The ELF file in `.gnu_debugdata`.
pub fn mini_debug_info(file: &object::File) -> Option<Vec<u8>> {
    let packed = file.section_by_name(".gnu_debugdata")?.data().ok()?;
    let reader = XzReader::new_mem_limit(packed, false, (MAX_MINI_DEBUG_INFO >> 10) as u32);
    let mut plain = Vec::new();
    reader.take(MAX_MINI_DEBUG_INFO as u64).read_to_end(&mut plain).ok()?;
    Some(plain)
}
