//! Puts right the registers of a sample that falls while the kernel handles a probe.
//!
//! The trap leaves the pc past the probed instruction for a moment. The kernel then runs a copy of
//! that instruction in a page of its own, and on ARM lends it `lr` in place of the pc.

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_profile::Arch;
use stackwire_stream::call::{Hit, Step};

use crate::timeline::OwnedSample;

/// The copies on x86-64 are so far apart.
const X86_SLOT: u64 = 128;

#[derive(Default)]
pub struct Stepping {
    /// By tid.
    last: FxHashMap<u32, (Hit, Step)>,
    /// By pid.
    sites: FxHashMap<u32, FxHashSet<u64>>,
}

impl Stepping {
    pub fn hit(&mut self, tid: u32, hit: &Hit, step: Step) {
        self.last.insert(tid, (*hit, step));
        self.sites.entry(hit.frame.pid).or_default().insert(hit.pc);
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.last.remove(&tid);
    }

    pub fn end_process(&mut self, pid: u32) {
        self.sites.remove(&pid);
    }

    /// `is_copy` says whether an address is in the kernel's page.
    pub fn repair(
        &self,
        owned: &mut OwnedSample,
        arch: Arch,
        is_copy: impl Fn(u64) -> bool,
    ) -> Option<()> {
        let sample = owned.get();
        let (sites, (hit, step)) = (self.sites.get(&sample.pid)?, self.last.get(&sample.tid)?);
        let (has_moved, is_in_kernel) =
            (sample.user?.sp != hit.sp, !sample.kernel_chain.is_empty());
        let registers = owned.user_mut().0;
        let pc = *registers.get(usize::from(arch.pc()))?;
        let trap = pc.wrapping_sub(if arch == Arch::X86_64 { 1 } else { 4 });
        // If the pc is at a probe itself, that one is far likelier to be the cause.
        let is_past = is_in_kernel && sites.contains(&trap) && !sites.contains(&pc);
        let has_run = has_moved && (is_copy(pc) || is_past && trap == hit.pc);
        let true_pc = match arch {
            Arch::X86_64 if is_copy(pc) => hit.pc.wrapping_add(pc % X86_SLOT),
            Arch::X86_64 if has_run => pc,
            Arch::Arm if has_run && *step == Step::Return => {
                arch.instruction_address(hit.returns_to)
            }
            _ if has_run => hit.pc.wrapping_add(4),
            _ if is_copy(pc) => hit.pc,
            // arm64's trap leaves the pc where it is.
            Arch::Arm | Arch::X86_64 if is_past => trap,
            _ => pc,
        };
        registers[usize::from(arch.pc())] = true_pc;
        let is_lent = |lr: &&mut u64| {
            arch == Arch::Arm && true_pc == hit.pc && **lr == hit.pc.wrapping_add(8)
        };
        *registers.get_mut(usize::from(arch.lr())).filter(is_lent)? = hit.returns_to;
        Some(())
    }
}
