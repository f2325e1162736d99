//! Which bytes of a binary without mapping symbols are Thumb, which ARM, and which neither.

use crate::decode::Mode;
use crate::{ElfAddress, Module};

impl Module {
    /// None where the analysis found no instruction, as in a literal pool or a jump table.
    pub fn is_thumb_at(&self, ElfAddress(address): ElfAddress) -> Option<bool> {
        let (_, mode) = self.analyses().iter().find_map(|analysis| analysis.code_at(address))?;
        Some(mode == Mode::Thumb)
    }
}
