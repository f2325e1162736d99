//! The timed calls of recordings before version 3, which were made with return probes.
//!
//! To see a call return, the kernel swaps its return address for that of a trampoline. The probe on
//! its entry has told us the true one, so we put it back before the stack is walked.

use rustc_hash::FxHashMap;
use stackwire_profile::{Arch, Event};
use stackwire_stream::record::Sample;

use crate::timeline::{Map, OwnedSample};

/// The kernel probes no more returns than this in one thread.
const MAX_DEPTH: usize = 64;

#[derive(Clone, Copy)]
pub struct Call {
    /// That of its entry.
    pub event: u16,
    pub since_ns: u64,
    entry: u64,
    sp: u64,
    returns_to: u64,
}

#[derive(Default)]
pub struct ReturnProbes {
    /// By tid, outermost first.
    open: FxHashMap<u32, Vec<Call>>,
    /// The one that each thread has just left. It is still in the kernel for that.
    left: FxHashMap<u32, Call>,
    /// Calls that `longjmp`, an exception or an exit has left, or that nest too deeply.
    pub unended: u64,
}

impl ReturnProbes {
    pub fn enter(&mut self, event: &Event, sample: &Sample, since_ns: u64) -> Option<()> {
        let field = |name| {
            let bytes = event.format.as_ref()?.field(name)?.bytes(sample.payload)?;
            Some(bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte)))
        };
        let (entry, sp, returns_to) = (field("__probe_ip")?, field("sp")?, field("lr")?);
        let open = self.open.entry(sample.tid).or_default();
        let before = open.len() + 1;
        open.retain(|outer| outer.sp >= sp);
        if open.len() < MAX_DEPTH {
            open.push(Call { event: sample.event, since_ns, entry, sp, returns_to });
        }
        self.unended += (before - open.len()) as u64;
        Some(())
    }

    /// The call that has returned, if its entry was seen.
    pub fn leave(&mut self, sample: &Sample) -> Option<Call> {
        let open = self.open.get_mut(&sample.tid)?;
        let place = open.iter().rposition(|call| call.event + 1 == sample.event)?;
        let call = open[place];
        self.unended += (open.len() - place - 1) as u64;
        open.truncate(place);
        self.left.insert(sample.tid, call);
        Some(call)
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.unended += self.open.remove(&tid).map_or(0, |open| open.len() as u64);
        self.left.remove(&tid);
    }

    /// After a gap, nothing is known. Gives how many were open.
    pub fn forget(&mut self) -> u64 {
        self.left.clear();
        self.open.drain().map(|(_, open)| open.len() as u64).sum()
    }

    pub fn is_idle(&self) -> bool {
        self.open.is_empty()
    }

    /// `page` is the kernel's, with the trampoline at its start and copies of probed instructions after it.
    pub fn repair(&self, sample: &mut OwnedSample, page: &Map, kernel: Arch) -> Option<()> {
        let (tid, user) = (sample.get().tid, sample.get().user?);
        let (sp, arch) = (user.sp, if user.wide { kernel } else { Arch::Arm });
        let open = self.open.get(&tid)?;
        // A tail call inherits the trampoline, and returns where the call before it does.
        let owner = |address: u64| {
            let outer =
                open.iter().rfind(|call| call.sp > address && call.returns_to != page.start);
            outer.map(|call| call.returns_to)
        };
        let (registers, stack) = sample.user_mut();
        let size = arch.word_size() as usize;
        for (word, address) in stack.chunks_exact_mut(size).zip((sp..).step_by(size)) {
            if *word == page.start.to_le_bytes()[..size] {
                word.copy_from_slice(&owner(address).unwrap_or(page.start).to_le_bytes()[..size]);
            }
        }
        let [pc, lr] =
            registers.get_disjoint_mut([kernel.pc(), arch.lr()].map(usize::from)).ok()?;
        let has_returned = self.left.get(&tid).filter(|call| call.sp == sp);
        let returned_to =
            open.iter().rfind(|it| it.sp == sp && it.returns_to != page.start).or(has_returned);
        if *lr == page.start {
            *lr = returned_to.map(|call| call.returns_to).or(owner(sp))?;
        }
        if *pc == page.start {
            *pc = arch.instruction_address(returned_to?.returns_to);
        } else if (page.start..page.end).contains(pc) {
            // Its first instruction runs from a copy, and has run if the stack has moved.
            *pc = open.last().map(|call| call.entry + if call.sp == sp { 0 } else { 4 })?;
        }
        Some(())
    }
}
