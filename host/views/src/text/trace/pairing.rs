//! Matching each call's exit to its entry, in a profile that may still be growing.
//!
//! What the agent has read of a call comes a little after it. So a call that lacks a name waits in
//! a queue for a moment, and those that ended after it wait behind it.

use std::collections::VecDeque;

use rustc_hash::FxHashMap;
use stackwire_profile::names::{FUNCTION_CALLS, SYSCALL_ENTRY, SYSCALL_EXIT};
use stackwire_profile::patched::Entered;
use stackwire_profile::syscalls::{self, Entry, Kind};
use stackwire_profile::{Clue, ClueKind, Profile, Role, Sample, StackId, StackSource, Thread};

use super::descriptors::Descriptors;
use super::{Call, FunctionCall};

/// Longer than a tick, and than it takes to list a system's descriptors.
const PATIENCE_NS: u64 = 200_000_000;
const MAX_WAITING: usize = 4096;
/// A reading whose thread stood still is among the next few records.
const MAX_SEARCHED: usize = 64;

pub struct Item {
    /// A call's entry, or a tracepoint that was asked for beside the calls.
    pub sample: Sample,
    pub call: Option<Call>,
    pub function: Option<FunctionCall>,
}

impl Item {
    pub fn duration_ns(&self) -> Option<u64> {
        self.call
            .as_ref()
            .and_then(Call::duration_ns)
            .or(self.function.as_ref().and_then(FunctionCall::duration_ns))
    }
}

/// A call that is not shown has no sample.
struct Pending {
    tid: u32,
    sample: Option<Sample>,
    call: Option<Call>,
    function: Option<FunctionCall>,
}

#[derive(Default)]
pub struct Pairing {
    /// By thread.
    open: FxHashMap<u32, Pending>,
    /// Functions' calls, by their numbers.
    functions: FxHashMap<u32, Pending>,
    last_exits: FxHashMap<u32, u64>,
    /// Each with the time at which it ended.
    waiting: VecDeque<(u64, Pending)>,
    ready: Vec<Item>,
    descriptors: Descriptors,
    clues_seen: usize,
    now: u64,
    /// The start and the end of each gap that has not passed yet.
    gaps: Vec<(u64, u64)>,
    /// The kernel's filter cannot tell one kind of task's numbers from another's.
    is_chosen: FxHashMap<&'static str, bool>,
}

impl Pairing {
    /// What `fresh` samples make ready. An exit without an entry is left out.
    pub fn advance(&mut self, profile: &Profile, fresh: &[Sample]) -> Vec<Item> {
        let gaps = profile.gaps.iter().map(|gap| (gap.from_ns, gap.to_ns));
        self.gaps = gaps.filter(|gap| gap.1 >= self.now).collect();
        self.gaps.sort_by_key(|gap| std::cmp::Reverse(gap.0));
        for sample in fresh {
            // On a coarse clock, a function may end at the time of its entry.
            let is_function = profile.event(sample).name == FUNCTION_CALLS;
            self.follow_clues(profile, sample.offset_ns.saturating_sub(is_function.into()));
            self.pass_to(sample.offset_ns);
            self.follow_sample(profile, sample);
        }
        std::mem::take(&mut self.ready)
    }

    /// What is ready once all of the profile's samples have been through [`Self::advance`].
    pub fn catch_up(&mut self, profile: &Profile) -> Vec<Item> {
        self.follow_clues(profile, u64::MAX);
        // The clock is read even while the job is idle.
        self.pass_to(profile.clock.readings.last().map_or(0, |reading| reading.0));
        std::mem::take(&mut self.ready)
    }

    /// The samples that are still needed.
    pub fn samples(&mut self) -> Vec<&mut Sample> {
        let waiting = self.waiting.iter_mut().map(|(_, pending)| pending);
        self.open
            .values_mut()
            .chain(self.functions.values_mut())
            .chain(waiting)
            .filter_map(|it| it.sample.as_mut())
            .collect()
    }

