//! What the kernel's dumps leave out of a stack: pages that were never touched, and its outer part.
//!
//! The kernel stops copying at an absent page. Reading that page once maps the shared zero page
//! there, and later dumps pass. A stack that outgrows the dump gets snapshots, for the host to join.

use std::fs::File;
use std::os::unix::fs::FileExt;

use stackwire_protocol::lean::Sieve;
use stackwire_protocol::message::Plan;
use stackwire_stream::record::{MAX_BYTES, MAX_REGISTERS, Sample, SideBandKind, UserState};
use stackwire_stream::stack_page::{self, SIZE as PAGE};

use super::parse::PROGRAM_COUNTER;
use super::stream::Stream;
use super::survey::{Kind, Survey};
use crate::{clock, disk, procfs};

const THREADS: usize = 128;
const MAX_SNAPSHOT: u64 = 8 << 20;
/// The kernel copies in blocks, and drops all of the one that meets an absent page.
const COPY_BLOCK: u64 = 64;
/// One that is no larger is taken even while the link is behind.
const SMALL_SNAPSHOT: u64 = 32 << 10;
/// Reading a process's mappings is most of the cost of a small snapshot.
const SURVEY_LIFE: u64 = 500 * clock::MILLISECOND;
/// A look is followed by a pause that many times as long. The first snapshots come faster, because
/// the host joins nothing until it has a dozen.
const PAUSES: std::ops::Range<u64> = 3..100;
/// Deep stacks are dear to take in, and beside them a look weighs little. So the time that we spend
/// on samples counts this many times toward a pause.
const WORK_WEIGHT: u64 = 16;
const THREADS_IN_A_LOOK: usize = 8;
/// How far below its stack pointer a thread's pages are read, before it goes there.
const TOUCHED_AHEAD: u64 = 96 << 10;
/// A newcomer gets early looks, at growing intervals, since its dumps may be cut until one helps.
const CURIOSITY: std::ops::Range<u64> = 4 * clock::MILLISECOND..100 * clock::MILLISECOND;
/// Where Go on arm and on aarch64 keeps the address of the running goroutine.
const GOROUTINE_REGISTERS: [usize; 2] = [10, 28];

#[derive(Default)]
struct Thread {
    pid: u32,
    tid: u32,
    wide: bool,
    /// It is not its process's first, and has had no look yet.
    is_new_worker: bool,
    /// Of the sample that asks for a look.
    pc: u64,
    sp: u64,
    dump_end: u64,
    goroutine: u64,
    need: Option<Need>,
    /// Dumps that reach this have nothing beyond them.
    top: u64,
    /// A look found nothing to do, so the next one waits.
    rests_until: u64,
    /// Of each page that the host has, from the top down.
    hashes: Vec<u32>,
    /// Of its own stack, with the time.
    survey: Option<(Survey, u64)>,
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
    /// Our CPU time, up to which it has been set against the pause.
    counted_work: u64,
    /// After this long, a new program is looked at again.
    curiosity: u64,
    /// When to wake for the next look.
    pub alarm: u64,
}

impl Stacks {
    pub fn new(plan: &Plan) -> Self {
        Self {
            threads: (0..THREADS).map(|_| Thread::default()).collect(),
            takes_snapshots: plan.flight.is_none() && plan.calls.is_none(),
            turn: 0,
            looks: 0,
            next_look: 0,
            counted_work: 0,
            curiosity: CURIOSITY.start,
            alarm: u64::MAX,
        }
    }

