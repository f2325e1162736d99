//! One binary, with everything that can say how to leave its functions.

use std::fmt;
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;

use crate::analysis::Analysis;
use crate::decode::Mode;
use crate::elf::{self, Elf, Imports, Section, Symbols};
use crate::rule::Answer;
use crate::tables::{Cfi, Flavor};
use crate::{Arch, Bytes, ElfAddress, FileOffset, go, lazy_binder, x86};

/// A part of a binary that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Damage {
    part: &'static str,
    fault: String,
}

impl Damage {
    pub(crate) fn new(part: &'static str, fault: impl fmt::Display) -> Self {
        Self { part, fault: fault.to_string() }
    }
}

impl fmt::Display for Damage {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "cannot read its {}: {}", self.part, self.fault)
    }
}

impl std::error::Error for Damage {}

/// A function, found with or without symbols.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Function<'a> {
    /// Without the Thumb bit.
    pub start: ElfAddress,
    /// For a PLT stub, the symbol that it jumps to, still mangled.
    pub plt_symbol: Option<&'a str>,
}

/// A Go function at an address, or one that is inlined there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GoFrame<'a> {
    pub function: &'a str,
    pub file: Option<&'a str>,
    pub line: Option<u32>,
}

/// What a module pretends not to have, so that analysis can be measured against it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hidden {
    /// `.eh_frame`, `.debug_frame` and `.ARM.exidx`.
    pub tables: bool,
    /// The symbols of the functions that it defines, exported ones too.
    pub symbols: bool,
}

/// A binary. Making one reads its headers only; the rest waits until it is needed.
pub struct Module {
    /// Unique in this process, as a key for caches.
    pub(crate) id: u64,
    pub(crate) elf: Elf,
    debug: Option<Bytes>,
    pub(crate) hidden: Hidden,
    eh_frame: OnceLock<Option<Cfi>>,
    debug_frame: OnceLock<Option<Cfi>>,
    go: OnceLock<Option<go::Table>>,
    has_v8: OnceLock<bool>,
    makes_fibers: OnceLock<bool>,
    symbols: OnceLock<Symbols>,
    imports: OnceLock<Imports>,
    analyses: OnceLock<Vec<Analysis>>,
    /// Single functions, by their start, whose tables hold only at call sites.
    function_analyses: Mutex<FxHashMap<u64, Arc<Analysis>>>,
    stepper: OnceLock<x86::Stepper>,
    damage: OnceLock<Damage>,
}

impl Module {
    /// `debug` is the binary's separate debug file, if it has one.
    pub fn from_elf(image: Bytes, debug: Option<Bytes>) -> Result<Self, Damage> {
        Ok(Self::new(Elf::parse(image)?, debug, Hidden::default()))
    }

    /// Bare instructions, such as `[vectors]` and `[sigpage]`. An address is an offset in them.
    pub fn from_code(arch: Arch, code: Bytes) -> Self {
        Self::new(Elf::from_code(arch, code), None, Hidden::default())
    }

    #[must_use]
    pub fn hiding(self, hidden: Hidden) -> Self {
        Self::new(self.elf, self.debug, hidden)
    }

