//! What `trace` knows besides the calls that it shows, and needs in order to name their files.

use crate::spans::SpanEnd;
use crate::syscalls::Entry;

#[derive(Default)]
pub struct Clues {
    /// How many came before the first row. A live view drops those that it has seen.
    pub forgotten: usize,
    pub rows: Vec<Clue>,
}

pub struct Clue {
    pub offset_ns: u64,
    pub pid: u32,
    pub tid: u32,
    pub kind: ClueKind,
}

pub enum ClueKind {
    /// A call that was not asked for, but may change descriptors.
    Entered(Entry),
    Returned(i64),
    /// A call that closes descriptors, by a thread that need not be traced. Its exit is not seen.
    Closing(Entry),
    /// The thread has begun to run on another CPU.
    Migrated,
    /// The thread has started this process.
    Forked(u32),
    Execed,
    ThreadEnded,
    ProcessEnded,
    /// The function's call of that number is over: with its length and its way of ending, if those were seen.
    FunctionEnded {
        number: u32,
        end: Option<(u64, SpanEnd)>,
        result: Option<[u64; 2]>,
    },
    /// A descriptor was this file at some moment since `since_ns`.
    Descriptor {
        since_ns: u64,
        number: i32,
        path: String,
    },
    /// What the agent has read at the pointers of the call that began at `entry_ns`.
    Pointees {
        entry_ns: u64,
        took_ns: u64,
        /// The thread had not gone on with its own code on the CPU where it made the call.
        stood_still: bool,
        bytes: Vec<u8>,
    },
}
