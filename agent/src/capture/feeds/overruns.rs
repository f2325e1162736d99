//! Spans that last longer than the flight recorder was told to allow.

use stackwire_protocol::extras::SpanLimit;
use stackwire_stream::mark::Mark;
use stackwire_stream::record::{Cause, Sample};

use crate::clock;

/// Beyond so many open spans, the oldest is forgotten.
const MAX_OPEN: usize = 512;
/// A span that hangs fires this long after its limit. Any other fires when it ends, to be sent whole.
const HANG: u64 = clock::SECOND;

struct Open {
    tid: u32,
    /// Marks and calls nest apart from each other.
    is_call: bool,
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
                self.begin(Open { tid, is_call: false, since: time, limit });
            }
            Mark::End => self.end(tid, false, time),
            _ => {}
        }
    }

    #[inline(always)]
    pub fn sample(&mut self, &Sample { time, tid, event, .. }: &Sample) {
        for limit in self.limits {
            match limit.entry_event.map(|entry| event.wrapping_sub(entry)) {
                Some(0) => self.begin(Open { tid, is_call: true, since: time, limit: Some(limit) }),
                Some(1) => self.end(tid, true, time),
                _ => {}
            }
        }
    }

    /// A span with a loss in it has no known length.
    pub fn forget(&mut self) {
        self.open.clear();
    }

    fn begin(&mut self, span: Open) {
        if self.open.len() == MAX_OPEN {
            self.open.remove(0);
        }
        self.open.push(span);
    }

    fn end(&mut self, tid: u32, is_call: bool, time: u64) {
        if let Some(at) = self.open.iter().rposition(|it| (it.tid, it.is_call) == (tid, is_call)) {
            self.found.extend(self.open.remove(at).overrun(time, 0));
        }
    }

    pub fn take(&mut self, now: u64) -> Vec<(u64, Cause)> {
        self.found.extend(self.open.iter_mut().filter_map(|span| span.overrun(now, HANG)));
        std::mem::take(&mut self.found)
    }
}

impl Open {
    /// Each span has one at most.
    fn overrun(&mut self, time: u64, grace: u64) -> Option<(u64, Cause)> {
        let lasted_ns = time.saturating_sub(self.since);
        let limit = self.limit.take_if(|limit| lasted_ns > limit.ns + grace)?;
        Some((time, Cause::Span { name: limit.name.clone(), lasted_ns }))
    }
}
