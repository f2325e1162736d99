//! The page's data, which `data.js` reads: a line of JSON, then columns of varints, all deflated.

use std::cmp::Reverse;
use std::io::{self, Write};

use flate2::Compression;
use flate2::write::ZlibEncoder;
use rustc_hash::FxHashMap;
use stackwire_profile::End;
use stackwire_profile::text::printable;

use super::header::{self, Column, Header, Lane, Lines, Note, Spans};
use super::listings::{self, Listings};
use super::{Page, facts};
use crate::json;
use crate::query::lines::{self, Line};
use crate::query::names::shortened;
use crate::query::numbering::Numbering;
use crate::query::selection::{Owner, Selection, Series, Weighted};
use crate::query::tree::{CallTree, ROOT, TreeBuilder, Visit, path_key};

/// Sample times are kept to a microsecond, or to this many steps of a long recording.
const TIME_STEPS: u64 = 1 << 24;
/// Above this many samples, weights keep `WEIGHT_BITS` bits, which is within 0.4%.
const EXACT_WEIGHTS: u64 = 200_000;
const WEIGHT_BITS: u32 = 8;
/// Only the hottest lines bring their text, so that a page does not carry a whole source tree.
const QUOTED_LINES: usize = 300;
/// A glob can make hundreds of series, and only the first bring the code of their functions.
const SERIES_WITH_CODE: usize = 3;

pub fn pack(selection: &Selection, page: &mut Page) -> io::Result<Vec<u8>> {
    let (profile, start, end) =
        (selection.profile, *selection.window.start(), *selection.window.end());
    let mut packer = Packer {
        selection,
        tick_ns: (end.saturating_sub(start) / TIME_STEPS).max(1000),
        columns: Vec::new(),
        lanes: Numbering::default(),
    };
    let series = selection.series.iter().enumerate();
    let series =
        series.map(|(index, it)| packer.series(it, page, index < SERIES_WITH_CODE)).collect();
    let spans = packer.spans();
    let waits = selection.schedule.explained.iter().map(|wait| {
        let lane = packer.lanes.number(Owner::Thread(wait.span.thread));
        facts::wait(profile, wait, lane, page.all_frames)
    });
    let waits = waits.collect();
    let episodes =
        super::episodes::rows(selection, |thread| packer.lanes.number(Owner::Thread(thread)));
    let lanes = packer.lanes.items.iter().map(|&owner| {
        let tid = owner.ids(profile).map(|ids| ids.1);
        Lane {
            name: printable(owner.name(profile)).into(),
            tid,
            is_of_job: selection.is_of_job(owner),
        }
    });
    let notes = crate::export::annotations(selection).into_iter().map(|note| Note {
        kind: note.kind.clone(),
        from: note.from_ns,
        to: note.to_ns,
        text: printable(&note.text).into(),
    });
    let (warnings, rows) = facts::warnings_and_rows(profile);
    let header = Header {
        start,
        end,
        tick: packer.tick_ns,
        system: facts::system(profile),
        lost: profile.gaps.lost(),
        warnings,
        facts: rows,
        series,
        whole_rows: listings::WHOLE_ROWS,
        near_rows: listings::NEAR_ROWS,
        lanes: lanes.collect(),
        spans,
        notes: notes.collect(),
        waits,
        episodes,
        tracks: super::tracks::plots(selection),
    };
    let mut deflater = ZlibEncoder::new(Vec::new(), Compression::default());
    // The deflater is slow to take the many small writes of a serializer.
    let mut line = Vec::new();
    json::write_line(&mut line, &header)?;
    deflater.write_all(&line)?;
    packer.columns.iter().try_for_each(|column| deflater.write_all(column))?;
    deflater.finish()
}

/// What samples share, but for their lanes, times and weights.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Site {
    /// Its position, depth first.
    node: u64,
    /// These two count from 1, and are 0 for none.
    line: u64,
    ending: u64,
    spots: usize,
}

struct Packer<'a> {
    selection: &'a Selection<'a>,
    tick_ns: u64,
    columns: Vec<Vec<u8>>,
    lanes: Numbering<Owner>,
}

