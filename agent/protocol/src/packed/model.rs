//! The parts of a record in the order in which they are coded, each with the contexts that predict it.
//!
//! A stack is its words that are not zero, from the top down. A return address fixes the layout of
//! the frame below it, so each word is guessed from those above, and from the thread's last stack.

use stackwire_stream::record::{MAX_BYTES, MAX_REGISTERS, Sample, UserState};

use super::guess::{Coder, mix, mix_wide};
use super::places::{Places, RELATIVE};
use super::range::Bits;
use crate::lean::program_counter;

const USER: u64 = 1;
const WIDE: u64 = 1 << 1;
const FULL: u64 = 1 << 2;
pub const LEAN: u64 = 1 << 3;
const COARSE_TIME: u64 = 1 << 4;

const PAGE: u64 = 4096;
const MAX_DEPTH: u32 = MAX_BYTES as u32 + PAGE as u32;
/// Threads share these by their ids. That only makes the guesses worse.
const THREADS: usize = 32;
/// Beyond this many remembered words, all are forgotten.
const MAX_WORDS: usize = 1 << 14;

#[derive(Clone, Copy)]
enum Kind {
    Record,
    Header,
    Time,
    Byte,
    Length,
    Chain,
    Payload,
    End,
    Shared,
    Gap,
    Word,
    ProgramCounter,
    Register,
    Top,
}

/// A word of a stack, by how many bytes below [`top_of`] its dump it lies.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Word {
    pub depth: u32,
    pub value: u64,
}

/// Where a dump ends varies with its alignment, but the page that it ends in mostly does not.
pub fn top_of(user: &UserState) -> u64 {
    user.sp.wrapping_add(user.stack.len() as u64).wrapping_add(PAGE - 1) & !(PAGE - 1)
}

/// A sample that the model reads or fills.
#[derive(Default)]
pub struct Parts {
    pub flags: u64,
    time: u64,
    /// The event, the CPU, the thread, the process, the period and the known registers.
    header: [u64; 6],
    chains: [Vec<u64>; 2],
    payload: Vec<u8>,
    pub registers: Vec<u64>,
    top: u64,
    /// The depths of the stack pointer, and of the dump's end.
    sp_depth: u32,
    end_depth: u32,
    pub stack: Vec<Word>,
}

impl Parts {
    /// All but the stack's words.
    pub fn fill(&mut self, sample: &Sample) {
        let user = sample.user.unwrap_or_default();
        let flag = |is_set: bool, flag| u64::from(is_set) * flag;
        self.flags = flag(sample.user.is_some(), USER)
            | flag(user.wide, WIDE)
            | flag(user.full, FULL)
            | flag(user.lean, LEAN)
            | flag(sample.time.is_multiple_of(stackwire_stream::codec::COARSE_TIME), COARSE_TIME);
        let Sample { event, cpu, tid, pid, period, time, .. } = *sample;
        self.header = [event.into(), cpu.into(), tid.into(), pid.into(), period, user.known];
        (self.time, self.top) = (time, top_of(&user));
        self.sp_depth = self.top.wrapping_sub(user.sp) as u32;
        self.end_depth = self.sp_depth - user.stack.len() as u32;
        sample.kernel_chain.clone_into(&mut self.chains[0]);
        sample.user_chain.clone_into(&mut self.chains[1]);
        sample.payload.clone_into(&mut self.payload);
        user.registers.clone_into(&mut self.registers);
    }

    /// Without its stack.
    pub fn sample(&self) -> Sample<'_> {
        let ([event, cpu, tid, pid, period, known], has) =
            (self.header, |flag| self.flags & flag != 0);
        let user = UserState {
            wide: has(WIDE),
            registers: &self.registers,
            known,
            sp: self.top.wrapping_sub(self.sp_depth.into()),
            stack: &[],
            full: has(FULL),
            lean: has(LEAN),
        };
        Sample {
            time: self.time,
            pid: pid as u32,
            tid: tid as u32,
            cpu: cpu as u16,
            event: event as u16,
            period,
            kernel_chain: &self.chains[0],
            user_chain: &self.chains[1],
            payload: &self.payload,
            user: has(USER).then_some(user),
        }
    }

    pub fn write_stack(&self, bytes: &mut Vec<u8>) -> Option<()> {
        let width = if self.flags & WIDE != 0 { 8 } else { 4 };
        bytes.clear();
        bytes.resize(self.sp_depth.checked_sub(self.end_depth)? as usize, 0);
        for word in &self.stack {
            let at = self.sp_depth.checked_sub(word.depth)? as usize;
            bytes.get_mut(at..at + width)?.copy_from_slice(&word.value.to_le_bytes()[..width]);
        }
        Some(())
    }
}

#[derive(Clone, Default)]
struct Thread {
    top: u64,
    /// With those that are left below its last sample from deeper ones.
    stack: Vec<Word>,
}

pub struct Model<B> {
    pub coder: Coder<B>,
    pub places: Places,
    time: u64,
    /// The last sample's event and thread.
    last: u32,
    threads: Vec<Thread>,
    words: usize,
}

