//! The frame that a handler on another stack has interrupted.
//!
//! Its stack is not in the dump, but other samples may have caught the same frame. They stand for it only
//! if the signal came as a sample does: at a moment that the running code did not choose.

use super::{Walk, module_at};
use crate::bytes::View;
use crate::rule::Place;
use crate::signal::SignalFrame;
use crate::{AddressSpace, Arch, Leaf, Location, Registers};

impl<Space: AddressSpace> Walk<'_, Space> {
    /// `registers` are those of the trampoline that returns through `frame`.
    pub(super) fn interrupted_leaf(
        &mut self,
        frame: SignalFrame,
        registers: &Registers,
    ) -> Option<Leaf> {
        let saved = frame.restore_unless_fault(registers, self.stack)?;
        let Location::Code { module, address } = self.space.locate(saved.pc()?) else {
            return None;
        };
        let (arch, code) = (saved.arch(), module.elf.view(address.0));
        if adjoins_system_call(arch, code, address.0) {
            return None;
        }
        self.leaf_of(&saved)
    }

    pub fn leaf_of(&mut self, registers: &Registers) -> Option<Leaf> {
        let at = self.leaf(registers).ok()?;
        let site = &mut self.cache.sites[at.site.ok()?];
        if site.answers.is_empty() {
            site.ask_next_source(module_at(self.space, at.frame).ok()?);
        }
        let link = match site.first_rule()?.1.return_address {
            Place::Register(register) => Some(at.registers.get(register)?),
            _ => None,
        };
        let caller_sp = self.caller_sp(&at)?;
        Some(Leaf { function: self.function_at(at.frame.address)?, caller_sp, link })
    }
}

/// A signal may have been raised by the call, or have ended its sleep. One to be restarted lies ahead.
fn adjoins_system_call(arch: Arch, code: View, address: u64) -> bool {
    let forms: &[&[u8]] = match arch {
        Arch::Arm => &[&[0, 0, 0, 0xef], &[0, 0xdf]],
        _ => &[&[1, 0, 0, 0xd4]],
    };
    forms
        .iter()
        .any(|svc| code.has(address, svc) || code.has(address.wrapping_sub(svc.len() as u64), svc))
}
