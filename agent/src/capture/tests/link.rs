//! Batches, and the hold.

use super::rig::{self, BACKLOG, IS_SILENT, MEMORY, QUEUE, Script, assert_sent, link, run, setup};
use crate::capture::packaging::SEGMENT_SAMPLES;
use crate::capture::source::Setup;

fn play(setup: Setup, script: Script) {
    run(&setup, vec![Box::new(script)], link(&setup));
}

#[test]
fn a_batch_goes_at_the_first_flush_after_its_time() {
    let script = Script::default().sample(10).sample(200).sample(301).sample(401).sample(402);
    play(setup(|plan| plan.batch_ms = 300), script);
    assert_sent(&[
        (301, "Job 0, Begin 1, s10, Round 10, s200, Round 200, s301, Round 301"),
        (402, "s401, Round 401, s402, End 402, Round 402"),
    ]);
}

#[test]
fn a_large_batch_goes_early() {
    let script = Script::default().idle(2).at(10, |stream| rig::large_sample(stream, 10, 40_000));
    play(setup(|plan| (plan.batch_ms, plan.queue_bytes) = (999, 8 * 40_000)), script.idle(20));
    assert_sent(&[(10, "Job 0, Begin 1, Round 2, s10"), (20, "End 20, Round 20")]);
}

#[test]
fn a_segment_ends_after_so_many_samples() {
    let many = |stream: &mut _| (0..=SEGMENT_SAMPLES).for_each(|_| rig::sample(stream, 5));
    play(setup(|_| {}), Script::default().idle(2).at(10, many).idle(20));
    let sent = rig::sent();
    assert_eq!(sent[1].1.matches("s5").count(), SEGMENT_SAMPLES as usize);
    assert_eq!(sent[2], (20, "s5, End 20, Round 20".into()));
}

#[test]
fn a_hold_sends_and_says_nothing_until_the_end() {
    let script = Script::default().sample(10).sample(110).at(5000, |_| assert!(IS_SILENT.get()));
    play(setup(|plan| plan.hold_bytes = 1000), script);
    let all = "Job 0, Begin 1, s10, Round 10, s110, Round 110, End 5000, Round 5000";
    assert_sent(&[(5000, all)]);
    assert!(!IS_SILENT.get());
}

#[test]
fn a_full_hold_says_so_and_its_backlog_sheds_nothing() {
    let script = Script::default()
        .at(10, |stream| rig::large_sample(stream, 10, 40_000))
        .at(20, |stream| rig::large_sample(stream, 20, 40_000))
        .at(21, |_| BACKLOG.set(70_000 + QUEUE / 2))
        .sample(30)
        .sample(31);
    play(setup(|plan| plan.hold_bytes = 70_000), script);
    assert_sent(&[
        (20, "hold ended after 19, full: true, Job 0, Begin 1, s10, Round 10, s20"),
        (31, "s30, s31, End 31, Round 31"),
    ]);
}

#[test]
fn short_memory_ends_the_hold_first_and_then_the_capture() {
    let script = Script::default().at(10, |_| MEMORY.set(500)).at(110, |_| MEMORY.set(499));
    let setup = setup(|plan| (plan.hold_bytes, plan.reserve_bytes) = (1000, 500));
    play(setup, script.sample(210).sample(220));
    assert_sent(&[
        (110, "hold ended after 109, full: false, Job 0, Begin 1, Round 10"),
        (210, "s210, Round 210, End 210, Round 210"),
    ]);
}
