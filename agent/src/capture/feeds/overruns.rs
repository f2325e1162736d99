//! Spans that last longer than the flight recorder was told to allow.

use stackwire_protocol::extras::SpanLimit;
use stackwire_stream::call::{Frame, Probe, Step};
use stackwire_stream::mark::Mark;
use stackwire_stream::record::{Cause, Loss, Sample, SideBandKind};

use super::calls::Call;
use crate::capture::errands::Errands;
use crate::clock;

/// Beyond so many open spans, the oldest is forgotten.
const MAX_OPEN: usize = 512;
/// A span that hangs fires this long after its limit. Any other fires when it ends, to be sent whole.
const HANG: u64 = clock::SECOND;

struct Open {
    tid: u32,
    /// None for a mark.
    call: Option<Call>,
    since: u64,
    limit: Option<&'static SpanLimit>,
}

#[derive(Default)]
pub struct Overruns {
    limits: &'static [SpanLimit],
    open: Vec<Open>,
    found: Vec<(u64, Cause)>,
}

impl Overruns {
    pub fn new(limits: &'static [SpanLimit]) -> Self {
        Self { limits, ..Self::default() }
    }

    pub fn mark(&mut self, time: u64, tid: u32, text: &[u8]) {
        match Mark::parse(text).0 {
            Mark::Begin(name) if !self.limits.is_empty() => {
                let limit = self.limits.iter().find(|limit| limit.name[..] == *name);
                self.begin(Open { tid, call: None, since: time, limit });
            }
            Mark::End => {
                let innermost = self.open.iter().rposition(|it| it.tid == tid && it.call.is_none());
                self.found.extend(innermost.and_then(|at| self.open.remove(at).overrun(time)));
            }
            _ => {}
        }
    }

    #[inline(always)]
    pub fn sample(&mut self, sample: &Sample) {
        for limit in self.limits {
            let Some(function) = &limit.function else { continue };
            let index = sample.event.wrapping_sub(function.first_event);
            if let Some(probe) = function.probes.get(usize::from(index)) {
                self.hit(limit, probe, sample);
            }
        }
        let Some(user) = &sample.user else { return };
        let spans = self.open.iter_mut().filter(|span| span.tid == sample.tid);
        spans.filter_map(|span| span.call.as_mut()).for_each(|call| call.sp = user.sp);
    }

    fn hit(&mut self, limit: &'static SpanLimit, probe: &Probe, sample: &Sample) -> Option<()> {
        let (hit, &Sample { time, tid, .. }) = (probe.read(sample)?, sample);
        if probe.step == Step::Panic {
            let owner = |frame: Frame| (frame.pid, frame.goroutine);
            for call in self.open.iter_mut().filter_map(|span| span.call.as_mut()) {
                call.may_be_gone |= owner(call.entry.frame) == owner(hit.frame);
            }
            return None;
        }
        let has_frame =
            |span: &Open| span.call.as_ref().is_some_and(|it| it.entry.frame == hit.frame);
        let known = self.open.iter().rposition(has_frame).map(|at| self.open.remove(at));
        // A call that is not continued was left without a return, at a time that nothing shows.
        let known = known.filter(|span| {
            span.call
                .as_ref()
                .is_some_and(|it| probe.continues(&hit, it.entry.returns_to, it.is_looping))
        });
        let call = Some(Call::new(hit));
        let new = probe.is_entry.then_some(Open { tid, call, since: time, limit: Some(limit) });
        let mut span = Open { tid, ..known.or(new)? };
        span.call.as_mut()?.is_looping = probe.step == Step::Loop;
        match probe.step {
            Step::Return | Step::Jump => self.found.extend(span.overrun(time)),
            _ => self.begin(span),
        }
        Some(())
    }

    /// A span with a loss in it has no known length.
    pub fn forget(&mut self) {
        self.open.clear();
    }

    /// The hits that were lost may have ended a call, and begun another in its frame.
    pub fn follow(&mut self, kind: &SideBandKind) {
        if matches!(kind, SideBandKind::Lost { what: Loss::Ring, .. }) {
            self.open.retain(|span| span.call.is_none());
        }
    }

    fn begin(&mut self, span: Open) {
        if self.open.len() == MAX_OPEN {
            self.open.remove(0);
        }
        self.open.push(span);
    }

    pub fn take(&mut self, now: u64, memory: &mut Errands) -> Vec<(u64, Cause)> {
        self.found.extend(self.open.iter_mut().filter_map(|span| span.hang(now, memory)));
        std::mem::take(&mut self.found)
    }
}

impl Open {
    /// A call whose frame is not found is looked at only once. It still fires if it returns.
    fn hang(&mut self, now: u64, memory: &mut Errands) -> Option<(u64, Cause)> {
        let limit = self.limit.filter(|it| now.saturating_sub(self.since) > it.ns + HANG)?;
        if let (Some(call), Some(function)) = (&mut self.call, &limit.function) {
            call.is_still_open(self.tid, function, memory).then_some(())?;
        }
        self.overrun(now)
    }

    /// Each span has one at most.
    fn overrun(&mut self, time: u64) -> Option<(u64, Cause)> {
        let lasted_ns = time.saturating_sub(self.since);
        let limit = self.limit.take_if(|limit| lasted_ns > limit.ns)?;
        Some((time, Cause::Span { name: limit.name.clone(), lasted_ns }))
    }
}
