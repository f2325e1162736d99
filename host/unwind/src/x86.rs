//! x86-64, for profiling this machine. framehop does the stepping.

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};

use crate::bytes::View;
use crate::elf::Elf;
use crate::tables::Cfi;
use crate::{Arch, Bytes, End, FrameKind, Registers, Stack};

pub(crate) type Cache = CacheX86_64;

/// A framehop unwinder that knows one module, at its ELF addresses.
pub(crate) struct Stepper(UnwinderX86_64<Bytes>);

impl Stepper {
    pub fn new(elf: &Elf, eh_frame: Option<&Cfi>, debug_frame: Option<&Cfi>) -> Self {
        let sections = ExplicitModuleSectionInfo {
            text_svma: elf.code.first().cloned(),
            eh_frame_svma: eh_frame.map(|cfi| cfi.section.addresses()),
            eh_frame: eh_frame.map(|cfi| cfi.section.bytes.clone()),
            debug_frame: debug_frame.map(|cfi| cfi.section.bytes.clone()),
            ..Default::default()
        };
        let mut unwinder = UnwinderX86_64::new();
        unwinder.add_module(framehop::Module::new(String::new(), 0..u32::MAX.into(), 0, sections));
        Self(unwinder)
    }

    pub fn step(
        &self,
        address: u64,
        kind: FrameKind,
        registers: &Registers,
        stack: &Stack,
        cache: &mut Cache,
    ) -> Result<Registers, End> {
        let arch = Arch::X86_64;
        let bp = arch.preserved().start;
        let sp = registers.sp().ok_or(End::MissingRegister)?;
        let mut state = UnwindRegsX86_64::new(address, sp, registers.get(bp).unwrap_or(0));
        let address = match kind {
            FrameKind::Interrupted => FrameAddress::from_instruction_pointer(address),
            FrameKind::Return => FrameAddress::from_return_address(address).ok_or(End::NoRule)?,
        };
        let mut failure = End::NoRule;
        let mut read = |slot| stack.word(arch, slot).map_err(|end| failure = end);
        let Ok(Some(pc)) = self.0.unwind_frame(address, &mut state, cache, &mut read) else {
            return Err(failure);
        };
        if state.sp() <= sp {
            return Err(End::BadReturnAddress);
        }
        let mut caller = Registers::new(arch, pc, state.sp());
        caller.set(bp, Some(state.bp()));
        Ok(caller)
    }
}

/// The start of the PLT stub around `address`, and the GOT slot that it jumps through.
pub(crate) fn plt_stub(code: View, address: u64) -> Option<(u64, u64)> {
    const JUMPS: [&[u8]; 3] = [
        &[0xff, 0x25],
        &[0xf3, 0x0f, 0x1e, 0xfa, 0xff, 0x25],
        &[0xf3, 0x0f, 0x1e, 0xfa, 0xf2, 0xff, 0x25],
    ];
    [address & !7, address & !15].into_iter().find_map(|start| {
        let operand = start + JUMPS.iter().find(|jump| code.has(start, jump))?.len() as u64;
        let distance = code.u32(operand)? as i32;
        Some((start, (operand + 4).wrapping_add_signed(distance.into())))
    })
}