    /// All the rest, which ends with the calls that had not returned.
    pub fn finish(&mut self, profile: &Profile) -> Vec<Item> {
        self.follow_clues(profile, u64::MAX);
        let mut open = Vec::from_iter(
            self.open.drain().chain(self.functions.drain()).map(|(_, pending)| (0, pending)),
        );
        open.sort_by_key(|(_, pending)| pending.sample.map(|sample| sample.offset_ns));
        self.waiting.extend(open);
        while !self.waiting.is_empty() {
            self.release();
        }
        std::mem::take(&mut self.ready)
    }

    fn pass_to(&mut self, time: u64) {
        self.now = self.now.max(time);
        while let Some((_, until)) = self.gaps.pop_if(|gap| gap.0 <= time) {
            self.descriptors.lose(until);
        }
        while let Some((since, Pending { call, .. })) = self.waiting.front()
            && (since.saturating_add(PATIENCE_NS) < self.now
                || self.waiting.len() > MAX_WAITING
                || !call.as_ref().is_some_and(Call::lacks_names))
        {
            self.release();
        }
    }

    fn release(&mut self) {
        let Some((_, Pending { sample, mut call, function, .. })) = self.waiting.pop_front() else {
            return;
        };
        if let Some(call) = &mut call {
            call.files.iter_mut().chain(&mut call.made).for_each(|it| it.1 = it.1.frozen());
            self.descriptors.rename(call);
        }
        self.ready.extend(sample.map(|sample| Item { sample, call, function }));
    }

    fn follow_sample(&mut self, profile: &Profile, sample: &Sample) -> Option<()> {
        let (event, &Thread { pid, tid, .. }) = (profile.event(sample), profile.thread(sample));
        let payload = profile.payload(sample);
        if event.role == Role::SyscallEntry {
            self.lend_stack(tid, sample);
        } else if event.role.is_helper() {
            return None;
        } else if event.name == SYSCALL_ENTRY {
            let entry = Entry::new(profile.metadata.arch.known()?, event.format.as_ref()?, payload);
            let call = Call::new(entry?, pid, sample.offset_ns);
            // At a call's entry, the kernel's stack holds nothing but the way to the tracepoint.
            let sample = Sample { kernel_stack: StackId::EMPTY, ..*sample };
            let sample = self.wants(profile, &call).then_some(sample);
            self.enter(tid, sample, call);
        } else if event.name == SYSCALL_EXIT {
            self.exit(tid, sample.offset_ns, syscalls::result(event.format.as_ref()?, payload));
        } else if event.name == FUNCTION_CALLS {
            let entered = Entered::from_bytes(payload)?;
            let (number, function) =
                (entered.number, Some(FunctionCall { entered, end: None, result: None }));
            self.functions
                .insert(number, Pending { tid, sample: Some(*sample), call: None, function });
        } else {
            let pending = Pending { tid, sample: Some(*sample), call: None, function: None };
            self.waiting.push_back((self.now, pending));
        }
        Some(())
    }

    fn enter(&mut self, tid: u32, sample: Option<Sample>, mut call: Call) {
        self.exit(tid, call.entry_ns, None);
        call.previous_exit_ns = self.last_exits.get(&tid).copied().unwrap_or(0);
        self.descriptors.enter(&mut call);
        let never_returns = call.never_returns();
        self.open.insert(tid, Pending { tid, sample, call: Some(call), function: None });
        if never_returns {
            self.exit(tid, self.now, None);
        }
    }

    fn exit(&mut self, tid: u32, time: u64, result: Option<i64>) {
        let Some(mut pending) = self.open.remove(&tid) else { return };
        self.last_exits.insert(tid, time);
        // Across a gap, the exit may be that of a later call.
        if let (Some(call), Some(result)) = (&mut pending.call, result)
            && self.descriptors.is_whole_since(call.entry_ns)
        {
            call.end(time, result);
            self.descriptors.exit(call);
        }
        self.waiting.push_back((time, pending));
    }

    fn follow_clues(&mut self, profile: &Profile, until: u64) {
        let unseen = &profile.clues.rows[self.clues_seen.saturating_sub(profile.clues.forgotten)..];
        for clue in unseen.iter().take_while(|clue| clue.offset_ns <= until) {
            self.clues_seen += 1;
            self.pass_to(clue.offset_ns);
            self.follow_clue(profile, clue);
        }
    }

