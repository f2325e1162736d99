//! How to show each call's arguments, as a letter for each.
//!
//! `d` is an int, `u` a size, `l` a signed long and `q` a 64-bit number. `x` is a pointer or flags,
//! `o` a mode, and `f` a folder's descriptor. `s` points at a path, `a` at a socket address whose
//! length follows, and `m` at a `msghdr`.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

const UNKNOWN: &str = "xxxxxx";

const SIGNATURES: &[(&str, &str)] = &[
    (
        "",
        "getpid getppid gettid getuid geteuid getgid getegid getpgrp setsid fork vfork pause sync",
    ),
    ("", "sched_yield munlockall restart_syscall rt_sigreturn sigreturn inotify_init get_tls"),
    ("d", "close dup exit exit_group fsync fdatasync fchdir syncfs setuid setgid getpgid getsid"),
    ("d", "epoll_create nice alarm sched_getscheduler timer_delete timer_getoverrun eventfd"),
    ("d", "sched_get_priority_max sched_get_priority_min"),
    ("dd", "dup2 kill tkill listen shutdown flock setpgid getpriority setreuid setregid"),
    ("ddd", "socket tgkill setpriority setresuid setresgid fchown"),
    ("dddx", "socketpair epoll_ctl"),
    ("dddxd", "setsockopt"),
    ("dddxx", "getsockopt"),
    ("ddx", "fcntl fcntl64 dup3 sched_setscheduler close_range"),
    ("ddxu", "sendfile sendfile64"),
    ("ddxx", "prlimit64"),
    ("ddxxx", "waitid"),
    ("dad", "bind connect"),
    ("dl", "ftruncate"),
    ("dld", "lseek"),
    ("dmx", "sendmsg"),
    ("do", "fchmod"),
    ("dq", "ftruncate64"),
    ("dsx", "inotify_add_watch finit_module"),
    ("dux", "sched_getaffinity sched_setaffinity"),
    ("duuxd", "_llseek"),
    ("dx", "fstat fstat64 fstatfs clock_gettime clock_gettime64 clock_settime clock_settime64"),
    ("dx", "clock_getres getrlimit ugetrlimit setrlimit getrusage sched_getparam sched_setparam"),
    ("dx", "eventfd2 timerfd_create timerfd_gettime getitimer getgroups setgroups pidfd_open"),
    ("dxd", "readv writev"),
    ("dxdd", "epoll_wait"),
    ("dxddxu", "epoll_pwait"),
    ("dxu", "read write getdents getdents64 semop"),
    ("dxuq", "pread64 pwrite64"),
    ("dxux", "send recv sendmmsg msgsnd"),
    ("dxuxad", "sendto"),
    ("dxuxx", "recvmmsg msgrcv mq_timedsend mq_timedreceive"),
    ("dxuxxx", "recvfrom"),
    ("dxx", "ioctl accept getsockname getpeername recvmsg setitimer timer_create shmat sigaction"),
    ("dxxu", "rt_sigaction rt_sigprocmask"),
    ("dxxx", "clock_nanosleep wait4 accept4 timerfd_settime timer_settime"),
    ("dxxxx", "select _newselect prctl"),
    ("dxxxxx", "pselect6"),
    ("fsddx", "fchownat"),
    ("fsfs", "renameat"),
    ("fsfsx", "renameat2 linkat"),
    ("fso", "mkdirat fchmodat"),
    ("fsox", "mknodat"),
    ("fsx", "faccessat unlinkat"),
    ("fsxo", "openat"),
    ("fsxu", "readlinkat openat2"),
    ("fsxx", "newfstatat fstatat64 faccessat2 utimensat"),
    ("fsxxx", "statx execveat"),
    ("o", "umask"),
    ("s", "chdir chroot unlink rmdir"),
    ("sdd", "chown lchown"),
    ("sfs", "symlinkat"),
    ("sl", "truncate"),
    ("so", "creat mkdir chmod"),
    ("sox", "mknod"),
    ("sq", "truncate64"),
    ("ss", "rename link symlink"),
    ("sssxx", "mount"),
    ("sux", "statfs64"),
    ("sx", "access stat lstat stat64 lstat64 statfs umount2 utimes"),
    ("sxo", "open"),
    ("sxu", "readlink"),
    ("sxx", "execve"),
    ("x", "brk pipe uname sysinfo times set_tid_address set_tls mlockall epoll_create1 unshare"),
    ("x", "inotify_init1 personality shmdt adjtimex"),
    ("xddxxx", "futex"),
    ("xu", "munmap mlock munlock getcwd set_robust_list clone3 rt_sigsuspend rt_sigpending"),
    ("xud", "poll madvise"),
    ("xuuxx", "mremap"),
    ("xux", "mprotect msync getrandom"),
    ("xuxx", "rseq"),
    ("xuxxdx", "mmap mmap2"),
    ("xuxxu", "ppoll"),
    ("xx", "nanosleep gettimeofday settimeofday pipe2 sigaltstack arch_prctl capget capset"),
    ("xxx", "cacheflush getcpu getresuid getresgid"),
    ("xxxu", "rt_sigtimedwait"),
    ("xxxxx", "clone"),
];

pub fn signature(name: &str) -> &'static str {
    static BY_NAME: LazyLock<FxHashMap<&str, &str>> = LazyLock::new(|| {
        let rows = SIGNATURES.iter();
        rows.flat_map(|&(letters, names)| names.split(' ').map(move |name| (name, letters)))
            .collect()
    });
    let plain = name.strip_suffix("_time64").or(name.strip_suffix("32")).unwrap_or(name);
    BY_NAME.get(plain).unwrap_or(&UNKNOWN)
}

pub fn returns_address(name: &str) -> bool {
    ["brk", "mmap", "mmap2", "mremap", "shmat"].contains(&name)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syscalls::Abi;

    #[test]
    fn each_signature_is_of_a_call_that_exists_and_has_no_other() {
        let abis = [Abi::Arm, Abi::Aarch64, Abi::X86_64];
        let known: Vec<_> = abis.into_iter().flat_map(Abi::calls).map(|(_, name)| name).collect();
        for (letters, names) in SIGNATURES {
            for name in names.split(' ') {
                assert!(known.contains(&name) && signature(name) == *letters, "{name}");
            }
        }
    }
}
