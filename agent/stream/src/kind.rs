//! The kinds of note, and what a sink may do with each record.
//!
//! A note is what a source has to say besides samples: a kind, a time, a thread and bytes. Since it
//! has a length, a reader can skip a kind that it does not know. So a new kind needs no new format.

use serde::{Deserialize, Serialize};

use crate::codec::varint::{Reader, put};
use crate::record::{Loss, SideBandKind};

/// What a sink may do with a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    /// Later records depend on it, so it outlasts the window or the part that it came in.
    State,
    /// It is kept, unless all of its window or part goes.
    Event,
    /// It is dropped and counted while the link is behind.
    Sheddable,
}

/// `AT_FDCWD`, which stands for the working folder among descriptors.
pub const WORKING_FOLDER: u32 = -100i32 as u32;

/// What is known of a page. All but the last are in the top byte of its entry in `/proc/PID/pagemap`.
pub mod page {
    pub const PRESENT: u8 = 0x80;
    pub const SWAPPED: u8 = 0x40;
    /// It is not anonymous: it is shared memory, or part of the huge page of zeros.
    pub const FILE: u8 = 0x20;
    /// No other process has it mapped. Linux 4.2 and later tell that.
    pub const EXCLUSIVE: u8 = 0x01;
    /// It has the same frame as the last page before it that [`may_be_zero`]. Only root sees frames.
    pub const REPEATED: u8 = 0x10;

    /// Memory that was only read is the kernel's one page of zeros. What a `fork` shares looks the same.
    pub const fn may_be_zero(flags: u8) -> bool {
        flags & (PRESENT | FILE | EXCLUSIVE) == PRESENT
    }
}

/// Of a sound device. It is 0 if that is not known.
pub mod direction {
    pub const PLAYBACK: u8 = 1;
    pub const CAPTURE: u8 = 2;
}

/// A place in [`Kind::ALL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Kind(pub u8);

impl Kind {
    /// What a thread wrote. See [`crate::mark`].
    pub const MARK: Self = Self(0);
    /// The values behind tracks. See [`SideBandKind::readings`].
    pub const READINGS: Self = Self(1);
    /// See [`SideBandKind::release`].
    pub const RELEASE: Self = Self(2);
    /// A record of `/dev/kmsg`.
    pub const LOG: Self = Self(3);
    /// See [`SideBandKind::heap_step`].
    pub const HEAP_STEP: Self = Self(4);
    /// As [`Self::PAGE_FLAGS`], with only a bit for each page: whether it is in memory or in swap.
    pub const PAGES: Self = Self(5);
    /// More of the stack of the thread's next sample, which holds 64 KiB at most. They follow each other.
    pub const STACK: Self = Self(6);
    /// Of a process: how long the reading took, a descriptor or [`WORKING_FOLDER`], 0, and its file.
    pub const DESCRIPTOR: Self = Self(7);
    /// The time since a call's entry, how long the reading took, whether the thread stood still, and
    /// [what the call points at](crate::pointees).
    pub const POINTEES: Self = Self(8);
    /// Code of the kernel's that a core file held: a name such as `[vdso]`, a zero, and the bytes.
    pub const IMAGE: Self = Self(9);
    /// See [`SideBandKind::page_flags`].
    pub const PAGE_FLAGS: Self = Self(10);
    /// A full spool has kept only some samples up to its time: since when, and one in how many.
    pub const THINNED: Self = Self(11);
    /// What has become of a process's patches: three numbers, of which the first is [`crate::marker::news`].
    pub const PATCHES: Self = Self(12);
    /// A thread's sound device has had an xrun: its process, how long ago it noticed that, how long ago
    /// it last served the device in time, and the [`direction`].
    pub const XRUN: Self = Self(13);

    /// Recordings hold the places and the names, so new kinds go at the end.
    pub const ALL: [(&str, Class); 14] = [
        ("mark", Class::Sheddable),
        ("readings", Class::Event),
        ("release", Class::Sheddable),
        ("log", Class::Sheddable),
        ("heap-step", Class::Sheddable),
        ("pages", Class::Sheddable),
        ("stack", Class::Event),
        ("descriptor", Class::Sheddable),
        ("pointees", Class::Sheddable),
        ("image", Class::Event),
        ("page-flags", Class::Sheddable),
        ("thinned", Class::Event),
        ("patches", Class::Event),
        ("xrun", Class::Event),
    ];

    pub fn class(self) -> Class {
        Self::ALL.get(usize::from(self.0)).map_or(Class::Event, |known| known.1)
    }

    /// If it is sheddable: with how many halves of the agent's queue taken that starts, and down to
    /// how many it lasts.
    pub fn shed_at(self) -> [usize; 2] {
        match self {
            // A block whose release is lost looks like a leak, so these go last.
            Self::RELEASE | Self::HEAP_STEP => [4, 4],
            // In long stretches or not at all, since every gap costs the spans around it.
            _ => [2, 1],
        }
    }

