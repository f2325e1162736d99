//! Records in time order, gathered into a profile.

mod side_bands;

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_profile::recording::{Resolved, SampleKey};
use stackwire_profile::{
    End, Metadata, Profile, Role, Sample, StackId, StackSource, Warning, WarningCode,
};
use stackwire_stream::record::{SideBand, SideBandKind};

use super::tracepoints::{Sieve, needs_repair, repair_states, true_context};
use super::walker::{Moment, Walker};
use super::{Retention, Sink};
use crate::finishing::{self, Finishing};
use crate::index::page;
use crate::overflow::{self, Overflow};
use crate::polls::Question;
use crate::timeline::{Item, OwnedSample, Tasks, Threads};
use crate::trackers::{self, Names, News, Scene, Tracker};

/// The fewest new samples that make it worth looking for what can be forgotten.
const SWEEP_SAMPLES: usize = 4096;

#[derive(Clone, Copy)]
enum Row {
    /// An index into the profile's samples.
    Own(usize),
    Overflown(overflow::Place),
}

pub struct Builder<'a> {
    pub walker: Walker<'a>,
    /// All but its stacks, which are the walker's until the end.
    profile: Profile,
    pub overflow: Overflow,
    /// Whether plain samples go there. It is decided once the profile has grown large.
    overflows: Option<bool>,
    tasks: Tasks,
    sieve: Sieve,
    trackers: Vec<Box<dyn Tracker>>,
    threads: Threads,
    names: Names,
    /// How many records of each unknown kind there were.
    skipped: BTreeMap<String, u64>,
    begin: Option<u64>,
    end: Option<u64>,
    /// The wall clock as it was read before the capture began.
    early_reading: Option<(u64, i64)>,
    /// Each thread's latest samples, if they were in the kernel and found no user stack.
    stackless: FxHashMap<u32, Vec<Row>>,
    /// Threads whose user registers belong to a program that is gone.
    between_programs: FxHashSet<u32>,
    /// The samples that ran out of stack, each with its index.
    cut_samples: Vec<(usize, SampleKey, Resolved, Question)>,
    reported_warnings: usize,
    lacks_binaries: bool,
    /// Some stack that the recording does not hold has ended for want of a binary.
    pub may_improve: bool,
    /// How many samples the sink has seen, and how many make the next sweep due.
    delivered: usize,
    next_sweep: usize,
}

impl<'a> Builder<'a> {
    pub fn new(metadata: Metadata, walker: Walker<'a>) -> Self {
        let (sieve, trackers) = (Sieve::new(&metadata.events), trackers::start_all(&metadata));
        let profile = Profile {
            format_version: stackwire_profile::recording::FORMAT_VERSION,
            metadata,
            ..Profile::default()
        };
        let (tasks, threads, names, skipped, stackless, between_programs) = Default::default();
        Self {
            walker,
            profile,
            overflow: Overflow::default(),
            overflows: None,
            tasks,
            sieve,
            trackers,
            threads,
            names,
            skipped,
            begin: None,
            end: None,
            early_reading: None,
            stackless,
            between_programs,
            cut_samples: Vec::new(),
            reported_warnings: 0,
            lacks_binaries: false,
            may_improve: false,
            delivered: 0,
            next_sweep: SWEEP_SAMPLES,
        }
    }

    /// What is left of the item is good only for its buffers.
    pub fn add(&mut self, item: &mut Item) {
        match item {
            Item::Sample(sample) => self.add_sample(sample),
            Item::SideBand(SideBand { time, kind }) => {
                let kind = std::mem::replace(kind, SideBandKind::Round);
                self.add_side_band(SideBand { time: *time, kind })
            }
            Item::Gap => self.note_missing_records(),
        }
    }

    fn offset(&self, time: u64) -> u64 {
        time.saturating_sub(self.begin.unwrap_or(u64::MAX))
    }

