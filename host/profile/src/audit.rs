//! What `--audit` watches in real-time threads. Recordings hold these as JSON.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Audit {
    /// Each says what could not be watched, and why.
    pub unwatched: Vec<String>,
}

/// Why a function is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Concern {
    Allocation,
    Release,
    /// The lock is sound if the word at `offset` in it has a bit of `inherits`.
    Lock {
        offset: u8,
        inherits: u32,
    },
    MayBlock,
    /// It may block if its descriptor is stdout or stderr. Others are as likely to wake a thread.
    Output,
}

/// The payload of a sample of [`crate::names::AUDITED_CALLS`], whose time is that of the call's end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AuditedCall {
    pub function: u16,
    pub duration_ns: u64,
}

impl Concern {
    /// `word` is what its entry has copied.
    pub fn applies(self, word: u64) -> bool {
        match self {
            Self::Lock { inherits, .. } => word as u32 & inherits == 0,
            Self::Output => matches!(word as u32, 1 | 2),
            // `free(NULL)` does nothing.
            Self::Release => word != 0,
            Self::Allocation | Self::MayBlock => true,
        }
    }
}

impl AuditedCall {
    pub fn to_bytes(self) -> Vec<u8> {
        postcard::to_allocvec(&(self.function, self.duration_ns)).unwrap_or_default()
    }

    pub fn from_bytes(bytes: &[u8]) -> Option<Self> {
        let (function, duration_ns) = postcard::from_bytes(bytes).ok()?;
        Some(Self { function, duration_ns })
    }
}
