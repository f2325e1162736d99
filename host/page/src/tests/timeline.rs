//! The timeline's tracks, spans and instants.

use stackwire_profile::spans::{Marked, Span, SpanEnd};
use stackwire_profile::{Point, Track};

use super::*;

/// One second.
fn with_track(track: Track) -> NamedTempFile {
    page(Profile { tracks: vec![track], ..Builder::new().add("main", 1000).finish() })
}

fn add_span(profile: &mut Profile, name: u32, from_ns: u64, length: u64) {
    let of = Marked { name, thread: 0, ending: SpanEnd::Seen };
    profile.slices.spans.push(Span { from_ns, to_ns: from_ns + length, of });
}

#[test]
fn a_counter_has_its_earlier_value_for_the_pointer_a_finger_and_the_keyboard() {
    let point =
        |(ms, value): (u64, f64)| Point { from_ns: 0, offset_ns: ms * MS, value, weight: 1.0 };
    let points = [(100, 3.0), (200, 5.0), (900, 80.0)].map(point).into();
    let page = with_track(Track {
        name: "queue".into(),
        points,
        holds_until_ns: Some(1000 * MS),
        ..Track::default()
    });
    let [first, second, third] = [
        "3, from 0.100000 s to 0.200000 s",
        "5, from 0.200000 s to 0.900000 s",
        "80, from 0.900000 s to 1.000000 s",
    ]
    .map(|it| format!("queue: {it}"));
    assert_eq!(
        browse("reading queue 0.85", &page),
        json!({"hovered": second, "touched": second, "stepped": [first, second, third, second]})
    );
}

#[test]
fn the_mean_of_a_rate_weighs_each_reading_by_its_part_in_the_range() {
    let point = |(from, to, value): (u64, u64, f64)| Point {
        from_ns: from * MS,
        offset_ns: to * MS,
        value,
        weight: (to - from) as f64,
    };
    let points = [(0, 500, 1000.0), (500, 1000, 500.0)].map(point).into();
    let page = with_track(Track {
        name: "packets".into(),
        unit: "/s".into(),
        is_averaged: true,
        points,
        ..Track::default()
    });
    assert_eq!(browse("means 0.4 0.8", &page), json!(["packets", "625/s"]));
}

#[test]
fn the_wheel_and_the_keys_go_down_to_nested_spans_and_a_reload_stays_there() {
    let mut profile = Builder::new().add("main", 1000).finish();
    profile.slices.names = vec!["frame".into(), "decode".into()];
    for frame in 0..500 {
        add_span(&mut profile, 0, frame * 2 * MS, 2 * MS - 1);
        add_span(&mut profile, 1, frame * 2 * MS + 1, 2 * MS - 3);
    }
    let picked = browse("deepZoom", &page(profile));
    let [outer, inner] = [0, 1].map(|it| picked[it].as_str().unwrap());
    assert!(outer.starts_with("frame#25") && inner == outer.replace("frame", "decode"), "{picked}");
}

#[test]
fn no_list_ends_without_a_way_to_its_rest() {
    let mut builder = Builder::new();
    (0..168).for_each(|caller| _ = builder.add(&format!("caller_{caller};copy"), 1));
    let mut profile = builder.finish();
    profile.slices.names = (0..12).map(|name| format!("stage_{name}").into()).collect();
    (0..12).for_each(|name| add_span(&mut profile, name, u64::from(name) * MS, MS));
    assert_eq!(
        browse("longLists", &page(profile)),
        json!([[25, 168], [50, 169], [10, 12], [8, 12]])
    );
}

#[test]
fn a_burst_of_instants_is_listed_with_each_ones_time_and_fields() {
    let mut profile = Builder::new().add("main", 100).finish();
    profile.instants.extend((0..14).map(|line| Instant {
        offset_ns: 50 * MS + line * 2000,
        origin: &Origin { title: "Driver", event: Some("driver") },
        thread: None,
        text: format!("<b>timeout</b> {line}").into(),
        fields: vec![("level", "err".into())],
    }));
    let lines = browse("burst", &page(profile));
    assert_eq!(lines[1], "0.050002 s  err: <b>timeout</b> 1");
}
