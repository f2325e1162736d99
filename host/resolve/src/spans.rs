//! From marks and timed calls to spans, counters and instants. Whatever a program writes, memory
//! stays in proportion to what can be shown.

use std::ops::Range;

use rustc_hash::FxHashMap;
use stackwire_profile::spans::{Ending, Span, Spans};
use stackwire_profile::text::lossless;
use stackwire_profile::{Point, Track};
use stackwire_stream::mark::Mark;

const MAX_DEPTH: usize = 256;
const MAX_NAMES: usize = 10_000;
const MAX_COUNTERS: usize = 200;
const OTHER_NAMES: &str = "[other names]";

#[derive(Default)]
struct Nest {
    /// Each with its name and its beginning.
    open: Vec<(u32, u64)>,
    /// Those beyond [`MAX_DEPTH`].
    deeper: u64,
    /// A gap may have had beginnings in it, so a stray end is no fault of the program's.
    follows_a_gap: bool,
}

/// Where a mark was written.
#[derive(Clone, Copy)]
pub struct Writer {
    pub pid: u32,
    pub tid: u32,
    pub thread: u32,
}

#[derive(Default)]
pub struct Pairing {
    pub spans: Spans,
    numbers: FxHashMap<String, u32>,
    nests: FxHashMap<u32, Nest>,
    counters: Vec<Track>,
    /// From and to, and whether it concerns marks or calls.
    gaps: Vec<(u64, u64, Source)>,
    /// For each span.
    sources: Vec<Source>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Marks,
    Calls,
}

impl Pairing {
    fn number(&mut self, mut name: String) -> u32 {
        if self.numbers.len() >= MAX_NAMES && !self.numbers.contains_key(&name) {
            self.spans.faults.too_many_names += 1;
            name = OTHER_NAMES.into();
        }
        *self.numbers.entry(name).or_insert_with_key(|name| {
            self.spans.names.push(name.clone());
            self.spans.names.len() as u32 - 1
        })
    }

    pub fn add_mark(&mut self, offset_ns: u64, Writer { pid, tid, thread }: Writer, text: &[u8]) {
        let follows_a_gap = self.gaps.last().is_some();
        let fresh = || Nest { follows_a_gap, ..Nest::default() };
        match Mark::parse(text).0 {
            Mark::Begin(name) => {
                let name = self.number(lossless(name));
                let nest = self.nests.entry(tid).or_insert_with(fresh);
                if nest.open.len() < MAX_DEPTH {
                    return nest.open.push((name, offset_ns));
                }
                nest.deeper += 1;
                self.spans.faults.too_deep += 1;
            }
            Mark::End => {
                let nest = self.nests.entry(tid).or_insert_with(fresh);
                if nest.deeper > 0 {
                    nest.deeper -= 1;
                } else if let Some((name, from_ns)) = nest.open.pop() {
                    let (to_ns, ending) = (offset_ns.max(from_ns), Ending::Seen);
                    self.add(Span { name, thread, from_ns, to_ns, ending }, Source::Marks);
                } else if !nest.follows_a_gap {
                    self.spans.faults.unmatched_ends += 1;
                }
            }
            Mark::Counter(name, value) if let Some(value) = number_in(value) => {
                self.add_count(lossless(name), pid, offset_ns, value);
            }
            Mark::Counter(..) => self.add_instant(offset_ns, thread, text),
            Mark::Instant(text) => self.add_instant(offset_ns, thread, text),
        }
    }

    fn add_instant(&mut self, offset_ns: u64, thread: u32, text: &[u8]) {
        let name = self.number(lossless(text));
        let (from_ns, to_ns, ending) = (offset_ns, offset_ns, Ending::Seen);
        self.spans.instants.push(Span { name, thread, from_ns, to_ns, ending });
    }

    fn add_count(&mut self, name: String, pid: u32, offset_ns: u64, value: f64) {
        let known = self.counters.iter().position(|it| it.name == name && it.pid == Some(pid));
        let index = known.unwrap_or(self.counters.len());
        if index == MAX_COUNTERS {
            return self.spans.faults.too_many_names += 1;
        } else if known.is_none() {
            self.counters.push(Track { name, pid: Some(pid), ..Track::default() });
        }
        let points = &mut self.counters[index].points;
        let from_ns = points.last().map_or(offset_ns, |last| last.offset_ns);
        points.push(Point { from_ns, offset_ns: offset_ns.max(from_ns), value, weight: 1.0 });
    }

    pub fn add_call(&mut self, function: &str, thread: u32, time: Range<u64>, ending: Ending) {
        let (name, from_ns) = (self.number(function.into()), time.start);
        self.add(
            Span { name, thread, from_ns, to_ns: time.end.max(from_ns), ending },
            Source::Calls,
        );
    }

    fn add(&mut self, span: Span, source: Source) {
        self.spans.all.push(span);
        self.sources.push(source);
    }

    /// Its open spans stay, since a line in the FIFO can be read after its writer has gone.
    pub fn end_thread(&mut self, tid: u32) {
        if self.nests.get(&tid).is_some_and(|nest| nest.open.is_empty()) {
            self.nests.remove(&tid);
        }
    }

