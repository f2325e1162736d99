//! Signs that a walk has reached the place where its thread began.

use crate::bytes::View;
use crate::rule::Answer;
use crate::source::Source;
use crate::{Arch, ElfAddress, FrameKind, Module, Stack};

/// How far the new thread's code can lie from the system call in `clone`.
const CLONE_SIZE: u64 = 96;

impl Module {
    /// Whether a new thread starts in the code at `address`. Only `clone` has no caller just after a
    /// system call.
    pub fn starts_threads(&self, ElfAddress(address): ElfAddress) -> bool {
        let traps: &[&[u8]] = match self.arch() {
            Arch::Arm => &[&[0, 0xdf], &[0, 0, 0, 0xef]],
            Arch::Aarch64 => &[&[1, 0, 0, 0xd4]],
            Arch::X86_64 => &[&[0x0f, 0x05]],
        };
        let (code, mut before) =
            (self.elf.view(address), address.saturating_sub(CLONE_SIZE)..address);
        let mut sources = Source::ranked(self.arch(), FrameKind::Return).iter();
        before.any(|start| traps.iter().any(|trap| code.has(start, trap)))
            && !self.is_near_entry(address)
            && sources.find_map(|&source| self.answer(source, address)) == Some(Answer::Origin)
    }
}

/// Whether `address` lies between aarch64's `clone` call and the branch that parts parent from
/// child. Tables describe only the parent there.
pub(crate) fn is_cloning(arch: Arch, code: View, address: u64) -> bool {
    const MOV_X8_220_AND_SVC: [u8; 8] = [0x88, 0x1b, 0x80, 0xd2, 1, 0, 0, 0xd4];
    arch == Arch::Aarch64
        && [8, 12].iter().any(|&back| code.has(address.wrapping_sub(back), &MOV_X8_220_AND_SVC))
}

/// Whether `address` is where a fiber's first function returns to, which no call has led to.
pub(crate) fn is_fiber_base(arch: Arch, code: View, address: u64) -> bool {
    let word = |distance| code.u32(address.wrapping_add_signed(distance)).unwrap_or(0);
    let (before, first, second) = (word(-4), word(0), word(4));
    // glibc's `makecontext` goes on with the linked context, and Boost.Context's calls `_exit(0)`.
    match arch {
        Arch::Arm => {
            first == 0xe1b0_0004 && second >> 24 == 0x1a
                || before == 0xe12f_ff1e && first == 0xe3a0_0000 && second >> 24 == 0xeb
        }
        Arch::Aarch64 => {
            // It may start with a hint: a `nop`, or a landing pad.
            let skip = if first & 0xffff_f01f == 0xd503_201f { 4 } else { 0 };
            word(skip) == 0xaa13_03e0 && word(skip + 4) & 0xff00_001f == 0xb500_0000
                || before == 0xd65f_03c0 && first == 0xd280_0000 && second >> 26 == 0x25
        }
        Arch::X86_64 => false,
    }
}

/// Whether `sp` is the stack pointer that the kernel started the process with.
///
/// musl's entry code on aarch64 jumps to C with no return address, so it leaves no frame. What
/// lies above its callee is `argc`, then `argv` and `envp`, which point at strings laid end to
/// end. `argc` is not checked, because a lean stack drops it.
pub(crate) fn is_initial_stack_pointer(arch: Arch, stack: &Stack, sp: u64) -> bool {
    const LONGEST_STRING: u64 = 128 << 10;
    let mut words =
        (1..).map_while(|index| stack.word(arch, sp.wrapping_add(index * arch.word_size())).ok());
    let Some(mut previous) = words.next().filter(|&first| first > sp) else {
        return false;
    };
    let (mut lists_ended, mut last) = (0, previous);
    for word in words {
        last = word;
        if word == 0 {
            lists_ended += 1;
            if lists_ended == 2 {
                return stack.word(arch, previous).is_ok() || stack.cut_by_dump_size;
            }
        } else if word > previous && word - previous <= LONGEST_STRING {
            previous = word;
        } else {
            return false;
        }
    }
    // The heap library's copy of a stack ends where `envp` begins.
    last == 0 && !stack.cut_by_dump_size
}
