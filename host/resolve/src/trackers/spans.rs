//! What the trackers of spans share: a bounded list of names, and leaving out what a gap has cut.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use stackwire_profile::Slices;
use stackwire_profile::spans::{Marked, Span, SpanEnd};

pub const MAX_NAMES: usize = 10_000;
const OTHER_NAMES: &str = "[other names]";

#[derive(Default)]
pub struct Names(FxHashMap<Arc<str>, u32>);

impl Names {
    pub fn number(&mut self, mut name: &str, slices: &mut Slices) -> u32 {
        if self.0.len() >= MAX_NAMES && !self.0.contains_key(name) {
            slices.faults.too_many_names += 1;
            name = OTHER_NAMES;
        }
        self.0.get(name).copied().unwrap_or_else(|| {
            let (name, number) = (Arc::<str>::from(name), slices.names.len() as u32);
            slices.names.push(name.clone());
            self.0.insert(name, number);
            number
        })
    }
}

/// One source's spans. A gap is reported at its end, when spans from inside it have been paired already.
#[derive(Default)]
pub struct Pending {
    spans: Vec<Span>,
    gaps: Vec<Range<u64>>,
}

impl Pending {
    pub fn add(&mut self, name: u32, thread: u32, time: Range<u64>, ending: SpanEnd) {
        let (from_ns, to_ns) = (time.start, time.end.max(time.start));
        self.spans.push(Span { from_ns, to_ns, of: Marked { name, thread, ending } });
    }

    pub fn add_gap(&mut self, time: Range<u64>) {
        self.gaps.push(time);
    }

    pub fn has_gaps(&self) -> bool {
        !self.gaps.is_empty()
    }

    pub fn finish(mut self, slices: &mut Slices) {
        self.gaps.sort_by_key(|gap| gap.start);
        let mut latest_end = 0;
        for gap in &mut self.gaps {
            latest_end = gap.end.max(latest_end);
            gap.end = latest_end;
        }
        let before = self.spans.len();
        self.spans.retain(|span| {
            let begun = &self.gaps[..self.gaps.partition_point(|gap| gap.start < span.to_ns)];
            begun.last().is_none_or(|gap| gap.end <= span.from_ns)
        });
        slices.faults.cut += (before - self.spans.len()) as u64;
        slices.spans.append(&mut self.spans);
    }
}
