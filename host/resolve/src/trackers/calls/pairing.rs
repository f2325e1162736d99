//! Pairs each exit with the entry that had the same frame.
//!
//! A call that an exception or `longjmp` leaves has no exit. It is known to be gone when another
//! call takes its frame, or when its process ends. Its span then ends where it was last seen.
//! A thread that is elsewhere proves nothing, as the call may be in a suspended coroutine. That
//! counts only if the call is still open when the recording ends.

use std::collections::BTreeMap;
use std::ops::{Range, RangeInclusive};

use rustc_hash::FxHashMap;
use stackwire_profile::Location;
use stackwire_profile::spans::SpanEnd;
use stackwire_stream::call::{Frame, Hit, Probe, Step};
use stackwire_stream::marker::FIRST_FUNCTION;

const MAX_OPEN: usize = 1 << 20;
/// Frames that are closer than this are taken to be on one stack.
const NEAR: u64 = 8 << 10;
/// A sample is compared with so many calls on each side of its stack pointer.
const MAX_COMPARED: usize = 1024;
/// The bits of a return address that are the same in a file and in memory, without the Thumb bit.
const PAGE_OFFSET: u64 = 0xffe;

struct Call {
    event: u16,
    thread: u32,
    from_ns: u64,
    seen_ns: u64,
    returns_to: u64,
    /// Its thread and its entry's stack pointer, as of its last hit.
    place: (u32, u64),
    is_looping: bool,
    seems_gone: bool,
    has_seen_panic: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Ended {
    /// That of its entry, or from [`FIRST_FUNCTION`] on, a patched function.
    pub event: u16,
    pub thread: u32,
    pub from_ns: u64,
    pub to_ns: u64,
    pub ending: SpanEnd,
}

#[derive(Default)]
pub struct Calls {
    open: BTreeMap<Frame, Call>,
    /// The same calls, by their places.
    places: BTreeMap<(u32, u64, u16), Frame>,
    pub ended: Vec<Ended>,
    pub too_many: u64,
}

/// Which event a hit is of, and where and when it came.
#[derive(Clone, Copy)]
pub struct Occasion {
    pub event: u16,
    pub tid: u32,
    pub thread: u32,
    pub now: u64,
}

impl Calls {
    pub fn hit(
        &mut self,
        probe: &Probe,
        hit: &Hit,
        Occasion { event, tid, thread, now }: Occasion,
    ) {
        if probe.step == Step::Panic {
            return self.panic(hit.frame, now);
        }
        let place = (tid, hit.entry_sp);
        let mut call = match self.remove(&hit.frame) {
            Some(call) if probe.continues(hit, call.returns_to, call.is_looping) => call,
            gone => {
                self.ended.extend(gone.map(Call::left));
                if !probe.is_entry {
                    return;
                }
                let (returns_to, is_looping, seems_gone) = (hit.returns_to, false, false);
                Call {
                    event,
                    thread,
                    from_ns: now,
                    seen_ns: now,
                    returns_to,
                    place,
                    is_looping,
                    seems_gone,
                    has_seen_panic: false,
                }
            }
        };
        (call.seen_ns, call.place, call.seems_gone) = (now, place, false);
        call.is_looping = probe.step == Step::Loop;
        self.doubt(
            tid,
            hit.entry_sp.saturating_sub(NEAR)..=hit.entry_sp.saturating_sub(1),
            hit.frame.goroutine,
        );
        match probe.step {
            Step::Return => self.ended.push(call.end(SpanEnd::Seen)),
            Step::Jump => self.ended.push(call.end(SpanEnd::Jumped)),
            _ if self.open.len() == MAX_OPEN => self.too_many += 1,
            _ => {
                self.places.insert((tid, hit.entry_sp, hit.frame.function), hit.frame);
                self.open.insert(hit.frame, call);
            }
        }
    }

    /// A goroutine's calls last at least until its first panic. Those that saw an earlier one may be gone.
    fn panic(&mut self, at: Frame, now: u64) {
        let calls =
            self.open.range_mut(at..=Frame { position: u64::MAX, function: u16::MAX, ..at });
        for (_, call) in calls.filter(|(_, call)| !call.has_seen_panic) {
            (call.seen_ns, call.seems_gone, call.has_seen_panic) = (now, true, true);
        }
    }

    pub fn has_any_in(&self, tid: u32) -> bool {
        self.within(tid, 0..=u64::MAX).next().is_some()
    }

