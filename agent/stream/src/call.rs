//! The probes on a timed function, and how to read their hits.
//!
//! The host pairs hits to make spans, and the agent does to fire the flight recorder.

use serde::{Deserialize, Serialize};

use crate::record::Sample;

/// What a probed instruction does to the call that runs it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// The call goes on. After `Loop`, this shows that the branch was not taken.
    #[default]
    Onward,
    /// It may branch back to the entry, whose next hit is then no new call.
    Loop,
    /// A tail call to code that has no probes.
    Jump,
    Return,
    /// Go starts to unwind the goroutine, which may end any of its calls.
    Panic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Probe {
    /// The same number for all probes of one function.
    pub function: u16,
    /// A call begins here, before `step` happens.
    pub is_entry: bool,
    pub step: Step,
    /// It is in a function that the timed one jumps to, and that others may call.
    pub is_shared: bool,
    pub is_go: bool,
    /// What to add to the payload's `base` to get the stack pointer as it was at the entry.
    pub above: i32,
    /// Where the payload's words start, and the bytes in each.
    pub offset: u8,
    pub word_size: u8,
}

/// What tells a call from all others that are open. It names no thread, since a coroutine may resume on another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Frame {
    pub pid: u32,
    /// The address of Go's record of it, or 0.
    pub goroutine: u64,
    /// The stack pointer at the entry. Go moves stacks, so there it counts from the stack's top, and wraps.
    pub position: u64,
    pub function: u16,
}

#[derive(Clone, Copy, Debug)]
pub struct Hit {
    pub frame: Frame,
    pub pc: u64,
    pub sp: u64,
    pub entry_sp: u64,
    pub returns_to: u64,
}

pub(crate) fn words(payload: &[u8], offset: u8, size: u8) -> impl Iterator<Item = u64> {
    let words =
        payload.get(offset.into()..).unwrap_or_default().chunks_exact(size.clamp(1, 8).into());
    words.map(|word| word.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
}

impl Probe {
    /// The names of the payload's words, after the probe's own address. Only Go has the last two.
    pub const WORDS: [&str; 5] = ["sp", "base", "returns_to", "goroutine", "top"];

    pub fn read(&self, sample: &Sample) -> Option<Hit> {
        let mut words = words(sample.payload, self.offset, self.word_size);
        let mut next = || words.next();
        let (pc, sp, base, returns_to) = (next()?, next()?, next()?, next()?);
        let (goroutine, top) = if self.is_go { (next()?, next()?) } else { (0, 0) };
        let entry_sp = base.wrapping_add_signed(self.above.into());
        let position = entry_sp.wrapping_sub(top);
        let frame = Frame { pid: sample.pid, goroutine, position, function: self.function };
        Some(Hit { frame, pc, sp, entry_sp, returns_to })
    }

    /// Whether a hit in the frame of an open call belongs to that call. If not, that call is gone.
    pub fn continues(&self, hit: &Hit, returns_to: u64, is_looping: bool) -> bool {
        // The high bits may hold a pointer-authentication code.
        let has_same_caller = hit.returns_to as u32 == returns_to as u32;
        if self.is_entry { is_looping } else { has_same_caller || !self.is_shared }
    }
}
