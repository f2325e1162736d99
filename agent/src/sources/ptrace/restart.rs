//! Waits that have done nothing until they end, and so can be made again.

use std::os::unix::fs::FileTypeExt;

use nix::errno::Errno;

use super::registers::{Abi, Registers};
use super::space::Space;
use crate::{disk, procfs};

/// Where a call has the longest time that it waits. Making it again starts that time afresh.
#[derive(Clone, Copy)]
enum Limit {
    None,
    /// In this argument, unless it is null.
    Pointer(usize),
    /// In this argument, unless it is negative.
    Milliseconds(usize),
    Always,
    /// The same, on a descriptor. Some have data that the call has taken already.
    OfFile,
}

const NONE: u16 = u16::MAX;
/// By their numbers on arm, aarch64 and x86-64.
const WAITS: [([u16; 3], Limit); 25] = [
    ([114, 260, 61], Limit::None),              // wait4
    ([280, 95, 247], Limit::None),              // waitid
    ([29, NONE, 34], Limit::None),              // pause
    ([240, 98, 202], Limit::Pointer(3)),        // futex
    ([422, NONE, NONE], Limit::Pointer(3)),     // futex_time64
    ([168, NONE, 7], Limit::Milliseconds(2)),   // poll
    ([336, 73, 271], Limit::Pointer(2)),        // ppoll
    ([414, NONE, NONE], Limit::Pointer(2)),     // ppoll_time64
    ([142, NONE, 23], Limit::Pointer(4)),       // select
    ([335, 72, 270], Limit::Pointer(4)),        // pselect6
    ([413, NONE, NONE], Limit::Pointer(4)),     // pselect6_time64
    ([252, NONE, 232], Limit::Milliseconds(3)), // epoll_wait
    ([346, 22, 281], Limit::Milliseconds(3)),   // epoll_pwait
    ([441, 441, 441], Limit::Pointer(3)),       // epoll_pwait2
    ([177, 137, 128], Limit::Pointer(2)),       // rt_sigtimedwait
    ([421, NONE, NONE], Limit::Pointer(2)),     // rt_sigtimedwait_time64
    ([298, 193, 65], Limit::None),              // semop
    ([312, 192, 220], Limit::Pointer(3)),       // semtimedop
    ([420, NONE, NONE], Limit::Pointer(3)),     // semtimedop_time64
    ([162, 101, 35], Limit::Always),            // nanosleep
    ([265, 115, 230], Limit::Always),           // clock_nanosleep
    ([407, NONE, NONE], Limit::Always),         // clock_nanosleep_time64
    ([285, 202, 43], Limit::Always),            // accept
    ([366, 242, 288], Limit::Always),           // accept4
    ([3, 63, 0], Limit::OfFile),                // read
];
/// Calls that return what they have done so far when a signal comes.
const TRANSFERS: [[u16; 3]; 18] = [
    [3, 63, 0],        // read
    [4, 64, 1],        // write
    [145, 65, 19],     // readv
    [146, 66, 20],     // writev
    [180, 67, 17],     // pread64
    [181, 68, 18],     // pwrite64
    [187, 71, 40],     // sendfile
    [239, NONE, NONE], // sendfile64
    [340, 76, 275],    // splice
    [289, NONE, NONE], // send
    [290, 206, 44],    // sendto
    [296, 211, 46],    // sendmsg
    [291, NONE, NONE], // recv
    [292, 207, 45],    // recvfrom
    [297, 212, 47],    // recvmsg
    [365, 243, 299],   // recvmmsg
    [391, 285, 326],   // copy_file_range
    [384, 278, 318],   // getrandom
];
/// The results by which the kernel tells itself to make a call again.
const RESTARTS: std::ops::RangeInclusive<i64> = -516..=-512;

/// A wait that a thread is blocked in.
#[derive(Clone, Copy, PartialEq)]
pub struct Wait {
    number: u64,
    first_argument: u64,
    place: [u64; 2],
    pub is_timed: bool,
    pub is_for_a_child: bool,
}

