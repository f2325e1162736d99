//! Reading a thread's stack through `/proc`, as a look asks. Only errands do that.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use stackwire_protocol::lean::Sieve;
use stackwire_stream::record::{
    MAX_BYTES, MAX_REGISTERS, Sample, SideBand, SideBandKind, UserState,
};
use stackwire_stream::stack_page::{self, SIZE as PAGE};

use super::survey::{Kind, Survey};
use crate::capture::errands::Found;
use crate::ring::parse::PROGRAM_COUNTER;
use crate::{clock, disk, procfs};

const MAX_SNAPSHOT: u64 = 8 << 20;
/// The kernel copies in blocks, and drops all of the one that meets an absent page.
pub const COPY_BLOCK: u64 = 64;
/// One that is no larger is taken even while the link is behind.
const SMALL_SNAPSHOT: u64 = 32 << 10;
/// Reading a process's mappings is most of the cost of a small snapshot.
const SURVEY_LIFE: u64 = 500 * clock::MILLISECOND;
/// How far below its stack pointer a thread's pages are read, before it goes there.
const TOUCHED_AHEAD: u64 = 96 << 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Need {
    Touch,
    Snapshot,
}

/// What a sample has shown of a thread.
#[derive(Clone, Copy, Default)]
pub struct Ask {
    pub pid: u32,
    pub tid: u32,
    pub wide: bool,
    /// It is not its process's first, and has had no look yet.
    pub is_new_worker: bool,
    pub pc: u64,
    pub sp: u64,
    pub dump_end: u64,
    pub goroutine: u64,
    pub need: Option<Need>,
    /// Dumps that reach this have nothing beyond them.
    pub top: u64,
}

/// What looks have learnt of a thread. It goes along with each errand.
#[derive(Default)]
pub struct Memo {
    /// Of each page that the host has, from the top down.
    hashes: Vec<u32>,
    /// Of its own stack, with the time.
    survey: Option<(Survey, u64)>,
}

pub struct Visit {
    pub ask: Ask,
    pub memo: Memo,
    pub is_served: bool,
}

impl Visit {
    pub fn own_stack(&self) -> Range<u64> {
        self.memo.survey.as_ref().map_or(0..0, |(survey, _)| survey.stack.clone())
    }

    pub fn serve(&mut self, time: u64, is_link_behind: bool, found: &mut Vec<Found>) -> Option<()> {
        let Ask { tid, sp, goroutine, wide, .. } = self.ask;
        let memory = disk::open(procfs::path(tid, "mem")).ok()?;
        let (survey, made) = match self.memo.survey.take() {
            Some((kept, made))
                if time.wrapping_sub(made) < SURVEY_LIFE && kept.stack.contains(&sp) =>
            {
                (kept, made)
            }
            _ => (Survey::of(tid, sp, goroutine, wide, &memory)?, time),
        };
        let mut tell = |kind| found.push(Found::Passed(SideBand { time, kind }));
        self.is_served = self.serve_from(&survey, &memory, is_link_behind, &mut tell).is_some();
        self.memo.survey = (survey.kind == Kind::Own).then_some((survey, made));
        Some(())
    }

    fn serve_from(
        &mut self,
        Survey { stack, kind, code }: &Survey,
        memory: &File,
        is_link_behind: bool,
        tell: &mut dyn FnMut(SideBandKind),
    ) -> Option<()> {
        let Ask { sp, dump_end, wide, pc, .. } = self.ask;
        let (top, dumps_reach) = (stack.end, sp + MAX_BYTES as u64);
        let touch = |from: u64| {
            let mut pages = (from..top.min(dumps_reach)).step_by(PAGE as usize);
            pages.try_for_each(|page| memory.read_at(&mut [0], page).ok().map(drop))
        };
        // Workers tend to start all at once, and would lose their first samples together.
        if self.ask.is_new_worker && matches!(kind, Kind::Own | Kind::Guarded) {
            touch(stack.start.max(sp.saturating_sub(TOUCHED_AHEAD)));
        }
        if dump_end >= top {
            if *kind != Kind::Goroutine {
                self.move_top(top);
            }
            return None;
        }
        if self.ask.need == Some(Need::Touch) {
            return touch(if dump_end - sp < COPY_BLOCK { sp } else { dump_end });
        }
        let is_large = top - dump_end > SMALL_SNAPSHOT;
        if *kind == Kind::InHeap || top - sp > MAX_SNAPSHOT || is_large && is_link_behind {
            return None;
        }
        let registers = &[pc; MAX_REGISTERS][..=PROGRAM_COUNTER];
        let user = UserState { wide, registers, ..<_>::default() };
        self.snapshot(memory, top, &code.sieve(&Sample::default(), &user)?, tell)
    }

    fn move_top(&mut self, top: u64) {
        if std::mem::replace(&mut self.ask.top, top) != top {
            self.memo.hashes.clear();
        }
    }

    /// Sends the pages that have changed, from `top` down to the dump.
    fn snapshot(
        &mut self,
        memory: &File,
        top: u64,
        sieve: &Sieve,
        tell: &mut dyn FnMut(SideBandKind),
    ) -> Option<()> {
        self.move_top(top);
        let (Ask { pid, tid, sp, dump_end, wide, .. }, hashes) = (self.ask, &mut self.memo.hashes);
        // A frame's saved registers can straddle the dump's end.
        let floor = sp.max(dump_end - PAGE);
        let (mut address, mut index, mut checksum) = (top, 0, 0u32);
        while address > floor {
            address -= PAGE;
            let mut bytes = [0; PAGE as usize];
            memory.read_at(&mut bytes, address).ok()?;
            let words = needed_words(&bytes, address, wide, sieve);
            let hash = stack_page::hash(&words);
            if index == hashes.len() {
                hashes.push(!hash);
            }
            if std::mem::replace(&mut hashes[index], hash) != hash {
                tell(SideBandKind::StackPage { tid, address, words: words.into() });
            }
            (index, checksum) = (index + 1, checksum.wrapping_add(hash));
        }
        tell(SideBandKind::Snapshot { pid, tid, start: address, end: top, checksum });
        Some(())
    }
}

fn needed_words(page: &[u8; PAGE as usize], address: u64, wide: bool, sieve: &Sieve) -> Vec<u8> {
    let mut words = Vec::new();
    let mut keep = |offset: usize, word: u64| match sieve.keep(word, address + offset as u64) {
        0 => {}
        kept => stack_page::push_word(&mut words, offset, kept),
    };
    let mut last = 0;
    for (index, &bytes) in page.as_chunks().0.iter().enumerate() {
        let pair = u64::from_le_bytes(bytes);
        // Buffers are mostly filled with one byte, which makes no address.
        if std::mem::replace(&mut last, pair) == pair && pair == pair.rotate_left(8) {
            continue;
        }
        keep(8 * index, if wide { pair } else { pair & u64::from(u32::MAX) });
        if !wide {
            keep(8 * index + 4, pair >> 32);
        }
    }
    words
}
