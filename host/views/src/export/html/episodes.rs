//! The page's rows of spans and the like. A long recording brings only the longest of each.

use std::cmp::Reverse;

use serde::Serialize;
use stackwire_profile::text::printable;

use crate::export::episodes;
use crate::query::schedule::Episode;
use crate::query::selection::Selection;

const ROWS_OF_SPANS: usize = 8;
const EPISODES: usize = 3000;

#[derive(Serialize)]
pub struct Row {
    name: String,
    count: usize,
    longest: Vec<Bar>,
}

#[derive(Serialize)]
struct Bar {
    from: u64,
    to: u64,
    lane: Option<usize>,
    text: String,
}

pub fn rows(selection: &Selection, mut lane: impl FnMut(u32) -> usize) -> Vec<Row> {
    let length = |episode: &Episode| episode.to_ns - episode.from_ns;
    let (mut spans, others): (Vec<_>, Vec<_>) =
        episodes::rows(selection).into_iter().partition(|row| row.is_of_spans);
    spans.sort_by_cached_key(|row| Reverse(row.episodes.iter().map(length).sum::<u64>()));
    let row = |episodes::Row { name, mut episodes, .. }| {
        let count = episodes.len();
        episodes.sort_by_key(|episode| Reverse(length(episode)));
        let kept = episodes.iter().take(EPISODES).map(|it| Bar {
            from: it.from_ns,
            to: it.to_ns,
            lane: it.thread.map(&mut lane),
            text: printable(&it.text).into(),
        });
        Row { name: printable(&name).into(), count, longest: kept.collect() }
    };
    spans.into_iter().take(ROWS_OF_SPANS).chain(others).map(row).collect()
}
