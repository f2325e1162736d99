//! The system calls that `nix` does not wrap safely.
#![allow(unsafe_code)]

pub mod alarm;
pub mod bare;
mod entry;
pub mod files;
pub mod ptrace;

use std::ffi::{CStr, CString};
use std::fs::File;
use std::os::fd::{AsRawFd, BorrowedFd, FromRawFd};

use nix::errno::Errno;
use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use nix::libc;
use nix::unistd::{ForkResult, Pid};
use stackwire_protocol::attr::Attr;

const IOC_ENABLE: u32 = 0x2400;
const IOC_DISABLE: u32 = 0x2401;
const IOC_SET_OUTPUT: u32 = 0x2405;
const IOC_SET_FILTER: u32 = 0x4000_2406 | (size_of::<usize>() as u32) << 16;

// The standard library's handles would bring their buffers and locks along.
pub const STDIN: BorrowedFd = standard(0);
pub const STDOUT: BorrowedFd = standard(1);
pub const STDERR: BorrowedFd = standard(2);

const fn standard(fd: i32) -> BorrowedFd<'static> {
    // SAFETY: the shell that starts us has opened these three, and we never close them.
    unsafe { BorrowedFd::borrow_raw(fd) }
}

pub const NO_GROUP: i32 = -1;
/// A software event that every kernel has, and that next to never happens: emulation faults.
pub const IDLE_EVENT: u64 = 8;

/// Unmaps a page, for the flush of every CPU's TLB that this causes.
pub fn flush_all_cpus() {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_POPULATE;
    // SAFETY: the page is new, and nothing refers to it.
    unsafe {
        let page = libc::mmap(std::ptr::null_mut(), 1, libc::PROT_WRITE, flags, -1, 0);
        if page != libc::MAP_FAILED {
            libc::munmap(page, 1);
        }
    }
}

/// Each time, the kernel also writes a record for any event that follows this thread's name.
pub fn name_this_thread() {
    let _ = nix::sys::prctl::set_name(c"stackwire-agent");
}

/// A `pid` or `cpu` of -1 means any; pid 0 is the calling thread.
pub fn perf_event_open(attr: &Attr, pid: i32, cpu: i32) -> nix::Result<File> {
    open_in_group(attr, pid, cpu, NO_GROUP)
}

