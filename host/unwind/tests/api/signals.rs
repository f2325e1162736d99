//! Samples that catch an arm64 kernel between one set of a thread's registers and another.

use stackwire_unwind::{Arch, End, Module, Registers};

use crate::{SP, unwind};

const CODE: [u32; 9] = [
    0xa9bf_7bfd, //  0: stp x29, x30, [sp, #-16]!
    0x9400_0003, //  4: bl 16
    0xa8c1_7bfd, //  8: ldp x29, x30, [sp], #16
    0xd65f_03c0, // 12: ret
    0xd65f_03c0, // 16: ret
    0xd65f_03c0, // 20: ret
    0xd280_1168, // 24: mov x8, #139
    0xd400_0001, // 28: svc #0
    0xd65f_03c0, // 32: ret
];
const AFTER_CALL: u64 = 8;
const LEAF: u64 = 16;
const HANDLER: u64 = 20;
const TRAMPOLINE: u64 = 24;
const AFTER_TRAP: u64 = 32;
const FRAME_WORDS: usize = 80;

/// Signal frames, one for each interrupted pc and lr, with the newest first.
fn signal_frames(interrupted: &[(u64, u64)]) -> Vec<u64> {
    let mut words = Vec::new();
    for &(pc, lr) in interrupted {
        let mut frame = [0; FRAME_WORDS];
        let sp = SP + 8 * (words.len() + FRAME_WORDS) as u64;
        frame[39 + 30..][..3].copy_from_slice(&[lr, sp, pc]);
        words.extend(frame);
    }
    words
}

/// The addresses that name the frames.
fn walk(pc: u64, lr: u64, words: &[u64]) -> (Vec<u64>, End) {
    let module = Module::from_code(Arch::Aarch64, CODE.map(u32::to_le_bytes).concat().into());
    let values = [0; 30].into_iter().chain([lr, SP, pc]);
    let registers = Registers::from_perf(Arch::Aarch64, false, (1 << 33) - 1, values);
    let (frames, end) = unwind(&module, &registers, words, true);
    (frames.iter().map(|frame| frame.lookup_address().0).collect(), end)
}

#[test]
fn a_handler_that_is_half_entered_gives_the_interrupted_stack() {
    let stack = signal_frames(&[(LEAF, AFTER_CALL)]);
    for pc in [LEAF, HANDLER] {
        assert_eq!(walk(pc, AFTER_CALL, &stack), (vec![LEAF, AFTER_CALL - 1], End::Truncated));
    }
    assert_eq!(walk(HANDLER, TRAMPOLINE, &stack).0, [HANDLER, TRAMPOLINE, LEAF, AFTER_CALL - 1]);
}

#[test]
fn two_signals_at_once_keep_both_handlers() {
    let stack = signal_frames(&[(HANDLER, TRAMPOLINE), (LEAF, AFTER_CALL)]);
    let both = [HANDLER, TRAMPOLINE, HANDLER, TRAMPOLINE, LEAF, AFTER_CALL - 1];
    assert_eq!(walk(HANDLER, TRAMPOLINE, &stack).0, both);
}

#[test]
fn a_return_from_a_handler_is_named_for_its_trampoline() {
    let stack = signal_frames(&[(LEAF, AFTER_CALL)]);
    assert_eq!(walk(AFTER_TRAP, TRAMPOLINE, &stack).0, [AFTER_TRAP - 1, LEAF, AFTER_CALL - 1]);
}

#[test]
fn a_handler_that_is_half_left_takes_no_frame_from_other_words() {
    let stack = [LEAF; FRAME_WORDS];
    assert_eq!(walk(AFTER_TRAP, AFTER_CALL, &stack), (vec![AFTER_TRAP - 1], End::MissingRegister));
}