impl Wait {
    /// None if the thread runs, or is in any other call.
    pub fn of(tid: u32, abi: Abi) -> Option<Self> {
        let line = disk::read(procfs::path(tid, "syscall")).ok()?;
        let mut words = line.trim_ascii().split(|&byte| byte == b' ');
        let number = procfs::number(words.next()?, 10)?;
        let arguments =
            Vec::from_iter(words.filter_map(|word| procfs::number(word.strip_prefix(b"0x")?, 16)));
        let [first_argument, .., sp, pc] = *arguments.as_array::<8>()?;
        let row =
            WAITS.iter().position(|(numbers, _)| u64::from(numbers[abi as usize]) == number)?;
        let is_timed = match WAITS[row].1 {
            Limit::None => false,
            Limit::Pointer(index) => arguments[index] != 0,
            Limit::Milliseconds(index) => arguments[index] as i32 >= 0,
            Limit::Always => true,
            Limit::OfFile => {
                let link = crate::procfs::descriptor(tid, first_argument as u32);
                let file = nix::fcntl::readlink(link.as_str()).ok()?;
                let is = |kind: &str| file.as_encoded_bytes().starts_with(kind.as_bytes());
                let is_fifo = || std::fs::metadata(&link).is_ok_and(|it| it.file_type().is_fifo());
                (is_fifo() || is("anon_inode:") || is("socket:")).then(|| is("socket:"))?
            }
        };
        Some(Self { number, first_argument, place: [sp, pc], is_timed, is_for_a_child: row < 2 })
    }
}

/// What a stop has done to a thread.
#[derive(PartialEq)]
pub enum Effect {
    /// It is in no call, or its registers now say how to make its wait again from the start.
    None,
    /// The kernel will see to its call, as long as we change nothing.
    Restarting,
    /// Its call has failed or may be short, which nothing can mend.
    Cut,
}

/// `seen` is the wait that the thread was last seen in. A wait that has failed is set to be made again.
pub fn rewind(registers: &mut Registers, seen: Option<Wait>, space: &Space) -> Effect {
    let call: &[u8] = match registers.abi {
        Abi::Arm if registers.is_thumb() => &[0, 0xdf],
        Abi::Arm => &[0, 0, 0, 0xef],
        Abi::Aarch64 => &[1, 0, 0, 0xd4],
        Abi::X86_64 => &[0x0f, 0x05],
    };
    let ([sp, pc], size) =
        (registers.sp_and_pc().map(|place| registers.get(place)), call.len() as u64);
    let mut code = [0; 8];
    space.read(&mut code[..2 * call.len()], pc.wrapping_sub(size));
    let number = registers.call_number();
    let is_seen = |pc| seen.is_some_and(|it| it.place == [sp, pc] && it.number == number);
    if !code.starts_with(call) {
        // On ARM the kernel has stepped back by itself.
        let is_restarting = code[call.len()..].starts_with(call) && !is_seen(pc + size);
        return if is_restarting { Effect::Restarting } else { Effect::None };
    }
    let has_failed = registers.result() == -(Errno::EINTR as i64);
    let is_restarting = RESTARTS.contains(&registers.result());
    let is_a_wait =
        WAITS.iter().any(|(numbers, _)| u64::from(numbers[registers.abi as usize]) == number);
    let is_a_transfer =
        TRANSFERS.iter().any(|numbers| u64::from(numbers[registers.abi as usize]) == number);
    let first_argument = match seen.filter(|_| is_seen(pc)) {
        Some(wait) if has_failed || is_restarting => Some(wait.first_argument),
        _ => registers.first_argument().filter(|_| has_failed && is_a_wait),
    };
    match first_argument {
        Some(first) => registers.repeat_call(first, pc - size),
        None if is_restarting => return Effect::Restarting,
        None if has_failed || is_a_transfer && registers.result() > 0 => return Effect::Cut,
        None => {}
    }
    Effect::None
}
