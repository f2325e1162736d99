//! What the host asks and what the agent says. Requests are answered one by one, in order.

use serde::{Deserialize, Serialize};
pub use serde_bytes::ByteBuf as Bytes;

use stackwire_stream::codec::Chunk;

use crate::attr::Attr;
pub use crate::attr::EventPlan;
use crate::extras::{Counts, Extra, Place};
use crate::packed::Packet;

/// At the start of a path, the kernel's tracing folder, which the agent mounts if it has to.
pub const TRACING: &str = "@tracing";
/// In the marks' folder: a FIFO that takes marks as lines, and shows that a recording listens.
pub const MARKS_FIFO: &str = "stackwire-marks";

/// The small agent has [`crate::extras::NoExtra`] for `E`, and so no code to read the others.
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<E = Extra> {
    /// With a limit, both ends send heartbeats and the agent exits after that much silence.
    Hello {
        silence_limit_s: Option<u32>,
    },
    /// Not answered.
    Heartbeat,
    /// Answered with fewer than `len` bytes only at the end of the file.
    Read {
        source: Source,
        offset: u64,
        len: u32,
        packed: bool,
    },
    /// Answered with the names, each followed by a zero byte.
    ListFolder {
        path: String,
    },
    /// Answered with [`stackwire_stream::elf::content_hash`] of a mapped file.
    HashFile {
        file: u32,
    },
    /// Answered with lines of `/proc/kallsyms`, packed: those with these names, and those of the
    /// symbols around some addresses. `steps` leads from 0 through the addresses, in rising order.
    KernelSymbols {
        steps: Vec<u64>,
        names: Vec<String>,
    },
    /// Appends to a file in a fresh folder, where the command will start.
    Push {
        name: String,
        bytes: Bytes,
    },
    /// Writes `value` to a kernel setting, and `undo` when the agent ends, however it ends.
    Set {
        path: String,
        value: String,
        undo: String,
        sharing: Sharing,
    },
    /// Answered with the Unix time in nanoseconds.
    WallClock,
    /// Answered with the processes that have this name.
    FindProcesses {
        name: String,
    },
    /// Tries an event on the agent itself.
    Probe {
        attr: Attr,
        activity: Activity,
    },
    /// Forks the command and holds it before `exec`. Answered with its pid.
    Spawn {
        argv: Vec<Bytes>,
    },
    /// Opens the events and starts the capture. Answered with the size of each CPU's ring.
    Capture(Job, Box<Plan>),
    /// Opens events that only count. [`Notice::Ended`] brings their values.
    /// With `reads_often`, the agent reads them before a 32-bit counter can wrap.
    Count {
        job: Job,
        events: Vec<EventPlan>,
        reads_often: bool,
    },
    /// Lets the held command go. Fails if `exec` does.
    Release,
    /// For the command's stdin; empty closes it. Answered with how much of it fitted.
    Input(Bytes),
    /// The host cannot pass on one of the command's outputs, so further writes to it are to fail.
    CloseOutput {
        stderr: bool,
    },
    /// Ends the job early.
    Stop,
    /// Not answered: the agent cleans up and exits.
    Goodbye,
    Extra(E),
}

/// Several agents can need one setting. The last of them to end undoes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Sharing {
    Alone,
    Shared,
    /// The same, but nothing is done unless another agent holds the setting.
    IfHeld,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Source {
    Path(String),
    /// A file that the agent has seen mapped, even if it has been deleted since.
    Mapped(u32),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Activity {
    /// Only opens the event.
    None,
    /// The same, on this CPU.
    OpenOn(u32),
    /// Keeps each CPU busy until it gives a sample, or for long enough that it should have.
    Spin,
    /// Sleeps for a moment.
    Sleep,
}

/// Whom to watch, and for how long.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Job {
    pub whole_system: bool,
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
    pub cpus: Vec<u32>,
    pub duration_ns: Option<u64>,
    pub signals: Option<Signals>,
    /// The pids were found by a name or a user, so it is no error if some have exited since.
    pub may_lack_some: bool,
}