    /// The trackers, and what they see of the recording at `time`.
    fn scene(&mut self, time: u64) -> (&mut [Box<dyn Tracker>], Scene<'_, 'a>) {
        let (now, has_begun) = (self.offset(time), self.begin.is_some());
        let Self { trackers, profile, tasks, walker, threads, names, .. } = self;
        (trackers, Scene { now, time, has_begun, profile, tasks, walker, threads, names })
    }

    fn tell(&mut self, time: u64, news: News) {
        let (trackers, mut scene) = self.scene(time);
        trackers.iter_mut().for_each(|tracker| tracker.follow(news, &mut scene));
    }

    fn begin_at(&mut self, time: u64) {
        self.begin.get_or_insert(time);
        if let Some((then, unix_ns)) = self.early_reading.take() {
            self.profile
                .clock
                .readings
                .push((0, unix_ns.saturating_add_unsigned(time.saturating_sub(then))));
        }
    }

    /// `exit` and `exec` drop a program's memory some time before the kernel reports them. Samples
    /// from that time on have no user stack to lose, so they do not count as broken ones.
    fn leave_program(&mut self, tid: u32) {
        for row in self.stackless.remove(&tid).unwrap_or_default() {
            match row {
                Row::Own(index) => {
                    let sample = &mut self.profile.samples[index];
                    (sample.user_stack, sample.end) = (StackId::EMPTY, End::NoUserStack);
                }
                Row::Overflown(place) => self.overflow.empty_stack_at(place),
            }
        }
        self.between_programs.insert(tid);
    }

    fn add_sample(&mut self, owned: &mut OwnedSample) {
        let (time, index) = (owned.get().time, usize::from(owned.get().event));
        match self.profile.metadata.events.get(index) {
            Some(event) if event.role == Role::Unknown => return self.skip(event.name.clone()),
            Some(_) => {}
            None => return,
        }
        let (trackers, mut scene) = self.scene(time);
        if trackers.iter_mut().any(|tracker| tracker.takes(owned, &mut scene)) {
            return;
        }
        let (owned, mut sample) = (&*owned, owned.get());
        let event = &self.profile.metadata.events[usize::from(sample.event)];
        if !self.sieve.keeps(event, &sample) {
            return;
        }
        let (has_stacks, context) = (event.has_stacks, event.context(sample.payload));
        let is_joined = event.role == Role::Joined;
        let row = match event.role == Role::Own && self.overflows == Some(true) {
            true => Row::Overflown(self.overflow.next_place()),
            false => Row::Own(self.profile.samples.len()),
        };
        let mut resolved = match self.walker.store.stored(owned.key) {
            Some(stored) if !self.walker.store.afresh => stored,
            _ => self.walk(owned, row),
        };
        self.lacks_binaries |= matches!(resolved.end, End::MissingBinary | End::CallChain);
        let in_kernel = !sample.kernel_chain.is_empty();
        if is_joined && self.tasks.is_of_kernel(sample.pid) {
            resolved.end = End::NoUserStack;
        } else if !has_stacks && !matches!(resolved.end, End::CallChain) {
            resolved.end = End::NotRecorded;
        } else if !in_kernel || resolved.end == End::Complete {
            self.between_programs.remove(&sample.tid);
            self.stackless.remove(&sample.tid);
        } else if self.between_programs.contains(&sample.tid)
            && (owned.had_empty_stack() || resolved.end == End::Unmapped)
        {
            (resolved.user_stack, resolved.end) = (StackId::EMPTY, End::NoUserStack);
        } else if sample.user.is_some() && owned.had_empty_stack() {
            self.stackless.entry(sample.tid).or_default().push(row);
        } else {
            self.stackless.remove(&sample.tid);
        }
        let context = true_context(context, &self.walker.store.stacks, resolved.kernel_stack);
        self.begin_at(sample.time);
        let (trackers, mut scene) = self.scene(time);
        let (offset_ns, thread) = (scene.now, scene.thread(sample.pid, sample.tid));
        trackers.iter_mut().for_each(|tracker| tracker.keeps(owned, &mut scene));
        trackers.iter_mut().for_each(|tracker| tracker.sample(&mut sample, &resolved, &mut scene));
        self.profile.duration_ns = self.profile.duration_ns.max(offset_ns);
        let (samples, payloads) = match row {
            Row::Own(_) => (&mut self.profile.samples, &mut self.profile.payloads),
            Row::Overflown(_) => {
                (&mut self.overflow.rows.samples, &mut self.overflow.rows.payloads)
            }
        };
        let payload_start = payloads.len();
        payloads.extend_from_slice(sample.payload);
        samples.push(Sample {
            offset_ns,
            period: sample.period,
            count: 1,
            thread,
            event: sample.event,
            cpu: sample.cpu,
            kernel_stack: resolved.kernel_stack,
            user_stack: resolved.user_stack,
            end: resolved.end,
            stack_source: StackSource::Sampled,
            context,
            payload_start,
            payload_len: sample.payload.len() as u16,
        });
    }

