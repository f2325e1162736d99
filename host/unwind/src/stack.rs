//! The copy of a stack that came with a sample.

use crate::bytes::View;
use crate::{Arch, End};

#[derive(Clone, Copy, Debug)]
pub struct Stack<'a> {
    /// The address of the first byte: the sampled stack pointer.
    pub base: u64,
    pub bytes: &'a [u8],
    /// The kernel filled the whole dump, so the stack may go on beyond it.
    pub cut_by_dump_size: bool,
    /// Words and registers that point neither into code nor into the stack were zeroed.
    pub zero_is_unknown: bool,
}

/// No frame is this large, so a rule that reads so far beyond the dump is wrong.
const LARGEST_FRAME: u64 = 8 << 20;

impl Stack<'_> {
    #[inline]
    pub(crate) fn word(&self, arch: Arch, address: u64) -> Result<u64, End> {
        let word = View::new(self.base, self.bytes).word(address, arch.word_size());
        word.ok_or_else(|| self.why_absent(address))
    }

    pub(crate) fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < self.bytes.len() as u64
    }

    fn why_absent(&self, address: u64) -> End {
        if address.wrapping_sub(self.base) > LARGEST_FRAME {
            End::BadReturnAddress
        } else if self.cut_by_dump_size {
            End::Truncated
        } else {
            End::AbsentStackPage
        }
    }
}