/// The tracepoint `signal:signal_generate`, which tells how the processes that we attach to die.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Signals {
    pub event: EventPlan,
    /// Where its records have the signal and the receiver.
    pub offsets: [u16; 2],
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Process {
    pub pid: u32,
    pub name: Bytes,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Plan {
    /// A sample's event is its index here.
    pub events: Vec<EventPlan>,
    /// An event that never samples. It owns the rings, and reports mappings, forks and exits.
    pub tracker: Attr,
    /// Mappings are tracked on all of them, whichever are sampled. Some may be offline for now.
    pub present_cpus: Vec<u32>,
    /// For each CPU. The agent takes less if the kernel refuses that much.
    pub ring_bytes: u32,
    /// If not 0, events that are no tracepoints get a ring of this size to themselves.
    pub timed_ring_bytes: u32,
    /// How much may wait for the link before samples are shed.
    pub queue_bytes: u32,
    /// How much the last stack dumps of all threads may take.
    pub history_bytes: u32,
    /// How much copies of files that may not outlast the job may take.
    pub copy_bytes: u32,
    /// If not 0, so much of the stream stays on the board until the job ends, and nothing is said.
    pub hold_bytes: u32,
    /// With less memory than this available on the board, the agent gives its own back.
    pub reserve_bytes: u32,
    pub flush_ms: u16,
    /// How long chunks may wait for more, so that the link is woken less often.
    pub batch_ms: u16,
    /// Send in small writes, which cost more in all, but delay no thread for long.
    pub gentle: bool,
    /// Whether chunks are worth compressing.
    pub squeezes: bool,
    /// Send packets, and not chunks.
    pub packed: bool,
    /// Only packets can be lean.
    pub lean: bool,
    pub nice: i8,
    /// The other process that carries the stream, such as the SSH server.
    pub carrier: Option<u32>,
    pub cpu: Option<u32>,
    pub blocked_reads: Option<BlockedReads>,
    pub takes_snapshots: bool,
    /// The event for a signal that kills, and then the one for such a signal that a handler takes. They
    /// are the last that are opened. Their samples are never shed, and never lean.
    pub crash_events: std::ops::Range<u16>,
}

/// The events of the ptrace sampler, in order. Each sample stands for so much of a thread's time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeSpent {
    Running,
    Runnable,
    Blocked,
}

/// Has the agent read a thread's stack through `/proc` soon after the thread blocks.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BlockedReads {
    /// The events that tell of a thread leaving its CPU.
    pub after_events: Vec<u16>,
    /// The event that the reads pass for.
    pub event: u16,
    pub stack_size: u32,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum ToHost {
    Reply(Result<Answer, Failure>),
    Notice(Notice),
    Heartbeat,
}

/// What the agent says without being asked.
#[derive(Debug, Serialize, Deserialize)]
pub enum Notice {
    Chunk(Chunk),
    Packet(Packet),
    /// The stream is held no longer: it has filled its room, or else the board's memory is short.
    HoldEnded {
        after_ns: u64,
        is_full: bool,
    },
    /// Memory is short, so the capture has ended. The job goes on.
    GaveWay {
        after_ns: u64,
    },
    Output {
        stderr: bool,
        bytes: Bytes,
    },
    /// The command has exited, and has left these running. The job goes on with them.
    InBackground(Vec<Process>),
    /// We have ended these.
    Killed(Vec<Process>),
    /// It follows the job's last chunk and last output.
    Ended(Outcome),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Done,
    Number(u64),
    Bytes(Bytes),
    Hello(System),
    Processes(Vec<u32>),
    Probed(Probed),
    Counts(Counts),
    Place(Place),
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct System {
    pub machine: String,
    pub release: String,
    pub hostname: String,
    pub uid: u32,
    pub agent_pid: u32,
    pub has_extras: bool,
    /// What a run that was killed had left running, and we have ended.
    pub killed: Vec<Process>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Probed {
    pub count: u64,
    /// Every CPU that was tried gave a sample.
    pub sampled: bool,
    /// A sample had ip 0 in user mode: the kernel never filled in its registers.
    pub blank_registers: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    pub ending: Ending,
    pub elapsed_ns: u64,
    /// The command's own time, with that of the children it waited for.
    pub user_ns: u64,
    pub system_ns: u64,
    pub page_faults: u64,
    pub switches: u64,
    /// The CPU time that the agent and [`Plan::carrier`] took while the job ran.
    pub agent_ns: u64,
    pub carrier_ns: u64,
    /// The board was asleep for so long besides.
    pub suspended_ns: u64,
    /// The longest time between two reads of the counters.
    pub unread_ns: u64,
    /// By event. Those at the end may be missing, if they were never opened.
    pub counts: Vec<Count>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Ending {
    Exited(u8),
    Signalled(u8),
    ProcessesGone,
    /// A process that we attached to has died of a signal. Either number is 0 if it is not known.
    Died {
        pid: u32,
        signal: u8,
    },
    #[default]
    TimeUp,
    Stopped,
    /// The command ended well, but the host could not write its output.
    OutputLost,
}

/// Summed over threads and CPUs.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Count {
    pub value: u64,
    pub enabled_ns: u64,
    pub running_ns: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Failure {
    /// Linux's number for it.
    pub errno: i32,
    pub text: String,
    pub step: Step,
}

/// The part of a request that failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Step {
    Other,
    Event(u16),
    Filter(u16),
    Tracker,
    Ring,
    Attach(u32),
    Heap(u32),
    Patch(u32),
}

impl std::fmt::Display for Failure {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str(&self.text)
    }
}

impl std::error::Error for Failure {}
