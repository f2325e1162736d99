//! What differs between architectures, with registers numbered as perf numbers them.

use std::ops::Range;

/// The instruction set of a task or a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Arch {
    Arm,
    Aarch64,
    X86_64,
}

impl Arch {
    /// The bytes in a pointer.
    pub fn word_size(self) -> u64 {
        match self {
            Self::Arm => 4,
            Self::Aarch64 | Self::X86_64 => 8,
        }
    }

    pub(crate) fn sp(self) -> u8 {
        match self {
            Self::Arm => 13,
            Self::Aarch64 => 31,
            Self::X86_64 => 7,
        }
    }

    pub(crate) fn pc(self) -> u8 {
        match self {
            Self::Arm => 15,
            Self::Aarch64 => 32,
            Self::X86_64 => 8,
        }
    }

    /// The link register. x86-64 has none, and gets a slot that perf never fills.
    pub(crate) fn lr(self) -> u8 {
        match self {
            Self::Arm => 14,
            Self::Aarch64 => 30,
            Self::X86_64 => 32,
        }
    }

    /// The registers that a call preserves, any of which may anchor a caller's frame.
    pub(crate) fn preserved(self) -> Range<u8> {
        match self {
            Self::Arm => 4..12,
            Self::Aarch64 => 19..30,
            Self::X86_64 => 6..7,
        }
    }

    /// Drops the Thumb bit of a code address.
    pub(crate) fn instruction_address(self, address: u64) -> u64 {
        match self {
            Self::Arm => address & !1,
            Self::Aarch64 | Self::X86_64 => address,
        }
    }
}