    pub fn begin_thread(&mut self, tid: u32) {
        self.spans.faults.unended += self.nests.remove(&tid).map_or(0, |it| it.open.len() as u64);
    }

    pub fn add_gap(&mut self, from_ns: u64, to_ns: u64, source: Source) {
        self.gaps.push((from_ns, to_ns, source));
        if source == Source::Marks {
            self.spans.faults.cut +=
                self.nests.drain().map(|it| it.1.open.len() as u64).sum::<u64>();
        }
    }

    pub fn finish(mut self) -> (Spans, Vec<Track>) {
        self.spans.faults.unended +=
            self.nests.values().map(|it| it.open.len() as u64).sum::<u64>();
        // A gap is reported at its end, when spans from inside it have been paired already.
        self.gaps.sort_by_key(|&(from_ns, _, source)| (source, from_ns));
        for index in 1..self.gaps.len() {
            if let [before, gap] = &mut self.gaps[index - 1..=index]
                && before.2 == gap.2
            {
                gap.1 = gap.1.max(before.1);
            }
        }
        let (before, mut sources) = (self.spans.all.len(), self.sources.into_iter());
        self.spans.all.retain(|span| {
            let source = sources.next().unwrap_or(Source::Marks);
            let begun = self.gaps.partition_point(|gap| (gap.2, gap.0) < (source, span.to_ns));
            self.gaps[..begun].last().is_none_or(|gap| gap.2 != source || gap.1 <= span.from_ns)
        });
        self.spans.faults.cut += (before - self.spans.all.len()) as u64;
        self.spans.all.sort_by_key(|span| (span.from_ns, std::cmp::Reverse(span.to_ns)));
        (self.spans, self.counters)
    }
}

fn number_in(text: &[u8]) -> Option<f64> {
    str::from_utf8(text).ok()?.trim().parse().ok().filter(|number: &f64| number.is_finite())
}

#[cfg(test)]
mod tests {
    use stackwire_profile::spans::Faults;

    use super::*;

    const WRITER: Writer = Writer { pid: 1, tid: 1, thread: 0 };

    fn paired(marks: impl IntoIterator<Item = String>) -> Spans {
        let mut pairing = Pairing::default();
        for (text, time) in marks.into_iter().zip(0..) {
            match text.strip_prefix("gap since ") {
                Some(since) => pairing.add_gap(since.parse().unwrap(), time, Source::Marks),
                None => pairing.add_mark(time, WRITER, text.as_bytes()),
            }
        }
        pairing.finish().0
    }

    #[test]
    fn spans_nest_and_strays_are_counted() {
        let spans = paired(["E", "B|1|a", "B|1|b", "E", "E", "E", "B|1|c"].map(String::from));
        let found = Vec::from_iter(spans.all.iter().map(|it| (spans.name(it), it.length())));
        assert_eq!(found, [("a", 3), ("b", 1)]);
        assert_eq!(spans.faults, Faults { unended: 1, unmatched_ends: 2, ..Faults::default() });
    }

    #[test]
    fn an_end_may_come_after_its_thread_but_not_from_the_next_with_that_id() {
        let mut pairing = Pairing::default();
        pairing.add_mark(1, WRITER, b"B|1|outer");
        pairing.add_mark(2, WRITER, b"B|1|inner");
        pairing.end_thread(WRITER.tid);
        pairing.add_mark(5, WRITER, b"E");
        pairing.begin_thread(WRITER.tid);
        pairing.add_mark(9, WRITER, b"E");
        let spans = pairing.finish().0;
        let found = Vec::from_iter(spans.all.iter().map(|it| (spans.name(it), it.length())));
        assert_eq!(found, [("inner", 3)]);
        assert_eq!(spans.faults, Faults { unended: 1, unmatched_ends: 1, ..Faults::default() });
    }

    #[test]
    fn a_span_that_a_gap_cuts_has_no_length() {
        let marks = ["B|1|a", "E", "B|1|b", "E", "B|1|c", "gap since 2", "E", "B|1|d", "E"];
        let spans = paired(marks.map(String::from));
        assert_eq!(Vec::from_iter(spans.all.iter().map(|it| spans.name(it))), ["a", "d"]);
        assert_eq!(spans.faults, Faults { cut: 2, ..Faults::default() });
    }

    #[test]
    fn depth_and_names_are_bounded() {
        let deep = paired(["B|1|a", "E"].into_iter().flat_map(|it| vec![it.to_owned(); 10_000]));
        assert_eq!((deep.all.len(), deep.all[0].length()), (MAX_DEPTH, 19_999));
        assert_eq!(deep.faults, Faults { too_deep: 9744, ..Faults::default() });
        let many = paired((0..100_000).flat_map(|name| [format!("B|1|{name}"), "E".into()]));
        assert_eq!((many.all.len(), many.names.len()), (100_000, MAX_NAMES + 1));
        assert_eq!(many.faults.too_many_names, 90_000);
    }
}
