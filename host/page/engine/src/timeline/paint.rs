//! The rows on show, as rectangles, lines and labels in pixels.

use std::collections::BTreeMap;

use serde::Serialize;
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, duration, size};
use stackwire_profile::{Slice, ThreadState, Track};
use stackwire_views::query::names::shorten;
use stackwire_views::query::tracks::{excerpts, quantity};

use super::strip::{Scale, Strip};
use super::{Look, Row};
use crate::Engine;
use crate::item::{Item, Kind};

const STATES: [ThreadState; 3] =
    [ThreadState::Running, ThreadState::Runnable, ThreadState::Blocked];
const SPAN_COLOURS: [&str; 4] = ["span0", "span1", "span2", "span3"];
/// The last is for all other functions.
const HEAP_COLOURS: [&str; 6] = ["heap0", "heap1", "heap2", "heap3", "heap4", "blocked"];
/// A column of samples is at least this wide, and holds about this many, or it would only flicker.
const COLUMN: (f64, f64) = (3.0, 4.0);

const ARROW_PIXELS: f64 = 14.0;

#[derive(Default, Serialize)]
pub struct Picture {
    ticks: Vec<(f64, String)>,
    strips: Vec<Strip>,
    /// A row, and the edges of what is picked in it.
    boxes: Vec<(usize, f64, f64)>,
    /// From one row to another, at a place.
    arrows: Vec<(usize, usize, f64)>,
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
            let mut slices = row.between(scale.from, scale.to).peekable();
            let weight = |it: &Slice<Item>| series.samples[it.2 as usize].sample.period;
            while let Some(slice) = slices.next() {
                // The sums of one step are many, and cover the same columns.
                let alike = std::iter::from_fn(|| {
                    slices.next_if(|it| (it.from_ns, it.to_ns) == (slice.from_ns, slice.to_ns))
                });
                let weight = alike.map(weight).fold(weight(slice), u64::saturating_add) as f64;
                let column = (scale.x(slice.from_ns) / scale.pixels * columns).min(columns - 1.0);
                match slice.length() {
                    0 => weights[column as usize] += weight,
                    length => scale.spread(
                        &mut weights,
                        slice,
                        weight * scale.length() / columns / length as f64,
                    ),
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
