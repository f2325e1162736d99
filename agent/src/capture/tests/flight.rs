//! What the flight recorder keeps, and when it ships that.

use stackwire_protocol::flight::Flight;
use stackwire_stream::kind::Kind;
use stackwire_stream::record::{Cause, Sample, SideBandKind};

use super::rig::{
    self, BACKLOG, QUEUE, Script, assert_sent, comm, exit, link, map, note, run, setup,
};
use crate::clock::MILLISECOND as MS;
use crate::sinks::flight::Recorder;

const FIRING_EVENT: u16 = 9;

/// It keeps 300, and so closes a segment at each flush.
pub fn flight() -> Flight {
    Flight { keep_ns: 300 * MS, events: vec![FIRING_EVENT], ..Flight::default() }
}

pub fn trigger() -> SideBandKind {
    SideBandKind::Trigger(Cause::Event(0))
}

fn play(queue_bytes: usize, script: Script) {
    // A shipment must not wait for a batch.
    let setup = setup(|plan| (plan.queue_bytes, plan.batch_ms) = (queue_bytes as u32, 60_000));
    run(
        &setup,
        vec![Box::new(script)],
        Box::new(Recorder::new(&setup.plan, flight(), link(&setup))),
    );
}

/// One at each of these hundreds.
fn samples(script: Script, hundreds: std::ops::RangeInclusive<u64>) -> Script {
    hundreds.fold(script, |script, hundred| script.sample(100 * hundred))
}

#[test]
fn without_a_trigger_it_only_says_when_the_capture_began_and_ended() {
    play(QUEUE, samples(Script::default().record(2, comm(5)).record(3, map(5, 1, "/a")), 1..=3));
    assert_sent(&[(300, "Job 0, Begin 1, End 300, lost 0 Evicted 0-300, Round 300, Round 300")]);
}

#[test]
fn a_trigger_ships_the_window_with_the_state_that_is_still_true_and_no_older_event() {
    let early = Script::default().at(100, |stream| {
        let records =
            [comm(5), comm(6), map(5, 1, "/a"), map(6, 2, "/b"), exit(6), note(Kind::MARK)];
        records.into_iter().for_each(|kind| stream.side_band(100 * MS, kind));
    });
    let script = samples(early, 2..=6).record(650, trigger()).record(660, note(Kind::LOG));
    play(QUEUE, samples(script, 7..=8).idle(900));
    assert_sent(&[
        (
            800,
            "Job 0, Begin 1, Map(5) 100, Comm(5) 100, lost 0 Evicted 0-300, Trigger 650, log 660, \
             s400, s500, s600, s700, s800, Round 800, Round 800",
        ),
        (900, "End 900, lost 0 Evicted 800-900, Round 900, Round 900"),
    ]);
}

#[test]
fn a_second_shipment_repeats_nothing_and_names_the_gap() {
    let script = Script::default().record(100, map(5, 1, "/a")).record(101, trigger()).sample(300);
    play(QUEUE, samples(script, 4..=9).record(950, trigger()));
    assert_sent(&[
        (300, "Job 0, Begin 1, Map(5) 100, Trigger 101, s300, Round 300, Round 300"),
        (
            950,
            "lost 0 Evicted 300-600, Trigger 950, End 950, s700, s800, s900, Round 950, Round 950",
        ),
    ]);
}

#[test]
fn a_chosen_event_fires_it_and_one_shipment_names_sixteen_triggers() {
    let fire = |stream: &mut _| {
        let sample = Sample { time: 10 * MS, event: FIRING_EVENT, ..Sample::default() };
        (0..20).for_each(|_| rig::sample_with(stream, sample));
    };
    play(QUEUE, Script::default().at(10, fire).idle(110).idle(120));
    let (time, words) = &rig::sent()[0];
    assert_eq!(
        (*time, words.matches("Trigger 10").count(), words.matches("s10").count()),
        (110, 16, 20)
    );
}

#[test]
fn while_the_link_is_behind_it_waits_and_sheds_nothing() {
    let script = Script::default().at(100, |_| BACKLOG.set(3 * QUEUE)).record(110, trigger());
    let script = script.record(120, note(Kind::MARK)).record(130, comm(5)).sample(300);
    play(
        QUEUE,
        script
            .at(400, |_| BACKLOG.set(QUEUE / 2 + 1))
            .at(500, |_| BACKLOG.set(QUEUE / 2))
            .idle(510),
    );
    let all = "Job 0, Begin 1, Trigger 110, mark 120, Comm(5) 130, s300, Round 300, Round 300";
    assert_eq!(rig::sent()[0], (500, all.into()));
}

#[test]
fn its_memory_is_bounded_even_after_a_trigger_which_is_still_named() {
    let flood = |stream: &mut _| (20..30).for_each(|time| rig::large_sample(stream, time, 40_000));
    play(160_000, Script::default().record(10, trigger()).at(30, flood));
    let all =
        "Job 0, Begin 1, Trigger 10, lost 0 Evicted 0-27, End 30, s28, s29, Round 30, Round 30";
    assert_sent(&[(30, all)]);
}
