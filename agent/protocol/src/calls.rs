//! Which arguments of system calls the agent reads. [`stackwire_stream::pointees`] gives the result.

use serde::{Deserialize, Serialize};

use crate::attr::EventPlan;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calls {
    /// So many of the first events tell of a call's entry.
    pub entry_count: u16,
    /// Where the call's number lies in their records. Its six arguments follow it.
    pub number_at: u16,
    pub pointers: Vec<Pointer>,
    /// Otherwise a stack dump only serves to follow pointers, and is not sent.
    pub keep_stacks: bool,
    /// So many of the first events are dropped for the processes that carry the link.
    pub event_count: u16,
    pub link_pids: Vec<u32>,
    /// If not empty, what the agent attends to at once: entries, then exits, and in any order
    /// `exec`s and context switches. Each sample ends in its three last registers.
    pub watched: Vec<EventPlan>,
    /// What to read at those exits.
    pub results: Vec<Pointer>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pointer {
    /// The number is that of a 32-bit task on a 64-bit kernel.
    pub narrow: bool,
    pub call: u16,
    pub argument: u8,
    pub target: Target,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Text,
    /// The next argument is its length.
    Address,
    /// A `msghdr`, which starts with a pointer to an address, and its length.
    Message,
    Bytes(u8),
    /// The call's result is a descriptor, whose file is wanted.
    Descriptor,
    /// The working folder is wanted.
    Folder,
}
