//! Taking back an EINTR that our stop has caused.
//!
//! A running thread may be about to block. The kernel starts most calls again after a stop, but not
//! those below. Such a thread has only just made its call, so making it again changes nothing.

use nix::errno::Errno;

use super::registers::{Abi, Registers};
use super::space::Space;
use crate::sys::ptrace;
use crate::{disk, procfs};

/// What a call's first argument must be.
#[derive(Clone, Copy)]
enum First {
    Epoll,
    /// The same, in a call that may also swap the signal mask.
    EpollWithMask,
    Socket,
    Pointer,
}

/// By their numbers on arm, aarch64 and x86-64.
const CALLS: [([u16; 3], First); 15] = [
    ([252, NONE, 232], First::Epoll),        // epoll_wait
    ([346, 22, 281], First::EpollWithMask),  // epoll_pwait
    ([441, 441, 441], First::EpollWithMask), // epoll_pwait2
    ([177, 137, 128], First::Pointer),       // rt_sigtimedwait
    ([421, NONE, NONE], First::Pointer),     // rt_sigtimedwait_time64
    ([3, 63, 0], First::Socket),             // read
    ([4, 64, 1], First::Socket),             // write
    ([285, 202, 43], First::Socket),         // accept
    ([366, 242, 288], First::Socket),        // accept4
    ([289, NONE, NONE], First::Socket),      // send
    ([290, 206, 44], First::Socket),         // sendto
    ([296, 211, 46], First::Socket),         // sendmsg
    ([291, NONE, NONE], First::Socket),      // recv
    ([292, 207, 45], First::Socket),         // recvfrom
    ([297, 212, 47], First::Socket),         // recvmsg
];
const NONE: u16 = u16::MAX;
const INTERRUPTED: u64 = -(Errno::EINTR as i64) as u64;
/// The kernel puts a signal's frame within so many bytes below the stack pointer.
const FRAME_REACH: usize = 8 << 10;
const ARM_FIRST_ARGUMENT: usize = 17;
/// arm64's set of one register, the number of the call that the thread is in.
const CALL_NUMBER_SET: usize = 0x404;

/// Says whether the thread is in a system call. If our stop has failed that, it is made again.
pub fn leave_call(tid: u32, mut registers: Registers, space: &Space, is_our_stop: bool) -> bool {
    // The instruction, and the places of the result, the call's number and its fifth argument.
    let (call, [result, number, fifth]): (&[u8], _) = match registers.abi {
        Abi::Arm if registers.is_thumb() => (&[0, 0xdf], [0, 7, 4]),
        Abi::Arm => (&[0, 0, 0, 0xef], [0, 7, 4]),
        Abi::Aarch64 => (&[1, 0, 0, 0xd4], [0, 8, 4]),
        Abi::X86_64 => (&[0x0f, 0x05], [10, 15, 9]),
    };
    let (pc, mut code) = (registers.sp_and_pc()[1], [0; 8]);
    let start = registers.get(pc).wrapping_sub(call.len() as u64);
    space.read(&mut code[..2 * call.len()], start);
    if !code.starts_with(call) {
        // The kernel has stepped back by itself.
        return code[call.len()..].starts_with(call);
    }
    let has_failed =
        registers.get(result) == INTERRUPTED & u64::MAX >> (64 - 8 * registers.width());
    let number = registers.get(number);
    if let Some(&(_, kind)) =
        CALLS.iter().find(|(numbers, _)| u64::from(numbers[registers.abi as usize]) == number)
        && has_failed
        && is_our_stop
        && !(matches!(kind, First::EpollWithMask) && registers.get(fifth) != 0)
        && !has_signal(tid)
        && !has_left_a_handler(&registers, space)
        && let Some(first) = first_argument(tid, &registers, number)
            .filter(|&first| is_of_kind(tid, first, kind, space))
            .or_else(|| only_epoll(tid, kind, space))
    {
        registers.set(result, if registers.abi == Abi::X86_64 { number } else { first });
        registers.set(pc, start);
        registers.write_back(tid);
    }
    true
}

/// Then the EINTR is the program's own.
fn has_signal(tid: u32) -> bool {
    let set = |key| procfs::number(&procfs::status(tid, key)?, 16);
    let deliverable = || Some((set(b"SigPnd:")? | set(b"ShdPnd:")?) & !set(b"SigBlk:")?);
    deliverable() != Some(0)
}

/// The return from a handler brings back a true EINTR, and on ARM looks the same as ours. But the
/// signal's frame is then just below the stack pointer, with these very registers. All are compared,
/// since an earlier signal may have left a frame with the same result and pc.
fn has_left_a_handler(registers: &Registers, space: &Space) -> bool {
    let (sp, width) = (registers.get(registers.sp_and_pc()[0]), registers.width());
    let Some(area) = space.area_at(sp) else { return true };
    let mut below = vec![0; FRAME_REACH.min((sp - area.start) as usize) / width * width];
    let mut end = sp;
    // From the top down, since the main stack may not have grown that far.
    for piece in below.rchunks_mut(256) {
        end -= piece.len() as u64;
        space.read(piece, end);
    }
    let saved = registers.up_to_pc();
    registers.abi != Abi::X86_64 && below.windows(saved.len()).step_by(width).any(|at| at == saved)
}

/// On ARM the result has taken its register.
fn first_argument(tid: u32, registers: &Registers, number: u64) -> Option<u64> {
    match registers.abi {
        Abi::Arm => Some(registers.get(ARM_FIRST_ARGUMENT)),
        Abi::X86_64 => Some(registers.get(14)),
        Abi::Aarch64 => {
            // Only `/proc` shows the kernel's copy, and only while the thread has a call's number.
            let set = |to: i32| ptrace::transfer(tid, CALL_NUMBER_SET, &mut to.to_le_bytes(), true);
            set(number as i32).ok()?;
            let line = disk::read(procfs::path(tid, "syscall"));
            set(-1).ok()?;
            procfs::number(line.ok()?.split(|&byte| byte == b' ').nth(1)?.strip_prefix(b"0x")?, 16)
        }
    }
}

/// Recent arm64 kernels overwrite their copy of the first argument when we ask for it.
fn only_epoll(tid: u32, kind: First, space: &Space) -> Option<u64> {
    matches!(kind, First::Epoll | First::EpollWithMask).then_some(())?;
    let all = procfs::numbers_in(&procfs::path(tid, "fd")).into_iter().map(u64::from);
    let mut epolls = all.filter(|&file| is_of_kind(tid, file, kind, space));
    epolls.next().filter(|_| epolls.next().is_none())
}

fn is_of_kind(tid: u32, first: u64, kind: First, space: &Space) -> bool {
    let start = match kind {
        First::Pointer => return space.read(&mut [0], first) == 1,
        First::Socket => "socket:",
        First::Epoll | First::EpollWithMask => "anon_inode:[eventpoll]",
    };
    let target = nix::fcntl::readlink(format!("/proc/{tid}/fd/{first}").as_str());
    target.is_ok_and(|target| target.as_encoded_bytes().starts_with(start.as_bytes()))
}
