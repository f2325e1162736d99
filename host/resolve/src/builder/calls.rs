//! The hits of `--time-calls`, and what other records say about the calls that are open.

use stackwire_profile::recording::Resolved;
use stackwire_profile::spans::Ending;
use stackwire_profile::{End, Role};
use stackwire_stream::record::Sample;

use super::Builder;
use crate::binaries::Kind;
use crate::calls::Occasion;
use crate::timeline::OwnedSample;

impl Builder<'_> {
    /// A hit of a timed call's probe is no sample. Any other is put right if a probe has disturbed it.
    pub(super) fn takes_as_a_call(&mut self, owned: &mut OwnedSample) -> bool {
        let sample = owned.get();
        let Some(event) = self.profile.metadata.events.get(usize::from(sample.event)) else {
            return false;
        };
        let now = self.offset(sample.time);
        match (event.role, event.probe) {
            (Role::CallProbe, probe) => {
                let Some((probe, hit)) = probe.and_then(|it| Some((it, it.read(&sample)?))) else {
                    return true;
                };
                let (event, tid, thread) =
                    (sample.event, sample.tid, self.thread(sample.pid, sample.tid));
                self.series.stepping.hit(tid, &hit, probe.step);
                self.series.calls.hit(&probe, &hit, Occasion { event, tid, thread, now });
                self.series.collect_calls(&self.profile.metadata);
            }
            (Role::CallEntry, _) => _ = self.series.return_probes.enter(event, &sample, now),
            (Role::CallReturn, _) => {
                let (function, thread) = (event.name.clone(), self.thread(sample.pid, sample.tid));
                if let Some(call) = self.series.return_probes.leave(&sample) {
                    self.series.pairing.add_call(
                        &function,
                        thread,
                        call.since_ns..now,
                        Ending::Seen,
                    );
                }
            }
            _ => {
                self.repair(owned);
                return false;
            }
        }
        true
    }

    fn repair(&self, owned: &mut OwnedSample) -> Option<()> {
        let (arch, maps) = (self.profile.metadata.arch.known()?, self.tasks.maps(owned.get().pid));
        let is_kernels = |map: &_| self.walker.binaries.kind(map) == Kind::Probes;
        if self.series.return_probes.is_idle() {
            return self
                .series
                .stepping
                .repair(owned, arch, |pc| maps.find(pc).is_some_and(is_kernels));
        }
        self.series.return_probes.repair(owned, maps.own().iter().find(|it| is_kernels(it))?, arch)
    }

    pub(super) fn look_for_calls(&mut self, sample: &Sample, resolved: &Resolved, now: u64) {
        let (calls, stacks) = (&mut self.series.calls, &self.walker.store.stacks);
        if let Some(user) = sample.user.filter(|_| calls.has_any_in(sample.tid)) {
            let stack =
                Vec::from_iter(stacks.walk(resolved.user_stack).map(|it| *stacks.location(it)));
            let is_whole = resolved.end == End::Complete;
            calls.sample(
                (sample.tid, user.sp, now),
                &stack,
                is_whole,
                &self.profile.metadata.events,
            );
        }
    }
}
