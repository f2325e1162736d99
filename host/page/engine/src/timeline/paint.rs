//! The rows on show, as rectangles, lines and labels in pixels.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, duration, size};
use stackwire_profile::{Slice, ThreadState, Track};
use stackwire_views::query::names::shorten;
use stackwire_views::query::tracks::{excerpts, quantity};

use super::{Look, Row};
use crate::Engine;
use crate::item::{Item, Kind, Lane};
use crate::panels::moment;

const STATES: [ThreadState; 3] =
    [ThreadState::Running, ThreadState::Runnable, ThreadState::Blocked];
const SPAN_COLOURS: [&str; 4] = ["span0", "span1", "span2", "span3"];
/// The last is for all other functions.
const HEAP_COLOURS: [&str; 6] = ["heap0", "heap1", "heap2", "heap3", "heap4", "blocked"];
/// A thread's rows of samples, of states, and of so many levels of spans.
const FIRST_ROWS_OF_A_THREAD: usize = 8;
/// A column of samples is at least this wide, and holds about this many, or it would only flicker.
const COLUMN: (f64, f64) = (3.0, 4.0);
const LABEL_PIXELS: f64 = 36.0;
const ARROW_PIXELS: f64 = 14.0;
const TICK_PIXELS: f64 = 110.0;

/// The time that the timeline shows, across so many pixels.
#[derive(Clone, Copy)]
pub struct Scale {
    pub from: u64,
    pub to: u64,
    pub pixels: f64,
}

#[derive(Default, Serialize)]
pub struct Picture {
    ticks: Vec<(f64, String)>,
    strips: Vec<Strip>,
    /// A row, and the edges of what is picked in it.
    boxes: Vec<(usize, f64, f64)>,
    /// From one row to another, at a place.
    arrows: Vec<(usize, usize, f64)>,
}

/// A row, or without one a heading or a button.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Strip {
    row: Option<usize>,
    name: String,
    note: String,
    class: &'static str,
    indent: usize,
    change: Value,
    is_picked: bool,
    is_dimmed: bool,
    height: f64,
    /// By colour: for each its left edge, its width, its bottom's height and its own.
    bars: BTreeMap<&'static str, Vec<[i32; 4]>>,
    /// Points, with None where the line breaks.
    line: Vec<Option<[f32; 2]>>,
    /// A left edge, a width and a text.
    labels: Vec<(i32, i32, String)>,
    /// Colours and their meanings.
    legend: Vec<(&'static str, String)>,
}

impl Scale {
    fn length(self) -> f64 {
        self.to.saturating_sub(self.from).max(1) as f64
    }

    /// What lies outside is put just beyond the edge.
    fn x(self, time: u64) -> f64 {
        ((time as f64 - self.from as f64) / self.length() * self.pixels)
            .clamp(-4.0, self.pixels + 4.0)
    }

    pub fn time(self, x: f64) -> u64 {
        (self.from as f64 + x / self.pixels * self.length()).round() as u64
    }

    /// Adds to each of some equal columns the part of it that a slice covers, times a factor.
    fn spread(self, columns: &mut [f64], slice: &Slice<Item>, factor: f64) {
        let [left, right] =
            [slice.from_ns, slice.to_ns].map(|it| self.x(it) / self.pixels * columns.len() as f64);
        for (index, column) in
            columns.iter_mut().enumerate().take(right.ceil() as usize).skip(left as usize)
        {
            *column += factor * (right.min(index as f64 + 1.0) - left.max(index as f64));
        }
    }

    fn ticks(self) -> Vec<(f64, String)> {
        let least = ((self.length() * TICK_PIXELS / self.pixels) as u64).max(1);
        let power = 10u64.pow(least.ilog10());
        let step = [1, 2, 5]
            .map(|it| it * power)
            .into_iter()
            .find(|&it| it >= least)
            .unwrap_or(10 * power);
        let times = (self.from.div_ceil(step)..).map(|it| it * step);
        times
            .map(|it| (self.x(it), moment(it, step)))
            .take_while(|it| it.0 < self.pixels - TICK_PIXELS / 2.0)
            .collect()
    }
}

