//! Walks that go on beneath a handler on `sigaltstack`, by what whole samples have seen there.

use stackwire_profile::{End, Location, StackId, Via};
use stackwire_unwind::Leaf;

use super::Walker;
use crate::polls::{Callers, Question};

impl Walker<'_> {
    /// `leaf` is the one that the sample's handler has interrupted, or else its own.
    pub(super) fn ask_or_vote_on_leaf(&mut self, pid: u32, leaf: Leaf, end: End) {
        let question = Question::Interrupted(leaf);
        match (end, &self.last[..]) {
            (End::AlternateSignalStack, _) => {
                self.with_signal_stacks.insert(pid);
                self.question = Some(question);
            }
            (End::Complete, &[.., (_, callers), _]) => {
                self.polls.vote(pid, question, Callers::exactly(callers))
            }
            // A page that is absent for a while says nothing of the callers.
            (End::AbsentStackPage, _) => {}
            _ => self.polls.dispute(pid, question),
        }
    }

    /// The same frames, marked as taken from another moment.
    pub(super) fn mark_as_joined(&mut self, callers: StackId) -> StackId {
        let frames: Vec<_> = self.store.stacks.walk(callers).collect();
        frames.into_iter().rfold(StackId::EMPTY, |caller, seen| {
            let stacks = &mut self.store.stacks;
            let (location, symbols) = (*stacks.location(seen), stacks.symbols(seen).to_vec());
            let joined = stacks.add_location(Location { via: Via::Snapshot, ..location });
            self.store.name(joined, symbols);
            self.store.stacks.push(caller, joined)
        })
    }
}
