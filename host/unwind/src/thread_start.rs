//! Signs that a walk has reached the place where its thread began.

use crate::bytes::View;
use crate::rule::Answer;
use crate::source::Source;
use crate::{Arch, ElfAddress, FrameKind, Module, Registers, Stack};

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
    // `mov x8, #220` for `clone` or `#435` for `clone3`, and `svc #0`.
    const CALLS: [[u8; 8]; 2] =
        [[0x88, 0x1b, 0x80, 0xd2, 1, 0, 0, 0xd4], [0x68, 0x36, 0x80, 0xd2, 1, 0, 0, 0xd4]];
    // `mov x1, sp`: `vfork` gives its child the parent's stack, with all of its callers.
    const SHARE_STACK: [u8; 4] = [0xe1, 3, 0, 0x91];
    let is_call = |back| {
        CALLS.iter().any(|call| code.has(address.wrapping_sub(back), call))
            && !code.has(address.wrapping_sub(back + 4), &SHARE_STACK)
    };
    arch == Arch::Aarch64 && (is_call(8) || is_call(12))
}

/// Whether these registers, just after `clone` or `clone3`, are those of a child on a new stack.
pub(crate) fn is_child(registers: &Registers, stack: &Stack) -> bool {
    // It is that stack for `clone`, a size for `clone3`, and 0 for `fork`, whose child keeps its callers.
    let second_argument = registers.get(1);
    second_argument == registers.sp()
        || registers.get(0) == Some(0) && second_argument != Some(0) && !stack.zero_is_unknown
}

/// Whether `sp` is the stack pointer that the kernel started the process with.
///
/// musl's entry code on aarch64 jumps to C with no return address, so it leaves no frame. What
/// lies above its callee is `argc`, then `argv` and `envp`, which point at strings laid end to
/// end, and the auxiliary vector. `argc` is not checked, because a lean stack drops it.
pub(crate) fn is_initial_stack_pointer(arch: Arch, stack: &Stack, sp: u64) -> bool {
    let mut words =
        (1..).map_while(|index| stack.word(arch, sp.wrapping_add(index * arch.word_size())).ok());
    let Some(mut previous) = words.next().filter(|&first| first > sp) else {
        return false;
    };
    let (mut lists_ended, mut last) = (0, previous);
    while let Some(word) = words.next() {
        last = word;
        if word == 0 {
            lists_ended += 1;
            if lists_ended == 2 {
                return is_auxiliary_vector(words, previous).unwrap_or(stack.cut_by_dump_size);
            }
        } else if is_next_string(word, previous) {
            previous = word;
        } else {
            return false;
        }
    }
    // The heap library's copy of a stack ends where `envp` begins.
    last == 0 && !stack.cut_by_dump_size
}

fn is_next_string(address: u64, previous: u64) -> bool {
    const LONGEST_STRING: u64 = 128 << 10;
    address > previous && address - previous <= LONGEST_STRING
}

/// Zeros abound in lean stacks and snapshots, so two of them prove nothing. In the vector, every
/// other word is a small tag, and `AT_EXECFN` points past the last string. None if the dump ends first.
fn is_auxiliary_vector(mut words: impl Iterator<Item = u64>, last_string: u64) -> Option<bool> {
    const PLACES_OF_EXECFN: std::ops::Range<usize> = 15..32;
    const TAGS: u64 = 64;
    for place in 0..PLACES_OF_EXECFN.end {
        if words.next()? >= TAGS {
            break;
        } else if is_next_string(words.next()?, last_string) && PLACES_OF_EXECFN.contains(&place) {
            return Some(true);
        }
    }
    Some(false)
}
