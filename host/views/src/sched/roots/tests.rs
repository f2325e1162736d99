use stackwire_profile::schedule::{Activity, History, IntervalEnd, Wakeup};
use stackwire_profile::{Context, Gap, LossCause, Profile, ThreadState};

use super::walk::MOST_LINKS;
use super::*;
use crate::query::filter::Filter;
use crate::sched::Folding;
use crate::sched::tests::{AUDIO, HOG, LOGGER, MS, Scene, analysed};
use crate::style::Style;

/// The paths of the audio thread, each as its tids, its root's function, its ending and its
/// milliseconds. One that is in doubt ends with a question mark.
fn found(profile: &Profile, from: u64, to: u64) -> Vec<String> {
    analysed(profile, |focus| {
        let task = focus.history.tasks.iter().find(|task| task.tid == AUDIO).unwrap();
        let paths = paths(focus, task, from * MS, to * MS);
        assert_eq!(paths.iter().map(|path| path.duration_ns).sum::<u64>(), (to - from) * MS);
        let brief = |path: &Path| {
            let folding = Folding { all_frames: false, style: Style::default() };
            let text = path.lines(profile, folding).concat() + &path.root_in_words(profile);
            assert!(!text.contains(['\x1b', '\n']), "{text}");
            let tids = path.links.iter().filter_map(|link| Some(link.task?.tid.to_string()));
            let function = path.root().stack.and_then(|it| it.function(profile));
            format!(
                "{} {} {} {}{}",
                Vec::from_iter(tids).join(">"),
                function.unwrap_or("-".into()),
                path.ending.name(),
                path.duration_ns / MS,
                if path.doubt.is_some() { "?" } else { "" }
            )
        };
        paths.iter().map(brief).collect()
    })
}

/// At 0 ms, the audio thread and the logger block, and the hog runs.
fn waiting() -> Scene {
    let mut scene = Scene::new();
    scene.switch(0, "", 0, AUDIO).switch(0, "receive", 1, LOGGER).switch(0, "poll", 1, HOG);
    scene
}

/// The hog wakes the logger, which wakes the audio thread.
fn relayed(scene: &mut Scene, ms: u64) -> Profile {
    scene.wake(ms, "send", LOGGER).switch(ms, "rest", 1, LOGGER);
    scene.wake(ms, "send", AUDIO).switch(ms, "poll", 1, AUDIO).finish()
}

fn work(scene: &mut Scene, times: std::ops::Range<u64>, function: &str) {
    times.for_each(|ms| _ = scene.add(ms, 0, function, &[]));
}

#[test]
fn a_wait_with_two_causes_is_split() {
    let mut scene = waiting();
    work(&mut scene, 0..10, "compress");
    scene.switch(10, "back_off", 1, 0).timer(40, HOG).switch(40, "", 0, HOG);
    let profile = relayed(&mut scene, 40);
    assert_eq!(found(&profile, 0, 40), ["1>2>3 back_off sleep 30", "1>2>3 compress work 10"]);
}

#[test]
fn work_without_enough_samples_is_in_doubt() {
    assert_eq!(found(&relayed(&mut waiting(), 9), 0, 9), ["1>2>3 rest work 9?"]);
    let profile = relayed(waiting().add(4, 0, "compress", &[]), 9);
    assert_eq!(found(&profile, 0, 9), ["1>2>3 compress work 9?"]);
}

#[test]
fn a_chain_stops_at_lost_data() {
    let mut scene = waiting();
    work(&mut scene, 31..40, "compress");
    let mut profile = relayed(&mut scene, 40);
    let (from_ns, to_ns) = (0, 30 * MS);
    profile.gaps.push(Gap { from_ns, to_ns, cpu: None, cause: LossCause::Ring, samples: 9 });
    assert_eq!(found(&profile, 0, 40), ["1 - gap 30", "1>2>3 compress work 10"]);
}

