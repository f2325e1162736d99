//! ARMv5 has no atomic instructions, so its glibc calls the kernel's helper at every lock.

use object::{Object, ObjectSection};
use stackwire_unwind::{Arch, Module, Registers};

use crate::{SP, after_first, unwind};

const LIBC: &str = "/usr/arm-linux-gnueabi/lib/libc.so.6";
/// `mov lr, pc` and `sub pc, r3, #63`.
const CALL: [u32; 2] = [0xe1a0_e00f, 0xe243_f03f];

#[test]
fn the_code_after_each_call_of_cmpxchg_has_the_caller_of_the_code_before_it() {
    let image = std::fs::read(LIBC).expect(LIBC);
    let module = Module::from_elf(image.clone().into(), None).unwrap();
    let file = object::File::parse(&*image).unwrap();
    let text = file.section_by_name(".text").unwrap();
    let words = text.data().unwrap().as_chunks().0.iter().map(|word| u32::from_le_bytes(*word));
    let words = Vec::from_iter(words);
    let calls = (text.address()..).step_by(4).zip(words.windows(2)).filter(|it| it.1 == CALL);

    let lr = after_first(&image, "fork", |word| word >> 24 == 0xeb);
    let has_caller = |pc| {
        let mut registers = Registers::new(Arch::Arm, pc, SP);
        (4..=11).for_each(|register| registers.set(register, Some(SP + 256)));
        let (frames, _) = unwind(&module, &registers, &[lr; 512], true);
        frames.get(1).is_some_and(|frame| frame.address.0 == lr)
    };
    let calls = calls.map(|(address, _)| address).filter(|&address| has_caller(address));
    let (whole, cut): (Vec<_>, Vec<_>) = calls.partition(|address| has_caller(address + 8));
    assert!(
        whole.len() > 500 && cut.is_empty(),
        "{} whole, {} cut: {cut:x?}",
        whole.len(),
        cut.len()
    );
}
