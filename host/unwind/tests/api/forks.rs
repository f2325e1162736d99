//! On aarch64 one system call makes threads and processes. Only a thread's child has no callers.

use stackwire_unwind::{Arch, End, Module, Registers};

use crate::{SP, after_first, unwind};

const LIBC: &str = "/usr/aarch64-linux-gnu/lib/libc.so.6";
const CHILD: u64 = 0;
const PARENT: u64 = 4321;

#[test]
fn both_sides_of_a_fork_keep_their_callers_and_a_new_thread_has_none() {
    let image = std::fs::read(LIBC).expect(LIBC);
    let module = Module::from_elf(image.clone().into(), None).unwrap();
    let lr = after_first(&image, "fork", |word| word >> 26 == 0x25);
    for (function, result, new_stack, has_caller) in [
        ("_Fork", CHILD, 0, true),
        ("_Fork", PARENT, 0, true),
        ("vfork", CHILD, SP, true),
        ("vfork", PARENT, SP, true),
        ("clone", CHILD, SP, false),
        ("clone", PARENT, SP - 0x10_0000, true),
    ] {
        let pc = after_first(&image, function, |word| word == 0xd400_0001);
        let mut registers = Registers::new(Arch::Aarch64, pc, SP);
        for (register, value) in [(0, result), (1, new_stack), (30, lr)] {
            registers.set(register, Some(value));
        }
        let (frames, end) = unwind(&module, &registers, &[lr; 4], true);
        let caller = frames.get(1).map(|frame| frame.address.0);
        assert_eq!(caller, has_caller.then_some(lr), "{function} gave {result}");
        assert!(has_caller || end == End::Complete);
    }
}
