//! Patches to a process's own copy of its code. The host plans them, and the agent puts them in.
//!
//! Each change replaces one instruction by a branch, in one store. So the code is right after every
//! one of them, and no thread has to stop. Addresses are those of the ELF file.

use serde::{Deserialize, Serialize};
use stackwire_stream::marker::Layout;

use crate::attr::EventPlan;
use serde_bytes::ByteBuf as Bytes;

/// In place of a function's number, for what serves the agent itself or several functions.
pub const NO_FUNCTION: u16 = u16::MAX;
/// So many bytes at the end of a page of code are the agent's: a footer, and room for ptrace's injector.
pub const TAIL: u64 = 24 + 32;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Patches {
    pub files: Vec<File>,
    /// The event of the markers, and how its records are laid out.
    pub event: u16,
    pub layout: Layout,
    /// The event of threads that wait for the agent. Without it, no file has such a patch.
    pub meetings: Option<EventPlan>,
    /// What one marker takes.
    pub cost_ns: u32,
    /// Each is a function, and one whose exits it needs.
    pub needs: Vec<(u16, u16)>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct File {
    pub path: String,
    /// It has none of the user's functions.
    pub is_optional: bool,
    pub is_loader: bool,
    pub has_exec_hook: bool,
    /// It is a loader that need be waited for only while a program starts.
    pub is_only_for_start: bool,
    /// The segment of code with any islands behind it, and what to take from an address in it to get its offset in the file.
    pub segment: (u32, u32),
    pub offset_below: u32,
    /// The code that the plan relies on, and its [`hash`].
    pub checked: Vec<(u32, u32)>,
    pub hash: u32,
    pub stubs: Bytes,
    /// The places in the stubs that refer to the file.
    pub links: Vec<Link>,
    /// In the order in which they are made.
    pub changes: Vec<Change>,
    /// What no thread may be in before islands are written there, each with the stage that evicts it.
    pub evicted: Vec<(u32, u32, Stage)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub form: Form,
    pub at: u32,
    pub to: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub stage: Stage,
    pub function: u16,
    /// A short branch leads to an island, and any other to an offset in the stubs.
    pub link: Link,
}

/// Thumb's 2-byte branch reaches only 2 KiB. So it leads to an *island*: a long branch, in the place of
/// instructions that have been *evicted* to a stub.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Stage {
    Eviction,
    Island,
    /// These evictions need islands themselves.
    LaterEviction,
    LaterIsland,
    /// It comes before any entry, so that no call begins that cannot be seen to end.
    Exit,
    Entry,
}

impl Stage {
    /// Around these, threads must be seen to have left some code.
    pub const ISLANDS: [u8; 2] = [Self::Island as u8, Self::LaterIsland as u8];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Form {
    /// The address itself, in 4 or in 8 bytes.
    Word,
    WideWord,
    ShortThumb,
    Thumb,
    Arm,
    Aarch64,
}

impl Form {
    pub fn size(self) -> usize {
        match self {
            Self::ShortThumb => 2,
            Self::WideWord => 8,
            _ => 4,
        }
    }

    /// How far a branch reaches each way, less a little.
    pub fn reach(self) -> u64 {
        match self {
            Self::ShortThumb => 2044,
            Self::Thumb => (16 << 20) - 8,
            Self::Arm => (32 << 20) - 8,
            _ => (128 << 20) - 8,
        }
    }

    /// The little-endian bytes that lead from `at` to `to`. None if that is out of reach.
    pub fn encode(self, at: u64, to: u64) -> Option<u64> {
        let distance = to.wrapping_sub(at) as u32;
        let bits = match self {
            Self::Word | Self::WideWord => return Some(to),
            Self::ShortThumb => 0xe000 | distance.wrapping_sub(4) >> 1 & 0x7ff,
            Self::Thumb => {
                let far = distance.wrapping_sub(4);
                let [sign, j1, j2] =
                    [far >> 24, !(far >> 23 ^ far >> 24), !(far >> 22 ^ far >> 24)];
                let first = 0xf000 | (sign & 1) << 10 | far >> 12 & 0x3ff;
                first | (0x9000 | (j1 & 1) << 13 | (j2 & 1) << 11 | far >> 1 & 0x7ff) << 16
            }
            Self::Arm => 0xea00_0000 | distance.wrapping_sub(8) >> 2 & 0x00ff_ffff,
            Self::Aarch64 => 0x1400_0000 | distance >> 2 & 0x03ff_ffff,
        };
        (at.abs_diff(to) <= self.reach()).then_some(bits.into())
    }
}

pub fn hash(so_far: u32, bytes: &[u8]) -> u32 {
    bytes.iter().fold(so_far, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}

/// For the host: why a process was not patched, from the agent's errno, and what to do.
pub fn refusal(errno: i32, file: &str) -> String {
    match errno {
        1 | 13 => "its memory may not be written. Add --sudo, or log in as root.".into(),
        5 => "this kernel lets nobody write to a process's code, as with CONFIG_PROC_MEM_NO_FORCE. Use --marks.".into(),
        8 => format!(
            "its code differs from the host's copy of {file}. It may have been changed by the program or by another \
             tool, or the copy that --symbols or --sysroot gave is of another build."
        ),
        16 => "a debugger or another tracer is attached to it. Detach that first.".into(),
        28 => "there is no free memory within a branch's reach of its code for so many probes. Probe fewer functions.".into(),
        11 => "the probes need more memory, and for 5 s none of its threads could safely be stopped to map that, as when all \
               sleep with a time limit. Try again when it is active, probe fewer functions, or start it as the command."
            .into(),
        33 => "it has a seccomp filter, or is setting one up, which could kill it for the probes' system calls. Use --marks.".into(),
        98 => format!("another recording probes {file} in it. End that one first."),
        110 => "one of its threads did not get a CPU for 5 s, so it could not be shown to be clear of the code to change.".into(),
        _ => format!("{}.", std::io::Error::from_raw_os_error(errno)),
    }
}