pub fn open_in_group(attr: &Attr, pid: i32, cpu: i32, leader: i32) -> nix::Result<File> {
    let mut attr = Attr { size: size_of::<Attr>() as u32, ..*attr };
    let (pid, cpu) = (libc::c_long::from(pid), libc::c_long::from(cpu));
    let (leader, no_flags): (libc::c_long, libc::c_long) = (libc::c_long::from(leader), 0);
    // SAFETY: the kernel touches `attr.size` bytes at the pointer, which is all of `attr`.
    let fd = Errno::result(unsafe {
        libc::syscall(libc::SYS_perf_event_open, &raw mut attr, pid, cpu, leader, no_flags)
    })?;
    // SAFETY: the call has just made this descriptor, so nothing else owns it.
    let event = unsafe { File::from_raw_fd(fd as i32) };
    // The flag that does this in one step is newer than some kernels that we support.
    fcntl(&event, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    Ok(event)
}

pub fn this_cpu() -> u32 {
    let mut cpu = u32::MAX;
    // SAFETY: the kernel writes one `unsigned` at the first pointer, and takes null for the others.
    unsafe { libc::syscall(libc::SYS_getcpu, &raw mut cpu, 0usize, 0usize) };
    cpu
}

/// Where a thread keeps the head of its list of robust mutexes, if it has told the kernel.
pub fn robust_list(tid: u32) -> u64 {
    let (mut head, mut size) = (0usize, 0usize);
    // SAFETY: the kernel writes one word at each pointer, or nothing.
    unsafe { libc::syscall(libc::SYS_get_robust_list, tid as usize, &raw mut head, &raw mut size) };
    head as u64
}

pub enum Control<'a> {
    Enable,
    Disable,
    WriteToRingOf(&'a File),
    Filter(&'a CStr),
}

pub fn control(event: &File, control: Control) -> nix::Result<()> {
    let (request, argument) = match control {
        Control::Enable => (IOC_ENABLE, 0),
        Control::Disable => (IOC_DISABLE, 0),
        Control::WriteToRingOf(owner) => (IOC_SET_OUTPUT, owner.as_raw_fd() as usize),
        Control::Filter(filter) => (IOC_SET_FILTER, filter.as_ptr() as usize),
    };
    // SAFETY: only the filter is a pointer, to a terminated string that outlives the call.
    Errno::result(unsafe { libc::ioctl(event.as_raw_fd(), request as _, argument) }).map(drop)
}

/// Gives the child's pid in the parent, and None in the child.
pub fn fork() -> nix::Result<Option<Pid>> {
    // SAFETY: the guardian forks before any thread exists. A command's child takes none of our
    // locks before `exec`, and the C library keeps its allocator usable across a fork.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// A child that has ended, with its status. `nix` loses one that a real-time signal has killed.
pub fn reap() -> nix::Result<Option<(u32, i32)>> {
    let mut status = 0;
    // SAFETY: it writes only `status`.
    let pid = Errno::result(unsafe { libc::waitpid(-1, &mut status, libc::WNOHANG) })?;
    Ok((pid > 0).then_some((pid as u32, status)))
}

pub fn has_children() -> bool {
    let flags = libc::WEXITED | libc::WNOHANG | libc::WNOWAIT;
    // SAFETY: it writes only the plain data that it is given.
    unsafe { libc::waitid(libc::P_ALL, 0, &mut std::mem::zeroed(), flags) == 0 }
}

/// The standard library's threads would bring `printf` along, and a tenth of the agent's size.
pub struct Thread(usize);

impl Thread {
    pub fn spawn<F: FnOnce() + Send + 'static>(stack_bytes: usize, work: F) -> nix::Result<Self> {
        extern "C" fn start<F: FnOnce()>(work: *mut libc::c_void) -> *mut libc::c_void {
            // SAFETY: this is the box that `spawn` gave up, and only this thread gets it.
            (unsafe { Box::from_raw(work.cast::<F>()) })();
            std::ptr::null_mut()
        }
        let work = Box::into_raw(Box::new(work)).cast();
        // SAFETY: both structures are plain data, which the calls fill in before they use them.
        unsafe {
            let (mut thread, mut attributes) = std::mem::zeroed();
            libc::pthread_attr_init(&mut attributes);
            libc::pthread_attr_setstacksize(&mut attributes, stack_bytes);
            match libc::pthread_create(&mut thread, &attributes, start::<F>, work) {
                0 => Ok(Self(thread as usize)),
                errno => Err(Errno::from_raw(errno)),
            }
        }
    }

    /// Does `work` on a new thread, which has exited when this returns.
    pub fn run(stack_bytes: usize, work: &mut (dyn FnMut() + Send)) -> nix::Result<()> {
        // SAFETY: only the lifetime changes, and the thread is joined within it.
        let work: &'static mut (dyn FnMut() + Send) = unsafe { std::mem::transmute(work) };
        Self::spawn(stack_bytes, work).map(Self::join)
    }

    pub fn join(self) {
        // SAFETY: the thread was never detached, and this consumes its only handle.
        unsafe { libc::pthread_join(self.0 as libc::pthread_t, std::ptr::null_mut()) };
    }
}

/// Becomes the command, or returns why not.
pub fn exec(argv: &[CString]) -> Errno {
    // SAFETY: restoring the default action, which `main` changed, installs no handler.
    unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
    match argv.first().map(|program| nix::unistd::execvp(program, argv)) {
        Some(Err(errno)) => errno,
        _ => Errno::ENOENT,
    }
}

pub fn put_env(setting: CString) {
    // SAFETY: only a command's child calls this, which has one thread. The string is never freed.
    unsafe { libc::putenv(setting.into_raw()) };
}

/// For a process with one thread. musl's ways, which reach all threads, would add 2 KB.
pub fn become_user(uid: u32, gid: u32, groups: &[u32]) -> nix::Result<()> {
    #[cfg(not(target_arch = "arm"))]
    use libc::{SYS_setgid, SYS_setgroups, SYS_setuid};
    #[cfg(target_arch = "arm")]
    use libc::{
        SYS_setgid32 as SYS_setgid, SYS_setgroups32 as SYS_setgroups, SYS_setuid32 as SYS_setuid,
    };
    // SAFETY: the only pointer is to as many ids as the call is told of, and it only reads them.
    unsafe {
        Errno::result(libc::syscall(SYS_setgroups, groups.len(), groups.as_ptr()))?;
        Errno::result(libc::syscall(SYS_setgid, gid as usize))?;
        Errno::result(libc::syscall(SYS_setuid, uid as usize)).map(drop)
    }
}

/// Exits without running anything that the parent of a fork set up.
pub fn exit_now(status: i32) -> ! {
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(status) }
}

/// Linux keeps a nice value for each thread, and 0 is this one. Gives the value before.
/// Without privilege this fails, and we carry on.
pub fn set_thread_nice(tid: u32, nice: i8) -> i8 {
    // SAFETY: neither call takes a pointer.
    unsafe {
        let before = libc::getpriority(libc::PRIO_PROCESS, tid as _);
        libc::setpriority(libc::PRIO_PROCESS, tid as _, nice.into());
        before as i8
    }
}

/// The C library's text for an error. `nix` has its own table, which would cost 4 KB more.
pub fn describe(errno: Errno) -> String {
    // SAFETY: `strerror` returns a terminated string, and we copy it at once.
    crate::text::of_bytes(unsafe { CStr::from_ptr(libc::strerror(errno as i32)) }.to_bytes())
}

/// A copy of 32-bit ARM's helper page, if our own maps list that page at `start`. It lies above
/// user space, so no system call will read it for us.
pub fn copy_vectors(start: u64, len: u64) -> Option<Vec<u8>> {
    const PAGE: (u64, u64) = (0xffff_0000, 4096);
    (cfg!(target_arch = "arm") && (start, len) == PAGE).then(|| {
        // SAFETY: the kernel lists this page only if it lets every process read it, for ever.
        unsafe { std::slice::from_raw_parts(PAGE.0 as *const u8, PAGE.1 as usize) }.to_vec()
    })
}

/// musl's `setrlimit` would bring along 2 KB for kernels that are older than any of ours.
pub fn limit_open_files(soft: libc::rlim_t, hard: libc::rlim_t) -> nix::Result<()> {
    let limit = libc::rlimit { rlim_cur: soft, rlim_max: hard };
    // SAFETY: the call only reads `limit`, and takes null for the old one.
    let set = unsafe { libc::prlimit(0, libc::RLIMIT_NOFILE, &limit, std::ptr::null_mut()) };
    Errno::result(set).map(drop)
}

/// Gives a process's mark, and sets a new one. That is its soft limit on file locks, which every
/// descendant inherits, even a daemon, and which Linux has not enforced since 2.4.
pub fn swap_mark(pid: u32, new: Option<u32>) -> u64 {
    let new = new.map(|mark| libc::rlimit { rlim_cur: mark.into(), rlim_max: libc::RLIM_INFINITY });
    let new = new.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
    let mut old = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call reads `new` unless it is null, and writes only `old`.
    unsafe { libc::prlimit(pid as _, libc::RLIMIT_LOCKS, new, &mut old) };
    old.rlim_cur
}

/// A socket on which the kernel answers questions about other sockets. It reaches nothing else.
pub fn diagnosis_socket() -> nix::Result<File> {
    let kind = libc::SOCK_DGRAM | libc::SOCK_NONBLOCK | libc::SOCK_CLOEXEC;
    // SAFETY: the call takes only numbers, and a descriptor that it returns is ours alone.
    unsafe {
        let fd = libc::syscall(libc::SYS_socket, libc::AF_NETLINK, kind, libc::NETLINK_SOCK_DIAG);
        Ok(File::from_raw_fd(Errno::result(fd)? as i32))
    }
}