    /// Also drops what the kernel has copied from beyond a thread's stack.
    #[inline(always)]
    pub fn notice(&mut self, pid: u32, tid: u32, user: &mut UserState) {
        let thread = &mut self.threads[tid as usize % THREADS];
        // A thread that is sampled only once costs nothing.
        if thread.tid != tid {
            (thread.pid, thread.tid, thread.need) = (pid, tid, None);
            (thread.is_new_worker, thread.survey) = (pid != tid, None);
            return thread.move_top(0);
        }
        if let Some((Survey { stack, .. }, _)) = &thread.survey
            && pid != tid
            && stack.contains(&user.sp)
            && let Some(own) = user.stack.get(..(stack.end - user.sp) as usize)
        {
            (user.stack, user.full) = (own, false);
        }
        let mut end = user.sp + user.stack.len() as u64;
        if !user.full && end.wrapping_neg() % PAGE < COPY_BLOCK {
            end = end.next_multiple_of(PAGE);
        }
        let need = match user.full {
            _ if (user.sp..=end).contains(&thread.top) => None,
            true => (self.takes_snapshots && end != user.sp).then_some(Need::Snapshot),
            // A dump is empty if the stack pointer's own page is absent.
            false => (end.is_multiple_of(PAGE) || user.stack.is_empty()).then_some(Need::Touch),
        };
        if need.is_none() || thread.need == Some(Need::Touch) && need != thread.need {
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

    /// Serves the next threads in need, if it is time. Every ring must just have been read.
    pub fn look(&mut self, stream: &mut Stream, time: u64) {
        let (now, start) = (clock::monotonic(), clock::thread_cpu_time());
        // Evenly spaced snapshots could fall in step with the program, and all see one phase.
        let jitter = now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 41;
        let work = start - std::mem::replace(&mut self.counted_work, start);
        if now + jitter < self.next_look && self.alarm == self.next_look {
            self.next_look = (now + jitter).max(self.next_look.saturating_sub(work * WORK_WEIGHT));
            self.alarm = self.next_look;
        }
        if now < self.next_look {
            return;
        }
        self.alarm = if self.curiosity < CURIOSITY.end { now + self.curiosity } else { u64::MAX };
        self.curiosity = CURIOSITY.end.min(self.curiosity * 3 / 2);
        let (mut seen, mut has_served) = (0, false);
        for _ in 0..THREADS {
            self.turn = (self.turn + 1) % THREADS;
            let thread = &mut self.threads[self.turn];
            let Some(need) = thread.need.take().filter(|_| now >= thread.rests_until) else {
                continue;
            };
            match thread.serve(need, stream, time) {
                Some(()) => has_served = true,
                None if !(thread.sp..=thread.dump_end).contains(&thread.top) => {
                    thread.rests_until = now + 2 * self.curiosity
                }
                None => {}
            }
            seen += 1;
            if seen == THREADS_IN_A_LOOK {
                break;
            }
        }
        if seen > 0 {
            (self.looks, self.counted_work) = (self.looks + 1, clock::thread_cpu_time());
            let pause = (self.counted_work - start) * PAUSES.end.min(PAUSES.start + self.looks / 2);
            self.next_look = now + pause + if has_served { jitter } else { 0 };
            self.alarm = if has_served { self.next_look } else { self.alarm.max(self.next_look) };
        }
    }
}

impl Thread {
    fn serve(&mut self, need: Need, stream: &mut Stream, time: u64) -> Option<()> {
        let memory = disk::open(procfs::path(self.tid, "mem")).ok()?;
        let (survey, made) = match self.survey.take() {
            Some((kept, made))
                if time.wrapping_sub(made) < SURVEY_LIFE && kept.stack.contains(&self.sp) =>
            {
                (kept, made)
            }
            _ => (Survey::of(self.tid, self.sp, self.goroutine, self.wide, &memory)?, time),
        };
        let outcome = self.serve_from(&survey, &memory, need, stream, time);
        self.survey = (survey.kind == Kind::Own).then_some((survey, made));
        outcome
    }

    fn serve_from(
        &mut self,
        Survey { stack, kind, code }: &Survey,
        memory: &File,
        need: Need,
        stream: &mut Stream,
        time: u64,
    ) -> Option<()> {
        let (top, dumps_reach) = (stack.end, self.sp + MAX_BYTES as u64);
        let touch = |from: u64| {
            let mut pages = (from..top.min(dumps_reach)).step_by(PAGE as usize);
            pages.try_for_each(|page| memory.read_at(&mut [0], page).ok().map(drop))
        };
        // Workers tend to start all at once, and would lose their first samples together.
        if std::mem::take(&mut self.is_new_worker) && matches!(kind, Kind::Own | Kind::Guarded) {
            touch(stack.start.max(self.sp.saturating_sub(TOUCHED_AHEAD)));
        }
        if self.dump_end >= top {
            if *kind != Kind::Goroutine {
                self.move_top(top);
            }
            return None;
        }
        if need == Need::Touch {
            return touch(if self.dump_end - self.sp < COPY_BLOCK {
                self.sp
            } else {
                self.dump_end
            });
        }
        let is_large = top - self.dump_end > SMALL_SNAPSHOT;
        if *kind == Kind::InHeap || top - self.sp > MAX_SNAPSHOT || is_large && stream.is_behind() {
            return None;
        }
        let registers = &[self.pc; MAX_REGISTERS][..=PROGRAM_COUNTER];
        let user = UserState { wide: self.wide, registers, ..<_>::default() };
        self.snapshot(memory, top, &code.sieve(&Sample::default(), &user)?, stream, time)
    }

    fn move_top(&mut self, top: u64) {
        if std::mem::replace(&mut self.top, top) != top {
            self.hashes.clear();
        }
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
        self.move_top(top);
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
