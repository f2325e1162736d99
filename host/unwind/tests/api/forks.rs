//! On aarch64 one system call makes threads and processes. Only a thread's child has no callers.

use object::{Object, ObjectSection, ObjectSymbol};
use stackwire_unwind::{Arch, End, Module, Registers};

use crate::{SP, unwind};

const LIBC: &str = "/usr/aarch64-linux-gnu/lib/libc.so.6";
const CHILD: u64 = 0;
const PARENT: u64 = 4321;

/// The address after a function's first instruction that `is_wanted`.
fn after(libc: &object::File, function: &str, is_wanted: fn(u32) -> bool) -> u64 {
    let symbol = libc.dynamic_symbols().find(|it| it.name() == Ok(function)).expect(function);
    let section = libc.section_by_index(symbol.section_index().unwrap()).unwrap();
    let bytes = section.data_range(symbol.address(), symbol.size()).unwrap().unwrap();
    let index = bytes.as_chunks().0.iter().position(|word| is_wanted(u32::from_le_bytes(*word)));
    symbol.address() + 4 * (index.expect(function) as u64 + 1)
}

#[test]
fn both_sides_of_a_fork_keep_their_callers_and_a_new_thread_has_none() {
    let image = std::fs::read(LIBC).expect(LIBC);
    let libc = object::File::parse(&*image).unwrap();
    let module = Module::from_elf(image.clone().into(), None).unwrap();
    let lr = after(&libc, "fork", |word| word >> 26 == 0x25);
    for (function, result, new_stack, has_caller) in [
        ("_Fork", CHILD, 0, true),
        ("_Fork", PARENT, 0, true),
        ("vfork", CHILD, SP, true),
        ("vfork", PARENT, SP, true),
        ("clone", CHILD, SP, false),
        ("clone", PARENT, SP - 0x10_0000, true),
    ] {
        let pc = after(&libc, function, |word| word == 0xd400_0001);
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
