//! The socket to the agent. The kernel copies each stack, so a wrong guess at its end cannot fault.
//!
//! A send never blocks. When a connection is full, a new one takes its descriptor. That wakes the
//! agent, and waits only if the agent is several connections behind.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::ops::Range;
use core::ptr::from_ref;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicUsize};

use crate::arch::{self, call};
use crate::message::{Greeting, Header, PATIENCE_S, RELEASE, SOCKET, VARIABLE, VERSION};

const UNIX: usize = 1;
const SEQPACKET: usize = 5;
const CLOEXEC: usize = 0o200_0000;
const NONBLOCK: usize = 0o4000;
const SOL_SOCKET: usize = 1;
const SO_PEERCRED: usize = 17;
const TIMEOUTS: [usize; 2] = [20, 21];
const F_DUPFD_CLOEXEC: usize = 1030;
const DONT_WAIT_AND_NO_SIGNAL: usize = 0x40 | 0x4000;
const EINTR: isize = -4;
const EAGAIN: isize = -11;
const EFAULT: isize = -14;
/// Out of the way of programs that count on getting low descriptors.
const FIRST_DESCRIPTOR: usize = 900;
/// An idle process looks for an agent once in two to the power of so many nanoseconds.
const LOOK_EVERY_BITS: u32 = 26;
const PAGE: usize = 4096;

/// Zero while nobody records.
pub static INTERVAL: AtomicU32 = AtomicU32::new(0);
static STACK_SIZE: AtomicUsize = AtomicUsize::new(0);
static FIRST_STACK_TOP: AtomicUsize = AtomicUsize::new(0);
/// The number in the socket's name.
static NAME: AtomicUsize = AtomicUsize::new(0);
static LOOKED: AtomicU32 = AtomicU32::new(0);
static DESCRIPTOR: AtomicUsize = AtomicUsize::new(usize::MAX);
/// The pids at the two ends. After a fork, or once the program has closed it, one of them differs.
static OWNER: AtomicUsize = AtomicUsize::new(0);
static AGENT: AtomicU32 = AtomicU32::new(0);
static IS_STALLED: AtomicBool = AtomicBool::new(false);
static LOST_SAMPLES: AtomicUsize = AtomicUsize::new(0);
static LOST_RELEASES: AtomicUsize = AtomicUsize::new(0);

unsafe extern "C" {
    static environ: *const *const c_char;
}

/// A program may allocate nothing before it has changed its environment.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = {
    extern "C" fn start() {
        attach();
    }
    start
};

/// For calls that take no pointer, or only pointers to locals of the size that they expect.
fn system<const N: usize>(number: usize, arguments: [usize; N]) -> isize {
    let all = core::array::from_fn(|index| arguments.get(index).copied().unwrap_or(0));
    loop {
        // SAFETY: every caller is in this file, and keeps to the rule above.
        match unsafe { arch::syscall(number, all) } {
            EINTR => {}
            result => return result,
        }
    }
}

fn at<T>(local: &mut T) -> usize {
    core::ptr::from_mut(local).expose_provenance()
}

pub fn now() -> u64 {
    let mut time = [0usize; 2];
    system(call::CLOCK_GETTIME, [1, at(&mut time)]);
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

pub fn first_stack_top() -> usize {
    FIRST_STACK_TOP.load(Relaxed)
}

/// Not yet while the loader allocates, before the C library has its environment.
pub fn has_looked() -> bool {
    first_stack_top() != 0
}

fn name_in_environment() -> Option<usize> {
    // SAFETY: it is a list of strings that ends in null, and the program has not started a thread.
    let mut variables = unsafe {
        FIRST_STACK_TOP.store(environ.as_ref().map(from_ref)?.addr(), Relaxed);
        let pointers = (0..).map(|index| *environ.add(index)).take_while(|it| !it.is_null());
        pointers.map(|pointer| CStr::from_ptr(pointer).to_bytes())
    };
    let digits =
        variables.find_map(|it| it.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"="))?;
    Some(
        digits
            .iter()
            .fold(0, |n: usize, digit| n.wrapping_mul(10).wrapping_add(usize::from(digit & 15))),
    )
}

/// Gives the interval, or 0 if no agent wants this process.
pub fn attach() -> u32 {
    if let interval @ 1.. = INTERVAL.load(Acquire) {
        return interval;
    }
    let given = if has_looked() { None } else { name_in_environment() };
    let moment = (now() >> LOOK_EVERY_BITS) as u32 + 1;
    if has_looked() && LOOKED.swap(moment, Relaxed) != moment {
        let own = system(call::GETPID, []) as usize;
        NAME.store(given.unwrap_or(own), Relaxed);
        let mut greeting = Greeting::default();
        if let Ok(socket) = connect(own) {
            system(call::READ, [socket, at(&mut greeting), size_of::<Greeting>()]);
        }
        if let [VERSION, interval, stack_size] = greeting {
            STACK_SIZE.store(stack_size as usize, Relaxed);
            INTERVAL.store(interval, Release);
        }
    }
    INTERVAL.load(Acquire)
}

