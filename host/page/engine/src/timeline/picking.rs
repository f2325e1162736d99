//! What lies at a place in a row, and what comes next.

use std::cmp::Reverse;

use serde_json::{Value, json};
use stackwire_profile::Slice;

use super::Look;
use crate::Engine;
use crate::item::{Item, Kind};
use crate::panels::moment;

/// How far from a thing a click still means it.
const REACH_PIXELS: f64 = 4.0;

impl Engine<'_> {
    /// The time there, the caption of the thing there, and what a click does to the view.
    pub(crate) fn point(&self, row: usize, x: f64, pixels: f64) -> Option<Value> {
        let (scale, row) = (self.scale(pixels), self.timeline.rows.get(row)?);
        let (time, reach) = (scale.time(x), scale.time(REACH_PIXELS) - scale.from);
        let near = row.between(time.saturating_sub(reach), time + reach);
        let distance =
            |it: &Slice<Item>| it.from_ns.saturating_sub(time).max(time.saturating_sub(it.to_ns));
        let item = match row.look {
            Look::Heap => Some(Item(Kind::Heap, 0, self.contents.snapped([0, time])[1])),
            // Never a value that was still to come.
            Look::Track(_) => row.items[..row.items.partition_point(|it| it.from_ns <= time)]
                .last()
                .map(|it| it.of),
            Look::Lengths => {
                let wide = near
                    .clone()
                    .filter(|it| distance(it) == 0 && it.length() > reach)
                    .min_by_key(|it| it.length());
                wide.or_else(|| near.max_by_key(|it| it.length())).map(|it| it.of)
            }
            _ => near.min_by_key(|it| (distance(it), Reverse(it.length()))).map(|it| it.of),
        };
        let lines = [moment(time, reach / 4)]
            .into_iter()
            .chain(item.and_then(|it| self.caption(it)).map(|it| it.title));
        Some(
            json!({"lines": Vec::from_iter(lines), "change": item.map(|item| json!({"pick": item}))}),
        )
    }

    /// The change that picks a row's next thing, and brings it into view.
    pub(crate) fn step(&self, row: usize, is_forwards: bool) -> Option<Value> {
        let (items, scale) = (&self.timeline.rows.get(row)?.items, self.scale(1.0));
        let time = self
            .evidence
            .as_ref()
            .and_then(|it| it.time)
            .map(|it| it[usize::from(it[0] < scale.from)]);
        let time = time
            .filter(|time| (scale.from..=scale.to).contains(time))
            .unwrap_or(if is_forwards { scale.from } else { scale.to });
        let next = match items.iter().position(|it| Some(it.of) == self.view.item) {
            Some(current) if is_forwards => current + 1,
            Some(current) => current.checked_sub(1)?,
            None if is_forwards => items.partition_point(|it| it.to_ns < time),
            None => items.partition_point(|it| it.from_ns <= time).checked_sub(1)?,
        };
        let (next, length) = (items.get(next)?, scale.to - scale.from);
        let start = next.from_ns.saturating_sub(length / 4);
        let is_in_view = next.touches(&(scale.from..=scale.to));
        Some(
            json!({"pick": next.of, "shown": if is_in_view { self.view.shown } else { Some([start, start + length]) }}),
        )
    }
}
