//! The tracepoints and programs that several stages know by name.

/// What the agent calls its threads.
pub const AGENT: &str = "stackwire-agent";

/// The recording that a command takes if it is given none.
pub const DEFAULT_FILE: &str = "stackwire.rec";

/// The last part of a path of the board's or of a build's.
pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Whether a file's name is the agent's: the one that is installed, or an upload that is named by its checksum.
pub fn is_agent(file: &str) -> bool {
    let is_checksum = |text: &str| text.len() == 8 && text.bytes().all(|it| it.is_ascii_hexdigit());
    file == AGENT || file.strip_prefix("agent-").is_some_and(is_checksum)
}

pub const SWITCH: &str = "sched:sched_switch";
/// The first fires in the waker. Before Linux 4.3 there is only the second, which may not.
pub const WAKEUPS: [&str; 2] = ["sched:sched_waking", "sched:sched_wakeup"];
pub const BIRTH: &str = "sched:sched_wakeup_new";
pub const MIGRATION: &str = "sched:sched_migrate_task";
/// All that `--sched` chooses among.
pub const SCHED: [&str; 5] = [SWITCH, WAKEUPS[0], WAKEUPS[1], BIRTH, MIGRATION];

/// What `--irq` adds.
pub const IRQ: [&str; 8] = [
    "irq:irq_handler_entry",
    "irq:irq_handler_exit",
    "irq:softirq_raise",
    "irq:softirq_entry",
    "irq:softirq_exit",
    "timer:hrtimer_start",
    "timer:hrtimer_expire_entry",
    "timer:hrtimer_expire_exit",
];

pub const EXEC: &str = "sched:sched_process_exec";
pub const SYSCALL_ENTRY: &str = "raw_syscalls:sys_enter";
pub const SYSCALL_EXIT: &str = "raw_syscalls:sys_exit";
/// The event whose samples are the calls that `trace --calls` shows.
pub const FUNCTION_CALLS: &str = "function-calls";
/// The same for the calls that `--audit` objects to.
pub const AUDITED_CALLS: &str = "audited-calls";
/// What `--audit` adds: a page fault's start, and its two kinds of end.
pub const FAULTS: [&str; 3] = ["page-faults", "minor-faults", "major-faults"];