    fn walk(&mut self, owned: &OwnedSample, row: Row) -> Resolved {
        let (sample, walker) = (owned.get(), &mut self.walker);
        let at = Moment { maps: self.tasks.maps(sample.pid), pid: sample.pid, time: sample.time };
        let walked = walker.walk(owned, at);
        let lacks_names = std::mem::take(&mut walker.binaries.generated.has_missed);
        let resolved = walker.store.settle(owned.key, walked, lacks_names);
        self.may_improve |= resolved.end == End::MissingBinary;
        let Some(question) = walker.question.filter(|_| resolved == walked) else {
            return resolved;
        };
        match row {
            Row::Own(index) => self.cut_samples.push((index, owned.key, resolved, question)),
            Row::Overflown(_) => {
                self.overflow.add_doubt(owned.key, (resolved, sample.pid, question))
            }
        }
        // A live view cannot wait for the last snapshot. Nothing is stored until that has come.
        walker.joined(resolved, sample.pid, question).unwrap_or(resolved)
    }

    /// Settles what had to wait for the end of the stream.
    pub fn conclude(&mut self) {
        for (index, key, cut, question) in std::mem::take(&mut self.cut_samples) {
            let pid = self.profile.thread(&self.profile.samples[index]).pid;
            let joined = self
                .walker
                .joined(cut, pid, question)
                .map(|it| self.walker.store.settle(key, it, false));
            let (sample, resolved) = (&mut self.profile.samples[index], joined.unwrap_or(cut));
            if sample.end.has_user_stack() {
                (sample.user_stack, sample.end) = (resolved.user_stack, resolved.end);
            }
        }
        if !self.overflow.rows.samples.is_empty() {
            self.overflow.turn_page(&mut self.profile);
        }
        self.overflow.settle(|(cut, pid, question)| self.walker.joined(cut, pid, question));
        self.walker.name_remaining_built_ins();
        let places = Vec::from_iter(self.profile.calls.places.values().map(|it| (&*it.0, it.1)));
        self.walker.binaries.name_variables(&places, &mut self.walker.store);
        self.walker.binaries.conclude();
        self.trackers.iter_mut().for_each(|tracker| tracker.conclude(&mut self.profile));
    }

    fn warn(&mut self, code: WarningCode, message: &str) {
        self.profile.health.add_warning(Warning::new(code, message));
    }

    pub fn has_ended(&self) -> bool {
        self.end.is_some()
    }

    pub fn deliver(&mut self, sink: &mut dyn Sink) {
        let count = self.profile.samples.len();
        let fresh = std::mem::replace(&mut self.delivered, count)..;
        std::mem::swap(&mut self.profile.stacks, &mut self.walker.store.stacks);
        sink.take(&self.profile, &self.profile.samples[fresh]);
        let Overflow { rows, delivered, .. } = &mut self.overflow;
        if *delivered < rows.samples.len() {
            sink.take(
                &self.profile,
                &rows.samples[std::mem::replace(delivered, rows.samples.len())..],
            );
        }
        std::mem::swap(&mut self.profile.stacks, &mut self.walker.store.stacks);
        if matches!(sink.retention(), Retention::Everything) {
            return self.make_room();
        }
        if count + self.profile.clues.rows.len() < self.next_sweep {
            return;
        }
        match sink.retention() {
            Retention::Everything => {}
            Retention::Held(held) => self.forget(count, held),
            Retention::Window(length) => {
                let start = self.profile.duration_ns.saturating_sub(length);
                let old = self.profile.samples.partition_point(|sample| sample.offset_ns < start);
                self.forget(old, Vec::new());
            }
        }
    }