impl Strip {
    /// It is at least a pixel each way, and joins the one before it if it is as tall.
    fn bar(&mut self, colour: &'static str, left: f64, right: f64, bottom: f64, height: f64) {
        let (bars, left) = (self.bars.entry(colour).or_default(), left.round() as i32);
        let bar = [
            left,
            (right.round() as i32 - left).max(1),
            bottom.round() as i32,
            (height.round() as i32).max(1),
        ];
        match bars.last_mut() {
            Some(last) if last[2..] == bar[2..] && last[0] + last[1] >= left => {
                last[1] = last[1].max(left + bar[1] - last[0])
            }
            Some(last) if last[..3] == bar[..3] => last[3] = last[3].max(bar[3]),
            _ => bars.push(bar),
        }
    }

    /// Each layer has a value for each of some equal columns, and stands on those before it.
    fn stack(&mut self, layers: &[(&'static str, Vec<f64>)], scale: Scale, top: f64) {
        let mut filled = vec![0.0f64; layers.first().map_or(0, |it| it.1.len())];
        let (width, unit) =
            (scale.pixels / filled.len() as f64, self.height / top.max(f64::MIN_POSITIVE));
        for (colour, columns) in layers {
            for (index, value) in columns.iter().enumerate().filter(|it| *it.1 > 0.0) {
                let (left, bottom) = (index as f64 * width, filled[index].round());
                filled[index] += (value * unit).max(1.0);
                self.bar(colour, left, left + width, bottom, filled[index].round() - bottom);
            }
        }
    }

    fn label(&mut self, left: f64, right: f64, text: impl FnOnce() -> String) {
        let left = left.max(0.0);
        self.labels.extend(
            (right - left >= LABEL_PIXELS).then(|| (left as i32, (right - left) as i32, text())),
        );
    }
}

/// A label loses words where it lacks room, but a number never loses its unit.
fn length(slice: &Slice<Item>) -> String {
    duration(slice.length()).replace(' ', "\u{a0}")
}

impl Engine<'_> {
    pub(super) fn scale(&self, pixels: f64) -> Scale {
        let [from, to] = self.view.shown.unwrap_or(self.contents.window);
        Scale { from, to, pixels: pixels.clamp(1.0, 20_000.0) }
    }

    pub(crate) fn picture(&self, pixels: f64) -> Picture {
        let (scale, timeline) = (self.scale(pixels), &self.timeline);
        let boxes = Vec::from_iter(self.evidence.iter().flat_map(|it| it.boxes()));
        let mut picture =
            Picture { ticks: scale.ticks(), strips: self.strips(&boxes), ..Picture::default() };
        let shown = Vec::from_iter(picture.strips.iter().filter_map(|it| it.row));
        let densities = self.densities(&shown, scale);
        let peak = densities.values().flatten().copied().fold(0.0, f64::max);
        let [from, to] = self.view.range.unwrap_or(self.contents.window);
        let in_range = excerpts(&self.contents.profile, &(from..=to));
        for strip in &mut picture.strips {
            let Some(index) = strip.row else { continue };
            let row = &timeline.rows[index];
            match row.look {
                Look::Samples => {
                    strip.stack(&[("samples", densities[&index].clone())], scale, peak * 1.1)
                }
                Look::States => self.paint_states(strip, row, scale),
                Look::Heap => self.paint_heap(strip, scale),
                Look::Track(track) => {
                    let track = &self.contents.profile.tracks[track];
                    let spread = in_range
                        .iter()
                        .find(|it| std::ptr::eq(it.track, track))
                        .and_then(|it| it.spread());
                    strip.note = spread.map_or("no reading".into(), |it| {
                        printable(&quantity(it.mean, &track.unit)).into()
                    });
                    self.paint_track(strip, row, track, scale);
                }
                _ => self.paint_slices(strip, row, scale),
            }
            let time =
                self.evidence.as_ref().and_then(|it| it.time).unwrap_or([scale.from, scale.to]);
            let picked = row.between(time[0], time[1]).find(|it| Some(it.of) == self.view.item);
            picture.boxes.extend(picked.map(|it| (index, scale.x(it.from_ns), scale.x(it.to_ns))));
        }
        if let Some(Item(Kind::Heap, _, time)) = self.view.item {
            let row = shown.iter().find(|&&it| timeline.rows[it].look == Look::Heap);
            picture.boxes.extend(row.map(|&row| (row, scale.x(time), scale.x(time))));
        }
        let row_of = |lane| timeline.lanes.get(lane).map(|it| it.states.unwrap_or(it.samples));
        let skipped = usize::from(!picture.boxes.is_empty() || boxes.len() > 1);
        let links =
            Vec::from_iter(boxes.iter().skip(skipped).filter_map(|(lane, [from, to])| {
                Some((row_of(lane)?, scale.x(*from), scale.x(*to)))
            }));
        // Wake-ups follow each other so closely that their arrows would cover each other.
        let arrows = links.windows(2).zip(1..).map(|(pair, depth)| {
            let (row, left, right) = pair[0];
            (
                pair[1].0,
                row,
                (right.min(scale.pixels) - ARROW_PIXELS * f64::from(depth))
                    .max(left.midpoint(right)),
            )
        });
        picture.arrows.extend(arrows);
        picture.boxes.extend(links);
        picture
    }

    /// With their names, and nothing painted yet. The threads of the evidence are always among them.
    fn strips(&self, boxes: &[(Lane, [u64; 2])]) -> Vec<Strip> {
        let (view, timeline, mut strips) = (&self.view, &self.timeline, Vec::new());
        let button =
            |name: String, change| Strip { name, class: "more", change, ..Strip::default() };
        for group in timeline.groups.iter().filter(|it| !it.entries.is_empty()) {
            strips.extend((!group.title.is_empty()).then(|| Strip {
                name: group.title.into(),
                class: "heading",
                ..Strip::default()
            }));
            let is_unfolded = view.more.contains_key(group.title);
            let limit = view.limit(
                group.title,
                if is_unfolded { group.first.max(FIRST_ROWS_OF_A_THREAD) } else { group.first },
            );
            let is_needed = |lane| view.lane == Some(lane) || boxes.iter().any(|it| it.0 == lane);
            let entries = Vec::from_iter(
                group.entries.iter().filter(|it| it.rank < limit || it.lane.is_some_and(is_needed)),
            );
            for entry in &entries {
                let is_picked = entry.lane.is_some() && entry.lane == view.lane;
                let is_counted = |lane| {
                    view.lane
                        .map_or(view.everyone || timeline.is_of_job(lane), |picked| picked == lane)
                };
                let depth = view.limit("nesting", FIRST_ROWS_OF_A_THREAD);
                for &index in entry.rows.iter().take(depth) {
                    let Row { name, note, indent, look, change, .. } = &timeline.rows[index];
                    let (class, height) = match look {
                        Look::Samples => ("lane", 22.0),
                        Look::States | Look::Spans => {
                            (if name.is_empty() { "part" } else { "process" }, 18.0)
                        }
                        Look::Heap => ("heap", 120.0),
                        Look::Track(_) => ("track", 28.0),
                        Look::Lengths | Look::Marks(_) => ("episodes", 26.0),
                    };
                    strips.push(Strip {
                        row: Some(index),
                        name: name.clone(),
                        note: note.clone(),
                        indent: *indent,
                        change: if *look == Look::Samples {
                            json!({"lane": entry.lane.filter(|_| !is_picked)})
                        } else {
                            change.clone()
                        },
                        is_dimmed: *look == Look::Samples && !entry.lane.is_none_or(is_counted),
                        is_picked,
                        class,
                        height,
                        ..Strip::default()
                    });
                }
                let deeper = entry.rows.len().saturating_sub(depth) as u64;
                strips.extend((deeper > 0).then(|| {
                    button(format!("{} deeper", count(deeper)), json!({"expand": "nesting"}))
                }));
            }
            match (group.entries.len() - entries.len()) as u64 {
                0 if is_unfolded => {
                    strips.push(button("Show fewer".into(), json!({"collapse": group.title})))
                }
                0 => {}
                left => strips.push(button(
                    format!("Show {} more", count(left)),
                    json!({"expand": group.title}),
                )),
            }
        }
        strips
    }

    /// By row of samples, the weight in each column.
    fn densities(&self, shown: &[usize], scale: Scale) -> BTreeMap<usize, Vec<f64>> {
        let Some((_, series)) = &self.timeline.series else { return BTreeMap::new() };
        let first = |time| series.samples.partition_point(|it| it.sample.offset_ns < time);
        let (in_view, most) = (
            first(scale.to).saturating_sub(first(scale.from)) as f64,
            (scale.pixels / COLUMN.0).ceil(),
        );
        let are_moments = series.sampled && self.contents.step_ns.is_none();
        let columns =
            if are_moments && in_view > most { most.min(in_view / COLUMN.1).ceil() } else { most };
        let rows = shown
            .iter()
            .map(|&index| (index, &self.timeline.rows[index]))
            .filter(|it| it.1.look == Look::Samples);
        BTreeMap::from_iter(rows.map(|(index, row)| {
            let mut weights = vec![0.0; columns as usize];
            for slice in row.between(scale.from, scale.to) {
                let column = (scale.x(slice.from_ns) / scale.pixels * columns).min(columns - 1.0);
                match (slice.length(), series.samples[slice.2 as usize].sample.period as f64) {
                    (0, weight) => weights[column as usize] += weight,
                    (length, weight) => {
                        let column_ns = scale.length() / columns;
                        scale.spread(&mut weights, slice, weight * column_ns / length as f64)
                    }
                }
            }
            (index, weights)
        }))
    }

    /// A pixel that holds several states shows them stacked.
    fn paint_states(&self, strip: &mut Strip, row: &Row, scale: Scale) {
        let Some(history) = self.contents.profile.history() else { return };
        let mut layers = STATES.map(|state| (state.name(), vec![0.0; scale.pixels as usize]));
        for slice in row.between(scale.from, scale.to) {
            let state = history.tasks[slice.1 as usize].intervals[slice.2 as usize].state;
            scale.spread(&mut layers[state as usize].1, slice, 1.0);
            strip.label(scale.x(slice.from_ns), scale.x(slice.to_ns), || {
                format!("{} {}", state.name(), length(slice))
            });
        }
        strip.stack(&layers, scale, 1.15);
    }

    fn paint_slices(&self, strip: &mut Strip, row: &Row, scale: Scale) {
        let contents = self.contents;
        for slice @ Slice { of: Item(kind, name, _), .. } in row.between(scale.from, scale.to) {
            let (left, right, is_span) =
                (scale.x(slice.from_ns), scale.x(slice.to_ns), *kind == Kind::Span);
            let is_late = is_span
                && contents.late_from.iter().any(|it| it.0 == *name && slice.length() >= it.1);
            let (colour, bottom, height) = match row.look {
                Look::Marks(colour) => (colour, 6.0, strip.height - 12.0),
                Look::Spans => {
                    (SPAN_COLOURS[*name as usize % SPAN_COLOURS.len()], 1.0, strip.height - 2.0)
                }
                _ => (
                    "bar",
                    0.0,
                    (slice.length() as f64 / row.longest_ns.max(1) as f64 * (strip.height - 3.0))
                        .max(2.0),
                ),
            };
            let right = if right - left > 4.0 { right - 1.5 } else { right.max(left + 2.0) };
            strip.bar(if is_late { "late" } else { colour }, left, right, bottom, height);
            if row.look == Look::Spans {
                let name = &contents.profile.slices.names[*name as usize];
                strip.label(left, right, || format!("{} {}", shorten(name, 40), length(slice)));
            }
        }
    }

    /// An average is a bar that stands on zero, and a counter a stair. A level is a line within its own range.
    fn paint_track(&self, strip: &mut Strip, row: &Row, track: &Track, scale: Scale) {
        let value = |it: &Slice<Item>| track.points[it.2 as usize].value;
        let [min, max] = [f64::min, f64::max]
            .map(|pick| row.items.iter().map(value).reduce(pick).unwrap_or(0.0));
        let (low, high) = if track.is_averaged {
            (min.min(0.0), track.ceiling.unwrap_or(max))
        } else {
            (min, max)
        };
        let flat = if track.is_averaged { 0.0 } else { 0.5 };
        let y = |value: f64| {
            1.0 + if high > low { (value - low) / (high - low) } else { flat }
                * (strip.height - 5.0)
        };
        let first = row.items.partition_point(|it| it.to_ns < scale.from).saturating_sub(1);
        let last = row.items.partition_point(|it| it.from_ns <= scale.to) + 1;
        // Far outside too, so that a line which crosses the edge keeps its slope.
        let x = |time: u64| {
            ((time as f64 - scale.from as f64) / scale.length() * scale.pixels).clamp(-1e6, 1e6)
                as f32
        };
        let (mut line, mut end) = (Vec::<Option<[f32; 2]>>::new(), None);
        for slice in row.items.iter().take(last).skip(first) {
            let (point, y) = (&track.points[slice.2 as usize], y(value(slice)) as f32);
            if end.replace(point.offset_ns).is_some_and(|end| end != point.from_ns)
                && track.holds_until_ns.is_none()
            {
                line.push(None);
            }
            for new in [[x(slice.from_ns), y], [x(slice.to_ns), y]] {
                match &mut line[..] {
                    // A pixel needs only its lowest, its highest and its last point.
                    [.., Some(a), Some(b), Some(c)] if new[0] - a[0] < 1.0 => {
                        (a[1], b[1], *c) =
                            (a[1].min(b[1]).min(c[1]), a[1].max(b[1]).max(c[1]), new);
                    }
                    _ => line.push(Some(new)),
                }
            }
        }
        strip.line = line;
        strip.class = if track.is_averaged { "track filled" } else { "track" };
    }

    fn paint_heap(&self, strip: &mut Strip, scale: Scale) {
        let (columns, named) = (scale.pixels as usize, HEAP_COLOURS.len() - 1);
        let mut layers =
            Vec::from_iter(HEAP_COLOURS.map(|colour| (colour, vec![0.0; columns + 1])));
        for (rank, (_, blocks)) in self.timeline.heap.iter().enumerate() {
            for block in blocks.iter().filter(|it| it.from_ns < it.until_ns) {
                let [from, until] =
                    [block.from_ns, block.until_ns].map(|it| (scale.x(it) as usize).min(columns));
                layers[rank.min(named)].1[from] += block.sample.period as f64;
                layers[rank.min(named)].1[until] -= block.sample.period as f64;
            }
        }
        for (_, changes) in &mut layers {
            changes.pop();
            (1..columns).for_each(|index| changes[index] += changes[index - 1]);
        }
        let top =
            (0..columns).map(|index| layers.iter().map(|it| it.1[index]).sum()).fold(0.0, f64::max);
        strip.stack(&layers, scale, top * 1.15);
        strip.labels.push((0, scale.pixels as i32, format!("up to {}", size(top as u64))));
        let names = self.timeline.heap.iter().take(named).map(|it| shorten(&it.0, 40));
        let others = (self.timeline.heap.len() > named)
            .then(|| format!("{} more", count((self.timeline.heap.len() - named) as u64)));
        strip.legend = HEAP_COLOURS.into_iter().zip(names.chain(others)).collect();
    }
}
