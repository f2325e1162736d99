//! What goes while the link is behind, and that it is counted exactly.

use stackwire_stream::kind::Kind;
use stackwire_stream::record::{Cause, SideBandKind};

use super::rig::{self, BACKLOG, QUEUE, Script, comm, map, note, over_link, setup};
use crate::clock::MILLISECOND as MS;

/// What is sent between the first flush and the end.
fn after_start(script: impl FnOnce(Script) -> Script) -> String {
    let all = over_link(&setup(|_| {}), script(Script::default().idle(2)));
    BACKLOG.set(0);
    all.strip_prefix("Job 0, Begin 1, Round 2, ").unwrap().split(", End").next().unwrap().into()
}

fn behind(script: Script, time: u64, backlog: usize) -> Script {
    script.at(time, move |_| BACKLOG.set(backlog))
}

#[test]
fn the_share_of_samples_kept_falls_with_the_room_left_and_the_rest_is_counted() {
    let eight = |backlog| {
        after_start(|script| {
            behind(script, 3, backlog)
                .at(20, |stream| (11..=18).for_each(|it| rig::sample(stream, it)))
        })
    };
    assert_eq!(eight(QUEUE / 2), "s11, s12, s13, s14, s15, s16, s17, s18");
    assert_eq!(eight(QUEUE / 4 * 3), "s12, s14, s16, s18, lost 4 Link 11-17");
    assert_eq!(eight(QUEUE / 8 * 7), "s14, s18, lost 6 Link 11-17");
    assert_eq!(eight(QUEUE), "lost 8 Link 11-18");
}

#[test]
fn each_flush_counts_only_the_samples_shed_since_the_last() {
    assert_eq!(
        after_start(|script| behind(script, 3, QUEUE).sample(10).sample(102).sample(150)),
        "lost 2 Link 10-102, Round 102, lost 1 Link 150-150"
    );
}

#[test]
fn state_and_events_pass_a_full_queue() {
    let script = |script| {
        behind(script, 3, 2 * QUEUE)
            .record(10, comm(5))
            .record(11, map(5, 1, "/job"))
            .record(12, note(Kind::READINGS))
            .record(13, SideBandKind::Trigger(Cause::Event(0)))
            .record(14, SideBandKind::Cpu { cpu: 1, online_since: None })
    };
    assert_eq!(after_start(script), "Comm(5) 10, Map(5) 11, readings 12, Trigger 13, Cpu 14");
}

#[test]
fn notes_are_shed_in_one_stretch_until_the_queue_is_under_half_full() {
    for kind in [Kind::MARK, Kind::LOG] {
        let backlogs = [(10, QUEUE - 1), (20, QUEUE), (30, QUEUE / 2), (40, QUEUE / 2 - 1)];
        let step = |script, (time, backlog)| behind(script, time, backlog).record(time, note(kind));
        let name = Kind::ALL[usize::from(kind.0)].0;
        assert_eq!(
            after_start(|script| backlogs.into_iter().fold(script, step)),
            format!("{name} 10, lost 2 {name} 20-30, {name} 40")
        );
    }
}

#[test]
fn releases_are_the_last_notes_to_go_and_each_kind_has_its_own_count() {
    let both = |script, (time, backlog)| {
        behind(script, time, backlog)
            .record(time, note(Kind::MARK))
            .record(time, note(Kind::RELEASE))
    };
    let backlogs = [(10, 2 * QUEUE - 1), (20, 2 * QUEUE), (30, 2 * QUEUE - 1)];
    assert_eq!(
        after_start(|script| backlogs.into_iter().fold(script, both)),
        "release 10, lost 1 release 20-20, release 30, lost 3 mark 10-30"
    );
}

#[test]
fn shed_notes_are_counted_at_a_flush_even_if_none_follows() {
    let script = |script| behind(behind(script, 3, QUEUE).record(10, note(Kind::LOG)), 102, 0);
    assert_eq!(after_start(script), "lost 1 log 10-10, Round 102");
}

#[test]
fn in_a_jam_lost_tracking_is_counted_and_calls_for_a_scan() {
    let script = |script| {
        behind(script, 3, 2 * QUEUE + 1)
            .at(20, |stream| (10..13).for_each(|time| stream.side_band(time * MS, comm(5))))
            .at(102, |stream| assert!(!stream.needs_rescan))
            .at(103, |stream| assert!(stream.needs_rescan))
    };
    assert_eq!(after_start(script), "lost 3 Tracking 10-12");
}