impl<B: Bits> Model<B> {
    pub fn new(bits: B) -> Self {
        let threads = vec![Thread::default(); THREADS];
        Self {
            coder: Coder::new(bits),
            places: Places::default(),
            time: 0,
            last: 0,
            threads,
            words: 0,
        }
    }

    pub fn reset(&mut self) {
        self.coder.reset();
        self.places = Places::default();
        self.threads.fill(Thread::default());
        (self.time, self.last, self.words) = (0, 0, 0);
    }

    /// Whether the next record is a sample, or None at the packet's end.
    pub fn next_record(&mut self, is_sample: Option<bool>) -> Option<bool> {
        let context = |step| mix(mix(self.last & 1, Kind::Record as u32), step);
        let (first, second) = (context(1), context(2));
        if self.coder.bit(first, is_sample == Some(true)) {
            return Some(true);
        }
        self.coder.bit(second, is_sample.is_some()).then_some(false)
    }

    fn guess(&mut self, kind: Kind, narrow: u32, wide: u32, value: u64) -> u64 {
        self.coder.guess(kind as u32, [narrow, wide], 0, value)
    }

    fn length(&mut self, context: u32, value: usize, limit: usize) -> Option<usize> {
        let length = self.guess(Kind::Length, mix(context, self.last), context, value as u64);
        (length <= limit as u64).then_some(length as usize)
    }

    fn time(&mut self, context: u32, shift: u32, time: u64) -> u64 {
        let (last, context) = (self.time >> shift, mix(context, Kind::Time as u32));
        let step = (time >> shift).wrapping_sub(last) as i64;
        let step = self.coder.number(context, (step << 1 ^ step >> 63) as u64);
        last.wrapping_add(step >> 1 ^ (step & 1).wrapping_neg()) << shift
    }

    pub fn side_band(&mut self, time: u64, bytes: &mut Vec<u8>) -> Option<u64> {
        bytes.resize(self.length(0, bytes.len(), 2 * MAX_BYTES)?, 0);
        let mut before = bytes.len() as u32;
        for byte in bytes {
            *byte = self.guess(Kind::Byte, mix(0, before), mix(0, before & 0xffff), (*byte).into())
                as u8;
            before = before << 8 | u32::from(*byte);
        }
        self.last &= !1;
        // What was there before the capture has no time.
        let has_time = self.coder.bit(mix(0, Kind::Time as u32), time != 0);
        Some(if has_time { self.time(0, 0, time) } else { 0 })
    }

    pub fn sample(&mut self, parts: &mut Parts) -> Option<()> {
        let (mut narrow, mut wide) = (self.last, 0);
        for (field, place) in parts.header.iter_mut().chain([&mut parts.flags]).zip(1..) {
            *field = self.guess(Kind::Header, mix(narrow, place), mix(wide, place), *field);
            // The later fields follow from the event, the CPU and the thread.
            if place <= 3 {
                (narrow, wide) = (mix_wide(narrow, *field), mix_wide(wide, *field));
            }
        }
        let (event, tid) = (parts.header[0] as u32 + 1, parts.header[2] as u32);
        self.last = mix(event, tid) | 1;
        let is_coarse = parts.flags & COARSE_TIME != 0;
        let shift = if is_coarse { stackwire_stream::codec::COARSE_TIME.ilog2() } else { 0 };
        parts.time = self.time(mix(event, shift), shift, parts.time);
        self.time = parts.time;
        self.payload(event, &mut parts.payload)?;
        for (chain, which) in parts.chains.iter_mut().zip(1..) {
            self.chain(mix(event, which), chain)?;
        }
        if parts.flags & USER == 0 {
            (parts.sp_depth, parts.end_depth) = (0, 0);
            parts.stack.clear();
            return Some(());
        }
        self.places.choose(parts.header[3] as u32);
        let mut thread = std::mem::take(&mut self.threads[tid as usize % THREADS]);
        self.words -= thread.stack.len();
        let above = self.stack(&mut thread, parts)?;
        self.words += thread.stack.len();
        if self.words > MAX_WORDS {
            self.threads.fill(Thread::default());
            self.words = thread.stack.len();
        }
        self.threads[tid as usize % THREADS] = thread;
        self.registers(above, parts)
    }

    fn payload(&mut self, event: u32, payload: &mut Vec<u8>) -> Option<()> {
        let len = self.length(event, payload.len(), MAX_BYTES - 1)?;
        payload.resize(len.next_multiple_of(4), 0);
        let mut before = self.last;
        for (word, place) in payload.as_chunks_mut().0.iter_mut().zip(0..) {
            let (field, value) = (mix(event, place), u32::from_le_bytes(*word));
            let value = self.guess(Kind::Payload, mix(field, before), field, value.into()) as u32;
            *word = value.to_le_bytes();
            before = if value == 0 { before } else { value };
        }
        payload.truncate(len);
        Some(())
    }

