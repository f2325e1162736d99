//! Pointers in a file's data. The loader may take one from a relocation, and not from its place.

use rustc_hash::FxHashMap;

use super::Elf;
use super::dynamic::{DT_RELA, DT_RELASZ};

const R_AARCH64_RELATIVE: u64 = 1027;
const R_X86_64_RELATIVE: u64 = 8;

impl Elf {
    /// Each aligned word that is loaded, with its address.
    pub fn words(&self, size: u64) -> impl Iterator<Item = (u64, u64)> {
        self.loaded().map(|segment| self.contents(segment)).flat_map(move |bytes| {
            let addresses = (bytes.base.next_multiple_of(size)..).step_by(size as usize);
            addresses.map_while(move |at| Some((at, bytes.word(at, size)?)))
        })
    }

    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        let stored = || self.view(address).word(address, self.arch.word_size());
        self.addends().get(&address).copied().or_else(stored)
    }

    pub fn pointers_to(&self, target: u64) -> impl Iterator<Item = u64> {
        let relocated = self.addends().iter().map(|(&at, &value)| (at, value));
        let all = relocated.chain(self.words(self.arch.word_size()));
        all.filter_map(move |(at, value)| (value == target).then_some(at))
    }

    fn addends(&self) -> &FxHashMap<u64, u64> {
        self.addends.get_or_init(|| {
            let (table, size) =
                self.dynamic(DT_RELA).zip(self.dynamic(DT_RELASZ)).unwrap_or_default();
            let bytes = self.view(table);
            let entry = |at| Some([bytes.u64(at)?, bytes.u64(at + 8)?, bytes.u64(at + 16)?]);
            (table..table.saturating_add(size))
                .step_by(24)
                .map_while(entry)
                .filter(|&[_, kind, _]| matches!(kind, R_AARCH64_RELATIVE | R_X86_64_RELATIVE))
                .map(|[at, _, addend]| (at, addend))
                .collect()
        })
    }
}
