//! A timed call that is open, and whether its frame is still there.
//!
//! A call that an exception or `longjmp` has left looks like one that hangs, until its stack is read.

use std::os::unix::fs::FileExt;

use stackwire_protocol::extras::TimedFunction;
use stackwire_stream::call::Hit;

use crate::capture::blocked::place_in;
use crate::{disk, procfs};

/// The words of Go's record of a goroutine: its stack's top, and its stack pointer unless it is running.
const GO_TOP: u64 = 1;
const GO_SP: u64 = 7;

pub struct Call {
    pub entry: Hit,
    pub is_looping: bool,
    pub is_gone: bool,
    /// Its thread's stack pointer, as last seen.
    pub sp: u64,
}

impl Call {
    pub fn is_on_stack(&self, tid: u32, function: &TimedFunction) -> Option<bool> {
        let Some(slots) = &function.return_slots else { return Some(true) };
        let (frame, size) = (self.entry.frame, function.probes.first()?.word_size.min(8));
        let memory = disk::open(procfs::path(frame.pid, "mem")).ok()?;
        let word = |address: u64| {
            let mut bytes = [0; 8];
            memory.read_exact_at(&mut bytes[..size.into()], address).ok()?;
            Some(u64::from_le_bytes(bytes))
        };
        let (entry_sp, sp) = if frame.goroutine == 0 {
            let state = disk::read(procfs::path(tid, "syscall")).ok()?;
            (frame.position, place_in(&state).map_or(self.sp, |[sp, _]| sp))
        } else {
            let field = |index| word(frame.goroutine.wrapping_add(index * u64::from(size)));
            (field(GO_TOP)?.wrapping_add(frame.position), field(GO_SP)?)
        };
        // The high bits may hold a pointer-authentication code.
        let is_intact = |&slot: &i32| {
            let saved = word(entry_sp.wrapping_add_signed(slot.into()));
            saved.is_some_and(|saved| saved as u32 == self.entry.returns_to as u32)
        };
        Some(sp <= entry_sp && slots.iter().any(is_intact))
    }
}
