//! The page's data, which `data.js` reads: a line of JSON, then columns of varints, all deflated.
//!
//! The JSON refers to a column by its position.

use std::borrow::Cow;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use stackwire_profile::text::printable;
use stackwire_profile::{Frame, Profile};

use crate::export::paths::Numbering;
use crate::query::frames::function_name;
use crate::query::health;
use crate::query::lines::{self, Line};
use crate::query::schedule::Wait;
use crate::query::selection::{Owner, Selection, Series};
use crate::query::sources::{SourceArgs, Sources};
use crate::query::tree::{CallTree, ROOT, TreeBuilder, Visit};

/// Sample times are kept to a microsecond, or to this many steps of a long recording.
const TIME_STEPS: u64 = 1 << 24;
/// Above this many samples, weights keep `WEIGHT_BITS` bits, which is within 0.4%.
const EXACT_WEIGHTS: u64 = 200_000;
const WEIGHT_BITS: u32 = 8;
/// Only the hottest lines bring their text, so that a page does not carry a whole source tree.
const QUOTED_LINES: usize = 300;

pub fn pack(selection: &Selection, sources: &SourceArgs) -> io::Result<Vec<u8>> {
    let (profile, start, end) =
        (selection.profile, *selection.window.start(), *selection.window.end());
    let mut packer = Packer {
        selection,
        tick_ns: (end.saturating_sub(start) / TIME_STEPS).max(1000),
        columns: Vec::new(),
        lanes: Numbering::default(),
        sources: Sources::new(sources),
    };
    let series: Value = selection.series.iter().map(|series| packer.series(series)).collect();
    let spans = packer.spans();
    let waits: Value = selection.schedule.worst.iter().map(|wait| packer.wait(wait)).collect();
    let lanes = packer.lanes.items.iter().map(|owner| {
        json!({"name": printable(owner.name(profile)), "tid": owner.ids(profile).map(|ids| ids.1)})
    });
    let notes = crate::export::annotations(selection).into_iter().map(|note| {
        json!({"kind": note.kind, "from": note.from_ns, "to": note.to_ns, "text": printable(&note.text)})
    });
    let metadata = &profile.metadata;
    let header = json!({
        "start": start,
        "end": end,
        "tick": packer.tick_ns,
        "system": printable(&format!("Linux {} on {}", metadata.kernel, metadata.arch)),
        "date": profile.clock.unix_ns(0).map(crate::query::moment::date),
        "userStacks": profile.user_stacks(),
        "wholeStacks": profile.complete_stacks(),
        "lost": profile.health.lost(),
        "warnings": warnings(profile),
        "series": series,
        "lanes": lanes.collect::<Value>(),
        "spans": spans,
        "notes": notes.collect::<Value>(),
        "waits": waits,
    });
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::default());
    deflater.write_all(format!("{header}\n").as_bytes())?;
    packer.columns.iter().try_for_each(|column| deflater.write_all(column))?;
    deflater.finish()
}

fn warnings(profile: &Profile) -> Vec<String> {
    let one_line = |message: &str| message.lines().map(printable).collect::<Vec<_>>().join(" ");
    health::warnings(profile).iter().map(|warning| one_line(&warning.message)).collect()
}

struct Packer<'a> {
    selection: &'a Selection<'a>,
    tick_ns: u64,
    columns: Vec<Vec<u8>>,
    lanes: Numbering<Owner>,
    sources: Sources<'a>,
}

impl<'a> Packer<'a> {
    fn column(&mut self, values: impl ExactSizeIterator<Item = u64>) -> usize {
        let mut bytes = Vec::new();
        for value in [values.len() as u64].into_iter().chain(values) {
            prost::encoding::encode_varint(value, &mut bytes);
        }
        self.columns.push(bytes);
        self.columns.len() - 1
    }

    /// Times that never fall, as the steps between them.
    fn steps(&mut self, times: impl ExactSizeIterator<Item = u64>, tick_ns: u64) -> usize {
        let (start, mut last) = (*self.selection.window.start(), 0);
        self.column(times.map(|time| {
            let step = (time.saturating_sub(start) / tick_ns).saturating_sub(last);
            last += step;
            step
        }))
    }