    /// From the root, with a flag before each frame.
    fn chain(&mut self, context: u32, chain: &mut Vec<u64>) -> Option<()> {
        chain.reverse();
        let (mut caller, mut path, mut depth) = (context, mix(context, self.last), 0);
        while self.coder.bit(mix(caller, Kind::Chain as u32), depth < chain.len()) {
            chain.resize(chain.len().max(depth + 1), 0);
            chain[depth] = self.guess(Kind::Chain, path, caller, chain[depth]);
            let frame = mix_wide(0, chain[depth]);
            (path, caller) = (mix(caller, frame), frame);
            depth = Some(depth + 1).filter(|&depth| depth <= MAX_BYTES / 8)?;
        }
        chain.truncate(depth);
        chain.reverse();
        Some(())
    }

    /// Gives the context of the lowest word.
    fn stack(&mut self, thread: &mut Thread, parts: &mut Parts) -> Option<u32> {
        let moved = parts.top.wrapping_sub(thread.top);
        let moved = self.guess(Kind::Top, parts.flags as u32, 0, moved);
        parts.top = thread.top.wrapping_add(moved);
        thread.top = parts.top;
        if moved != 0 {
            thread.stack.retain_mut(|word| {
                let depth = moved.wrapping_add(word.depth.into());
                word.depth = depth as u32;
                (1..=MAX_DEPTH.into()).contains(&depth)
            });
        }
        let (old, new, top) = (&thread.stack, &mut parts.stack, parts.top);
        let shared = old.iter().zip(&*new).take_while(|(old, new)| old == new).count();
        let shared = self.coder.number(mix(self.last, Kind::Shared as u32), shared as u64) as usize;
        new.resize(new.len().max(shared.min(old.len())), Word::default());
        new.get_mut(..shared)?.copy_from_slice(old.get(..shared)?);

        let address = |depth: u32| top.wrapping_sub(depth.into());
        let relative = |value, depth| self.places.to_common(value, address(depth));
        let above = shared.checked_sub(1).map_or(Word::default(), |last| old[last]);
        let (mut depth, mut index, mut next_old) = (above.depth, shared, shared);
        let mut wide = mix_wide(0, relative(above.value, depth));
        let mut narrow = wide;
        loop {
            // The stack pointer counts as a last word, which is zero.
            let word = new.get(index).copied().unwrap_or(Word { depth: parts.sp_depth, value: 0 });
            let was = old.get(next_old).map_or(0, |was| was.depth - depth);
            let gap = word.depth.wrapping_sub(depth);
            let gap =
                self.coder.guess(Kind::Gap as u32, [narrow, wide], was.into(), gap.into()) as u32;
            depth = depth.checked_add(gap).filter(|&depth| depth <= MAX_DEPTH)?;
            let mut was = 0;
            while let Some(passed) = old.get(next_old).filter(|old| old.depth <= depth) {
                was = if passed.depth == depth { relative(passed.value, depth) } else { 0 };
                next_old += 1;
            }
            let (contexts, value) =
                ([mix(narrow, gap), mix(wide, gap)], relative(word.value, depth));
            let value = self.coder.guess(Kind::Word as u32, contexts, was, value);
            let word = Word {
                depth,
                value: if B::WRITES {
                    word.value
                } else {
                    self.places.to_actual(value, address(depth))
                },
            };
            if word.value == 0 {
                break;
            } else if gap == 0 {
                return None;
            }
            new.resize(new.len().max(index + 1), word);
            (new[index], index) = (word, index + 1);
            let here = mix_wide(0, value);
            (narrow, wide) = (
                mix(contexts[1], here),
                if value >= RELATIVE { mix(contexts[1], here) } else { here },
            );
        }
        new.truncate(index);
        parts.sp_depth = depth;
        let (narrow, wide) = (mix(self.last, depth % 64), mix(0, depth % 32));
        parts.end_depth =
            self.coder.guess(Kind::End as u32, [narrow, wide], 0, parts.end_depth.into()) as u32;
        thread.stack.splice(shared..next_old, new[shared..].iter().copied());
        Some(mix(wide, depth - new.last().map_or(0, |last| last.depth)))
    }

    fn registers(&mut self, frame: u32, parts: &mut Parts) -> Option<()> {
        let (registers, sp) = (&mut parts.registers, parts.top.wrapping_sub(parts.sp_depth.into()));
        registers.resize(self.length(!0, registers.len(), MAX_REGISTERS)?, 0);
        let pc_at = program_counter(registers.len());
        let mut pc = 0;
        if let Some(value) = registers.get_mut(pc_at) {
            let common = self.places.to_common(*value, sp);
            pc = self.guess(Kind::ProgramCounter, mix(frame, 1), frame, common);
            *value = self.places.to_actual(pc, sp);
        }
        let (exact, near) = (mix_wide(0, pc), mix_wide(0, pc >> 7));
        for (index, value) in registers.iter_mut().enumerate().filter(|(index, _)| *index != pc_at)
        {
            let contexts = [mix(exact, index as u32), mix(near, index as u32)];
            let kind = mix(index as u32, Kind::Register as u32);
            let common = self.coder.guess(kind, contexts, 0, self.places.to_common(*value, sp));
            if !B::WRITES {
                *value = self.places.to_actual(common, sp);
            }
        }
        Some(())
    }
}
