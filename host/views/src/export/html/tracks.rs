//! The tracks, for `tracks.js`.

use serde::Serialize;
use stackwire_profile::Point;
use stackwire_profile::text::printable;

use crate::query::selection::Selection;
use crate::query::tracks::{Excerpt, excerpts};

/// A page has about so many points in all. A longer recording's are averaged to fit.
const MOST_POINTS: usize = 400_000;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Plot {
    name: String,
    unit: String,
    ceiling: Option<f64>,
    is_averaged: bool,
    is_idle: bool,
    steps: Vec<u64>,
    value: Vec<f64>,
    weight: Vec<f64>,
}

pub fn plots(selection: &Selection) -> Vec<Plot> {
    let all = excerpts(selection.profile, &selection.window);
    let points: usize = all.iter().map(|it| it.points.len()).sum();
    all.iter().map(|it| plot(it, points.div_ceil(MOST_POINTS).max(1))).collect()
}

fn plot(excerpt: &Excerpt, merged: usize) -> Plot {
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
    Plot {
        name: printable(&excerpt.label()).into(),
        unit: printable(&excerpt.track.unit).into(),
        ceiling: excerpt.track.ceiling,
        is_averaged: excerpt.track.is_averaged,
        is_idle: excerpt.is_idle(),
        steps: steps.collect(),
        value: points.iter().map(|it| short(it.value)).collect(),
        weight: points.iter().map(|it| short(it.weight)).collect(),
    }
}

fn mean(points: &[Point]) -> Point {
    let weight: f64 = points.iter().map(|it| it.weight).sum();
    let value = points.iter().map(|it| it.value * it.weight).sum::<f64>() / weight;
    Point { from_ns: points[0].from_ns, value, weight, ..points[points.len() - 1] }
}
