//! The dynamic segment: what kind of file this is, and which function each GOT slot holds.

use std::ffi::CStr;

use rustc_hash::FxHashMap;

use super::{Elf, PT_DYNAMIC};
use crate::Arch;

const DT_NEEDED: u64 = 1;
const DT_PLTRELSZ: u64 = 2;
const DT_STRTAB: u64 = 5;
const DT_SYMTAB: u64 = 6;
pub(super) const DT_RELA: u64 = 7;
pub(super) const DT_RELASZ: u64 = 8;
const DT_STRSZ: u64 = 10;
const DT_REL: u64 = 17;
const DT_RELSZ: u64 = 18;
const DT_PLTREL: u64 = 20;
const DT_DEBUG: u64 = 21;
const DT_JMPREL: u64 = 23;

/// For each GOT slot that the loader fills by name, the address of that name.
#[derive(Default)]
pub(crate) struct Imports(FxHashMap<u64, u64>);

impl Imports {
    pub fn name<'a>(&self, elf: &'a Elf, slot: u64) -> Option<&'a str> {
        let address = *self.0.get(&slot)?;
        let name = CStr::from_bytes_until_nul(elf.view(address).from(address)?).ok()?;
        name.to_str().ok().filter(|name| !name.is_empty())
    }
}

impl Elf {
    pub(super) fn dynamic(&self, wanted: u64) -> Option<u64> {
        let (segment, word) = (self.segment(PT_DYNAMIC)?, self.arch.word_size());
        (segment.base..)
            .step_by(2 * word as usize)
            .map_while(|entry| segment.word(entry, word).zip(segment.word(entry + word, word)))
            .take_while(|&(tag, _)| tag != 0)
            .find_map(|(tag, value)| (tag == wanted).then_some(value))
    }

    /// Libraries often have an entry point that nothing uses. Only programs have `DT_DEBUG`, and
    /// a loader can need no library.
    pub(super) fn starts_processes(&self) -> bool {
        self.dynamic(DT_DEBUG).is_some() || self.dynamic(DT_NEEDED).is_none()
    }

    /// Whether a dynamic symbol has `part` in its name.
    pub fn mentions(&self, part: &[u8]) -> bool {
        let names = || {
            let (start, size) = self.dynamic(DT_STRTAB).zip(self.dynamic(DT_STRSZ))?;
            self.view(start).from(start)?.get(..size as usize)
        };
        names().is_some_and(|names| names.windows(part.len()).any(|window| window == part))
    }

    pub fn imports(&self) -> Imports {
        let plt_has_addends = self.dynamic(DT_PLTREL) == Some(DT_RELA);
        let tables = [
            (DT_JMPREL, DT_PLTRELSZ, plt_has_addends),
            (DT_REL, DT_RELSZ, false),
            (DT_RELA, DT_RELASZ, true),
        ];
        let mut imports = Imports::default();
        for (table, size, has_addends) in tables {
            self.read_relocations(table, size, has_addends, &mut imports);
        }
        imports
    }

    fn read_relocations(
        &self,
        table_tag: u64,
        size_tag: u64,
        has_addends: bool,
        imports: &mut Imports,
    ) -> Option<()> {
        let (table, size) = (self.dynamic(table_tag)?, self.dynamic(size_tag)?);
        let (symbols, strings) = (self.dynamic(DT_SYMTAB)?, self.dynamic(DT_STRTAB)?);
        let (relocations, symbol_table) = (self.view(table), self.view(symbols));
        let word = self.arch.word_size();
        // The relocation types are GLOB_DAT and JUMP_SLOT.
        let (type_bits, symbol_size, types) = match self.arch {
            Arch::Arm => (8, 16, [21, 22]),
            Arch::Aarch64 => (32, 24, [1025, 1026]),
            Arch::X86_64 => (32, 24, [6, 7]),
        };
        let stride = word as usize * if has_addends { 3 } else { 2 };
        for entry in (table..table.checked_add(size)?).step_by(stride) {
            let slot = relocations.word(entry, word)?;
            let info = relocations.word(entry + word, word)?;
            if types.contains(&(info & ((1 << type_bits) - 1))) {
                let symbol = symbols.checked_add((info >> type_bits) * symbol_size)?;
                imports.0.insert(slot, strings.checked_add(symbol_table.u32(symbol)?.into())?);
            }
        }
        Some(())
    }
}
