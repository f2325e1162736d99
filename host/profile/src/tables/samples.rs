//! Samples: each is one hit of an event, with its stacks.

use serde::{Deserialize, Serialize};

use crate::{End, StackId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Sample {
    /// Monotonic time since the start of the recording.
    pub offset_ns: u64,
    /// How much of the event this sample stands for, in the event's unit.
    pub period: u64,
    /// It is 1, unless it is the [sum](crate::Detail::Sums) of so many like samples.
    pub count: u32,
    /// An index into the profile's threads.
    pub thread: u32,
    /// An index into the metadata's events.
    pub event: u16,
    pub cpu: u16,
    pub kernel_stack: StackId,
    pub user_stack: StackId,
    pub end: End,
    pub stack_source: StackSource,
    pub context: Option<Context>,
    pub payload_start: usize,
    pub payload_len: u16,
}

/// Where a sample's user stack came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum StackSource {
    Sampled,
    /// The entry of the system call that the thread was in.
    SyscallEntry,
    /// A probe on `schedule`.
    Kprobe,
    /// Read through `/proc` while the thread was blocked.
    Proc,
    /// Sampled as far as the dump went, and from there on as snapshots of the stack agree.
    Snapshot,
    /// A CPU sample from just before, for a preemption that has no stack of its own.
    NearbySample,
    /// Where a run ended, for one that has no CPU sample.
    SwitchOut,
}

impl StackSource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sampled => "sampled",
            Self::SyscallEntry => "syscall-entry",
            Self::Kprobe => "kprobe",
            Self::Proc => "proc",
            Self::Snapshot => "snapshot",
            Self::NearbySample => "nearby-sample",
            Self::SwitchOut => "switch-out",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Context {
    Task,
    Softirq,
    Irq,
}

impl Context {
    pub fn name(self) -> &'static str {
        match self {
            Self::Task => "task",
            Self::Softirq => "softirq",
            Self::Irq => "irq",
        }
    }
}

impl Sample {
    /// The kind of interrupt that it was taken in, if any.
    pub fn interrupt(&self) -> Option<Context> {
        self.context.filter(|&context| context != Context::Task)
    }
}
