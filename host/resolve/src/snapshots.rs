//! The outer frames of stacks that outgrew their dumps, from the agent's snapshots.
//!
//! Each snapshot votes on the callers of the frames at which samples were cut.

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_stream::stack_page;
use stackwire_unwind::{Arch, Cut, FrameId};

const MAX_SNAPSHOT: u64 = 8 << 20;
const MAX_PAGES: usize = 1 << 16;
const MAX_CUTS_IN_A_VOTE: usize = 64;

#[derive(Default)]
pub struct Snapshots {
    /// By tid and address.
    pages: FxHashMap<(u32, u64), Vec<u8>>,
    /// By tid: where its samples were cut since its last snapshot.
    cuts: FxHashMap<u32, FxHashMap<FrameId, Cut>>,
    /// The frames that the present snapshot has voted on.
    voted: FxHashSet<FrameId>,
}

impl Snapshots {
    pub fn add_page(&mut self, tid: u32, address: u64, words: Vec<u8>) {
        if self.pages.len() < MAX_PAGES || self.pages.contains_key(&(tid, address)) {
            self.pages.insert((tid, address), words);
        }
    }

    pub fn add_cut(&mut self, tid: u32, cut: Cut) {
        let cuts = self.cuts.entry(tid).or_default();
        if cuts.len() < MAX_CUTS_IN_A_VOTE {
            cuts.entry(cut.id).or_insert(cut);
        }
    }

    pub fn forget_thread(&mut self, tid: u32) {
        if self.cuts.remove(&tid).is_some() {
            self.pages.retain(|&(owner, _), _| owner != tid);
        }
    }

    /// The cuts that a new snapshot is to vote on, the deepest first.
    pub fn begin_vote(&mut self, tid: u32) -> Vec<Cut> {
        self.voted.clear();
        let mut cuts: Vec<_> =
            self.cuts.entry(tid).or_default().drain().map(|(_, cut)| cut).collect();
        cuts.sort_by_key(|cut| cut.id.slot);
        cuts
    }

    /// None if a page was lost.
    pub fn memory(
        &self,
        tid: u32,
        span: std::ops::Range<u64>,
        checksum: u32,
        arch: Arch,
    ) -> Option<Vec<u8>> {
        let size = span.end.checked_sub(span.start).filter(|&size| size <= MAX_SNAPSHOT)?;
        let (mut bytes, mut sum, width) = (vec![0; size as usize], 0u32, arch.word_size() as usize);
        for (address, page) in
            span.step_by(stack_page::SIZE as usize).zip(bytes.chunks_mut(stack_page::SIZE as usize))
        {
            let words = self.pages.get(&(tid, address))?;
            sum = sum.wrapping_add(stack_page::hash(words));
            for (offset, word) in stack_page::words(words) {
                page.get_mut(offset..offset + width)?.copy_from_slice(&word.to_le_bytes()[..width]);
            }
        }
        (sum == checksum).then_some(bytes)
    }

    pub fn has_voted_on(&self, frame: FrameId) -> bool {
        self.voted.contains(&frame)
    }

    /// False if the present snapshot has had its vote on this frame.
    pub fn take_vote(&mut self, frame: FrameId) -> bool {
        self.voted.insert(frame)
    }
}

#[cfg(test)]
mod tests {
    use stackwire_unwind::RuntimeAddress;

    use super::*;

    #[test]
    fn a_snapshot_has_one_vote_on_a_frame() {
        let frame = FrameId { function: RuntimeAddress(0x1000), slot: 0x8000 };
        let mut snapshots = Snapshots::default();
        for _ in 0..2 {
            snapshots.begin_vote(1);
            assert_eq!([(); 2].map(|()| snapshots.take_vote(frame)), [true, false]);
        }
    }

    #[test]
    fn a_snapshot_with_a_stale_page_is_not_believed() {
        let page = |word| {
            let mut page = Vec::new();
            stack_page::push_word(&mut page, 8, word);
            page
        };
        let mut snapshots = Snapshots::default();
        snapshots.add_page(1, 0x8000, page(0x1234));
        let memory =
            |word| snapshots.memory(1, 0x8000..0x9000, stack_page::hash(&page(word)), Arch::Arm);
        assert_eq!(memory(0x1234).unwrap()[8..12], [0x34, 0x12, 0, 0]);
        assert_eq!(memory(0x5678), None);
    }
}