    /// Notes which calls a sample is inside. `stack` has its frames, innermost first.
    pub fn sample<'a>(
        &mut self,
        (tid, sp, now): (u32, u64, u64),
        stack: &[Location],
        is_whole: bool,
        code_of: impl Fn(u16) -> &'a [Range<u64>],
    ) {
        // Calls that may be the same frame of the sample, each list from its stack pointer upwards.
        let mut alike = FxHashMap::<(u16, u64), Vec<(u64, Frame)>>::default();
        for (entry_sp, frame) in self.within(tid, sp..=u64::MAX).take(MAX_COMPARED) {
            let Some(call) = self.open.get(&frame) else { continue };
            alike
                .entry((call.event, call.returns_to & PAGE_OFFSET))
                .or_default()
                .push((entry_sp, frame));
        }
        if is_whole {
            self.doubt(tid, sp.saturating_sub(NEAR)..=sp.saturating_add(NEAR), 0);
        }
        for ((event, returns_to), calls) in alike {
            let code = code_of(event);
            let count = stack.windows(2).filter(|it| is_call_of(code, returns_to, it)).count();
            // Those of the nearest stack that outnumber its frames were left, and are the innermost.
            let on_stack = calls
                .chunk_by(|inner, outer| outer.0 - inner.0 < NEAR)
                .next()
                .map_or(0, <[_]>::len);
            for (_, frame) in calls.iter().skip(on_stack.saturating_sub(count)).take(count) {
                self.open.entry(*frame).and_modify(|it| (it.seen_ns, it.seems_gone) = (now, false));
            }
        }
    }

    /// It has exited, or has started another program.
    pub fn end_process(&mut self, pid: u32) {
        let first = Frame { pid, goroutine: 0, position: 0, function: 0 };
        while let Some((&frame, _)) = self.open.range(first..).next().filter(|it| it.0.pid == pid) {
            let gone = self.remove(&frame);
            self.ended.extend(gone.map(Call::left));
        }
    }

    /// A coroutine may outlive its thread, so the calls stay open.
    pub fn end_thread(&mut self, tid: u32) {
        self.doubt(tid, 0..=u64::MAX, 0);
    }

    /// At a gap, or at the end of the recording. Gives the threads of the calls that were still under way.
    pub fn forget(&mut self) -> Vec<u32> {
        self.places.clear();
        let (gone, running): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.open).into_values().partition(|call| call.seems_gone);
        self.ended.extend(gone.into_iter().map(Call::left));
        running.into_iter().map(|call| call.thread).collect()
    }

    /// The same for calls whose exits are no longer probed.
    pub fn drop_those(&mut self, is_chosen: impl Fn(&Frame) -> bool) -> Vec<u32> {
        let frames = Vec::from_iter(self.open.keys().copied().filter(is_chosen));
        frames.iter().filter_map(|frame| Some(self.remove(frame)?.thread)).collect()
    }

    /// The patched functions that have a call open in a frame, the earliest first.
    pub fn open_in(&self, (pid, position): (u32, u64)) -> Vec<u16> {
        let frame = |function| Frame { pid, goroutine: 0, position, function };
        let mut open = Vec::from_iter(self.open.range(frame(FIRST_FUNCTION)..=frame(u16::MAX)));
        open.sort_by_key(|it| it.1.from_ns);
        open.into_iter().map(|it| it.0.function).collect()
    }

    /// Tail calls have led back to a function's entry, which ends its earlier call.
    pub fn jump(&mut self, entry: &Hit, now: u64) {
        if self.open.get(&entry.frame).is_some_and(|call| call.returns_to == entry.returns_to) {
            let call = self.remove(&entry.frame).map(|call| Call { seen_ns: now, ..call });
            self.ended.extend(call.map(|call| call.end(SpanEnd::Jumped)));
        }
    }

    fn within(
        &self,
        tid: u32,
        sps: RangeInclusive<u64>,
    ) -> impl DoubleEndedIterator<Item = (u64, Frame)> {
        let places = self.places.range((tid, *sps.start(), 0)..=(tid, *sps.end(), u16::MAX));
        places.map(|(&(_, sp, _), &frame)| (sp, frame))
    }

    /// Goroutines' stacks are small and lie side by side, so only its own hits say anything about one.
    fn doubt(&mut self, tid: u32, sps: RangeInclusive<u64>, goroutine: u64) {
        let near = self.within(tid, sps).rev().take(MAX_COMPARED);
        for (_, frame) in Vec::from_iter(near.filter(|it| it.1.goroutine == goroutine)) {
            self.open.entry(frame).and_modify(|call| call.seems_gone = true);
        }
    }

    fn remove(&mut self, frame: &Frame) -> Option<Call> {
        let call = self.open.remove(frame)?;
        let place = (call.place.0, call.place.1, frame.function);
        if self.places.get(&place) == Some(frame) {
            self.places.remove(&place);
        }
        Some(call)
    }
}

/// Whether a frame is in `code`, and its caller's goes on at `returns_to`.
fn is_call_of(code: &[Range<u64>], returns_to: u64, frames: &[Location]) -> bool {
    let [callee, caller] = frames else { return false };
    let inside = callee.inside();
    caller.address & PAGE_OFFSET == returns_to && code.iter().any(|it| it.contains(&inside))
}

impl Call {
    fn end(self, ending: SpanEnd) -> Ended {
        let Self { event, thread, from_ns, seen_ns, .. } = self;
        Ended { event, thread, from_ns, to_ns: seen_ns, ending }
    }

    fn left(self) -> Ended {
        self.end(SpanEnd::Left)
    }
}
