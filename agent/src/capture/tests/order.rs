//! The sources' turns, and the rounds by which the host puts records in order.

use std::fs::File;
use std::sync::{Arc, Mutex, mpsc};

use stackwire_stream::record::{Sample, SideBand, SideBandKind};

use super::rig::{self, Script, comm, link, over_link, run, setup};
use crate::capture::source::{Origin, Phase, Source, Wake};
use crate::capture::stream::Stream;
use crate::clock::MILLISECOND as MS;

type Diary = Arc<Mutex<Vec<String>>>;

/// It notes all that it is shown, and stops the sample at time 20.
struct Witness(&'static str, Diary);

impl Witness {
    fn note(&self, what: String) {
        self.1.lock().unwrap().push(format!("{}:{what}", self.0));
    }
}

impl Source for Witness {
    fn turn(&mut self, phase: Phase, stream: &mut Stream) {
        self.note(format!("{phase:?}{}", if stream.is_over { "!" } else { "" }));
    }

    fn see_sample(&mut self, sample: &mut Sample, _: Origin, _: &mut Stream) -> bool {
        self.note(format!("s{}", sample.time / MS));
        sample.time != 20 * MS
    }

    fn see_side_band(&mut self, record: &SideBand, _: &mut Stream) {
        if let SideBandKind::Comm { tid, .. } = record.kind {
            self.note(format!("comm{tid}"));
        }
    }
}

fn witnessed(first: impl Source + 'static, names: &[&'static str]) -> String {
    let (setup, diary) = (setup(|_| {}), Diary::default());
    let mut sources: Vec<Box<dyn Source>> = vec![Box::new(first)];
    sources.extend(names.iter().map(|name| Box::new(Witness(name, diary.clone())) as _));
    run(&setup, sources, link(&setup));
    diary.lock().unwrap().join(" ")
}

#[test]
fn every_source_has_gathered_before_any_is_read() {
    assert_eq!(
        witnessed(Script::default().idle(10), &["a", "b"]),
        "a:Start b:Start a:BeforeBegin b:BeforeBegin a:Begin b:Begin a:Shift b:Shift \
         a:Gather b:Gather a:Read b:Read a:Gather! b:Gather! a:Stop! b:Stop! a:Read! b:Read!"
    );
}

#[test]
fn a_source_sees_each_record_once_and_at_once_and_can_stop_a_sample() {
    let script = Script::default().at(30, |stream| {
        stream.side_band(10 * MS, comm(5));
        [20, 30].into_iter().for_each(|time| rig::sample(stream, time));
    });
    let seen = witnessed(script, &["a", "b"]);
    let records = seen.split(' ').filter(|word| word.ends_with(|it: char| it.is_ascii_digit()));
    assert_eq!(Vec::from_iter(records), ["a:comm5", "b:comm5", "a:s20", "a:s30", "b:s30"]);
    rig::assert_sent(&[(30, "Job 0, Begin 1, s30, Round 30, Comm(5) 10, End 30, Round 30")]);
}

#[test]
fn a_relieved_loop_goes_on_in_another_shift_and_ends_once() {
    struct Tracer(Vec<Wake>);
    impl Source for Tracer {
        fn wait(&mut self, _: &File, stream: &mut Stream) -> Option<Wake> {
            stream.ended = MS / 2;
            self.0.pop()
        }
    }
    let (mut setup, diary) = (setup(|_| {}), Diary::default());
    setup.shifts = |shift| while shift() == Wake::Relieve {};
    let tracer = Tracer(vec![Wake::Stop, Wake::Work, Wake::Relieve]);
    run(&setup, vec![Box::new(tracer), Box::new(Witness("a", diary.clone()))], link(&setup));
    let turns = "a:Shift a:Shift a:Gather a:Read a:Gather! a:Stop! a:Read!";
    assert_eq!(diary.lock().unwrap()[3..].join(" "), turns);
    rig::assert_sent(&[(1, "Job 0, Begin 1, Round 1, End 0, Round 0")]);
}

#[test]
fn no_sample_is_kept_before_a_delay_is_over_but_state_is() {
    let mut setup = setup(|_| {});
    setup.begins_at = 50 * MS;
    let script = Script::default().idle(2).record(10, comm(5)).sample(49).sample(50);
    assert_eq!(
        over_link(&setup, script),
        "Job 0, Round 2, Comm(5) 10, Begin 50, s50, End 50, Round 50"
    );
}

#[test]
fn a_flush_ends_a_round_only_if_there_is_news() {
    let script =
        Script::default().sample(10).sample(109).sample(110).idle(210).sample(220).idle(310);
    let setup = setup(|_| {});
    run(&setup, vec![Box::new(script.idle(320))], link(&setup));
    rig::assert_sent(&[
        (10, "Job 0, Begin 1, s10, Round 10"),
        (110, "s109, s110, Round 110"),
        (310, "s220, Round 310"),
        (320, "End 320, Round 320"),
    ]);
}

#[test]
fn a_slow_errand_holds_back_the_next_round_and_no_sample() {
    let (release, gate) = mpsc::channel();
    let mut script = Script::default()
        .at(10, move |stream| {
            stream.files.add(0, Box::new(move |_| gate.recv().unwrap()));
            stream.side_band(10 * MS, comm(5));
        })
        .sample(110)
        .sample(210)
        .at(310, move |stream| {
            release.send(()).unwrap();
            assert!(stream.files.wait(u64::MAX));
        });
    script.leaves_errands_behind = true;
    let setup = setup(|_| {});
    run(&setup, vec![Box::new(script)], link(&setup));
    rig::assert_sent(&[
        (10, "Job 0, Begin 1, Round 10"),
        (110, "s110"),
        (210, "s210"),
        (310, "Comm(5) 10, Round 310, End 310, Round 310"),
    ]);
}

#[test]
fn throttling_is_reported_once_a_flush() {
    let throttled = |script: Script, time| script.record(time, SideBandKind::Throttled);
    let script = [20, 30, 110, 120].into_iter().fold(Script::default().idle(10), throttled);
    assert_eq!(
        over_link(&setup(|_| {}), script),
        "Job 0, Begin 1, Round 10, Throttled 20, Round 110, Throttled 120, End 120, Round 120"
    );
}
