//! The markers of patched functions: their calls, their arguments, and what has become of the patches.

use std::collections::BTreeSet;

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_profile::names::FUNCTION_CALLS;
use stackwire_profile::patched::Entered;
use stackwire_profile::spans::SpanEnd;
use stackwire_profile::{Clue, ClueKind, Metadata, Profile, WarningCode};
use stackwire_protocol::patches::refusal;
use stackwire_stream::call::Frame;
use stackwire_stream::kind::split_numbers;
use stackwire_stream::marker::{FIRST_FUNCTION, Marker, Meaning, news};

use super::pairing::{Calls, Occasion};
use crate::timeline::OwnedSample;
use crate::trackers::{Scene, warn};

/// What a thread has said for entries that were lost is dropped beyond this.
const MAX_WAITING_WORDS: usize = 64;

#[derive(Default)]
pub struct Markers {
    /// For `trace`: the event whose samples are the calls. A call's number then takes the place of its thread.
    pub shown: Option<u16>,
    calls_begun: u32,
    /// By tid: what has come for the next entry.
    words: FxHashMap<u32, Vec<Marker>>,
    stacks: FxHashMap<u32, OwnedSample>,
    let_go: FxHashSet<u16>,
}

impl Markers {
    pub fn new(metadata: &Metadata) -> Self {
        let shown = metadata.shown_events().find(|it| it.1.name == FUNCTION_CALLS).map(|it| it.0);
        Self { shown, ..Self::default() }
    }

    pub fn keep_stack(&mut self, owned: &mut OwnedSample) {
        self.stacks.insert(
            owned.get().tid,
            std::mem::replace(owned, OwnedSample::copy_of(&<_>::default())),
        );
    }

    pub fn take_stack(&mut self, tid: u32) -> Option<OwnedSample> {
        self.stacks.remove(&tid)
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.words.remove(&tid);
        self.stacks.remove(&tid);
    }

    /// After a loss, they may be those of another call.
    pub fn forget(&mut self) {
        self.words.clear();
        self.stacks.clear();
    }

    /// Gives Some if the sample has become that of a call for `trace`.
    pub fn hit(
        &mut self,
        marker: Marker,
        owned: &mut OwnedSample,
        calls: &mut Calls,
        scene: &mut Scene,
    ) -> Option<()> {
        let (sample, now) = (owned.get(), scene.now);
        let (pid, tid, [sp, ..]) = (sample.pid, sample.tid, marker.words);
        let thread = if self.shown.is_some() { self.calls_begun } else { scene.thread(pid, tid) };
        let hit = |function: u16, calls: &mut Calls| {
            let (probe, hit) = marker.hit(function, &sample)?;
            calls.hit(&probe, &hit, Occasion { event: probe.function, tid, thread, now });
            Some(())
        };
        match marker.meaning {
            _ if self.let_go.contains(&marker.function) => {}
            Meaning::Words => {
                let waiting = self.words.entry(tid).or_default();
                waiting.drain(..waiting.len().saturating_sub(MAX_WAITING_WORDS));
                waiting.push(marker);
            }
            Meaning::Entry => {
                let function =
                    scene.profile.metadata.patched.as_ref()?.functions.get(&marker.function)?;
                let count = function.signature.as_ref().map_or(0, |it| it.words.len());
                if function.may_reenter {
                    calls.jump(&marker.hit(marker.function, &sample)?.1, now);
                }
                hit(marker.function, calls)?;
                self.report_ends(calls, None, scene);
                let (event, words) = (self.shown?, self.take_words(tid, &marker, count));
                let (time, number) = (sample.time, self.calls_begun);
                self.calls_begun = number.wrapping_add(1);
                self.take_stack(tid).into_iter().for_each(|stack| *owned = stack);
                owned.pass_for(
                    event,
                    time,
                    &Entered { number, function: marker.function, words }.to_bytes(),
                );
                return Some(());
            }
            _ => {
                // The innermost of a row of tail calls ends first.
                calls
                    .open_in((pid, sp))
                    .into_iter()
                    .rev()
                    .for_each(|it| _ = hit(it - FIRST_FUNCTION, calls));
                self.report_ends(calls, Some([marker.words[2], marker.words[3]]), scene);
            }
        }
        None
    }

