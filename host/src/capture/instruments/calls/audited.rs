//! The functions that a real-time thread should not call.

use anyhow::{Result, ensure};
use stackwire_profile::audit::Concern;
use stackwire_stream::Arch;

use super::finding::{Binary, Files, Target};

const ALLOCATING: &str = "malloc calloc realloc memalign aligned_alloc posix_memalign";
const MUTEXES: &str = "pthread_mutex_lock pthread_mutex_timedlock pthread_mutex_clocklock";
/// These never inherit a priority.
const OTHER_LOCKS: &str = "pthread_rwlock_rdlock pthread_rwlock_wrlock pthread_spin_lock";
const BLOCKING: &str = "open open64 openat fopen fopen64 fclose fflush fread fgets fwrite fputs puts putchar \
    printf fprintf vfprintf __printf_chk __fprintf_chk pwrite pwrite64 fsync fdatasync msync sync unlink rename \
    mmap mmap64 munmap syslog __syslog_chk connect getaddrinfo dlopen fork system pthread_create";
/// Without these, the audit is not whole.
pub const ESSENTIAL: [(&str, &str); 3] =
    [("malloc", "allocations"), ("pthread_mutex_lock", "locks"), ("write", "calls that may block")];
/// Parts of the names of libraries that can have such functions.
const LIBRARIES: [&str; 6] = ["libc.so", "libc-", "libuClibc", "ld-musl", "libpthread", "malloc"];

/// Those of each of the job's programs and C libraries.
pub fn targets(files: &mut Files, timed: &[Target]) -> Result<Vec<Target>> {
    let mut targets: Vec<Target> = Vec::new();
    for (index, path) in files.list()?.iter().enumerate() {
        let name = path.rsplit('/').next().unwrap_or(path);
        let is_library = LIBRARIES.iter().any(|part| name.contains(part));
        if index > 0 && name.contains(".so") && !is_library {
            continue;
        }
        let binary = files.fetch(path)?;
        let lists = [
            (ALLOCATING, Concern::Allocation),
            ("free", Concern::Release),
            (MUTEXES, mutex_of(&binary)),
            (OTHER_LOCKS, Concern::Lock { offset: 0, inherits: 0 }),
            (BLOCKING, Concern::MayBlock),
            ("write writev", Concern::Output),
        ];
        // A dynamic program may bring an allocator. Its other functions only share these names.
        let has_all = is_library || binary.found.loader().is_none();
        for (names, concern) in lists
            .into_iter()
            .filter(|it| has_all || matches!(it.1, Concern::Allocation | Concern::Release))
        {
            for mut entry in binary.found.entries_among(&Vec::from_iter(names.split(' '))) {
                let is_same =
                    |it: &Target| it.entry.address == entry.address && it.binary.path == *path;
                ensure!(
                    !timed.iter().any(is_same),
                    "--audit watches `{}` itself. Leave it out of --time-calls.",
                    entry.name
                );
                if !targets.iter().any(is_same) {
                    entry.concern = Some(concern);
                    targets.push(Target {
                        binary: binary.clone(),
                        names: vec![entry.name.clone()],
                        entry,
                        is_named: false,
                    });
                }
            }
        }
    }
    Ok(targets)
}

/// glibc and uClibc have a mutex's kind behind its counts, with bits for inheritance and for a ceiling.
fn mutex_of(Binary { path, found }: &Binary) -> Concern {
    match found.arch() {
        _ if path.contains("musl") || !found.entries("__init_libc").is_empty() => {
            Concern::Lock { offset: 0, inherits: 8 }
        }
        Some(Arch::Arm) => Concern::Lock { offset: 12, inherits: 0x60 },
        _ => Concern::Lock { offset: 16, inherits: 0x60 },
    }
}
