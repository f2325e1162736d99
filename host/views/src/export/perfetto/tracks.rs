//! Tracks, as Perfetto's counters.

use super::packet;
use super::proto::{CounterDescriptor, Packet, TrackDescriptor, TrackEvent};
use crate::query::selection::Selection;
use crate::query::tracks::{Excerpt, excerpts};

/// Far above those of the annotations.
const FIRST_UUID: u64 = 1 << 40;
const COUNTER: u32 = 4;

pub fn packets<'a>(selection: &Selection<'a>) -> impl Iterator<Item = Packet> + 'a {
    let all = excerpts(selection.profile, &selection.window).into_iter();
    all.filter(|it| !it.points.is_empty()).zip(FIRST_UUID..).flat_map(|(it, uuid)| of_one(it, uuid))
}

fn of_one(excerpt: Excerpt, uuid: u64) -> impl Iterator<Item = Packet> {
    let counter = Some(CounterDescriptor { unit_name: excerpt.track.unit.clone() });
    let track_descriptor = Some(TrackDescriptor { uuid, name: excerpt.label(), counter });
    let values = excerpt.points.iter().map(move |point| {
        let (kind, value) = (COUNTER, Some(point.value));
        let track_event = Some(TrackEvent { kind, track_uuid: uuid, name: None, value });
        // Perfetto holds a value from its time on.
        let time = if excerpt.track.is_averaged { point.from_ns } else { point.offset_ns };
        Packet { track_event, ..packet(time) }
    });
    [Packet { track_descriptor, ..packet(0) }].into_iter().chain(values)
}