    fn follow_clue(&mut self, profile: &Profile, &Clue { offset_ns, pid, tid, ref kind }: &Clue) {
        match *kind {
            ClueKind::Entered(ref entry) => {
                self.enter(tid, None, Call::new(entry.clone(), pid, offset_ns))
            }
            ClueKind::Returned(result) => self.exit(tid, offset_ns, Some(result)),
            ClueKind::Closing(ref entry) => {
                if !profile.job.includes(&Thread { pid, tid, comm: String::new() }) {
                    self.descriptors.close_unseen(&Call::new(entry.clone(), pid, offset_ns));
                }
            }
            ClueKind::FunctionEnded { number, end, result } => {
                if let Some(mut pending) = self.functions.remove(&number) {
                    // Across a gap, the exit may be that of a later call.
                    let is_whole = pending
                        .sample
                        .is_some_and(|it| self.descriptors.is_whole_since(it.offset_ns));
                    for call in pending.function.iter_mut().filter(|_| is_whole) {
                        (call.end, call.result) = (end, result);
                    }
                    self.waiting.push_back((offset_ns, pending));
                }
            }
            ClueKind::Migrated => {
                let call = latest_call(&mut self.open, &mut self.waiting, tid);
                call.into_iter().for_each(|call| call.has_migrated = true);
            }
            ClueKind::Forked(child) => {
                let call = self.open.get(&tid).and_then(|pending| pending.call.as_ref());
                self.descriptors.fork(pid, child, call.map_or(offset_ns, |call| call.entry_ns));
            }
            ClueKind::Execed => {
                self.descriptors.exec(pid, offset_ns);
                let call = latest_call(&mut self.open, &mut self.waiting, tid);
                call.into_iter().for_each(|call| call.has_new_memory = true);
            }
            ClueKind::ThreadEnded => {
                self.exit(tid, offset_ns, None);
                self.last_exits.remove(&tid);
            }
            ClueKind::ProcessEnded => self.descriptors.end(pid),
            ClueKind::Descriptor { since_ns, number, ref path } => {
                self.descriptors.name(pid, number, path, since_ns..=offset_ns)
            }
            ClueKind::Pointees { entry_ns, took_ns, stood_still, ref bytes } => {
                let call = latest_call(&mut self.open, &mut self.waiting, tid);
                let call = call.filter(|call| {
                    call.began_at(entry_ns) && self.descriptors.is_whole_since(call.entry_ns)
                });
                if let Some(call) = call {
                    let was_taken = call.take_reading(bytes, took_ns, stood_still);
                    if was_taken && call.values().any(|it| it.0 == Kind::Pair) {
                        self.descriptors.add_pair(call);
                    }
                }
            }
        }
    }

    fn wants(&mut self, profile: &Profile, call: &Call) -> bool {
        let (name, patterns) =
            (call.known_name.unwrap_or_default(), &profile.metadata.traced_calls);
        let patterns = patterns.as_deref().unwrap_or_default();
        *self.is_chosen.entry(name).or_insert_with(|| syscalls::is_chosen(patterns, name))
    }

    /// On a kernel that gives the raw event no stack, the call's own event follows it with one.
    fn lend_stack(&mut self, tid: u32, helper: &Sample) {
        if let Some(Pending { sample: Some(entry), .. }) = self.open.get_mut(&tid)
            && entry.user_stack == StackId::EMPTY
        {
            (entry.user_stack, entry.end) = (helper.user_stack, helper.end);
            entry.stack_source = StackSource::SyscallEntry;
        }
    }
}

fn latest_call<'a>(
    open: &'a mut FxHashMap<u32, Pending>,
    waiting: &'a mut VecDeque<(u64, Pending)>,
    tid: u32,
) -> Option<&'a mut Call> {
    let ended = waiting.iter_mut().rev().take(MAX_SEARCHED).map(|(_, pending)| pending);
    let own = open.get_mut(&tid).into_iter().chain(ended).filter(|pending| pending.tid == tid);
    own.filter_map(|pending| pending.call.as_mut()).next()
}