    pub fn note(self, tid: u32, bytes: Vec<u8>) -> SideBandKind {
        SideBandKind::Note { kind: self, tid, bytes: bytes.into() }
    }

    /// [`split_numbers`] takes it apart.
    pub fn note_with(self, tid: u32, numbers: &[u64], rest: &[u8]) -> SideBandKind {
        self.note(tid, after_numbers(numbers, rest))
    }
}

impl SideBandKind {
    pub fn class(&self) -> Class {
        use SideBandKind::*;
        match self {
            Note { kind, .. } => kind.class(),
            Round | Lost { .. } | Throttled | Cpu { .. } => Class::Event,
            Readings { .. } | Mark { .. } | Release { .. } => Class::Event,
            Begin | End | File(_) | Map(_) | Comm { .. } | Fork { .. } | Exit { .. } => {
                Class::State
            }
            Clock { .. } | Job { .. } | CodeNames { .. } => Class::State,
            Trigger(_) | StackPage { .. } | Snapshot { .. } => Class::Event,
        }
    }

    /// Whether hits of tracepoints and probes may be missing before it.
    pub fn is_gap_in_events(&self) -> bool {
        matches!(self, Self::Lost { what: Loss::Ring, .. } | Self::Cpu { .. })
    }

    /// `number` is twice the record's own, plus 1 if it needs no earlier one. See [`crate::readings`].
    pub fn readings(number: u32, changes: &[u8]) -> Self {
        Kind::READINGS.note(0, after_numbers(&[number.into()], changes))
    }

    /// A process gave back the heap block at `address`, or with a `len`, that much mapped memory.
    pub fn release(pid: u32, address: u64, len: u64) -> Self {
        Kind::RELEASE.note(pid, after_numbers(&[address, len], &[]))
    }

    /// Any other change to a heap that needs no stack. `step` is one of the heap library's.
    pub fn heap_step((pid, tid): (u32, u32), step: u32, address: u64, size: u64) -> Self {
        Kind::HEAP_STEP.note(tid, after_numbers(&[pid.into(), step.into(), address, size], &[]))
    }

    /// A byte of [`page`]'s flags for each of a process's pages from `start` on.
    pub fn page_flags(pid: u32, start: u64, page_size: u64, flags: &[u8]) -> Self {
        Kind::PAGE_FLAGS.note(pid, after_numbers(&[start, page_size], flags))
    }

    /// What a record of version 1 or 2 is in today's terms.
    pub fn upgraded(self, time: u64) -> Self {
        let lost =
            |since, cpu, kind, count| Self::Lost { since, cpu, what: Loss::Notes(kind), count };
        match self {
            Self::Readings { number, changes } => Self::readings(number, &changes),
            Self::Mark { tid, text } => Kind::MARK.note(tid, text.into_vec()),
            Self::Release { pid, address, len } => Self::release(pid, address, len),
            Self::Lost { since, cpu: Some(cpu), what: Loss::Ring, count: 0 } => {
                Self::Cpu { cpu, online_since: (since != time).then_some(since) }
            }
            Self::Lost { since, cpu, what: Loss::Marks, count } => {
                lost(since, cpu, Kind::MARK, count)
            }
            Self::Lost { since, cpu, what: Loss::Releases, count } => {
                lost(since, cpu, Kind::RELEASE, count)
            }
            current => current,
        }
    }
}

fn after_numbers(numbers: &[u64], rest: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    numbers.iter().for_each(|&number| put(&mut bytes, number));
    bytes.extend_from_slice(rest);
    bytes
}

/// The numbers that a note's bytes start with, and the rest.
pub fn split_numbers<const N: usize>(bytes: &[u8]) -> Option<([u64; N], &[u8])> {
    let (mut input, mut numbers) = (Reader(bytes), [0; N]);
    for number in &mut numbers {
        *number = input.varint().ok()?;
    }
    Some((numbers, input.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_release_becomes_a_note_with_the_same_numbers() {
        let old = SideBandKind::Release { pid: 7, address: 0xffff_8000_1234, len: 0 };
        let SideBandKind::Note { kind: Kind::RELEASE, tid: 7, bytes } = old.upgraded(1) else {
            panic!("not a note of a release")
        };
        assert_eq!(split_numbers(&bytes), Some(([0xffff_8000_1234, 0], &[][..])));
        assert_eq!(split_numbers::<3>(&bytes), None);
    }

    #[test]
    fn an_old_loss_of_nothing_was_a_cpu_that_went_or_came() {
        let old = |since| SideBandKind::Lost { since, cpu: Some(1), what: Loss::Ring, count: 0 };
        assert_eq!(old(9).upgraded(9), SideBandKind::Cpu { cpu: 1, online_since: None });
        assert_eq!(old(5).upgraded(9), SideBandKind::Cpu { cpu: 1, online_since: Some(5) });
    }
}
