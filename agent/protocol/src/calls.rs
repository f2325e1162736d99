//! What the agent adds to the entry of a system call: the task's width, and what arguments point at.
//!
//! It follows the kernel's own fields in the sample's payload: a byte that is 1 for a 32-bit task
//! on a 64-bit kernel, then for each argument that could be read its number, a 16-bit length and
//! the bytes. Recordings hold this.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Calls {
    /// The events that are `raw_syscalls:sys_enter`.
    pub entries: Vec<u16>,
    /// Where the call's number lies in their records. Its six arguments follow it.
    pub number_at: u16,
    pub pointers: Vec<Pointer>,
    /// Otherwise a stack dump only serves to follow pointers, and is not sent.
    pub keep_stacks: bool,
    /// These events are dropped for the processes that carry the link.
    pub events: Vec<u16>,
    pub link_pids: Vec<u32>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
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
}

/// The arguments that were read, from the bytes after the width.
pub fn pointees(mut bytes: &[u8]) -> impl Iterator<Item = (u8, &[u8])> {
    std::iter::from_fn(move || {
        let (&[argument, low, high], rest) = bytes.split_first_chunk()?;
        let data;
        (data, bytes) = rest.split_at_checked(u16::from_le_bytes([low, high]).into())?;
        Some((argument, data))
    })
}
