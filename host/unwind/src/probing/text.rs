//! What a binary declares about its code: where functions lie, and which bytes are instructions.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use super::{Instruction, Obstacle, X86Decoder, aarch64, arm, thumb};
use crate::bytes::View;
use crate::decode::Mode;
use crate::elf::instruction_regions;
use crate::rule::{Answer, Place};
use crate::source::Source;
use crate::tables::{Exidx, Flavor};
use crate::{Arch, ElfAddress, FrameKind, Module};

const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

#[derive(Clone)]
pub(crate) struct Text<'a> {
    pub module: &'a Module,
    /// It means nothing on x86-64.
    pub mode: Mode,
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
        let mode = if module.arch() == Arch::Arm { Mode::Arm } else { Mode::Aarch64 };
        Self { module, mode, x86, regions, stubs: stubs.collect() }
    }

    pub fn in_thumb(&self) -> Self {
        Self { mode: Mode::Thumb, ..self.clone() }
    }

    pub fn view(&self, address: u64) -> View<'a> {
        self.module.elf.view(address)
    }

    pub fn alignment(&self) -> u64 {
        if self.arch() == Arch::X86_64 { 1 } else { self.mode.alignment().into() }
    }

    pub fn arch(&self) -> Arch {
        self.module.arch()
    }

    pub fn decode(&self, address: u64) -> Option<Instruction> {
        let code = self.module.elf.view(address);
        match self.arch() {
            Arch::Arm if self.mode == Mode::Thumb => thumb::decode(code, address),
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
        extent.or_else(|| self.analysed_extent(address)).filter(|_| !self.is_stub(address))
    }

    /// Whether symbols or tables say that `address` is code.
    pub fn declares(&self, address: u64) -> bool {
        self.arch() != Arch::Arm
            || !self.regions.is_empty()
            || self.module.symbols().around(self.arch(), address).is_some()
            || self.module.described_function(address).is_some()
    }

    fn is_stub(&self, address: u64) -> bool {
        self.stubs.iter().any(|stubs| stubs.contains(&address))
    }

    fn analysed_extent(&self, address: u64) -> Option<Range<u64>> {
        (self.arch() == Arch::Arm).then_some(())?;
        let function = self.module.function_at(ElfAddress(address))?;
        let start = Some(function.start.0).filter(|_| function.plt_symbol.is_none())?;
        let section = self.module.elf.code.iter().find(|it| it.contains(&start))?;
        let next = self.module.analyses().iter().filter_map(|it| it.start_after(address));
        Some(start..next.fold(section.end, u64::min))
    }

    /// In order, each with whether it is Thumb code. Those of a stripped file are found as for unwinding.
    pub fn function_starts(&self) -> Vec<(u64, bool)> {
        let (module, is_arm) = (self.module, self.arch() == Arch::Arm);
        let mut starts = BTreeMap::new();
        if !is_arm {
            let described = module.cfi(Flavor::EhFrame).into_iter().flat_map(|cfi| cfi.functions());
            starts.extend(described.map(|function| (function.start, false)));
        } else if self.regions.is_empty() {
            let found = module.analyses().iter().flat_map(|it| it.starts());
            let found =
                found.filter(|&start| self.extent(start).is_some_and(|it| it.start == start));
            starts.extend(found.filter_map(|at| Some((at, module.is_thumb_at(ElfAddress(at))?))));
        }
        let declared = module.symbols().0.iter().filter(|symbol| {
            let start = self.arch().instruction_address(symbol.address);
            symbol.size > 0 || self.extent(start).is_some_and(|it| it.start == start)
        });
        let start =
            |address| (self.arch().instruction_address(address), is_arm && address & 1 == 1);
        starts.extend(declared.map(|symbol| start(symbol.address)));
        starts.into_iter().filter(|it| !self.is_stub(it.0)).collect()
    }

    /// False for data and for the other instruction set. It is asked where no branch leads, as after a call that may never return.
    pub fn may_be_instruction(&self, address: u64) -> bool {
        // Go's linker writes no mapping symbols for Go code, whose only data is what it loads.
        if self.module.go_function(address).is_some() {
            return true;
        } else if self.regions.is_empty() {
            return self.arch() != Arch::Arm
                || self.module.is_thumb_at(ElfAddress(address)) == Some(self.mode == Mode::Thumb);
        }
        let after = self.regions.partition_point(|(_, region)| region.start <= address);
        let region = self.regions[..after].last();
        region.is_some_and(|(mode, region)| *mode == self.mode && region.contains(&address))
    }

    /// Whether an exception may resume the function at code that no branch leads to.
    pub fn may_catch(&self, address: u64) -> bool {
        match self.arch() {
            Arch::Arm => self.module.go_function(address).is_none(),
            _ => self.module.cfi(Flavor::EhFrame).is_some_and(|cfi| cfi.has_handlers(address)),
        }
    }

    /// Whether 32-bit ARM's tables name a routine that looks for the function's landing pads.
    pub fn has_handlers(&self, address: u64) -> bool {
        Exidx::of(&self.module.elf).is_some_and(|table| table.has_personality(address))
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