#[test]
fn a_wakers_earlier_rounds_are_not_blamed() {
    let mut scene = waiting();
    work(&mut scene, 0..15, "compress");
    scene.timer(15, LOGGER).switch(15, "compress", 0, LOGGER).switch(15, "poll", 1, HOG);
    work(&mut scene, 15..20, "compress");
    assert_eq!(found(&relayed(&mut scene, 20), 0, 20), ["1>2>3 compress work 20"]);
}

#[test]
fn a_server_is_not_blamed_for_the_time_before_the_request() {
    let mut scene = waiting();
    scene.switch(0, "serve", 1, 0).timer(15, LOGGER).switch(15, "", 0, LOGGER);
    scene.wake(15, "ask", HOG).switch(15, "poll", 1, HOG);
    work(&mut scene, 15..20, "compress");
    let profile = relayed(&mut scene, 20);
    assert_eq!(found(&profile, 0, 20), ["1>2 poll sleep 15", "1>2>3 compress work 5"]);
}

#[test]
fn an_interrupted_thread_is_not_blamed_but_the_sender_of_a_local_packet_is() {
    let local = "send;ip_finish_output2_[k];do_softirq_[k];process_backlog_[k]";
    let deferred = "compress;__irq_svc_[k];process_backlog_[k]";
    for (stack, expected) in [
        ("compress;__irq_svc_[k];net_rx_action_[k]", "1 receive device 9"),
        (deferred, "1 receive device 9?"),
        (local, "1>3 compress work 9"),
    ] {
        let mut scene = waiting();
        work(&mut scene, 0..9, "compress");
        scene.wake(9, stack, AUDIO).builder.last().context = Some(Context::Softirq);
        assert_eq!(found(&scene.switch(9, "rest", 1, AUDIO).finish(), 0, 9), [expected]);
    }
}

#[test]
fn each_holder_of_a_lock_answers_for_its_stretch() {
    let (mut scene, lock) = (Scene::new(), "open;sys_flock_[k]");
    scene.switch(0, "", 0, LOGGER).switch(0, lock, 1, AUDIO).switch(0, lock, 1, HOG);
    work(&mut scene, 0..20, "hoard");
    scene.wake(20, "unlock", LOGGER).switch(20, "rest", 1, LOGGER);
    work(&mut scene, 20..25, "glance");
    let profile = scene.wake(25, "unlock", AUDIO).switch(25, "rest", 1, AUDIO).finish();
    assert_eq!(found(&profile, 0, 25), ["1>3 hoard work 20", "1>2 glance work 5"]);
}

/// Each task is blocked for a millisecond, until the one that `waker` gives wakes it.
fn only_path(tasks: usize, waker: impl Fn(usize) -> usize) -> (usize, Ending, usize) {
    let (profile, mut history) = (relayed(&mut waiting(), 1), History::default());
    for index in 0..tasks {
        let of = Activity {
            state: ThreadState::Blocked,
            wakeup: Some(Wakeup { sample: 0, time: MS, by: Some(waker(index)), chain: None }),
            switch: None,
            ending: IntervalEnd::Seen,
            ..profile.history().unwrap().tasks[0].intervals[0].of
        };
        let mut task = Task::default();
        (task.tid, task.intervals) = (index as u32, vec![Interval { from_ns: 0, to_ns: MS, of }]);
        history.tasks.push(task);
    }
    let focus = Focus::new(&profile, &history, &Filter::default(), true).unwrap();
    let [path] = &paths(&focus, &history.tasks[0], 0, MS)[..] else { panic!() };
    let lines = path.lines(&profile, Folding { all_frames: false, style: Style::default() });
    (path.links.len(), path.ending, lines.len())
}

#[test]
fn a_cycle_is_followed_once() {
    assert_eq!(only_path(3, |index| (index + 1) % 3), (3, Ending::Cycle, 4));
}

#[test]
fn a_chain_of_thousands_is_cut_and_told_in_a_few_lines() {
    let (links, ending, lines) = only_path(5000, |index| (index + 1).min(4999));
    assert!(links <= MOST_LINKS && ending == Ending::Limit && lines == 10, "{links} {lines}");
}
