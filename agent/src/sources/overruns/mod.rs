//! Spans that last longer than the flight recorder was told to allow.

mod call;

use stackwire_protocol::extras::SpanLimit;
use stackwire_stream::call::{Frame, Hit, Probe, Step};
use stackwire_stream::kind::Kind;
use stackwire_stream::mark::Mark;
use stackwire_stream::record::{Cause, Loss, Sample, SideBand, SideBandKind};

use crate::capture::errands::Errands;
use crate::capture::source::{Opened, Origin, Phase, Setup, Source, opened};
use crate::capture::stream::Stream;
use crate::clock;
use crate::extras::wanted::wanted;
use call::Call;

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

struct Overruns {
    limits: &'static [SpanLimit],
    open: Vec<Open>,
    found: Vec<(u64, Cause)>,
}

pub fn open(_: &mut Setup) -> Opened {
    match &wanted().span_limits[..] {
        [] => Ok(None),
        limits => opened(Overruns { limits, open: Vec::new(), found: Vec::new() }),
    }
}

impl Source for Overruns {
    fn turn(&mut self, phase: Phase, stream: &mut Stream) {
        if phase == Phase::Read {
            let now = stream.read_until;
            self.found
                .extend(self.open.iter_mut().filter_map(|it| it.hang(now, &mut stream.memory)));
            for (time, cause) in self.found.drain(..) {
                stream.side_band(time, SideBandKind::Trigger(cause));
            }
        }
    }

    fn see_sample(&mut self, sample: &mut Sample, _: Origin, _: &mut Stream) -> bool {
        self.sample(sample);
        true
    }

    fn see_side_band(&mut self, SideBand { time, kind }: &SideBand, _: &mut Stream) {
        match kind {
            SideBandKind::Note { kind: Kind::MARK, tid, bytes } => self.mark(*time, *tid, bytes),
            // A span with a loss in it has no known length.
            SideBandKind::Lost { what: Loss::Notes(Kind::MARK), .. } => self.open.clear(),
            // A function may have been let go, and then its calls have no ends.
            SideBandKind::Note { kind: Kind::PATCHES, .. } => {
                self.open.retain(|span| span.call.is_none())
            }
            // The hits that were lost may have ended a call, and begun another in its frame.
            _ if kind.is_gap_in_events() => self.open.retain(|span| span.call.is_none()),
            _ => {}
        }
    }
}

impl Overruns {
    fn mark(&mut self, time: u64, tid: u32, text: &[u8]) {
        match Mark::parse(text).0 {
            Mark::Begin(name) => {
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
    fn sample(&mut self, sample: &Sample) {
        let patches = wanted().patches.as_ref().filter(|it| it.event == sample.event);
        let marker = patches.and_then(|it| it.layout.marker(sample.payload));
        for limit in self.limits {
            let Some(function) = &limit.function else { continue };
            let probe =
                function.probes.get(usize::from(sample.event.wrapping_sub(function.first_event)));
            let of_probe = probe.and_then(|probe| Some((*probe, probe.read(sample)?)));
            if let Some((probe, hit)) = of_probe.or_else(|| marker?.hit(function.patched?, sample))
            {
                self.hit(limit, &probe, hit, sample);
            }
        }
        let Some(user) = &sample.user else { return };
        let spans = self.open.iter_mut().filter(|span| span.tid == sample.tid);
        spans.filter_map(|span| span.call.as_mut()).for_each(|call| call.sp = user.sp);
    }

    fn hit(
        &mut self,
        limit: &'static SpanLimit,
        probe: &Probe,
        hit: Hit,
        sample: &Sample,
    ) -> Option<()> {
        let Sample { time, tid, .. } = *sample;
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

    fn begin(&mut self, span: Open) {
        if self.open.len() == MAX_OPEN {
            self.open.remove(0);
        }
        self.open.push(span);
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
