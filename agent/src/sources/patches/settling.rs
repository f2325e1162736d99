//! Waiting until no thread is in some code, or can return to it from a signal. No thread is stopped.
//!
//! Nothing leads into that code any more, so a thread that is seen elsewhere once is done with.

use stackwire_protocol::attr::{Attr, kind, sample};

use super::process::Process;
use crate::ring::parse::{PROGRAM_COUNTER, Scratch};
use crate::ring::{Ring, page_size};
use crate::{clock, disk, procfs, sys};

/// How far up a stack the frame of a signal is looked for.
const MAX_STACK: u64 = 1 << 20;
const PERIOD_NS: u64 = 250_000;

pub fn settle(process: &Process, is_inside: &dyn Fn(u64) -> bool, patience: u64) -> bool {
    let deadline = clock::monotonic() + patience;
    let caught = procfs::status(process.pid, b"SigCgt:").and_then(|it| procfs::number(&it, 16));
    let is_clear = |[sp, pc]: [u64; 2]| {
        !is_inside(pc) && (caught == Some(0) || !has_signal_frame(process, sp, is_inside))
    };
    procfs::threads(process.pid).into_iter().all(|tid| {
        let mut ring = None;
        while procfs::is_alive(tid) && !place(tid, &mut ring).is_some_and(is_clear) {
            if clock::monotonic() > deadline {
                return false;
            }
            clock::sleep_ms(1);
        }
        true
    })
}

/// The stack pointer and the pc. Those of a running thread come from a sample, on a later call.
fn place(tid: u32, ring: &mut Option<Ring>) -> Option<[u64; 2]> {
    let attr = Attr {
        kind: kind::SOFTWARE,
        period: PERIOD_NS,
        sample_type: sample::ALWAYS | sample::USER_REGISTERS,
        user_registers: (2 << PROGRAM_COUNTER) - 1,
        ..Attr::default()
    };
    let mut place = procfs::place_in(&disk::read(procfs::path(tid, "syscall")).ok()?);
    if place.is_none() {
        let Some(ring) = ring else {
            *ring = Ring::map(sys::perf_event_open(&attr, tid as i32, -1).ok()?, page_size()).ok();
            return None;
        };
        ring.refresh();
        while let Some(record) = ring.peek() {
            let mut scratch = Scratch::default();
            let sample =
                crate::ring::parse::sample_id(record).and_then(|_| scratch.sample(record, &attr));
            place = sample
                .and_then(|it| it.user)
                .map(|it| [it.sp, it.registers[PROGRAM_COUNTER]])
                .or(place);
            ring.consume();
        }
    }
    place
}

/// A signal's frame has the pc, and then the status register or the pc's upper half.
fn has_signal_frame(process: &Process, sp: u64, is_inside: &dyn Fn(u64) -> bool) -> bool {
    const USER_MODE: u32 = 0x10;
    let len = process.region_at(sp).map_or(0, |stack| MAX_STACK.min(stack.end - sp));
    process.words(sp & !3, len as usize / 4).windows(2).any(|pair| {
        let [pc, next] = [pair[0], pair[1]].map(u64::from);
        pair[1] & 0x1f == USER_MODE && is_inside(pc) || is_inside(next << 32 | pc)
    })
}
