//! Comparing a stack in the ring with its last copy, which is most of the agent's work.

#[cfg(not(target_arch = "arm"))]
pub use stackwire_stream::codec::equal_blocks;

/// As the codec's own, in 2 instructions a word. The compiler's best takes 4.5.
#[cfg(target_arch = "arm")]
pub fn equal_blocks(old: &[u8], new: &[u8]) -> usize {
    use stackwire_stream::codec::BLOCK;
    const _: () = assert!(BLOCK == 64);

    #[unsafe(naked)]
    unsafe extern "C" fn blocks_left(old: *const u8, new: *const u8, blocks: usize) -> usize {
        std::arch::naked_asm!(
            "push {{r4-r10}}",
            "2: cmp r0, r0",
            ".rept 4",
            "ldm r0!, {{r3-r6}}",
            "ldm r1!, {{r7-r10}}",
            "itttt eq",
            "cmpeq r3, r7",
            "cmpeq r4, r8",
            "cmpeq r5, r9",
            "cmpeq r6, r10",
            ".endr",
            "bne 3f",
            "subs r2, r2, #1",
            "bne 2b",
            "3: mov r0, r2",
            "pop {{r4-r10}}",
            "bx lr",
        )
    }

    let blocks = old.len().min(new.len()) / BLOCK;
    if blocks == 0 || !(old.as_ptr().addr() | new.as_ptr().addr()).is_multiple_of(4) {
        return 0;
    }
    // SAFETY: both are aligned, and it reads at most `blocks` blocks of each, which is not zero.
    (blocks - unsafe { blocks_left(old.as_ptr(), new.as_ptr(), blocks) }) * BLOCK
}
