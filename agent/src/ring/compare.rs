//! Comparing a stack in the ring with its last copy, which is most of the agent's work.

#[cfg(not(target_arch = "arm"))]
pub use stackwire_stream::codec::equal_blocks;

/// As the codec's own, in 0.7 instructions a word, or 2 without NEON. The compiler's best takes 4.5.
#[cfg(target_arch = "arm")]
pub fn equal_blocks(old: &[u8], new: &[u8]) -> usize {
    use nix::libc::{AT_HWCAP, getauxval};
    use stackwire_stream::codec::BLOCK;
    const _: () = assert!(BLOCK == 64);
    /// So many blocks go between two looks at the result.
    const GROUP: usize = 8;
    const HWCAP_NEON: std::ffi::c_ulong = 1 << 12;

    unsafe extern "C" {
        fn blocks_left(old: *const u8, new: *const u8, blocks: usize) -> usize;
        fn groups_left(old: *const u8, new: *const u8, groups: usize) -> usize;
    }

    let blocks = old.len().min(new.len()) / BLOCK;
    if blocks == 0 || !(old.as_ptr().addr() | new.as_ptr().addr()).is_multiple_of(4) {
        return 0;
    }
    let (old, new) = (old.as_ptr(), new.as_ptr());
    // SAFETY: both are aligned. Each call reads as many blocks as it is told, which is never zero
    // and never past `blocks`. NEON is used only where the kernel says that it is there.
    let same = unsafe {
        // Where one block differs the next mostly does too, and is not worth a group's work.
        let mut same = 1 - blocks_left(old, new, 1);
        let groups = (blocks - 1) / GROUP;
        if same == 1 && groups > 0 && getauxval(AT_HWCAP) & HWCAP_NEON != 0 {
            same += (groups - groups_left(old.add(BLOCK), new.add(BLOCK), groups)) * GROUP;
        }
        match same {
            0 => 0,
            _ if same == blocks => blocks,
            _ => blocks - blocks_left(old.add(same * BLOCK), new.add(same * BLOCK), blocks - same),
        }
    };
    same * BLOCK
}

// In ARM mode, since ARMv5's Thumb has neither these registers nor these instructions.
#[cfg(target_arch = "arm")]
std::arch::global_asm!(
    ".arm",
    ".balign 4",
    ".global blocks_left",
    ".type blocks_left, %function",
    "blocks_left:",
    "push {{r4-r10}}",
    "2: cmp r0, r0",
    ".rept 4",
    "ldm r0!, {{r3-r6}}",
    "ldm r1!, {{r7-r10}}",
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
    ".global groups_left",
    ".type groups_left, %function",
    "groups_left:",
    ".fpu neon",
    "vmov.i32 q0, #0",
    "2:",
    ".rept 8",
    "vldm r0!, {{d16-d23}}",
    "vldm r1!, {{d24-d31}}",
    "veor q8, q8, q12",
    "veor q9, q9, q13",
    "veor q10, q10, q14",
    "veor q11, q11, q15",
    "vorr q8, q8, q9",
    "vorr q10, q10, q11",
    "vorr q0, q0, q8",
    "vorr q0, q0, q10",
    ".endr",
    "vorr d2, d0, d1",
    "vmov r3, r12, d2",
    "orrs r3, r3, r12",
    "bne 3f",
    "subs r2, r2, #1",
    "bne 2b",
    "3: mov r0, r2",
    "bx lr",
);
