//! A timed call that is open, and whether its frame is still there.
//!
//! A call that an exception or `longjmp` has left looks like one that hangs, until its stack is read.

use std::os::unix::fs::FileExt;
use std::sync::{Arc, OnceLock};

use stackwire_protocol::extras::TimedFunction;
use stackwire_stream::call::Hit;

use crate::capture::errands::Errands;
use crate::{disk, procfs};

pub struct Call {
    pub entry: Hit,
    pub is_looping: bool,
    /// It may have been left, so it fires only if it returns.
    pub may_be_gone: bool,
    /// Its thread's stack pointer, as last seen.
    pub sp: u64,
    /// Whether its frame is there, once that has been asked.
    verdict: Option<Arc<OnceLock<bool>>>,
}

impl Call {
    pub fn new(entry: Hit) -> Self {
        Self { entry, is_looping: false, may_be_gone: false, sp: entry.sp, verdict: None }
    }

    /// It is asked once, and is false until the answer has come.
    pub fn is_still_open(
        &mut self,
        tid: u32,
        function: &'static TimedFunction,
        memory: &mut Errands,
    ) -> bool {
        let call = Self { verdict: None, ..*self };
        let verdict = self.verdict.get_or_insert_with(|| {
            let verdict = Arc::new(OnceLock::new());
            let answer = verdict.clone();
            memory.add(
                0,
                Box::new(move |_| _ = answer.set(call.is_on_stack(tid, function) == Some(true))),
            );
            verdict
        });
        !self.may_be_gone && verdict.get() == Some(&true)
    }

    fn is_on_stack(&self, tid: u32, function: &TimedFunction) -> Option<bool> {
        // Probes tell when Go unwinds a goroutine.
        let Some(slots) =
            function.return_slots.as_ref().filter(|_| self.entry.frame.goroutine == 0)
        else {
            return Some(true);
        };
        let memory = disk::open(procfs::path(tid, "mem")).ok()?;
        let state = disk::read(procfs::path(tid, "syscall")).ok()?;
        let sp = procfs::place_in(&state).map_or(self.sp, |[sp, _]| sp);
        // The high bits may hold a pointer-authentication code.
        let expected = (self.entry.returns_to as u32).to_le_bytes();
        let is_live = |&slot: &i32| {
            let (address, mut saved) =
                (self.entry.entry_sp.wrapping_add_signed(slot.into()), [0; 4]);
            sp <= address && memory.read_exact_at(&mut saved, address).is_ok() && saved == expected
        };
        Some(slots.iter().any(is_live))
    }
}
