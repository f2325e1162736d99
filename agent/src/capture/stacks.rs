//! What the kernel's dumps leave out of a stack: pages that were never touched, and its outer part.
//!
//! The kernel stops copying at an absent page. Reading that page once maps the shared zero page
//! there, and later dumps pass. A stack that outgrows the dump gets snapshots, for the host to join.

use std::fs::File;
use std::os::unix::fs::FileExt;

use stackwire_protocol::lean::{Filter, Sieve};
use stackwire_protocol::message::Plan;
use stackwire_stream::record::{
    MAX_BYTES, MAX_REGISTERS, Mapping, Sample, SideBand, SideBandKind, UserState,
};
use stackwire_stream::stack_page::{self, SIZE as PAGE};

use super::parse::PROGRAM_COUNTER;
use super::stream::Stream;
use crate::{clock, disk, procfs};

const THREADS: usize = 128;
const MAX_SNAPSHOT: u64 = 8 << 20;
/// The kernel copies in blocks, and drops all of the one that meets an absent page.
const COPY_BLOCK: u64 = 64;
const MAX_GUARD: u64 = 1 << 20;
/// A look is followed by a pause that many times as long. The first snapshots come faster, because
/// the host joins nothing until it has a dozen.
const PAUSES: std::ops::Range<u64> = 3..100;
/// A newcomer gets early looks, at growing intervals, since its dumps may be cut until one helps.
const CURIOSITY: std::ops::Range<u64> = 4 * clock::MILLISECOND..100 * clock::MILLISECOND;
/// Where Go on arm and on aarch64 keeps the address of the running goroutine.
const GOROUTINE_REGISTERS: [usize; 2] = [10, 28];

#[derive(Clone, Default)]
struct Thread {
    pid: u32,
    tid: u32,
    wide: bool,
    /// Of the sample that asks for a look.
    pc: u64,
    sp: u64,
    dump_end: u64,
    goroutine: u64,
    need: Option<Need>,
    /// Dumps that end here have nothing beyond them.
    top: u64,
    /// A look found nothing to do, so the next one waits.
    rests_until: u64,
    /// Of each page that the host has, from the top down.
    hashes: Vec<u32>,
}

#[derive(Clone, Copy, PartialEq)]
enum Need {
    Touch,
    Snapshot,
}

pub struct Stacks {
    /// By tid. A thread displaces another that has its place.
    threads: Vec<Thread>,
    takes_snapshots: bool,
    turn: usize,
    looks: u64,
    next_look: u64,
    /// After this long, a new program is looked at again.
    curiosity: u64,
    /// When to wake for the next look.
    pub alarm: u64,
}

impl Stacks {
    pub fn new(plan: &Plan) -> Self {
        Self {
            threads: vec![Thread::default(); THREADS],
            takes_snapshots: plan.flight.is_none() && plan.calls.is_none(),
            turn: 0,
            looks: 0,
            next_look: 0,
            curiosity: CURIOSITY.start,
            alarm: u64::MAX,
        }
    }

    #[inline(always)]
    pub fn notice(&mut self, &Sample { pid, tid, .. }: &Sample, user: &UserState) {
        let thread = &mut self.threads[tid as usize % THREADS];
        // A thread that is sampled only once costs nothing.
        if thread.tid != tid {
            (thread.pid, thread.tid, thread.need) = (pid, tid, None);
            return thread.hashes.clear();
        }
        let mut end = user.sp + user.stack.len() as u64;
        if !user.full && end.wrapping_neg() % PAGE < COPY_BLOCK {
            end = end.next_multiple_of(PAGE);
        }
        let need = match user.full {
            _ if end == thread.top => None,
            true => (self.takes_snapshots && end != user.sp).then_some(Need::Snapshot),
            // A dump is empty if the stack pointer's own page is absent.
            false => (end.is_multiple_of(PAGE) || user.stack.is_empty()).then_some(Need::Touch),
        };
        if thread.need == Some(Need::Touch) && need != thread.need {
            return;
        }
        let register = |index: usize| user.registers.get(index).copied().unwrap_or(0);
        (thread.need, thread.wide, thread.sp, thread.dump_end) = (need, user.wide, user.sp, end);
        thread.pc = register(PROGRAM_COUNTER);
        thread.goroutine = register(GOROUTINE_REGISTERS[usize::from(user.wide)]);
    }

    pub fn expect_newcomer(&mut self) {
        self.curiosity = CURIOSITY.start;
    }

