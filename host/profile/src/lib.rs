//! What every view reads: a recording's samples in time order, with their stacks and names.
//!
//! Text in here comes from a board. It is valid UTF-8 and nothing more, so each view escapes it.

#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]

mod clock;
mod counted;
mod event;
#[cfg(any(test, feature = "examples"))]
pub mod examples;
mod forget;
pub mod glob;
mod health;
pub mod heap;
pub mod listing;
mod metadata;
pub mod names;
pub mod recording;
pub mod spans;
mod stacks;
pub mod syscalls;
pub mod text;
mod tracepoint;
mod track;
pub mod units;
mod warning;

pub use clock::{ClockOffset, WallClock};
pub use counted::{Counted, Series};
pub use event::{Event, Fields, Role, Unit};
pub use health::{Cost, Gap, Health, LossCause};
pub use metadata::{Machine, Metadata};
pub use stacks::{
    End, Frame, Location, LocationId, Module, ModuleId, StackId, Stacks, Symbol, Via,
};
pub use stackwire_stream::Arch;
pub use tracepoint::{Field, Format};
pub use track::{Meaning, Point, Track};
pub use warning::{Warning, WarningCode};

#[derive(Default)]
pub struct Profile {
    pub format_version: u32,
    pub metadata: Metadata,
    pub duration_ns: u64,
    /// In time order.
    pub samples: Vec<Sample>,
    /// The ptrace sampler's time off the CPU, each [`Role::Runnable`] or [`Role::Blocked`].
    /// None from any other.
    pub waits: Option<Vec<(Role, Sample)>>,
    pub threads: Vec<Thread>,
    pub stacks: Stacks,
    /// The tracepoint data of all samples, back to back.
    pub payloads: Vec<u8>,
    /// The flight recorder's triggers.
    pub marks: Vec<Mark>,
    pub tracks: Vec<Track>,
    pub spans: spans::Spans,
    pub heap: heap::Heap,
    /// By tid, in time order.
    pub arguments: std::collections::BTreeMap<u32, Vec<Argument>>,
    pub job: Job,
    pub clock: WallClock,
    pub health: Health,
}

/// The processes and threads that the user chose, or the command. Others may have been recorded too.
#[derive(Default)]
pub struct Job {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
}

impl Job {
    pub fn add(&mut self, pids: Vec<u32>, tids: Vec<u32>) {
        for (known, new) in [(&mut self.pids, pids), (&mut self.tids, tids)] {
            known.retain(|id| !new.contains(id));
            known.extend(new);
        }
    }

    pub fn includes(&self, thread: &Thread) -> bool {
        self.pids.contains(&thread.pid) || self.tids.contains(&thread.tid)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    /// Monotonic time since the start of the recording.
    pub offset_ns: u64,
    /// How much of the event this sample stands for, in the event's unit.
    pub period: u64,
    /// An index into [`Profile::threads`].
    pub thread: u32,
    /// An index into [`Metadata::events`].
    pub event: u16,
    pub cpu: u16,
    pub kernel_stack: StackId,
    pub user_stack: StackId,
    pub end: End,
    pub stack_source: StackSource,
    pub context: Option<Context>,
    pub payload_start: u32,
    pub payload_len: u16,
}

/// A thread under one name. A renamed thread has an entry for each name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
}

/// A moment worth showing on a timeline, such as a trigger.
#[derive(Clone, Debug)]
pub struct Mark {
    pub offset_ns: u64,
    pub text: String,
}

/// The first argument of the system call in which a thread left its CPU. For a futex, its address.
#[derive(Clone, Debug)]
pub struct Argument {
    pub offset_ns: u64,
    pub value: u64,
    /// The binary whose data it may point into, and where.
    pub place: Option<(std::sync::Arc<Module>, u64)>,
}

/// Where a sample's user stack came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
}

impl StackSource {
    pub fn name(self) -> &'static str {
        match self {
            Self::Sampled => "sampled",
            Self::SyscallEntry => "syscall-entry",
            Self::Kprobe => "kprobe",
            Self::Proc => "proc",
            Self::Snapshot => "snapshot",
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

impl Profile {
    pub fn thread(&self, sample: &Sample) -> &Thread {
        &self.threads[sample.thread as usize]
    }

    pub fn event(&self, sample: &Sample) -> &Event {
        &self.metadata.events[usize::from(sample.event)]
    }

    pub fn payload(&self, sample: &Sample) -> &[u8] {
        &self.payloads[sample.payload_start as usize..][..usize::from(sample.payload_len)]
    }

    pub fn fields(&self, sample: &Sample) -> Fields {
        self.event(sample).fields(self.payload(sample))
    }

    /// A sample's frames, leaf first: the kernel's, then the user's.
    pub fn frames(&self, sample: &Sample) -> impl Iterator<Item = Frame<'_>> {
        self.stacks.frames(sample.kernel_stack).chain(self.stacks.frames(sample.user_stack))
    }

    /// Samples taken in a live user process, of events that carry stacks.
    pub fn user_stacks(&self) -> u64 {
        self.samples.iter().filter(|sample| sample.end.has_user_stack()).count() as u64
    }

    pub fn complete_stacks(&self) -> u64 {
        self.samples.iter().filter(|sample| sample.end == End::Complete).count() as u64
    }
}
