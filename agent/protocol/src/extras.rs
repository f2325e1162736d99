//! What only the larger agent can be asked.

use serde::{Deserialize, Serialize};
use stackwire_stream::call::Probe;

use crate::attr::Attr;
use crate::calls::Calls;
use crate::flight::Flight;
use crate::message::{Bytes, Count, EventPlan};
use crate::patches::Patches;
use crate::tracks::Tracks;

#[derive(Debug, Serialize, Deserialize)]
pub enum Extra {
    /// It comes once, before the job is started.
    Extend(Box<Extras>),
    /// Answered with the full path of the file that a command of this name would run.
    Locate { program: Bytes, cwd: Option<Bytes> },
    /// Puts the heap library where any user can load it, with a ring, until the agent ends.
    /// Answered with the ring's path. The library is in the same folder.
    Lend { library: Bytes, ring_bytes: u32 },
    /// Makes a FIFO that anyone may write to, until the job ends. One that exists stays as it is.
    MakeFifo { path: String },
    /// Answered with the length of the kernel's tick, in nanoseconds.
    Tick,
    /// Answered with the counters as they stand, or as they ended.
    ReadCounts,
    /// The capture goes on after `Goodbye`. Answered with the bytes that it makes in a second, or
    /// with 0 while that is being measured.
    Detach,
    /// Answered with the pid of the agent that fills this spool, or 0. With `end`, it ends it first.
    Owner { spool: String, end: bool },
    /// Answered with the [`Place`] where this folder is, or would be made.
    Inspect(String),
    /// Answered with each number in a folder of descriptors, a space, its link and a zero byte.
    Descriptors { pid: u32 },
    /// Answered with the kernel's reply to a question about sockets.
    SocketDiagnosis(Bytes),
    /// For an emulator's cache model: opens this on the held command and the only CPU, with a ring at that address.
    ShowSwitches { attr: Attr, address: u64 },
    /// Answered with the nanoseconds that a marker takes, with this as its event.
    TimeMarker(Box<EventPlan>),
}

#[derive(Debug, Deserialize)]
pub enum NoExtra {}

impl From<NoExtra> for Extra {
    fn from(none: NoExtra) -> Self {
        match none {}
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Extras {
    /// Sample by stopping threads, and open nothing. The plan's first event gives the period and the
    /// stack's size, and the samples are those of [`crate::message::TimeSpent`].
    pub ptrace: bool,
    pub flight: Option<Flight>,
    /// Its pointers are sorted by call.
    pub calls: Option<Calls>,
    pub launch: Launch,
    /// Nothing is recorded for so long.
    pub delay_ns: u64,
    /// Each process that has or takes one of these names joins the job.
    pub follow: Vec<Bytes>,
    /// The whole system is watched, but only the job's samples are kept.
    pub keeps_only_the_job: bool,
    /// The same for these events alone. They never keep the agent's own, whose handling would cause more.
    pub events_of_the_job: Vec<u16>,
    /// The user has asked for the whole system. A job can also watch all of it for a few processes' sake.
    pub is_of_everyone: bool,
    pub census: Option<Census>,
    /// Each is an event of a group, and the event that leads it.
    pub leaders: Vec<(u16, u16)>,
    pub tracks: Option<Tracks>,
    pub marks: Option<Marks>,
    /// The kernel's log, from the capture's start or else from the boot.
    pub log: bool,
    pub log_from_boot: bool,
    pub span_limits: Vec<SpanLimit>,
    /// Those that the agent must take out with care.
    pub uprobes: Option<Uprobes>,
    pub patches: Option<Patches>,
    pub heap: Option<Heap>,
    pub spool: Option<Spool>,
}

/// Reading each of the job's threads through `/proc`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Census {
    /// If there are any, it is of these in place of the job.
    pub pids: Vec<u32>,
    /// These threads are stopped for a moment, for their registers.
    pub may_stop: Vec<u32>,
    /// The event that readings pass for.
    pub event: u16,
    pub stack_size: u32,
}

/// How the command starts.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Launch {
    /// Each is `NAME=VALUE`.
    pub env: Vec<Bytes>,
    pub cwd: Option<Bytes>,
    pub user: Option<User>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct User {
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Marks {
    /// It has [`crate::message::MARKS_FIFO`].
    pub folder: String,
    pub ftrace: Option<Ftrace>,
}

/// The layout of what `trace_marker` puts in ftrace's buffer.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ftrace {
    pub id: u16,
    pub text_offset: u16,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Uprobes {
    pub events: Vec<u16>,
    /// A file and an offset in it, for one probe of each function.
    pub entries: Vec<(String, u64)>,
}

/// A span that lasts longer fires the flight recorder.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpanLimit {
    pub name: Bytes,
    pub ns: u64,
    pub function: Option<TimedFunction>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TimedFunction {
    /// The event of the first probe. Those of the others follow it.
    pub first_event: u16,
    pub probes: Vec<Probe>,
    /// Its number, if it has patches in place of probes.
    pub patched: Option<u16>,
    /// Where its return address lies while it calls others, from the entry's stack pointer.
    /// None if it calls nothing, so that no exception can leave it.
    pub return_slots: Option<Vec<i32>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Heap {
    /// The mean number of bytes between samples. At 1, every allocation is one.
    pub interval: u32,
    pub stack_size: u32,
    /// The event that allocations pass for.
    pub event: u16,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Spool {
    /// In RAM, where `collect` looks first.
    pub folder: String,
    /// Another one for the bulk, which is written to seldom.
    pub store: Option<String>,
    pub max_bytes: u64,
    /// The share of that which is kept for the command's output.
    pub output_bytes: u64,
    /// In sixteenths, the share that keeps the newest records whole.
    pub recent_share: u8,
    /// The events of which one sample can stand for several.
    pub thinned_events: Vec<u16>,
    /// All processes are sampled, although the job is only some of them.
    pub samples_others: bool,
    pub header: Bytes,
    /// The agent stays until the spool is collected, since logind would delete it with the session.
    pub holds_session: bool,
    /// A command that undoes what the host has prepared, if the capture is never detached.
    pub if_abandoned: Vec<String>,
}

/// The nearest folder that exists on the way to a path, and its file system.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Place {
    /// Without links.
    pub existing: String,
    /// The rest of the path.
    pub missing: String,
    pub is_writable: bool,
    pub is_in_ram: bool,
    /// It is 0 if there is no limit.
    pub size: u64,
    pub free: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Counts {
    pub elapsed_ns: u64,
    /// Each with its event, and the thread that it was opened on or 0.
    pub counts: Vec<(u16, u32, Count)>,
}
