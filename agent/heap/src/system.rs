//! All that the library asks of the system.
//!
//! At its start it opens, reads and maps, as the loader has just done. From then on it makes no
//! system call at all in a process that has a seccomp filter, or may be about to have one.
#![allow(unsafe_code)]

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use crate::arch::{self, call};
use crate::message::{SERVICE_CAPACITY, VARIABLE, head, ring_bytes};
use crate::next::Next;
use crate::{hooks, ring, stack};

const READ_WRITE: usize = 2;
const CLOEXEC: usize = 0o200_0000;
const PROT_READ_WRITE: usize = 3;
const SHARED: usize = 1;
const ANONYMOUS_AND_UNRESERVED: usize = 0x20 | 0x4000;
const CLOCK_MONOTONIC: usize = 1;
const PR_SET_SECCOMP: u32 = 22;
const PR_SET_NO_NEW_PRIVS: u32 = 38;

static OPEN: Next = Next::named("open");
static READ: Next = Next::named("read");
static CLOSE: Next = Next::named("close");
static ERRNO: Next = Next::named("__errno_location");
static CLOCK: Next = Next::named("clock_gettime");
static SELF: Next = Next::named("pthread_self");
static THREAD_CLOCK: Next = Next::named("pthread_getcpuclockid");

static HAS_STARTED: AtomicBool = AtomicBool::new(false);
static IS_SANDBOXED: AtomicBool = AtomicBool::new(false);
/// The last that the kernel told us.
static LAST_TID: AtomicU32 = AtomicU32::new(0);

unsafe extern "C" {
    static environ: *const *const c_char;
}

/// A program may allocate nothing before it has changed its environment.
#[used]
#[unsafe(link_section = ".init_array")]
static START: extern "C" fn() = {
    extern "C" fn start_now() {
        start();
    }
    start_now
};

fn at<T>(local: &mut T) -> usize {
    core::ptr::from_mut(local).expose_provenance()
}

/// Says whether it has happened. It cannot while the loader allocates, before there is an environment.
pub fn start() -> bool {
    // SAFETY: the C library sets it once, before the program can start a thread.
    let variables = unsafe { environ };
    if HAS_STARTED.load(Relaxed) || variables.is_null() || HAS_STARTED.swap(true, Relaxed) {
        return HAS_STARTED.load(Relaxed);
    }
    stack::note_first(variables.addr());
    [&CLOCK, &SELF, &THREAD_CLOCK].into_iter().for_each(|next| _ = next.find());
    let errno = core::ptr::with_exposed_provenance_mut::<i32>(ERRNO.call([]));
    // SAFETY: the environment is a list of strings that ends in null, and `errno` is this thread's.
    unsafe {
        let before = *errno;
        let pointers = (0..).map(|index| *variables.add(index)).take_while(|it| !it.is_null());
        let mut settings = pointers.map(|pointer| CStr::from_ptr(pointer).to_bytes());
        let path = settings.find_map(|it| it.strip_prefix(VARIABLE.as_bytes())?.strip_prefix(b"="));
        IS_SANDBOXED.fetch_or(has_inherited_a_filter(), Relaxed);
        ring::open(path.map(<[u8]>::as_ptr));
        *errno = before;
    }
    true
}

fn with_file<T>(path: *const u8, flags: usize, use_: impl FnOnce(usize) -> T) -> Option<T> {
    let file =
        usize::try_from(OPEN.call([path.expose_provenance(), flags | CLOEXEC]) as i32).ok()?;
    let result = use_(file);
    CLOSE.call([file]);
    Some(result)
}

/// In doubt, it has.
fn has_inherited_a_filter() -> bool {
    const KEY: &[u8] = b"\nSeccomp:\t";
    let search = |file| {
        let (mut text, mut matched) = ([0u8; 512], 0);
        while let len @ 1.. = READ.call([file, at(&mut text), size_of_val(&text)]) as isize {
            for &byte in text.iter().take(len as usize) {
                match KEY.get(matched) {
                    None => return byte != b'0',
                    Some(&wanted) => {
                        matched =
                            if byte == wanted { matched + 1 } else { usize::from(byte == b'\n') }
                    }
                }
            }
        }
        false
    };
    with_file(c"/proc/self/status".as_ptr().cast(), 0, search).unwrap_or(true)
}

/// A file, or without a path, fresh memory that children share. Gives its address and its capacity.
pub fn map_ring(path: Option<*const u8>) -> Option<(usize, usize)> {
    let map = |capacity, flags, file| {
        let address =
            hooks::mmap::NEXT.call([0, ring_bytes(capacity), PROT_READ_WRITE, flags, file]);
        (address != usize::MAX).then_some((address, capacity))
    };
    let Some(path) = path else {
        return map(SERVICE_CAPACITY, SHARED | ANONYMOUS_AND_UNRESERVED, usize::MAX);
    };
    with_file(path, READ_WRITE, |file| {
        let mut words = [0u32; head::WORDS];
        READ.call([file, at(&mut words), size_of_val(&words)]);
        let capacity = words[head::CAPACITY] as usize;
        (capacity.is_power_of_two() && capacity >= SERVICE_CAPACITY)
            .then(|| map(capacity, SHARED, file))?
    })?
}

/// A filter takes either of these first.
pub fn notice_prctl(option: u32) {
    if matches!(option, PR_SET_SECCOMP | PR_SET_NO_NEW_PRIVS) {
        start();
        thread_id();
        IS_SANDBOXED.store(true, Relaxed);
    }
}

pub fn is_sandboxed() -> bool {
    IS_SANDBOXED.load(Relaxed)
}

/// Zero in a sandbox, since not every board can tell the time without a system call.
pub fn now() -> u64 {
    let mut time = [0usize; 2];
    if CLOCK.is_found() && !is_sandboxed() {
        CLOCK.call([CLOCK_MONOTONIC, at(&mut time)]);
    }
    time[0] as u64 * 1_000_000_000 + time[1] as u64
}

pub fn thread_id() -> u32 {
    // The C library knows it, and makes a thread's clock of it. Before glibc 2.34, only a program
    // that can start threads has this function.
    let mut clock = 0i32;
    if THREAD_CLOCK.is_found() && THREAD_CLOCK.call([SELF.call([]), at(&mut clock)]) as i32 == 0 {
        return !(clock >> 3) as u32;
    } else if is_sandboxed() {
        return LAST_TID.load(Relaxed);
    }
    // SAFETY: it takes no argument.
    let tid = unsafe { arch::syscall(call::GETTID, [0; _]) } as u32;
    LAST_TID.store(tid, Relaxed);
    tid
}

/// Gives how much of it was mapped.
///
/// # Safety
/// `to` must have room for `len` bytes.
pub unsafe fn copy_if_mapped(tid: u32, from: usize, to: *mut u8, len: usize) -> usize {
    if len == 0 {
        return 0;
    }
    let (mut to, mut from) = ([to.expose_provenance(), len], [from, len]);
    let arguments = [tid as usize, at(&mut to), 1, at(&mut from), 1, 0];
    // SAFETY: the caller's promise.
    unsafe { arch::syscall(call::PROCESS_VM_READV, arguments) }.max(0) as usize
}
