//! Guests are booted on first use, lent to one test at a time, and die with this process.

use super::{Build, Clock, Guest, Spec, Workload, workloads};
use std::ops::Deref;
use std::sync::{Mutex, MutexGuard, PoisonError, TryLockError};

type Slot = Mutex<Option<Guest>>;

static SLOTS: Mutex<Vec<(Spec, &'static Slot)>> = Mutex::new(Vec::new());

/// A guest that no other test uses until this is dropped.
pub struct Lease {
    slot: MutexGuard<'static, Option<Guest>>,
    stop_afterwards: bool,
}

/// A shared guest for `spec`. Leave it as you found it, and hold only one at a time.
pub fn guest(spec: Spec) -> Lease {
    let (is_first, mut slot) = free_slot(&spec);
    if slot.is_none() {
        let boot = if is_first { Guest::reuse_or_boot } else { Guest::boot };
        *slot = Some(boot(&spec).expect("the guest boots"));
    }
    Lease {
        slot,
        // Such a guest spins while it is idle.
        stop_afterwards: spec.clock == Clock::InstructionsWithoutSleep,
    }
}

/// Another guest boots sooner than most tests end, so no test waits for one that is in use.
fn free_slot(spec: &Spec) -> (bool, MutexGuard<'static, Option<Guest>>) {
    let mut slots = SLOTS.lock().unwrap_or_else(PoisonError::into_inner);
    let mut is_first = true;
    for (_, slot) in slots.iter().filter(|(known, _)| known == spec) {
        match slot.try_lock() {
            Ok(free) => return (is_first, free),
            Err(TryLockError::Poisoned(free)) => return (is_first, free.into_inner()),
            Err(TryLockError::WouldBlock) => is_first = false,
        }
    }
    let slot: &'static Slot = Box::leak(Box::default());
    slots.push((spec.clone(), slot));
    (is_first, slot.lock().unwrap())
}

/// A fresh guest that is stopped afterwards, for a test that would spoil a shared one.
pub fn private_guest(spec: Spec) -> Lease {
    let guest = Guest::boot(&spec).expect("the guest boots");
    let slot: &'static Slot = Box::leak(Box::new(Mutex::new(Some(guest))));
    Lease { slot: slot.lock().unwrap(), stop_afterwards: true }
}

impl Lease {
    /// Runs a shell script as root and returns its output. It must succeed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        self.sh(script).unwrap_or_else(|error| panic!("{error:#}"))
    }

    /// Builds a workload for this guest and copies it there. Returns its path on the guest.
    pub fn install(&self, workload: &Workload) -> String {
        let built = workload.build(self.arch).expect("the workload compiles");
        self.push(&built).expect("the workload can be copied")
    }

    /// Runs `script` now, and `undo` when the result is dropped, even if the test fails.
    #[must_use]
    pub fn change(&self, script: &str, undo: &str) -> impl Drop + use<'_> {
        let undo = Undo(self, undo.to_owned());
        self.run(script);
        undo
    }

    /// Loads a module from `tests/workloads` into the lab's patched kernel, until the result is dropped.
    #[must_use]
    pub fn load_module(&self, name: &str, parameters: &str) -> impl Drop + use<'_> {
        let built = Build::Patched.module(&workloads().join(format!("{name}.c"))).unwrap();
        let load = format!("insmod {} {parameters}", self.push(&built).unwrap());
        self.change(&load, &format!("rmmod {}", name.replace('-', "_")))
    }

    /// Has the kernel refuse some of `clockid`, `mmap2`, `dummy` and `stack_dumps`, as an old one does.
    #[must_use]
    pub fn lacking(&self, features: &[&str]) -> impl Drop + use<'_> {
        let parameters: String = features.iter().map(|name| format!("no_{name}=1 ")).collect();
        self.load_module("old-perf", &parameters)
    }

    /// While its core is busy, a guest on guest time does not see the host's delays.
    #[must_use]
    pub fn kept_busy(&self) -> impl Drop + use<'_> {
        let spin = "sh -c 'while :; do :; done' >/dev/null 2>&1 & renice 19 $!; echo $! >/tmp/busy";
        self.change(spin, "kill $(cat /tmp/busy); rm /tmp/busy")
    }

    /// The command lines of the guest's user processes.
    pub fn processes(&self) -> Vec<String> {
        let all = self.run("ps -o args");
        let lines = all.lines().skip(1).filter(|line| !line.starts_with('['));
        lines.map(str::to_owned).collect()
    }
}

struct Undo<'a>(&'a Guest, String);

impl Drop for Undo<'_> {
    fn drop(&mut self) {
        let result = self.0.sh(&self.1);
        if !std::thread::panicking() {
            result.expect("the change can be undone");
        }
    }
}

impl Deref for Lease {
    type Target = Guest;

    fn deref(&self) -> &Guest {
        self.slot.as_ref().expect("a lease has a guest")
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let failed = std::thread::panicking();
        if failed {
            let log = self.console_log();
            let end: Vec<_> = log.lines().rev().take(8).collect();
            eprintln!("The end of the guest's console:");
            end.iter().rev().for_each(|line| eprintln!("  {line:.200?}"));
        }
        // A failed test may have left anything behind, so the next one gets a fresh guest.
        if failed || self.stop_afterwards {
            *self.slot = None;
        }
    }
}
