//! Timed calls: from the hits of their probes to spans.

mod pairing;
mod return_probes;
mod stepping;
#[cfg(test)]
mod tests;

use stackwire_profile::recording::Resolved;
use stackwire_profile::spans::SpanEnd;
use stackwire_profile::{End, Metadata, Profile, Role};
use stackwire_stream::record::Sample;

use super::spans::Pending;
use super::{Lost, News, Scene, Tracker};
use crate::binaries::Kind;
use crate::timeline::OwnedSample;
use pairing::{Calls, Occasion};
use return_probes::ReturnProbes;
use stepping::Stepping;

#[derive(Default)]
struct TimedCalls {
    calls: Calls,
    stepping: Stepping,
    return_probes: ReturnProbes,
    spans: Pending,
    /// By event: the number of its function's name, once it has been hit.
    names: Vec<Option<u32>>,
}

pub fn start(metadata: &Metadata) -> Option<Box<dyn Tracker>> {
    let is_probe = |role| matches!(role, Role::CallProbe | Role::CallEntry | Role::CallReturn);
    metadata.events.iter().find(|event| is_probe(event.role))?;
    Some(Box::new(TimedCalls { names: vec![None; metadata.events.len()], ..<_>::default() }))
}

impl Tracker for TimedCalls {
    fn follow(&mut self, news: News, scene: &mut Scene) {
        match news {
            News::ThreadEnded(tid) => {
                self.calls.end_thread(tid);
                self.stepping.end_thread(tid);
                self.return_probes.end_thread(tid);
            }
            News::ProgramEnded { pid, .. } => {
                self.calls.end_process(pid);
                self.stepping.end_process(pid);
            }
            News::Lost { what, since_ns, .. } if what.covers(Lost::Samples) => {
                scene.profile.slices.faults.cut +=
                    self.calls.forget() + self.return_probes.forget();
                self.spans.add_gap(since_ns..scene.now);
            }
            _ => {}
        }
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
                return false;
            }
        }
        true
    }

    /// Notes which calls it is inside.
    fn sample(&mut self, sample: &mut Sample, resolved: &Resolved, scene: &mut Scene) {
        if let Some(user) = sample.user.filter(|_| self.calls.has_any_in(sample.tid)) {
            let (stacks, events) = (&scene.walker.store.stacks, &scene.profile.metadata.events);
            let stack = stacks.walk(resolved.user_stack).map(|it| *stacks.location(it));
            let (moment, is_whole) =
                ((sample.tid, user.sp, scene.now), resolved.end == End::Complete);
            self.calls.sample(moment, &Vec::from_iter(stack), is_whole, events);
        }
    }

    fn finish(mut self: Box<Self>, profile: &mut Profile) {
        let faults = &mut profile.slices.faults;
        faults.unended +=
            self.calls.forget() + self.return_probes.forget() + self.return_probes.unended;
        faults.too_deep += self.calls.too_many;
        for call in &self.calls.ended {
            if let Some(name) = self.names[usize::from(call.event)] {
                self.spans.add(name, call.thread, call.from_ns..call.to_ns, call.ending);
            }
        }
        self.spans.finish(&mut profile.slices);
    }
}

impl TimedCalls {
    fn name(&mut self, event: u16, scene: &mut Scene) -> u32 {
        let (Profile { metadata, slices, .. }, event) = (&mut *scene.profile, usize::from(event));
        *self.names[event]
            .get_or_insert_with(|| scene.names.number(&metadata.events[event].name, slices))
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