    fn make_room(&mut self) {
        let profile = &mut self.profile;
        if self.overflows.is_none() && finishing::is_large(&profile.metadata, profile.samples.len())
        {
            // Both of these go back and forth among all samples.
            let has_joins = profile.metadata.event_with(Role::Joined).is_some();
            self.overflows = Some(!has_joins && !needs_repair(profile));
            self.overflow.since_ns = profile.duration_ns;
        }
        if self.overflow.rows.samples.len() >= *page::ROWS {
            self.overflow.turn_page(profile);
        }
    }

    fn forget(&mut self, count: usize, mut held: Vec<&mut Sample>) {
        self.profile.forget(count, &mut held);
        self.delivered -= count;
        // A sweep costs as much as it keeps, so the next one waits for a share of that.
        self.next_sweep = self.delivered + SWEEP_SAMPLES + (self.delivered + held.len()) / 4;
        self.walker.forget_stacks_but(self.profile.samples.iter_mut().chain(held));
        self.threads = Threads::default();
        self.stackless.clear();
        self.cut_samples.clear();
        self.tasks.forget_exited();
        self.between_programs.retain(|&tid| self.tasks.name(tid).is_some());
    }

    pub fn take_new_warnings(&mut self) -> Vec<Warning> {
        let binaries = &mut self.walker.binaries;
        // With the missing binary, a later walk will get into files that none has reached yet.
        self.lacks_binaries = self.lacks_binaries && !binaries.hash_all(&mut self.walker.store);
        binaries.warn_of_damage();
        binaries
            .finder
            .warnings
            .drain(..)
            .for_each(|warning| self.profile.health.add_warning(warning));
        let warnings = &self.profile.health.warnings;
        warnings[std::mem::replace(&mut self.reported_warnings, warnings.len())..].to_vec()
    }

    pub fn finish(mut self) -> Finishing {
        self.warn_of_skipped();
        self.take_new_warnings();
        let ended = self.end.map_or(0, |end| self.offset(end));
        let mut profile = Profile { stacks: self.walker.store.stacks, ..self.profile };
        profile.duration_ns = profile.duration_ns.max(ended);
        let is_joined = finishing::joined_stacks(&profile);
        finishing::mark_joined(&mut profile, &is_joined);
        self.trackers.into_iter().for_each(|tracker| tracker.finish(&mut profile));
        profile.sort();
        repair_states(&mut profile);
        Finishing { profile, overflow: self.overflow }
    }
}

#[cfg(test)]
mod tests {
    use stackwire_profile::Event;
    use stackwire_stream::record;

    use super::*;
    use crate::symbols::Finder;
    use crate::{Resolver, Sources, Store};

    #[test]
    fn a_payload_beyond_four_gibibytes_is_kept() {
        let metadata = Metadata { events: vec![Event::default()], ..Metadata::default() };
        let sources = Sources {
            finder: Finder::new(&[], &[]).unwrap(),
            remote: None,
            kernel: <_>::default(),
        };
        let mut builder = Resolver::new(metadata, sources, Store::default()).builder;
        // Pages of zeros take no memory until they are touched.
        builder.profile.payloads = vec![0; (1 << 32) + 8];
        builder.profile.payloads.truncate(1 << 32);
        let sample = record::Sample { payload: b"kept", ..<_>::default() };
        let key = SampleKey { chunk: 0, index: 0 };
        builder.add_sample(&mut OwnedSample::new(key, &sample, (true, None), &mut <_>::default()));
        assert_eq!(builder.profile.payload(&builder.profile.samples[0]), b"kept");
    }
}
