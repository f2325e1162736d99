//! The events that a recording holds.

use std::ops::Range;

use stackwire_stream::call::Probe;

use super::{Context, Format};

/// A tracepoint's decoded fields, by name.
pub type Fields = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, Default)]
pub struct Event {
    /// In perf's spelling, such as `cpu-clock` or `sched:sched_switch`.
    pub name: String,
    pub unit: Unit,
    /// Samples a second, if the event was sampled by frequency.
    pub frequency: Option<u64>,
    /// Whether its samples were to carry user stacks of their own.
    pub has_stacks: bool,
    pub role: Role,
    /// A tracepoint's layout.
    pub format: Option<Format>,
    /// It is the rest of the event before it. In a finished profile, that one has its samples.
    pub continues: bool,
    /// The kernel's filter, if the kernel cannot be trusted to have applied it.
    pub filter: Option<String>,
    /// It was recorded for the whole system, but only the job's hits count.
    pub job_only: bool,
    /// With the role `CallProbe`, what a hit means.
    pub probe: Option<Probe>,
    /// For the probe on a timed function's entry, the ELF addresses of the code that is timed.
    pub timed_code: Vec<Range<u64>>,
    /// For a probe: in how many places its function is inlined, if that is known.
    pub inlined_copies: Option<u32>,
    /// If it comes from the cache model, the caches in words. Its samples then add up to an exact count.
    pub model: Option<String>,
}

/// What a sample's period counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Unit {
    Nanoseconds,
    #[default]
    Count,
    Bytes,
}

impl Unit {
    pub fn name(self) -> &'static str {
        match self {
            Self::Nanoseconds => "nanoseconds",
            Self::Count => "count",
            Self::Bytes => "bytes",
        }
    }

    /// As people read it.
    pub fn amount(self, number: u64) -> String {
        match self {
            Self::Nanoseconds => crate::units::duration(number),
            Self::Count => crate::units::count(number),
            Self::Bytes => crate::units::size(number),
        }
    }
}

/// What an event's samples are for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    Own,
    /// It takes its user stacks from helpers, which are the rest.
    Joined,
    SyscallEntry,
    SyscallExit,
    ScheduleCall,
    BlockedRead,
    /// Each sample says what a thread was doing, whether or not it ever ran.
    Census,
    /// These two are the ptrace sampler's time off the CPU.
    Runnable,
    Blocked,
    /// A probe in the function that the event is named after.
    CallProbe,
    /// What a patched function tells, and for `trace -g` the stack that comes before its entry.
    CallMarker,
    CallStack,
    /// Before version 3 of the format, such a function had these two. The second is a return probe.
    CallEntry,
    CallReturn,
    /// Each sample is an allocation, and its period the bytes that it stands for.
    Allocation,
    /// It has no samples. Views fill it with the allocations that are held at some moment.
    Held,
    /// A signal that kills its process, and one of the same kind that a handler takes.
    Crash,
    HandledFault,
    /// In a core file: another thread of the process that has crashed.
    Bystander,
    /// For `trace`: calls that change descriptors and were not asked for, and moves between CPUs.
    CallContext,
    /// For `trace` of single threads: any thread's calls that close descriptors.
    Closing,
    /// The calls in which the agent looks for xruns. It records none of them.
    SoundCall,
    /// One that a later release has stored. Its samples are skipped.
    Unknown,
}

impl Role {
    /// A finished profile has no samples of these.
    pub fn is_helper(self) -> bool {
        !matches!(self, Self::Own | Self::Joined | Self::Allocation | Self::Held)
    }
}

impl Event {
    /// Whether users know it as an event of its own.
    pub fn is_shown(&self) -> bool {
        !self.role.is_helper() && !self.continues
    }

    pub fn fields(&self, payload: &[u8]) -> Fields {
        self.format.as_ref().map(|format| format.decode(payload)).unwrap_or_default()
    }

    pub fn context(&self, payload: &[u8]) -> Option<Context> {
        const HARD_IRQ_OR_NMI: i64 = 0x08 | 0x40;
        const SOFT_IRQ: i64 = 0x10;
        Some(match self.format.as_ref()?.field("common_flags")?.number(payload)? {
            flags if flags & HARD_IRQ_OR_NMI != 0 => Context::Irq,
            flags if flags & SOFT_IRQ != 0 => Context::Softirq,
            _ => Context::Task,
        })
    }

    /// Whether it fires once whenever a thread leaves a CPU.
    pub fn is_switch(&self) -> bool {
        ["sched:sched_switch", "context-switches"].iter().any(|name| self.name.starts_with(name))
    }

    pub fn fires_in_switch(&self) -> bool {
        self.is_switch() || self.name.starts_with("sched:sched_stat_wait")
    }
}
