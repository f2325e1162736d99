//! Timed calls: from the hits of their probes to spans.

mod audited;
mod markers;
mod pairing;
mod return_probes;
mod stepping;
mod stubs;
#[cfg(test)]
mod tests;

use std::ops::Range;

use rustc_hash::FxHashMap;
use stackwire_profile::names::SYSCALL_ENTRY;
use stackwire_profile::recording::Resolved;
use stackwire_profile::spans::SpanEnd;
use stackwire_profile::{End, Event, Metadata, Profile, Role};
use stackwire_stream::marker::{FIRST_FUNCTION, Meaning};
use stackwire_stream::record::Sample;

use super::spans::Pending;
use super::{Lost, News, Scene, Tracker};
use crate::binaries::Kind;
use crate::timeline::OwnedSample;
use audited::Audited;
use markers::Markers;
use pairing::{Calls, Occasion};
use return_probes::ReturnProbes;
use stepping::Stepping;

#[derive(Default)]
struct TimedCalls {
    calls: Calls,
    stepping: Stepping,
    return_probes: ReturnProbes,
    spans: Pending,
    markers: Markers,
    audited: Audited,
    /// By event, or by patched function: the number of its name, once it has been hit.
    names: FxHashMap<u16, u32>,
}

pub fn start(metadata: &Metadata) -> Option<Box<dyn Tracker>> {
    let is_probe = |role| {
        matches!(role, Role::CallProbe | Role::CallEntry | Role::CallReturn | Role::CallMarker)
    };
    metadata.events.iter().find(|event| is_probe(event.role))?;
    Some(Box::new(TimedCalls {
        markers: Markers::new(metadata),
        audited: Audited::new(metadata),
        ..<_>::default()
    }))
}

impl Tracker for TimedCalls {
    fn follow(&mut self, news: News, scene: &mut Scene) {
        match news {
            News::ThreadEnded(tid) => {
                self.calls.end_thread(tid);
                self.markers.end_thread(tid);
                self.audited.end_thread(tid);
                self.stepping.end_thread(tid);
                self.return_probes.end_thread(tid);
            }
            News::ProgramEnded { pid, .. } => {
                self.calls.end_process(pid);
                self.stepping.end_process(pid);
            }
            News::Lost { what, since_ns, .. } if what.covers(Lost::Samples) => {
                let cut = self.calls.forget();
                scene.profile.slices.faults.cut += cut.len() as u64 + self.return_probes.forget();
                self.markers.forget();
                self.audited.forget();
                self.markers.report_unended(cut, scene);
                self.spans.add_gap(since_ns..scene.now);
            }
            News::Note { kind: stackwire_stream::kind::Kind::PATCHES, tid, bytes } => {
                self.markers.follow_note(tid, bytes, &mut self.calls, scene);
            }
            _ => {}
        }
        self.markers.report_ends(&mut self.calls, None, scene);
    }

    /// A hit of a probe is no sample. Any other is put right if a probe has disturbed it.
    fn takes(&mut self, owned: &mut OwnedSample, scene: &mut Scene) -> bool {
        let (sample, now) = (owned.get(), scene.now);
        let (event, tid) = (&scene.profile.metadata.events[usize::from(sample.event)], sample.tid);
        match (event.role, event.probe) {
            (Role::CallProbe, probe) => {
                if let Some((probe, hit)) = probe.and_then(|it| Some((it, it.read(&sample)?))) {
                    let (event, thread) = (sample.event, scene.thread(sample.pid, tid));
                    probe.is_entry.then(|| self.name(event, scene));
                    self.stepping.hit(tid, &hit, probe.step);
                    self.calls.hit(&probe, &hit, Occasion { event, tid, thread, now });
                }
            }
            (Role::CallMarker, _) => return self.follow_marker(owned, scene).is_none(),
            (Role::CallStack, _) => {
                _ = stubs::repair(owned, scene).map(|()| self.markers.keep_stack(owned))
            }
            _ if is_marker(event, sample.payload, &scene.profile.metadata) => {}
            (Role::CallEntry, _) => _ = self.return_probes.enter(event, &sample, now),
            (Role::CallReturn, _) => {
                let thread = scene.thread(sample.pid, tid);
                if let Some(call) = self.return_probes.leave(&sample) {
                    let name = self.name(sample.event, scene);
                    self.spans.add(name, thread, call.since_ns..now, SpanEnd::Seen);
                }
            }
            _ => {
                self.repair(owned, scene);
                stubs::repair(owned, scene);
                return false;
            }
        }
        true
    }

