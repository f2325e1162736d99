//! glibc's lazy binder, which breaks the calling convention: the PLT's header has already pushed
//! the return address. It is known by an instruction that no ordinary function starts with.

use crate::bytes::View;
use crate::decode::Mode;

const LOAD_BELOW_LR: u32 = 0xe51e_0004;
const PUSH_X8_X9: u32 = 0xa980_27e8;
const OFFSET_BITS: u32 = 0x003f_8000;
const BTI_C: u32 = 0xd503_245f;
const NOP: u32 = 0xd503_201f;

/// If the binder starts at `start`, how many bytes are on the stack when it is entered.
pub(crate) fn pushed_on_entry(mode: Mode, code: View, start: u64) -> Option<i32> {
    let word = |index: u64| code.u32(start.wrapping_add(4 * index));
    match mode {
        Mode::Arm => (word(1)? == LOAD_BELOW_LR).then_some(4),
        Mode::Aarch64 => {
            let first = word(matches!(word(0)?, BTI_C | NOP).into())?;
            (first & !OFFSET_BITS == PUSH_X8_X9).then_some(16)
        }
        Mode::Thumb => None,
    }
}
