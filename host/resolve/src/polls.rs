//! Callers that a sample does not hold, as snapshots or other samples have seen them.
//!
//! Those are from other moments, so they can show another caller. One differing vote leaves all of
//! the samples that ask cut.

use rustc_hash::FxHashMap;
use stackwire_profile::StackId;
use stackwire_unwind::FrameId;

/// Two callers that take even turns agree so often once in 2,000 times.
const VOTES_NEEDED: u32 = 12;
const MAX_POLLS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Question {
    CallersOf(FrameId),
    /// The first function of the fiber in which it has this stack pointer.
    FiberAt(u64),
}

enum Poll {
    Agreed { callers: StackId, votes: u32 },
    Disputed,
}

/// By pid, since goroutines and fibers move from thread to thread.
#[derive(Default)]
pub struct Polls(FxHashMap<(u32, Question), Poll>);

impl Polls {
    pub fn vote(&mut self, pid: u32, question: Question, seen: StackId) {
        if self.0.len() < MAX_POLLS || self.0.contains_key(&(pid, question)) {
            match self.0.entry((pid, question)).or_insert(Poll::Agreed { callers: seen, votes: 0 })
            {
                Poll::Agreed { callers, votes } if *callers == seen => {
                    *votes = votes.saturating_add(1)
                }
                poll => *poll = Poll::Disputed,
            }
        }
    }

    /// What all votes so far agree on, if there are enough.
    pub fn answer(&self, pid: u32, question: Question) -> Option<StackId> {
        match self.0.get(&(pid, question))? {
            &Poll::Agreed { callers, votes: VOTES_NEEDED.. } => Some(callers),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn answer_after(votes: impl IntoIterator<Item = u32>) -> Option<StackId> {
        let (mut polls, question) = (Polls::default(), Question::FiberAt(0x8000));
        votes.into_iter().for_each(|callers| polls.vote(1, question, StackId(callers)));
        assert_eq!(polls.answer(2, question), None);
        polls.answer(1, question)
    }

    #[test]
    fn a_dozen_votes_must_agree_and_none_may_differ() {
        assert_eq!(answer_after([7; 11]), None);
        assert_eq!(answer_after([7; 12]), Some(StackId(7)));
        assert_eq!(answer_after([8].into_iter().chain([7; 100])), None);
        assert_eq!(answer_after([7; 100].into_iter().chain([8])), None);
    }
}