/// The pid and the user at the far end.
fn peer(socket: usize) -> Option<(u32, u32)> {
    let (mut ids, mut len) = ([0u32; 3], 12u32);
    let arguments = [socket, SOL_SOCKET, SO_PEERCRED, at(&mut ids), at(&mut len)];
    (system(call::GETSOCKOPT, arguments) == 0).then_some((ids[0], ids[1]))
}

fn own_descriptor() -> Option<usize> {
    let socket = DESCRIPTOR.load(Relaxed);
    peer(socket).filter(|&(pid, _)| pid != 0 && pid == AGENT.load(Relaxed)).map(|_| socket)
}

/// A `sockaddr_un` in the abstract name space, and its length. The number is in hex.
fn address() -> ([u8; 32], usize) {
    let (mut address, name) = ([0; _], NAME.load(Relaxed));
    let digits = (0..8).rev().map(|place| b"0123456789abcdef"[name >> (4 * place) & 15]);
    let bytes = [UNIX as u8, 0, 0].into_iter().chain(SOCKET.bytes()).chain(digits);
    let len = address.iter_mut().zip(bytes).map(|(to, from)| *to = from).count();
    (address, len)
}

fn connect(own: usize) -> Result<usize, isize> {
    let hurry = if IS_STALLED.load(Relaxed) { NONBLOCK } else { 0 };
    let opened = system(call::SOCKET, [UNIX, SEQPACKET | CLOEXEC | hurry, 0]);
    // With no descriptor to spare, the agent is as good as busy.
    let new = usize::try_from(opened).map_err(|_| EAGAIN)?;
    let (mut patience, (mut address, len)) = ([PATIENCE_S as usize, 0], address());
    for option in TIMEOUTS {
        system(
            call::SETSOCKOPT,
            [new, SOL_SOCKET, option, at(&mut patience), size_of::<[usize; 2]>()],
        );
    }
    let mut result = system(call::CONNECT, [new, at(&mut address), len]);
    IS_STALLED.store(result == EAGAIN, Relaxed);
    // Anyone can take an abstract name, and stacks hold secrets.
    let is_trusted =
        |&(_, user): &(u32, u32)| user == 0 || user == system(call::GETEUID, []) as u32;
    match peer(new).filter(is_trusted) {
        Some((agent, _)) if result == 0 => {
            result = match own_descriptor() {
                Some(old) if old != new => system(call::DUP3, [new, old, CLOEXEC]),
                _ => match system(call::FCNTL, [new, F_DUPFD_CLOEXEC, FIRST_DESCRIPTOR]) {
                    ..0 => system(call::FCNTL, [new, F_DUPFD_CLOEXEC, 3]),
                    moved => moved,
                },
            };
            DESCRIPTOR.store(result as usize, Relaxed);
            AGENT.store(agent, Relaxed);
            OWNER.store(own, Relaxed);
        }
        _ => result = result.min(-1),
    }
    system(call::CLOSE, [new]);
    usize::try_from(result).map_err(|_| result)
}

pub fn send(mut header: Header, registers: &[u64], stack: Range<usize>) {
    if INTERVAL.load(Acquire) == 0 {
        return;
    }
    let own = system(call::GETPID, []) as usize;
    (header.tid, header.time) = (system(call::GETTID, []) as u64, now());
    let lost = [&LOST_SAMPLES, &LOST_RELEASES].map(|count| count.swap(0, Relaxed));
    [header.lost_samples, header.lost_releases] = lost.map(|count| count as u64);
    header.registers = registers.len() as u64;
    let mut len = stack.len().min(STACK_SIZE.load(Relaxed));
    let mut socket = own_descriptor().filter(|_| OWNER.load(Relaxed) == own);
    let error = loop {
        let to = match socket.map_or_else(|| connect(own), Ok) {
            Ok(to) => to,
            Err(error) => break error,
        };
        let mut parts = [
            [at(&mut header), size_of::<Header>()],
            [registers.as_ptr().expose_provenance(), size_of_val(registers)],
            [stack.start, len],
        ];
        let mut message = [0, 0, at(&mut parts), parts.len(), 0, 0, 0];
        socket = Some(to);
        match system(call::SENDMSG, [to, at(&mut message), DONT_WAIT_AND_NO_SIGNAL]) {
            0.. => return,
            // A coroutine's stack ends where no one tells us.
            EFAULT if len > 0 => {
                len = ((stack.start + len - 1) & !(PAGE - 1)).saturating_sub(stack.start);
            }
            EAGAIN => socket = None,
            error => break error,
        }
    };
    if error != EAGAIN {
        return INTERVAL.store(0, Relaxed);
    }
    let is_release = usize::from(header.kind == RELEASE);
    LOST_SAMPLES.fetch_add(lost[0] + 1 - is_release, Relaxed);
    LOST_RELEASES.fetch_add(lost[1] + is_release, Relaxed);
}