impl Packer<'_> {
    fn column(&mut self, values: impl ExactSizeIterator<Item = u64>) -> Column {
        let mut bytes = Vec::new();
        for value in [values.len() as u64].into_iter().chain(values) {
            prost::encoding::encode_varint(value, &mut bytes);
        }
        self.columns.push(bytes);
        Column(self.columns.len() - 1)
    }

    /// Times that never fall, as the steps between them.
    fn steps(&mut self, times: impl ExactSizeIterator<Item = u64>, tick_ns: u64) -> Column {
        let (start, mut last) = (*self.selection.window.start(), 0);
        self.column(times.map(|time| {
            let step = (time.saturating_sub(start) / tick_ns).saturating_sub(last);
            last += step;
            step
        }))
    }

    fn series(&mut self, series: &Series, page: &mut Page, has_code: bool) -> header::PackedSeries {
        let profile = self.selection.profile;
        let mut builder = TreeBuilder::new(profile);
        let nodes: Vec<_> =
            series.samples.iter().map(|weighted| builder.add(weighted) as u32).collect();
        let tree = builder.finish();
        let (order, rises) = depth_first(&tree);
        let mut positions = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&node, position)| positions[node] = position);
        let mut listings = match has_code {
            true => Listings::new(profile, series, &tree, page.code, &mut page.sources),
            false => Listings::default(),
        };
        let (mut lines, mut endings) = (Numbering::default(), Numbering::default());
        let mut site_of = |weighted: &Weighted, node: u32| {
            let (stacks, sample) = (&profile.stacks, &weighted.sample);
            let leaf =
                lines::leaf(profile, weighted).and_then(|leaf| stacks.frames_at(leaf).next());
            let line = leaf.map(Line::of).filter(|line| line.place.is_some());
            // Where a dump happens to run out is no fault of that module.
            let is_blameless =
                matches!(sample.end, End::Complete | End::Truncated | End::CallChain);
            let last =
                || stacks.walk(sample.user_stack).last().map(|last| stacks.location(last).module);
            let ending = (sample.end, if is_blameless { None } else { last() });
            Site {
                node: positions[node as usize],
                line: line.map_or(0, |line| lines.id(line)),
                ending: if sample.end.has_user_stack() { endings.id(ending) } else { 0 },
                spots: listings.set_of(profile, weighted),
            }
        };
        let (mut sites, mut numbers) = (Numbering::default(), FxHashMap::default());
        let site_numbers = series.samples.iter().zip(nodes).map(|(weighted, node)| {
            let number = || sites.number(site_of(weighted, node));
            *numbers.entry(path_key(weighted)).or_insert_with(number)
        });
        let site_numbers: Vec<_> = site_numbers.collect();
        let (sites, ranks) = commonest_first(&sites.items, &site_numbers);
        let lanes = series.samples.iter().map(|it| self.lanes.number(it.owner()) as u64);
        let lanes: Vec<_> = lanes.collect();

        let exact = self.selection.sample_count() <= EXACT_WEIGHTS;
        let periods = series.samples.iter().map(|weighted| weighted.sample.period);
        let names: Vec<_> = tree.functions.iter().map(|function| &*function.name).collect();
        let functions =
            tree.functions.iter().zip(shortened(&names, facts::NAME_WIDTH)).map(|(it, short)| {
                let name = printable(&it.name).into_owned();
                let short = Some(short).filter(|short| *short != name);
                (name, printable(&it.module).into(), it.kind as u8, short)
            });
        let sets = &listings.sets.items;
        header::PackedSeries {
            name: printable(&series.name).into(),
            unit: series.unit.name(),
            sampled: series.sampled,
            functions: functions.collect(),
            node_function: self.column(order.iter().map(|&node| tree.nodes[node].function as u64)),
            node_rise: self.column(rises.into_iter()),
            site_node: self.column(sites.iter().map(|site| site.node)),
            site_line: self.column(sites.iter().map(|site| site.line)),
            site_ending: self.column(sites.iter().map(|site| site.ending)),
            site_spots: self.column(sites.iter().map(|site| site.spots as u64)),
            endings: endings.items.iter().map(|it| facts::ending(profile, it)).collect(),
            listings: listings.by_function(),
            spots: listings.spots.items.clone(),
            spot_set_lengths: self.column(sets.iter().map(|set| set.len() as u64)),
            spot_sets: self.column(sets.concat().into_iter()),
            site: self.column(site_numbers.iter().map(|&number| ranks[number])),
            lane: self.column(lanes.into_iter()),
            time: self.steps(
                series.samples.iter().map(|weighted| weighted.sample.offset_ns),
                self.tick_ns,
            ),
            weight: self.column(periods.map(|period| if exact { period } else { rounded(period) })),
            lines: self.lines(series, &tree, &lines.items, page),
        }
    }

    fn lines(&self, series: &Series, tree: &CallTree, lines: &[Line], page: &mut Page) -> Lines {
        let hottest =
            lines::line_costs(self.selection.profile, series, |all| 0..all.len()).into_iter();
        let places = hottest.filter_map(|(line, _)| line.place).take(QUOTED_LINES);
        let texts: FxHashMap<_, _> = places
            .filter_map(|place| Some((place, page.sources.text(place.0, place.1)?)))
            .collect();
        let functions = tree.functions.iter().zip(0..);
        let functions: FxHashMap<_, usize> =
            functions.map(|(it, index)| ((&*it.name, &*it.module), index)).collect();
        let mut files = Numbering::default();
        let rows = lines.iter().map(|line| {
            let (file, number) = line.place.unwrap_or_default();
            let text = texts.get(&(file, number)).map(|text| printable(text).into());
            (functions[&(&*line.function, line.module)], files.number(file), number, text)
        });
        let rows = rows.collect();
        Lines { rows, files: files.items.iter().map(|file| printable(file).into()).collect() }
    }

    fn spans(&mut self) -> Spans {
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
        Spans {
            lane: self.column(lanes.into_iter()),
            state: self.column(spans.iter().map(|span| span.state as u64)),
            from: self.steps(spans.iter().map(|span| span.from_ns), 1000),
            length: self.column(lengths),
        }
    }
}

/// The sites in an order that gives most samples a one-byte number, and each one's rank in it.
fn commonest_first(sites: &[Site], uses: &[usize]) -> (Vec<Site>, Vec<u64>) {
    let mut counts = vec![0u64; sites.len()];
    uses.iter().for_each(|&site| counts[site] += 1);
    let mut order: Vec<_> = (0..sites.len()).collect();
    // Those that are about as common stay in the tree's order, which deflates better.
    order.sort_unstable_by_key(|&site| (Reverse(counts[site].checked_ilog2()), sites[site]));
    let mut ranks = vec![0; sites.len()];
    order.iter().zip(0..).for_each(|(&site, rank)| ranks[site] = rank);
    (order.into_iter().map(|site| sites[site]).collect(), ranks)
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
