//! Matching each call's exit to its entry, in a profile that may still be growing.

use rustc_hash::FxHashMap;
use stackwire_profile::names::{SYSCALL_ENTRY, SYSCALL_EXIT};
use stackwire_profile::{Profile, Role, Sample, StackId, StackSource, syscalls};

use super::Call;

pub enum Item {
    Call(Call),
    /// A tracepoint that was asked for beside the calls.
    Other(Sample),
}

impl Item {
    pub fn sample(&self) -> &Sample {
        match self {
            Self::Call(call) => &call.entry,
            Self::Other(sample) => sample,
        }
    }
}

#[derive(Default)]
pub struct Pairing {
    /// By thread.
    open: FxHashMap<u32, Call>,
    /// The kernel's filter cannot tell one kind of task's numbers from another's.
    is_chosen: FxHashMap<&'static str, bool>,
}

impl Pairing {
    /// The calls that `fresh` samples end. An exit without an entry is left out.
    pub fn advance(&mut self, profile: &Profile, fresh: &[Sample]) -> Vec<Item> {
        let mut items = Vec::new();
        for sample in fresh {
            let (event, tid) = (profile.event(sample), profile.thread(sample).tid);
            if event.role == Role::SyscallEntry {
                self.lend_stack(tid, sample);
            } else if event.role.is_helper() {
                continue;
            } else if event.name == SYSCALL_ENTRY {
                items.extend(self.open.remove(&tid).map(Item::Call));
                match Call::new(profile, sample).filter(|call| self.wants(profile, call)) {
                    Some(call) if call.never_returns() => items.push(Item::Call(call)),
                    Some(call) => drop(self.open.insert(tid, call)),
                    None => {}
                }
            } else if event.name == SYSCALL_EXIT {
                let call = self.open.remove(&tid);
                items.extend(call.map(|call| Item::Call(call.ended_by(profile, sample))));
            } else {
                items.push(Item::Other(*sample));
            }
        }
        items
    }

    /// The entries of the calls that have not returned yet.
    pub fn entries(&mut self) -> Vec<&mut Sample> {
        self.open.values_mut().map(|call| &mut call.entry).collect()
    }

    /// The calls that had not returned.
    pub fn finish(&mut self) -> Vec<Item> {
        let mut items: Vec<_> = self.open.drain().map(|(_, call)| Item::Call(call)).collect();
        items.sort_by_key(|item| item.sample().offset_ns);
        items
    }

    fn wants(&mut self, profile: &Profile, call: &Call) -> bool {
        let (name, patterns) =
            (call.known_name().unwrap_or_default(), &profile.metadata.traced_calls);
        let patterns = patterns.as_deref().unwrap_or_default();
        *self.is_chosen.entry(name).or_insert_with(|| syscalls::is_chosen(patterns, name))
    }

    /// On a kernel that gives the raw event no stack, the call's own event follows it with one.
    fn lend_stack(&mut self, tid: u32, helper: &Sample) {
        if let Some(Call { entry, .. }) = self.open.get_mut(&tid)
            && entry.user_stack == StackId::EMPTY
        {
            (entry.user_stack, entry.end) = (helper.user_stack, helper.end);
            entry.stack_source = StackSource::SyscallEntry;
        }
    }
}