    /// The entry's own two, and if none was lost, those that came before it.
    fn take_words(&mut self, tid: u32, entry: &Marker, count: usize) -> Vec<u64> {
        let (mut words, waiting) = (entry.words[2..].to_vec(), self.words.entry(tid).or_default());
        let first = waiting.len().checked_sub(count.saturating_sub(2).div_ceil(4));
        if let Some(first) =
            first.filter(|&at| waiting[at..].iter().all(|it| it.function == entry.function))
        {
            words.extend(waiting.drain(first..).flat_map(|it| it.words));
        }
        words.truncate(count);
        words
    }

    /// For `trace`, which keeps no spans. `result` is that of those which have returned.
    pub fn report_ends(&self, calls: &mut Calls, result: Option<[u64; 2]>, scene: &mut Scene) {
        for call in calls.ended.extract_if(.., |_| self.shown.is_some()) {
            let end = Some((call.to_ns.saturating_sub(call.from_ns), call.ending));
            let result = result.filter(|_| call.ending == SpanEnd::Seen);
            add_clue(ClueKind::FunctionEnded { number: call.thread, end, result }, scene);
        }
    }

    /// For calls whose ends will not be seen.
    pub fn report_unended(&self, numbers: Vec<u32>, scene: &mut Scene) {
        for number in numbers.into_iter().filter(|_| self.shown.is_some()) {
            add_clue(ClueKind::FunctionEnded { number, end: None, result: None }, scene);
        }
    }

    pub fn follow_note(
        &mut self,
        pid: u32,
        note: &[u8],
        calls: &mut Calls,
        scene: &mut Scene,
    ) -> Option<()> {
        let ([what, subject, errno], rest) = split_numbers(note)?;
        let name = scene.tasks.name(pid).map_or(String::new(), |name| format!(" (`{name}`)"));
        match what {
            news::LET_GO => {
                let functions =
                    Vec::from_iter(rest.as_chunks().0.iter().map(|it| u16::from_le_bytes(*it)));
                self.let_go.extend(&functions);
                let is_gone =
                    |it: &Frame| self.let_go.contains(&it.function.wrapping_sub(FIRST_FUNCTION));
                self.report_unended(calls.drop_those(is_gone), scene);
                warn_of_letting_go(&functions, scene.now, scene.profile)?;
            }
            news::LATE => warn(
                scene.profile,
                WarningCode::CallsMissed,
                format!(
                    "process {pid}{name} ran before its functions could be probed, so its first calls are missing.\n\
                     It was started, or loaded a library, in a way that stackwire cannot wait for. Make it the job itself."
                ),
            ),
            news::REFUSED => {
                let (path, _) =
                    scene.profile.metadata.patched.as_ref()?.files.get(subject as usize)?;
                let message = format!(
                    "calls in process {pid}{name} are missing: {}",
                    refusal(errno as i32, path)
                );
                self.report_unended(calls.drop_those(|it| it.pid == pid), scene);
                warn(scene.profile, WarningCode::CallsMissed, message);
            }
            _ => {}
        }
        Some(())
    }
}

fn add_clue(kind: ClueKind, scene: &mut Scene) {
    scene.profile.clues.rows.push(Clue { offset_ns: scene.now, pid: 0, tid: 0, kind });
}

fn warn_of_letting_go(functions: &[u16], now: u64, profile: &mut Profile) -> Option<()> {
    let known = &profile.metadata.patched.as_ref()?.functions;
    let names = BTreeSet::from_iter(
        functions.iter().filter_map(|it| Some(format!("`{}`", known.get(it)?.name))),
    );
    let (verb, its) = if names.len() == 1 { ("was", "its") } else { ("were", "their") };
    names.first()?;
    let message = format!(
        "{} {verb} let go after {}, so {its} later calls are missing.\n\
         Probes there, or in code that is reached by a tail call, fired so often that they slowed the job by half. \
         `stackwire record` samples such functions at no such cost.",
        Vec::from_iter(names).join(", "),
        stackwire_profile::units::duration(now)
    );
    warn(profile, WarningCode::CallsLetGo, message);
    Some(())
}
