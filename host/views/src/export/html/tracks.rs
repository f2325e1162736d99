//! The tracks, for `tracks.js`.

use serde_json::{Value, json};
use stackwire_profile::Point;
use stackwire_profile::text::printable;

use crate::query::selection::Selection;
use crate::query::tracks::{Excerpt, excerpts};

/// A page has about so many points in all. A longer recording's are averaged to fit.
const MOST_POINTS: usize = 400_000;

pub fn json(selection: &Selection) -> Value {
    let all = excerpts(selection.profile, &selection.window);
    let points: usize = all.iter().map(|it| it.points.len()).sum();
    all.iter().map(|it| of_one(it, points.div_ceil(MOST_POINTS).max(1))).collect()
}

fn of_one(excerpt: &Excerpt, merged: usize) -> Value {
    let runs = excerpt.points.chunk_by(|last, next| last.offset_ns == next.from_ns);
    let points = Vec::from_iter(runs.flat_map(|run| run.chunks(merged)).map(mean));
    // Microseconds since the last of these times, which repeat and so deflate well.
    let (times, mut last) = (points.iter().flat_map(|it| [it.from_ns, it.offset_ns]), 0);
    let steps = times.map(|time| {
        let step = (time / 1000).saturating_sub(last);
        last += step;
        step
    });
    let short = |number: f64| format!("{number:.6e}").parse().unwrap_or(number);
    json!({
        "name": printable(&excerpt.label()),
        "unit": printable(&excerpt.track.unit),
        "ceiling": excerpt.track.ceiling,
        "isAveraged": excerpt.track.is_averaged,
        "isIdle": excerpt.is_idle(),
        "steps": Vec::from_iter(steps),
        "value": Vec::from_iter(points.iter().map(|it| short(it.value))),
        "weight": Vec::from_iter(points.iter().map(|it| short(it.weight))),
    })
}

fn mean(points: &[Point]) -> Point {
    let weight: f64 = points.iter().map(|it| it.weight).sum();
    let value = points.iter().map(|it| it.value * it.weight).sum::<f64>() / weight;
    Point { from_ns: points[0].from_ns, value, weight, ..points[points.len() - 1] }
}
