//! The kernel's refusals, put into words with their fix.

use stackwire_protocol::message::{Failure, Step};

use super::facts::Basics;
use super::spec::Spec;

/// Linux's numbers, which are not those of every host.
pub mod errno {
    pub const EPERM: i32 = 1;
    pub const ENOENT: i32 = 2;
    pub const ENOEXEC: i32 = 8;
    pub const ENOMEM: i32 = 12;
    pub const EACCES: i32 = 13;
    pub const EBUSY: i32 = 16;
    pub const ENODEV: i32 = 19;
    pub const EINVAL: i32 = 22;
    pub const EMFILE: i32 = 24;
    pub const ENOSPC: i32 = 28;
    pub const EDOM: i32 = 33;
    pub const ENOSYS: i32 = 38;
    pub const EOPNOTSUPP: i32 = 95;
    pub const EADDRINUSE: i32 = 98;
}

use errno::*;

/// `level` is the highest `perf_event_paranoid` that allows `what`.
pub fn privilege(board: &Basics, what: &str, level: i64) -> String {
    match board.perf_event_paranoid {
        Some(now) if now > level && !board.is_root => format!(
            "this user may not {what}, because kernel.perf_event_paranoid is {now}.\n\
             Add --sudo, log in as root, or have root run `sysctl kernel.perf_event_paranoid={level}`."
        ),
        _ if board.is_root => format!(
            "even root may not {what} here. A container needs CAP_PERFMON or CAP_SYS_ADMIN, and a seccomp or \
             SELinux policy must allow perf_event_open."
        ),
        _ => format!("this user may not {what}. Add --sudo, or log in as root."),
    }
}

/// Not even the simplest event opens.
pub fn of_perf(board: &Basics, failure: &Failure) -> String {
    match failure.errno {
        EPERM | EACCES => privilege(board, "profile anything", 1),
        ENOSYS => "the board's kernel was built without perf events. Rebuild it with CONFIG_PERF_EVENTS=y.".into(),
        _ => format!("the board's kernel opens no perf event ({failure}). It needs CONFIG_PERF_EVENTS=y."),
    }
}

pub fn ptrace_command(board: &Basics) -> String {
    format!("stackwire record {} --sampler ptrace -- COMMAND", board.target)
}

/// The way to whole stacks where perf events give none, and its price.
pub fn try_ptrace(command: &str) -> String {
    format!(
        "For whole stacks as the board is, run\n  {command}\n\
         That pauses a thread for each sample, costs a few percent of a CPU, and sees user mode only."
    )
}

pub fn of_event(board: &Basics, name: &str, failure: &Failure) -> String {
    let target = &board.target;
    match failure.errno {
        EPERM | EACCES => privilege(
            board,
            &format!("open `{name}`"),
            if name.contains(':') && !name.ends_with(":k") { -1 } else { 1 },
        ),
        ENOENT | ENODEV => format!(
            "this board cannot count `{name}`: its PMU lacks the event, or has no driver. `stackwire list {target}` shows what it has."
        ),
        EOPNOTSUPP => format!(
            "this board's PMU refuses `{name}`: it has no interrupt to sample with, or cannot tell user from kernel mode. See {}.",
            board.doctor()
        ),
        _ => format!("the kernel refuses `{name}`: {failure}"),
    }
}

/// How a PMU refuses to leave out a mode. The second is its answer since Linux 5.1.
pub fn is_of_modes(failure: &Failure) -> bool {
    matches!(failure.errno, EOPNOTSUPP | EINVAL)
}

/// Why the agent could not change a setting, and the fix.
pub fn of_setting(failure: &Failure, as_root: &str) -> String {
    match failure.errno {
        ENOSPC => "the agent's folder is full, so it cannot note how to undo that. Free some room \
                   in it (usually /tmp), or name another with --agent-dir."
            .into(),
        EPERM | EACCES => format!("that takes root. Add --sudo{as_root}."),
        _ => format!("{failure}."),
    }
}

/// As [`of_event`], for an event that was only to count. It stands beside the event's name.
pub fn of_counter(board: &Basics, spec: &Spec, failure: &Failure) -> String {
    match failure.errno {
        ENOENT | ENODEV => {
            "the PMU lacks this event, or the kernel has no driver for the PMU.".into()
        }
        _ if is_of_modes(failure) && spec.uses_pmu() && spec.excluded_modes() != 0 => {
            "this PMU cannot tell user from kernel mode. Count both, as root.".into()
        }
        _ => of_event(board, &spec.name, failure),
    }
}

/// `names` are those of the events, in the order in which they were given to the agent.
pub fn of_start(board: &Basics, names: &[&str], whole_system: bool, failure: &Failure) -> String {
    let name = |index: u16| names.get(usize::from(index)).copied().unwrap_or("an event");
    match (failure.step, failure.errno) {
        (Step::Attach(id), _) => {
            format!("there is no process or thread {id} on {}", board.target)
        }
        (_, EMFILE) => {
            "the agent ran out of file descriptors: it needs one for each thread, event and CPU.\n\
                        Raise `ulimit -Hn` on the board, add --sudo, or use -a, which needs few."
                .into()
        }
        (Step::Ring, EPERM | ENOMEM) => "the agent cannot lock memory for its rings.\n\
             End other profilers, add --sudo, or raise the sysctl kernel.perf_event_mlock_kb."
            .into(),
        (Step::Filter(index), _) => format!(
            "the kernel refuses the --filter for `{}`. Check its field names and quoting.",
            name(index)
        ),
        (Step::Tracker | Step::Event(_), EPERM | EACCES) if whole_system => {
            privilege(board, "watch the whole system", 0)
        }
        (Step::Tracker, EPERM | EACCES) => privilege(board, "watch another user's process", 2),
        (Step::Event(index), EINVAL) if index > 0 => format!(
            "{}\nIf it is in a group, the PMU may have too few counters for all of that at once.",
            of_event(board, name(index), failure)
        ),
        (Step::Event(index), _) => of_event(board, name(index), failure),
        _ => format!("cannot start on {}: {failure}", board.target),
    }
}

pub fn of_exec(board: &Basics, program: &str, failure: &Failure, file_exists: bool) -> String {
    let why = match failure.errno {
        ENOENT if file_exists => {
            "it is there, but the loader or interpreter that it names is not. \
                                  It was built for another C library or architecture."
                .into()
        }
        ENOENT => {
            "there is no such command. Give its full path, or copy it over with --push FILE.".into()
        }
        ENOEXEC => format!(
            "it is not a program for {}. Build it for the board, or start a script with #!/bin/sh.",
            board.arch
        ),
        EACCES => {
            "permission denied. It must be executable, on a file system without noexec.".into()
        }
        _ => failure.to_string(),
    };
    format!("cannot run `{program}` on {}: {why}", board.target)
}