    /// Samples that share a lane, a node and a line share a site.
    fn series(&mut self, series: &Series) -> Value {
        let profile = self.selection.profile;
        let mut builder = TreeBuilder::new(profile);
        let (mut lines, mut line_at) = (Numbering::default(), FxHashMap::default());
        let mut sites = Numbering::default();
        let site_codes = series.samples.iter().map(|weighted| {
            let line = lines::leaf(profile, weighted).map_or(0, |location| {
                *line_at.entry(location).or_insert_with(|| {
                    let line = Line::at(profile, location).filter(|line| line.place.is_some());
                    line.map_or(0, |line| lines.id(line))
                })
            });
            let known = sites.items.len() as u64;
            let id = sites.id((self.lanes.number(weighted.owner()), builder.add(weighted), line));
            // 0 stands for the next new site, which deflates to nothing.
            if id > known { 0 } else { id }
        });
        let site_codes: Vec<_> = site_codes.collect();
        let tree = builder.finish();
        let (order, rises) = depth_first(&tree);
        let mut positions = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&node, position)| positions[node] = position);

        let exact = self.selection.sample_count() <= EXACT_WEIGHTS;
        let periods = series.samples.iter().map(|weighted| weighted.sample.period);
        let functions = tree
            .functions
            .iter()
            .map(|f| json!([printable(&f.name), printable(&f.module), f.kind as u8]));
        json!({
            "name": printable(&series.name),
            "unit": series.unit.name(),
            "sampled": series.sampled,
            "functions": functions.collect::<Value>(),
            "nodeFunction": self.column(order.iter().map(|&node| tree.nodes[node].function as u64)),
            "nodeRise": self.column(rises.into_iter()),
            "siteLane": self.column(sites.items.iter().map(|site| site.0 as u64)),
            "siteNode": self.column(sites.items.iter().map(|site| positions[site.1])),
            "siteLine": self.column(sites.items.iter().map(|site| site.2)),
            "site": self.column(site_codes.into_iter()),
            "time": self.steps(series.samples.iter().map(|weighted| weighted.sample.offset_ns), self.tick_ns),
            "weight": self.column(periods.map(|period| if exact { period } else { rounded(period) })),
            "lines": self.lines(series, &lines.items),
        })
    }

    fn lines(&mut self, series: &Series, lines: &[Line<'a>]) -> Value {
        let hottest = lines::line_costs(self.selection.profile, series).into_iter();
        let places = hottest.filter_map(|(line, _)| line.place).take(QUOTED_LINES);
        let texts: FxHashMap<_, _> = places
            .filter_map(|place| Some((place, self.sources.text(place.0, place.1)?)))
            .collect();
        let mut strings = Numbering::<Cow<str>>::default();
        let rows = lines.iter().map(|line| {
            let (file, number) = line.place.unwrap_or_default();
            let text = texts.get(&(file, number)).map(|text| printable(text));
            json!([
                strings.number(line.function.clone()),
                strings.number(file.into()),
                number,
                text
            ])
        });
        let rows: Value = rows.collect();
        json!({"rows": rows, "strings": strings.items.iter().map(|text| printable(text)).collect::<Value>()})
    }

    fn spans(&mut self) -> Value {
        let (start, end) = self.selection.window.clone().into_inner();
        let mut spans: Vec<_> = self
            .selection
            .schedule
            .spans
            .iter()
            .filter(|span| span.to_ns > start && span.from_ns < end)
            .collect();
        spans.sort_by_key(|span| span.from_ns);
        let lanes: Vec<_> =
            spans.iter().map(|span| self.lanes.number(Owner::Thread(span.thread)) as u64).collect();
        let lengths = spans
            .iter()
            .map(|span| span.to_ns.saturating_sub(span.from_ns.max(start)).div_ceil(1000));
        json!({
            "lane": self.column(lanes.into_iter()),
            "state": self.column(spans.iter().map(|span| span.state as u64)),
            "from": self.steps(spans.iter().map(|span| span.from_ns), 1000),
            "length": self.column(lengths),
        })
    }

    fn wait(&mut self, wait: &Wait) -> Value {
        let stacks = &self.selection.profile.stacks;
        let frames = stacks.frames(wait.kernel_stack).chain(stacks.frames(wait.user_stack));
        let frames =
            frames.map(|frame| json!([printable(&function_name(&frame)), frame.module.kernel]));
        // Every wait ends in the C library, so it is known by the code that called that.
        let is_own = |frame: &Frame| {
            !["libc.", "libc-", "libpthread", "ld-musl"]
                .iter()
                .any(|name| frame.module.name().starts_with(name))
        };
        let place = stacks.frames(wait.user_stack).find(is_own);
        json!({
            "lane": self.lanes.number(Owner::Thread(wait.span.thread)),
        "place": place.map(|frame| printable(&function_name(&frame)).into_owned()),
            "state": wait.span.state.name(),
            "from": wait.span.from_ns,
            "to": wait.span.to_ns,
            "frames": frames.collect::<Value>(),
            "notes": wait.notes.iter().map(|note| printable(note)).collect::<Value>(),
        })
    }
}

/// The nodes, depth first, each with how many levels were left since the one before it.
fn depth_first(tree: &CallTree) -> (Vec<usize>, Vec<u64>) {
    let (mut order, mut rises, mut rise) = (vec![ROOT], vec![0], 0);
    for visit in tree.walk() {
        match visit {
            Visit::Enter(node) => {
                order.push(node);
                rises.push(std::mem::take(&mut rise));
            }
            Visit::Leave(_) => rise += 1,
        }
    }
    (order, rises)
}

fn rounded(weight: u64) -> u64 {
    let step = 1 << (u64::BITS - weight.leading_zeros()).saturating_sub(WEIGHT_BITS);
    weight.saturating_add(step / 2) / step * step
}