    /// Notes which calls it is inside.
    fn sample(&mut self, sample: &mut Sample, resolved: &Resolved, scene: &mut Scene) {
        if let Some(user) = sample.user.filter(|_| self.calls.has_any_in(sample.tid)) {
            let (stacks, metadata) = (&scene.walker.store.stacks, &scene.profile.metadata);
            let stack = stacks.walk(resolved.user_stack).map(|it| *stacks.location(it));
            let (moment, is_whole) =
                ((sample.tid, user.sp, scene.now), resolved.end == End::Complete);
            self.calls
                .sample(moment, &Vec::from_iter(stack), is_whole, |it| function(metadata, it).1);
        }
    }

    fn finish(mut self: Box<Self>, profile: &mut Profile) {
        let faults = &mut profile.slices.faults;
        faults.unended += self.calls.forget().len() as u64
            + self.return_probes.forget()
            + self.return_probes.unended;
        faults.too_deep += self.calls.too_many;
        for call in &self.calls.ended {
            if let Some(&name) = self.names.get(&call.event) {
                self.spans.add(name, call.thread, call.from_ns..call.to_ns, call.ending);
            }
        }
        self.spans.finish(&mut profile.slices);
    }
}

/// Its name and its code, by the event of its entry or by its number as a patched one.
fn function(metadata: &Metadata, event: u16) -> (&str, &[Range<u64>]) {
    let found = match event.checked_sub(FIRST_FUNCTION) {
        Some(number) => metadata
            .patched
            .as_ref()
            .and_then(|it| it.functions.get(&number))
            .map(|it| (&*it.name, &*it.code)),
        None => metadata.events.get(usize::from(event)).map(|it| (&*it.name, &*it.timed_code)),
    };
    found.unwrap_or_default()
}

/// Events for the program's own system calls see ours too.
fn is_marker(event: &Event, payload: &[u8], metadata: &Metadata) -> bool {
    event.name == SYSCALL_ENTRY
        && metadata.patched.as_ref().is_some_and(|it| it.layout.arguments(payload).is_some())
}

impl TimedCalls {
    fn name(&mut self, event: u16, scene: &mut Scene) -> u32 {
        let Profile { metadata, slices, .. } = &mut *scene.profile;
        *self
            .names
            .entry(event)
            .or_insert_with(|| scene.names.number(function(metadata, event).0, slices))
    }

    /// Gives Some if the sample has become a row.
    fn follow_marker(&mut self, owned: &mut OwnedSample, scene: &mut Scene) -> Option<()> {
        let patched = scene.profile.metadata.patched.as_ref()?;
        let marker = patched.layout.marker(owned.get().payload)?;
        if marker.meaning == Meaning::Entry {
            if let Some(concern) = patched.functions.get(&marker.function)?.concern {
                let stack = self.markers.take_stack(owned.get().tid);
                self.audited.enter(marker, concern, (owned, stack));
                return None;
            } else if self.markers.shown.is_none() {
                self.name(marker.function.saturating_add(FIRST_FUNCTION), scene);
            }
        }
        self.markers
            .hit(marker, owned, &mut self.calls, scene)
            .or_else(|| self.audited.leave(&marker, owned))
    }

    fn repair(&self, owned: &mut OwnedSample, scene: &Scene) -> Option<()> {
        let (arch, maps) =
            (scene.profile.metadata.arch.known()?, scene.tasks.maps(owned.get().pid));
        let is_kernels = |map: &_| scene.walker.binaries.kind(map) == Kind::Probes;
        if self.return_probes.is_idle() {
            return self.stepping.repair(owned, arch, |pc| maps.find(pc).is_some_and(is_kernels));
        }
        self.return_probes.repair(owned, maps.own().iter().find(|it| is_kernels(it))?, arch)
    }
}
