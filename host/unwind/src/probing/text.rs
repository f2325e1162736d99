//! What a binary declares about its code: where functions lie, and which bytes are instructions.

use std::collections::BTreeSet;
use std::ops::Range;

use super::{Instruction, Obstacle, X86Decoder, aarch64, arm};
use crate::decode::Mode;
use crate::elf::instruction_regions;
use crate::rule::{Answer, Place};
use crate::source::Source;
use crate::tables::Flavor;
use crate::{Arch, ElfAddress, FrameKind, Module};

const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub(super) struct Text<'a> {
    module: &'a Module,
    x86: X86Decoder<'a>,
    /// What mapping symbols mark as instructions, in order.
    regions: Vec<(Mode, Range<u64>)>,
    stubs: Vec<Range<u64>>,
}

impl<'a> Text<'a> {
    pub fn new(module: &'a Module, x86: X86Decoder<'a>) -> Self {
        let mut regions = module.files().filter_map(|file| instruction_regions(file).ok());
        let regions = regions.find(|regions| !regions.is_empty()).unwrap_or_default();
        let stubs = STUB_SECTIONS.iter().filter_map(|name| module.elf.section_extent(name));
        Self { module, x86, regions, stubs: stubs.collect() }
    }

    pub fn arch(&self) -> Arch {
        self.module.arch()
    }

    pub fn decode(&self, address: u64) -> Option<Instruction> {
        let code = self.module.elf.view(address);
        match self.arch() {
            Arch::Arm => arm::decode(code, address),
            Arch::Aarch64 => aarch64::decode(code, address),
            Arch::X86_64 => (self.x86)(code.from(address)?, address),
        }
    }

    pub fn pointer_at(&self, address: u64) -> Option<u64> {
        self.module.elf.view(address).word(address, self.arch().word_size())
    }

    pub fn is_go(&self, entry: u64) -> Result<bool, Obstacle> {
        match self.module.go_function(entry) {
            Some(function) if !function.keeps_goroutine_in_register() => Err(Obstacle::OldGo),
            function => Ok(function.is_some()),
        }
    }

    /// The function or cold part around `address`. A PLT stub is neither.
    pub fn extent(&self, address: u64) -> Option<Range<u64>> {
        let declared = self.module.symbols().around(self.arch(), address);
        let extent = declared.or_else(|| self.module.described_function(address));
        extent.filter(|_| !self.stubs.iter().any(|stubs| stubs.contains(&address)))
    }

    /// False for data and for Thumb code. It is asked where no branch leads, as after a call that may never return.
    pub fn may_be_instruction(&self, address: u64) -> bool {
        // Go's linker writes no mapping symbols for Go code, whose only data is what it loads.
        if self.module.go_function(address).is_some() {
            return true;
        } else if self.regions.is_empty() {
            return self.arch() != Arch::Arm
                || self.module.is_thumb_at(ElfAddress(address)) == Some(false);
        }
        let after = self.regions.partition_point(|(_, region)| region.start <= address);
        let region = self.regions[..after].last();
        region.is_some_and(|(mode, region)| *mode != Mode::Thumb && region.contains(&address))
    }

    /// Whether an exception may resume the function at code that no branch leads to.
    pub fn may_catch(&self, address: u64) -> bool {
        match self.arch() {
            Arch::Arm => self.module.go_function(address).is_none(),
            _ => self.module.cfi(Flavor::EhFrame).is_some_and(|cfi| cfi.has_handlers(address)),
        }
    }

    /// Where Go resumes the function after it has recovered from a panic.
    pub fn recovery(&self, address: u64) -> Option<u64> {
        self.module.go_function(address)?.recovery()
    }

    pub fn return_slots(&self, calls: impl Iterator<Item = u64>) -> Vec<i32> {
        if self.arch() == Arch::X86_64 {
            return vec![0];
        }
        let slot = |call| {
            let mut sources = Source::ranked(self.arch(), FrameKind::Return).iter();
            match sources.find_map(|&source| self.module.answer(source, call))? {
                Answer::Caller(rule) if let Place::Stack(slot) = rule.return_address => Some(slot),
                _ => None,
            }
        };
        BTreeSet::from_iter(calls.filter_map(slot)).into_iter().collect()
    }
}