    fn new(elf: Elf, debug: Option<Bytes>, hidden: Hidden) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            elf,
            debug,
            hidden,
            eh_frame: OnceLock::new(),
            debug_frame: OnceLock::new(),
            go: OnceLock::new(),
            has_v8: OnceLock::new(),
            makes_fibers: OnceLock::new(),
            symbols: OnceLock::new(),
            imports: OnceLock::new(),
            analyses: OnceLock::new(),
            function_analyses: Mutex::default(),
            stepper: OnceLock::new(),
            damage: OnceLock::new(),
        }
    }

    pub fn arch(&self) -> Arch {
        self.elf.arch
    }

    /// The address at which a byte of the file is loaded.
    pub fn address_of(&self, offset: FileOffset) -> Option<ElfAddress> {
        self.elf.address_of(offset.0).map(ElfAddress)
    }

    /// Where a byte that is loaded at `address` lies in the file.
    pub fn offset_of(&self, ElfAddress(address): ElfAddress) -> Option<FileOffset> {
        self.elf.offset_of(address).map(FileOffset)
    }

    /// The first damage met so far. Parts are read lazily, so ask after unwinding.
    pub fn damage(&self) -> Option<&Damage> {
        self.damage.get()
    }

    /// The function that holds `address`. For a frame, pass its lookup address.
    pub fn function_at(&self, address: ElfAddress) -> Option<Function<'_>> {
        let ElfAddress(address) = address;
        if let Some((start, name)) = self.x86_plt_stub(address) {
            return Some(Function { start: ElfAddress(start), plt_symbol: Some(name) });
        }
        if let Some(function) = self.go_function(address) {
            return Some(Function { start: ElfAddress(function.start), plt_symbol: None });
        }
        let declared =
            |at| self.symbols().around(self.arch(), at).or_else(|| self.described_function(at));
        if let Some(function) = declared(address) {
            return Some(Function { start: ElfAddress(function.start), plt_symbol: None });
        }
        let (analysis, start) = (self.analyses().iter())
            .find_map(|analysis| Some((analysis, analysis.function_start(address)?)))
            // A function that is declared to end before `address` is only its neighbour. But glibc
            // leaves a new thread's code out of the size of `clone`.
            .filter(|&(analysis, start)| {
                declared(start).is_none() || analysis.answer(address) == Some(Answer::Origin)
            })?;
        let slot = analysis.plt_slot(self.elf.view(start), start);
        let plt_symbol = slot.and_then(|slot| self.imports().name(&self.elf, slot));
        Some(Function { start: ElfAddress(start), plt_symbol })
    }

    /// The innermost inlined function first. Empty unless it is Go code.
    pub fn go_frames(&self, ElfAddress(address): ElfAddress) -> Vec<GoFrame<'_>> {
        let frames = self.go_function(address).map(|function| function.frames(address));
        self.note(frames.transpose()).unwrap_or_default()
    }

    pub(crate) fn go_function(&self, address: u64) -> Option<go::Function<'_>> {
        let table = self.go.get_or_init(|| self.note(go::Table::find(&self.elf)));
        table.as_ref()?.function_at(&self.elf, address)
    }

    /// V8 generates its built-in functions when it is built. They have frame pointers, and no tables.
    pub(crate) fn may_be_built_in(&self, address: u64) -> bool {
        *self.has_v8.get_or_init(|| self.elf.mentions(b"_ZN2v88internal"))
            && self.described_function(address).is_none()
    }

    pub(crate) fn makes_fibers(&self) -> bool {
        *self.makes_fibers.get_or_init(|| self.elf.mentions(b"\0makecontext\0"))
    }

    pub(crate) fn has_no_way_back(&self, address: u64) -> bool {
        match self.arch() {
            Arch::Arm => self.analyses().iter().any(|it| it.has_no_way_back(address & !1)),
            Arch::Aarch64 => (self.described_function(address))
                .is_some_and(|function| self.function_analysis(function).has_no_way_back(address)),
            Arch::X86_64 => false,
        }
    }

    fn x86_plt_stub(&self, address: u64) -> Option<(u64, &str)> {
        let code = Some(self.elf.view(address)).filter(|_| self.arch() == Arch::X86_64)?;
        let (start, slot) = x86::plt_stub(code, address)?;
        Some((start, self.imports().name(&self.elf, slot)?))
    }

    pub(crate) fn described_function(&self, address: u64) -> Option<Range<u64>> {
        (self.cfi(Flavor::EhFrame).and_then(|cfi| cfi.function_at(address)))
            .or_else(|| self.cfi(Flavor::DebugFrame)?.function_at(address))
    }

    pub(crate) fn cfi(&self, flavor: Flavor) -> Option<&Cfi> {
        let cell = match flavor {
            Flavor::EhFrame => &self.eh_frame,
            Flavor::DebugFrame => &self.debug_frame,
        };
        let load = || {
            let mut cfi = Cfi::new(self.arch(), flavor, self.cfi_section(flavor)?);
            // The binder's own table forgets what the PLT pushed, and so puts its caller 16 bytes low.
            if self.arch() == Arch::Aarch64 {
                cfi.forget(|start| {
                    lazy_binder::pushed_on_entry(Mode::Aarch64, self.elf.view(start), start)
                        .is_some()
                });
            }
            self.note(cfi.damage.clone().map_or(Ok(Some(())), Err));
            Some(cfi)
        };
        cell.get_or_init(load).as_ref()
    }

    fn cfi_section(&self, flavor: Flavor) -> Option<Section> {
        match flavor {
            _ if self.hidden.tables => None,
            Flavor::EhFrame => self.note(self.elf.eh_frame()),
            Flavor::DebugFrame => {
                self.files().find_map(|file| self.note(elf::section(file, flavor.section_name())))
            }
        }
    }

    /// The debug file comes first: stripping can leave a remnant of a section in the binary.
    pub(crate) fn files(&self) -> impl Iterator<Item = &Bytes> {
        self.debug.iter().chain(Some(&self.elf.image).filter(|_| !self.elf.is_bare()))
    }

    pub(crate) fn symbols(&self) -> &Symbols {
        let files = self.files().filter(|_| !self.hidden.symbols);
        self.symbols.get_or_init(|| Symbols::read(files.map(|file| &**file)))
    }

    pub(crate) fn imports(&self) -> &Imports {
        self.imports.get_or_init(|| self.elf.imports())
    }

    pub(crate) fn analyses(&self) -> &[Analysis] {
        self.analyses.get_or_init(|| match self.arch() {
            Arch::Arm | Arch::Aarch64 => Analysis::of(self),
            Arch::X86_64 => Vec::new(),
        })
    }

    pub(crate) fn function_analysis(&self, function: Range<u64>) -> Arc<Analysis> {
        let mut analyses = self.function_analyses.lock().unwrap_or_else(PoisonError::into_inner);
        let analysis = analyses.entry(function.start);
        analysis.or_insert_with(|| Arc::new(Analysis::of_function(self, function))).clone()
    }

    pub(crate) fn stepper(&self) -> &x86::Stepper {
        self.stepper.get_or_init(|| {
            x86::Stepper::new(&self.elf, self.cfi(Flavor::EhFrame), self.cfi(Flavor::DebugFrame))
        })
    }

    /// Keeps the first damage for a warning, and carries on without the damaged part.
    pub(crate) fn note<T>(&self, outcome: Result<Option<T>, Damage>) -> Option<T> {
        outcome.unwrap_or_else(|damage| {
            self.damage.get_or_init(|| damage);
            None
        })
    }
}
