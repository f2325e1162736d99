//! Go functions whose return address is not where Go's table implies.

use stackwire_unwind::{Arch, Module, Registers};
use xtask::lab::{self, Workload};

use crate::{SP, after_first, instructions, unwind};

struct Program {
    image: Vec<u8>,
    module: Module,
}

impl Program {
    fn for_each_arch() -> [Self; 2] {
        [lab::Arch::Arm, lab::Arch::Aarch64].map(|arch| {
            let image = std::fs::read(Workload::new("bridge.go").build(arch).unwrap()).unwrap();
            Self { module: Module::from_elf(image.clone().into(), None).unwrap(), image }
        })
    }

    fn after_first_call(&self, function: &str) -> u64 {
        let is_bl = |word: u32| match self.module.arch() {
            Arch::Arm => word >> 24 == 0xeb,
            _ => word >> 26 == 0x25,
        };
        after_first(&self.image, function, is_bl)
    }

    fn caller(&self, pc: u64, lr: u64, stack: &[u64]) -> Option<u64> {
        let arch = self.module.arch();
        let mut registers = Registers::new(arch, pc, SP);
        registers.set(if arch == Arch::Arm { 14 } else { 30 }, Some(lr));
        Some(unwind(&self.module, &registers, stack, true).0.get(1)?.address.0)
    }
}

#[test]
fn only_a_function_that_calls_nothing_is_left_by_lr_when_its_saved_one_is_overwritten() {
    for program in Program::for_each_arch() {
        let lr = program.after_first_call("main.crossOver");
        let leaf = instructions(&program.image, "main.shuffle");
        assert_eq!(program.caller(leaf[leaf.len() / 2].0, lr, &[4]), Some(lr));
        assert_eq!(program.caller(program.after_first_call("main.main"), lr, &[4]), None);
    }
}

#[test]
fn a_stale_address_in_the_bridge_from_c_is_not_its_caller() {
    for program in Program::for_each_arch() {
        let [pc, stale, caller] =
            ["crosscall2", "main.main", "main.crossOver"].map(|it| program.after_first_call(it));
        let mut stack = [stale; 64];
        stack[if program.module.arch() == Arch::Arm { 0 } else { 23 }] = caller;
        assert_eq!(program.caller(pc, pc, &stack), Some(caller));
    }
}
