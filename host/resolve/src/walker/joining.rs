//! Walks that go on in a snapshot of the stack.

use std::ops::Range;

use stackwire_profile::recording::Resolved;
use stackwire_profile::{End, StackId, Via};
use stackwire_unwind::{FrameId, Stack};

use super::{Moment, Space, Walker};

impl Walker<'_> {
    /// Has a new snapshot vote on the callers of the frames where the thread's samples were cut.
    pub fn poll_snapshot(
        &mut self,
        at: Moment,
        tid: u32,
        span: Range<u64>,
        checksum: u32,
    ) -> Option<()> {
        let cuts = self.snapshots.begin_vote(tid);
        let arch = cuts.first()?.arch();
        let bytes = &self.snapshots.memory(tid, span.clone(), checksum, arch)?;
        let stack =
            Stack { base: span.start, bytes, cut_by_dump_size: false, zero_is_unknown: true };
        for cut in cuts {
            if self.snapshots.has_voted_on(cut.id) {
                continue;
            }
            let mut space =
                Space { at, arch, binaries: &mut self.binaries, store: &mut self.store };
            let Some(frames) = self.unwinder.resume(&cut, &stack, &mut space) else { continue };
            let mut callers = StackId::EMPTY;
            for (frame, id) in frames.into_iter().rev() {
                id.into_iter().for_each(|id| self.snapshots.vote(at.pid, id, callers));
                let leaf = self.frame_location(at, arch, frame, Via::Snapshot);
                callers = self.store.stacks.push(callers, leaf);
            }
            self.snapshots.vote(at.pid, cut.id, callers);
        }
        Some(())
    }

    /// A sample that was cut at `frame`, with the callers that the snapshots agree on.
    pub fn joined(&mut self, cut: Resolved, pid: u32, frame: FrameId) -> Option<Resolved> {
        let (callers, stacks) = (self.snapshots.callers(pid, frame)?, &mut self.store.stacks);
        let own: Vec<_> = stacks.walk(cut.user_stack).collect();
        let user_stack = own.into_iter().rfold(callers, |caller, leaf| stacks.push(caller, leaf));
        Some(Resolved { user_stack, end: End::Complete, ..cut })
    }
}