    /// Serves the next thread in need, if it is time. Every ring must just have been read.
    pub fn look(&mut self, stream: &mut Stream, time: u64) {
        let now = clock::monotonic();
        if now < self.next_look {
            return;
        }
        self.alarm = if self.curiosity < CURIOSITY.end { now + self.curiosity } else { u64::MAX };
        self.curiosity = CURIOSITY.end.min(self.curiosity * 3 / 2);
        for _ in 0..THREADS {
            self.turn = (self.turn + 1) % THREADS;
            let thread = &mut self.threads[self.turn];
            let Some(need) = thread.need.take().filter(|_| now >= thread.rests_until) else {
                continue;
            };
            let start = clock::thread_cpu_time();
            let is_served = thread.serve(need, stream, time).is_some();
            self.looks += 1;
            let pause =
                (clock::thread_cpu_time() - start) * PAUSES.end.min(PAUSES.start + self.looks / 2);
            // Evenly spaced snapshots could fall in step with the program, and all see one phase.
            let jitter = now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40;
            self.next_look = now + pause + if need == Need::Snapshot { jitter } else { 0 };
            self.alarm = self.alarm.max(self.next_look);
            match is_served {
                true => self.alarm = self.next_look,
                false if thread.dump_end != thread.top => {
                    thread.rests_until = now + 2 * self.curiosity
                }
                false => {}
            }
            return;
        }
    }
}

impl Thread {
    fn serve(&mut self, need: Need, stream: &mut Stream, time: u64) -> Option<()> {
        let (mut code, mut guard_end, mut stack) = (Filter::default(), 0, None);
        let mut may_read_goroutine = false;
        procfs::areas(self.tid, &mut |area, permissions| {
            let (start, len) = (area.start, area.len);
            // A file's or a device's memory is never read: that could fill a cache, or hang a bus.
            let is_plain = area.file_id.is_some_and(|file| file.inode == 0);
            may_read_goroutine |= is_plain && self.goroutine.wrapping_sub(start) < len - 16;
            match permissions {
                b"---p" if len <= MAX_GUARD => guard_end = start + len,
                [b'r', b'w', _, b'p'] if is_plain && self.sp.wrapping_sub(start) < len => {
                    stack =
                        Some((start + len, start == guard_end || area.path.starts_with(b"[stack")));
                }
                [_, _, b'x', _] => {
                    let map =
                        Mapping { pid: 0, start, len, offset: 0, path: <_>::default(), file: None };
                    code.side_band(&SideBand { time: 0, kind: SideBandKind::Map(map) });
                }
                _ => {}
            }
        });
        let (mut top, mut is_only_a_stack) = stack?;
        let memory = disk::open(procfs::path(self.tid, "mem")).ok()?;
        if may_read_goroutine
            && let Some(end) = self.goroutines_top(&memory).filter(|&end| end <= top)
        {
            (top, is_only_a_stack) = (end.next_multiple_of(PAGE), true);
        } else if self.dump_end >= top {
            self.top = self.dump_end;
        }
        if self.dump_end >= top {
            return None;
        }
        if need == Need::Touch {
            let mut page =
                if self.dump_end - self.sp < COPY_BLOCK { self.sp } else { self.dump_end };
            while page < top.min(self.sp + MAX_BYTES as u64) {
                memory.read_at(&mut [0], page).ok()?;
                page += PAGE;
            }
            return Some(());
        }
        if !is_only_a_stack || top - self.sp > MAX_SNAPSHOT || stream.is_behind() {
            return None;
        }
        let registers = &[self.pc; MAX_REGISTERS][..=PROGRAM_COUNTER];
        let user = UserState { wide: self.wide, registers, ..<_>::default() };
        self.snapshot(&memory, top, &code.sieve(&Sample::default(), &user)?, stream, time)
    }

    /// Go's stacks lie in its heap. A goroutine's first two words are the bounds of its own.
    fn goroutines_top(&self, memory: &File) -> Option<u64> {
        let (mut bounds, size) = ([[0; 8]; 2], if self.wide { 8 } else { 4 });
        for (index, bound) in bounds.iter_mut().enumerate() {
            memory.read_at(&mut bound[..size], self.goroutine + (index * size) as u64).ok()?;
        }
        let [low, high] = bounds.map(u64::from_le_bytes);
        (low <= self.sp && self.sp < high && (high - low).is_power_of_two()).then_some(high)
    }

    /// Sends the pages that have changed, from `top` down to the dump.
    fn snapshot(
        &mut self,
        memory: &File,
        top: u64,
        sieve: &Sieve,
        stream: &mut Stream,
        time: u64,
    ) -> Option<()> {
        if std::mem::replace(&mut self.top, top) != top {
            self.hashes.clear();
        }
        // A frame's saved registers can straddle the dump's end.
        let floor = self.sp.max(self.dump_end - PAGE);
        let (tid, mut address, mut index, mut checksum) = (self.tid, top, 0, 0u32);
        while address > floor {
            address -= PAGE;
            let mut bytes = [0; PAGE as usize];
            memory.read_at(&mut bytes, address).ok()?;
            let words = needed_words(&bytes, address, self.wide, sieve);
            let hash = stack_page::hash(&words);
            if index == self.hashes.len() {
                self.hashes.push(!hash);
            }
            if std::mem::replace(&mut self.hashes[index], hash) != hash {
                stream
                    .side_band(time, SideBandKind::StackPage { tid, address, words: words.into() });
            }
            (index, checksum) = (index + 1, checksum.wrapping_add(hash));
        }
        let pid = self.pid;
        stream.side_band(
            time,
            SideBandKind::Snapshot { pid, tid, start: address, end: top, checksum },
        );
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
