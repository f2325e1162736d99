//! The check that keeps false frames out: a return address follows a call.

use crate::Arch;
use crate::bytes::View;

/// On ARM, bit 0 of `address` says that the code is Thumb.
pub(crate) fn follows_call(arch: Arch, code: View, address: u64) -> bool {
    let word_before = |distance| code.u32(address.wrapping_sub(distance));
    match arch {
        Arch::Arm if address & 1 == 1 => {
            let is_bl = |pair: u32| pair & 0xc000_f800 == 0xc000_f000;
            let is_blx_register = |half: u16| half & 0xff87 == 0x4780;
            word_before(5).is_some_and(is_bl)
                || code.u16(address.wrapping_sub(3)).is_some_and(is_blx_register)
        }
        _ if arch != Arch::X86_64 && !address.is_multiple_of(4) => false,
        Arch::Arm => {
            let is_call = |word: u32| {
                word & 0x0f00_0000 == 0x0b00_0000
                    || word >> 25 == 0x7d
                    || word & 0x0fff_fff0 == 0x012f_ff30
            };
            // Before ARMv5, an indirect call is `mov lr, pc` and then a jump.
            let is_mov_lr_pc = |word: u32| word & 0x0fff_ffff == 0x01a0_e00f;
            word_before(4).is_some_and(is_call) || word_before(8).is_some_and(is_mov_lr_pc)
        }
        Arch::Aarch64 => word_before(4)
            .is_some_and(|word| word >> 26 == 0x25 || word & 0xfeff_f000 == 0xd63f_0000),
        Arch::X86_64 => {
            let byte_before = |distance| code.u8(address.wrapping_sub(distance));
            let is_indirect = |length| {
                byte_before(length) == Some(0xff)
                    && byte_before(length - 1).is_some_and(|operand| operand >> 3 & 7 == 2)
            };
            byte_before(5) == Some(0xe8) || (2..=7).any(is_indirect)
        }
    }
}
