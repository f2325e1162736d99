//! What patched code tells: system calls that do nothing, and whose arguments are the message.
//!
//! The first four arguments are words that the code has copied. The fifth is [`MAGIC`], which tells
//! a marker from the program's own calls, and the sixth is a tag.

use serde::{Deserialize, Serialize};

use crate::call::{Frame, Hit, Probe, Step};
use crate::record::Sample;

pub const MAGIC: u32 = 0x5357_c411;
/// What is added to a patched function's number, to tell it from those with uprobes.
pub const FIRST_FUNCTION: u16 = 4096;
/// The path of a mapping of stubs is this, the number of their file, and `]`. Its offset is that file's load bias.
pub const STUBS: &str = "[stackwire:";

/// A system call, by its numbers on arm and on aarch64.
pub type Call = [u16; 2];
/// `getpid`, which nearly every seccomp filter allows.
pub const TELL: Call = [20, 172];
/// `getppid`. Its event copies the stack, and so it comes before the entry whose time counts.
pub const SHOW_STACK: Call = [64, 173];
/// `rt_sigtimedwait`, for no signal. The thread waits in it for the agent, for a second at most.
pub const MEET: Call = [177, 137];

/// The tags of [`MEET`]. Any other is the first argument of a `prctl`.
pub mod meeting {
    pub const EXEC: u32 = 0x100;
    pub const LOAD: u32 = 0x101;
}

/// The first number in a note of [`crate::kind::Kind::PATCHES`].
pub mod news {
    /// The functions whose patches are gone follow the three numbers, in two bytes each.
    pub const LET_GO: u64 = 0;
    /// The note's process has run unpatched for a moment. The second number is the file.
    pub const LATE: u64 = 1;
    /// The same, but it stays unpatched. The third number is an errno.
    pub const REFUSED: u64 = 2;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Meaning {
    /// These three have the entry's stack pointer, the return address, and two more words.
    Entry = 1,
    Return,
    Jump,
    /// Four more words for the entry that follows.
    Words,
    /// That of [`SHOW_STACK`].
    Stack,
}

impl Meaning {
    pub fn tag(self, function: u16) -> u32 {
        (self as u32) << 16 | u32::from(function)
    }
}

/// Where the tracepoint's record has a call's arguments.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Layout {
    pub offset: u8,
    pub word_size: u8,
}

impl Layout {
    /// The four words and the tag, if the call is one of ours.
    pub fn arguments(self, payload: &[u8]) -> Option<([u64; 4], u32)> {
        let mut words = crate::call::words(payload, self.offset, self.word_size);
        let mut all = [0; 6];
        all.iter_mut().try_for_each(|word| words.next().map(|it| *word = it))?;
        let [words @ .., magic, tag] = all;
        (magic == MAGIC.into()).then_some((words, tag as u32))
    }

    pub fn marker(self, payload: &[u8]) -> Option<Marker> {
        use Meaning::*;
        let (words, tag) = self.arguments(payload)?;
        let meaning =
            [Entry, Return, Jump, Words, Stack].into_iter().find(|&it| it as u32 == tag >> 16)?;
        Some(Marker { meaning, function: tag as u16, words })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Marker {
    pub meaning: Meaning,
    /// The one whose code it is in.
    pub function: u16,
    pub words: [u64; 4],
}

impl Marker {
    /// What it means to the calls of `function`. An exit also ends the calls that have jumped to its function.
    pub fn hit(&self, function: u16, sample: &Sample) -> Option<(Probe, Hit)> {
        let (is_entry, step) = match self.meaning {
            Meaning::Entry if function == self.function => (true, Step::Onward),
            Meaning::Return => (false, Step::Return),
            Meaning::Jump => (false, Step::Jump),
            _ => return None,
        };
        let ([sp, returns_to, ..], function) = (self.words, function.checked_add(FIRST_FUNCTION)?);
        let frame = Frame { pid: sample.pid, goroutine: 0, position: sp, function };
        let probe = Probe { function, is_entry, step, is_shared: true, ..Probe::default() };
        Some((probe, Hit { frame, pc: 0, sp, entry_sp: sp, returns_to }))
    }
}

/// Which of a file's instructions its patches stand for. Both lists are sorted.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Origins {
    /// From this offset in the stubs on: an ELF address, and by how much the stub has lowered the stack pointer.
    pub stubs: Vec<(u32, u32, u8)>,
    /// The ELF addresses of each island, and of the instruction that it serves.
    pub islands: Vec<(u32, u32)>,
}
