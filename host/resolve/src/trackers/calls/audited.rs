//! The calls that `--audit` watches. Each that is a concern becomes a sample when it ends.

use rustc_hash::FxHashMap;
use stackwire_profile::Metadata;
use stackwire_profile::audit::{AuditedCall, Concern};
use stackwire_profile::names::AUDITED_CALLS;
use stackwire_stream::marker::{Marker, Meaning};

use crate::timeline::OwnedSample;

struct Open {
    entry: Marker,
    since: u64,
    /// None if it is no concern.
    stack: Option<OwnedSample>,
}

#[derive(Default)]
pub struct Audited {
    event: Option<u16>,
    /// By tid, the outermost call. What that calls in turn is part of it.
    open: FxHashMap<u32, Open>,
}

impl Audited {
    pub fn new(metadata: &Metadata) -> Self {
        let event = metadata.shown_events().find(|it| it.1.name == AUDITED_CALLS).map(|it| it.0);
        Self { event, ..Self::default() }
    }

    pub fn enter(
        &mut self,
        entry: Marker,
        concern: Concern,
        (owned, stack): (&OwnedSample, Option<OwnedSample>),
    ) {
        let (sample, [sp, _, word, _]) = (owned.get(), entry.words);
        if self.open.get(&sample.tid).is_none_or(|outer| outer.entry.words[0] < sp) {
            let stack = concern
                .applies(word)
                .then(|| stack.unwrap_or_else(|| OwnedSample::copy_of(&sample)));
            self.open.insert(sample.tid, Open { entry, since: sample.time, stack });
        }
    }

    /// Gives Some if the exit's sample has become that of a call.
    pub fn leave(&mut self, exit: &Marker, owned: &mut OwnedSample) -> Option<()> {
        let (tid, time) = (owned.get().tid, owned.get().time);
        let is_exit = matches!(exit.meaning, Meaning::Return | Meaning::Jump);
        self.open.get(&tid).filter(|call| is_exit && call.entry.words[0] == exit.words[0])?;
        let Open { entry, since, stack } = self.open.remove(&tid)?;
        let (call, mut stack) = (
            AuditedCall { function: entry.function, duration_ns: time.saturating_sub(since) },
            stack?,
        );
        if stack.get().user.is_some() {
            std::mem::swap(owned, &mut stack);
        }
        owned.pass_for(self.event?, time, &call.to_bytes());
        Some(())
    }

    pub fn end_thread(&mut self, tid: u32) {
        self.open.remove(&tid);
    }

    pub fn forget(&mut self) {
        self.open.clear();
    }
}
