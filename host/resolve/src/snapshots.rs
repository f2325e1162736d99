//! The outer frames of stacks that outgrew their dumps, from the agent's snapshots.
//!
//! A snapshot is later than any sample, so it can show another caller. Each one votes on the callers
//! of the frames at which samples were cut. One differing vote leaves all of those samples cut.

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_profile::StackId;
use stackwire_stream::stack_page;
use stackwire_unwind::{Arch, Cut, FrameId};

/// Two callers that take even turns agree so often once in 2,000 times.
const VOTES_NEEDED: u32 = 12;
const MAX_SNAPSHOT: u64 = 8 << 20;
const MAX_PAGES: usize = 1 << 16;
const MAX_FRAMES: usize = 1 << 20;
const MAX_CUTS_IN_A_VOTE: usize = 64;

#[derive(Default)]
pub struct Snapshots {
    /// By tid and address.
    pages: FxHashMap<(u32, u64), Vec<u8>>,
    /// By tid: where its samples were cut since its last snapshot.
    cuts: FxHashMap<u32, FxHashMap<FrameId, Cut>>,
    /// By pid, since a goroutine moves from thread to thread.
    polls: FxHashMap<(u32, FrameId), Poll>,
    /// The frames that the present snapshot has voted on.
    voted: FxHashSet<FrameId>,
}

enum Poll {
    Agreed { callers: StackId, votes: u32 },
    Disputed,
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

    /// Its polls stay, since its samples are settled only at the end.
    pub fn forget_thread(&mut self, tid: u32) {
        if self.cuts.remove(&tid).is_some() {
            self.pages.retain(|&(owner, _), _| owner != tid);
        }
    }

    pub fn forget_polls(&mut self) {
        self.polls.clear();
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

    pub fn vote(&mut self, pid: u32, frame: FrameId, seen: StackId) {
        let has_room = self.polls.len() < MAX_FRAMES || self.polls.contains_key(&(pid, frame));
        if has_room && self.voted.insert(frame) {
            match self.polls.entry((pid, frame)).or_insert(Poll::Agreed { callers: seen, votes: 0 })
            {
                Poll::Agreed { callers, votes } if *callers == seen => *votes += 1,
                poll => *poll = Poll::Disputed,
            }
        }
    }

    /// What all snapshots so far agree on, if there are enough.
    pub fn callers(&self, pid: u32, frame: FrameId) -> Option<StackId> {
        match self.polls.get(&(pid, frame))? {
            &Poll::Agreed { callers, votes: VOTES_NEEDED.. } => Some(callers),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use stackwire_unwind::RuntimeAddress;

    use super::*;

    const FRAME: FrameId = FrameId { function: RuntimeAddress(0x1000), slot: 0x8000 };

    fn callers_after(votes: impl IntoIterator<Item = u32>) -> Option<StackId> {
        let mut snapshots = Snapshots::default();
        for callers in votes {
            snapshots.begin_vote(1);
            (0..2).for_each(|_| snapshots.vote(1, FRAME, StackId(callers)));
        }
        snapshots.callers(1, FRAME)
    }

    #[test]
    fn a_dozen_snapshots_must_agree_and_none_may_differ() {
        assert_eq!(callers_after([7; 11]), None);
        assert_eq!(callers_after([7; 12]), Some(StackId(7)));
        assert_eq!(callers_after([8].into_iter().chain([7; 100])), None);
        assert_eq!(callers_after([7; 100].into_iter().chain([8])), None);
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
