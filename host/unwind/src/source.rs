//! The places that a rule can come from, and the order to ask them in.

use crate::call_site::follows_call;
use crate::rule::{Answer, Place, Rule};
use crate::tables::{Exidx, Flavor};
use crate::{Arch, FrameKind, Module, Via, thread_start, thumb1_switch};

/// Entry code is no longer than this.
const ENTRY_CODE_SIZE: u64 = 128;

#[derive(Clone, Copy)]
pub(crate) enum Source {
    /// Analysis of the function through which C calls Go.
    GoBridge,
    GoTable,
    /// Go's table, for a function that has overwritten its saved return address.
    GoLeaf,
    Thumb1Switch,
    EhFrame,
    DebugFrame,
    Exidx,
    Analysis,
    /// Analysis, on the assumption that a conditional epilogue is under way.
    ConditionalAnalysis,
    /// Analysis of a function whose table is inexact, where the two differ.
    Correction,
    /// Analysis of a function whose table has failed.
    SecondOpinion,
    /// Analysis, on the assumption that the `vpush` or `vpop` just before has trapped.
    BeforeVfpTrap,
    /// The instructions ahead, in a function whose frame analysis has lost track of.
    Ending,
    FramePointer,
}

impl Source {
    /// Most trusted first. On 32-bit ARM, tables are often wrong in prologues and epilogues.
    pub fn ranked(arch: Arch, kind: FrameKind) -> &'static [Self] {
        use Source::{
            Analysis, BeforeVfpTrap, ConditionalAnalysis, Correction, DebugFrame, EhFrame, Ending,
            Exidx, FramePointer, GoBridge, GoLeaf, GoTable, SecondOpinion, Thumb1Switch,
        };
        match (arch, kind) {
            (Arch::Arm, FrameKind::Interrupted) => &[
                GoBridge,
                GoTable,
                GoLeaf,
                Thumb1Switch,
                Analysis,
                ConditionalAnalysis,
                BeforeVfpTrap,
                Ending,
                EhFrame,
                DebugFrame,
                Exidx,
            ],
            (Arch::Arm, FrameKind::Return) => {
                &[GoBridge, GoTable, EhFrame, DebugFrame, Exidx, Analysis]
            }
            (Arch::Aarch64, FrameKind::Interrupted) => &[
                GoBridge,
                GoTable,
                GoLeaf,
                Correction,
                EhFrame,
                DebugFrame,
                Analysis,
                SecondOpinion,
            ],
            (Arch::Aarch64, FrameKind::Return) => {
                &[GoBridge, GoTable, EhFrame, DebugFrame, Analysis, SecondOpinion]
            }
            (Arch::X86_64, _) => &[GoTable, EhFrame, DebugFrame, FramePointer],
        }
    }

    pub fn via(self) -> Via {
        match self {
            Self::GoTable | Self::GoLeaf => Via::GoTable,
            Self::EhFrame => Via::EhFrame,
            Self::DebugFrame => Via::DebugFrame,
            Self::Exidx => Via::Exidx,
            Self::Analysis
            | Self::ConditionalAnalysis
            | Self::Correction
            | Self::GoBridge
            | Self::SecondOpinion
            | Self::Thumb1Switch
            | Self::Ending
            | Self::BeforeVfpTrap => Via::Analysis,
            Self::FramePointer => Via::FramePointer,
        }
    }
}

impl Module {
    /// What `source` says about the instruction that holds `address`.
    pub(crate) fn answer(&self, source: Source, address: u64) -> Option<Answer> {
        match source {
            Source::GoBridge => {
                self.function_analysis(self.go_function(address)?.as_bridge()?).answer(address)
            }
            Source::GoTable => self.go_function(address)?.answer(address),
            Source::GoLeaf => self.go_function(address)?.answer_as_leaf(address),
            Source::Thumb1Switch => thumb1_switch::answer(self.elf.view(address), address),
            Source::SecondOpinion => {
                self.function_analysis(self.described_function(address)?).answer(address)
            }
            Source::EhFrame => self.cfi_answer(Flavor::EhFrame, address),
            Source::DebugFrame => self.cfi_answer(Flavor::DebugFrame, address),
            Source::Exidx if self.hidden.tables => None,
            Source::Exidx => Exidx::of(&self.elf)?.rule(address).map(Answer::Caller),
            Source::Analysis => self.analyses().iter().find_map(|it| it.answer(address)),
            Source::ConditionalAnalysis => {
                self.analyses().iter().find_map(|it| it.conditional_answer(address))
            }
            Source::BeforeVfpTrap => self.before_vfp_trap(address),
            Source::Ending => (self.analyses().iter())
                .filter(|it| it.answer(address).is_none())
                .find_map(|it| it.answer_by_return(self.elf.view(address), address)),
            Source::Correction => self.correction(address),
            Source::FramePointer if self.described_function(address).is_some() => None,
            Source::FramePointer if self.is_near_entry(address) => Some(Answer::Origin),
            Source::FramePointer => Some(Answer::Framehop),
        }
    }

    fn cfi_answer(&self, flavor: Flavor, address: u64) -> Option<Answer> {
        let answer = self.note(self.cfi(flavor)?.answer(address))?;
        Some(match answer {
            Answer::Caller(rule)
                if thread_start::is_cloning(self.arch(), self.elf.view(address), address) =>
            {
                Answer::CallerUnlessNewThread(rule)
            }
            answer => answer,
        })
    }

    /// The kernel turns the floating-point unit on when an instruction traps, and then runs that
    /// instruction again. Meanwhile the task's pc is already past it.
    fn before_vfp_trap(&self, address: u64) -> Option<Answer> {
        let previous = address.checked_sub(4)?;
        let word = self.elf.view(previous).u32(previous)?;
        let moves_sp = |word: u32| word & 0x0e2f_0e00 == 0x0c2d_0a00;
        (moves_sp(word) || moves_sp(word.rotate_left(16)))
            .then(|| self.answer(Source::Analysis, previous))?
    }

    fn correction(&self, address: u64) -> Option<Answer> {
        let mut tables =
            [Flavor::EhFrame, Flavor::DebugFrame].into_iter().filter_map(|it| self.cfi(it));
        let cfi = tables.find(|cfi| cfi.function_at(address).is_some())?;
        let Answer::Caller(stated) = cfi.answer(address).ok()?? else { return None };
        // Tables say nothing when `lr` is kept in another register around a call.
        let has_spent_lr = stated.return_address == Place::Register(self.arch().lr())
            && follows_call(self.arch(), self.elf.view(address), address);
        let function =
            if has_spent_lr { cfi.function_at(address) } else { cfi.inexact_function_at(address) };
        let analysis = self.function_analysis(function?);
        analysis.answer(address).filter(|_| !analysis.confirms(&stated, address))
    }

    pub(crate) fn scalable_rule(&self, address: u64, vector_words: u64) -> Option<Rule> {
        let mut tables =
            [Flavor::EhFrame, Flavor::DebugFrame].into_iter().filter_map(|it| self.cfi(it));
        tables.find_map(|cfi| cfi.scalable_rule(address, vector_words))
    }

    pub(crate) fn exidx_function(&self, address: u64) -> Option<std::ops::Range<u64>> {
        Exidx::of(&self.elf)?.function_at(address)
    }

    /// Whether `address` is in the first few instructions from the entry point.
    pub fn is_near_entry(&self, address: u64) -> bool {
        let entry = self.elf.entry.map(|entry| self.arch().instruction_address(entry));
        entry.is_some_and(|entry| address.wrapping_sub(entry) < ENTRY_CODE_SIZE)
    }
}
