//! `record --sched` and `sched`: who waited, where, and for whom.

use crate::harness::*;
use serde_json::Value;

/// Each is as long as a real dropout.
const FAULTS: [&str; 6] = ["0.3", "20", "lock@53", "hog@123", "call@203", "busy"];

/// The user functions of a wait, a waker or a thread that ran instead.
pub fn functions(of: &Value) -> Vec<&str> {
    let frames = of["frames"].as_array().into_iter().flatten();
    let user = frames.filter(|frame| frame["kernel"] == false);
    user.filter_map(|frame| frame["function"].as_str()).collect()
}

#[track_caller]
fn assert_is(actor: &Value, comm: &str, chain: [&str; 2]) {
    let has_chain = functions(actor).windows(2).any(|pair| pair == chain);
    assert!(actor["comm"] == comm && has_chain, "not {comm} in {chain:?}: {:?}", functions(actor));
}

fn record_faults(board: &Lease) -> Host {
    let dropout = board.install(&Workload::new("dropout.c"));
    let host = Host::on(board);
    host.run(&[&["record", "root@board", "--sched", "--", &dropout][..], &FAULTS].concat())
        .success()
        .says("stackwire sched");
    host
}

/// It runs on the guest's own time, so a busy host causes no wait.
pub fn the_planted_faults_come_first(spec: Spec) -> Host {
    let host = record_faults(&guest(spec.icount()));
    println!("{}", host.run(&["sched", "-n4"]).success().prints("Priority inversion").stdout);
    let sched = host.json(&["sched", "--json"]);
    let mut worst: Vec<_> = sched["worst"].as_array().unwrap().iter().take(3).collect();
    worst.sort_by_key(|wait| wait["offset_ns"].as_u64());
    let [lock, hog, call] = worst[..] else { panic!("{sched:#}") };
    for (wait, kind) in [(lock, "blocked"), (hog, "runnable"), (call, "blocked")] {
        assert_eq!(wait["kind"], kind);
        assert_eq!(wait["priority_inversion"], wait == lock);
        assert!(wait["duration_ns"].as_u64() > Some(15_000_000));
    }

    assert_is(lock, "audio", ["read_settings", "audio_loop"]);
    assert_is(&lock["waker"], "logger", ["flush_log", "logger_loop"]);
    assert_is(&lock["ran_instead"][0], "logger", ["spin", "flush_log"]);
    assert_is(hog, "audio", ["sleep_until", "audio_loop"]);
    assert_is(&hog["ran_instead"][0], "video", ["spin", "render_frame"]);
    assert!(hog["ran_instead"][0]["priority"].as_i64() < hog["priority"].as_i64());
    assert_is(call, "audio", ["load_sample", "audio_loop"]);
    assert!(call["waker"]["context"] != "task" || call["waker"]["comm"] != "logger");
    host
}

#[test]
fn planted_faults_come_first_on_a_cortex_a9_and_weigh_the_off_cpu_profiles() {
    let host = the_planted_faults_come_first(Spec::zynq());
    let sched = host.json(&["sched", "--json", "--thread", "audio"]);
    let audio = &sched["threads"][0];
    let time = |state: &str| audio[format!("{state}_ns")].as_u64().unwrap();
    assert!(time("runnable") > 15_000_000 && audio["wakeups"].as_u64() > Some(40), "{audio:#}");

    let weight = |flag| {
        let report = host.json(&["report", flag, "--json", "--thread", "audio"]);
        report["events"][0]["weight"].as_u64().unwrap()
    };
    assert_eq!(weight("--off-cpu"), time("runnable") + time("blocked"));
    assert_eq!(weight("--wall"), weight("--off-cpu") + time("running"));
    let counts = host.run(&["export", "-f", "folded"]).success().stdout;
    let count = |line: &str| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap();
    assert_eq!(counts.lines().map(count).sum::<u64>(), host.info().samples);
    let folded = host.run(&["export", "--off-cpu", "-f", "folded", "-o", "-"]).success();
    folded.prints("audio_loop;load_sample;").prints("[runnable]");
}

#[test]
fn planted_faults_come_first_on_aarch64() {
    the_planted_faults_come_first(Spec::aarch64());
}

#[test]
fn planted_faults_come_first_on_preempt_rt() {
    the_planted_faults_come_first(Spec::rt());
}

#[test]
fn planted_faults_come_first_without_the_macro() {
    the_planted_faults_come_first(Spec::no_macro());
}

#[test]
fn agent_cpu_pins_every_thread_of_the_agent_but_not_the_command() {
    let board = guest(Spec::a9());
    let cpus = "sleep 0.5; awk '/Cpus_allowed_list/ { printf \"<%s>\", $2 }' /proc/$PPID/task/*/status /proc/$$/status";
    Host::on(&board)
        .run(&["record", "root@board", "--agent-cpu", "1", "--no-fetch", "--", "sh", "-c", cpus])
        .success()
        .prints("<1><1><1><0-1>");
}

#[test]
fn stat_wait_turns_schedstats_on_for_the_run_and_points_to_sched() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let record = ["record", "root@board", "-a", "-e", "sched:*stat_wait", "--no-fetch", "--"];
    let schedstats = "cat /proc/sys/kernel/sched_schedstats";
    host.run(&[&record[..], &["sh", "-c", &format!("sleep 0.2; {schedstats}")]].concat())
        .success()
        .prints("1\n")
        .says("stackwire record --sched");
    assert!(host.script().iter().any(|sample| sample.fields["delay"].is_u64()));
    assert_eq!(board.run(schedstats), "0\n");
    host.run(&["sched"]).exits(1).says("stackwire record --sched");
}

#[test]
fn interrupt_time_is_shown_and_lost_events_are_a_gap_and_no_wait() {
    let board = guest(Spec::zynq());
    let host = Host::on(&board);
    let dropout = board.install(&Workload::new("dropout.c"));
    let flags =
        ["--sched", "--memory=2M", "-eirq:irq_handler_*", "-etimer:hrtimer_*", "--no-fetch", "--"];
    // On one core, the hog keeps the agent from draining its small ring.
    host.run(
        &[&["record", "root@board"], &flags[..], &[&dropout, "1.2", "850", "hog@200"]].concat(),
    )
    .success();
    let sched = host.json(&["sched", "--json", "--all", "-n999"]);
    assert!(sched["interrupts"][0]["total_ns"].as_u64() > Some(0), "{}", sched["interrupts"]);
    let span = |of: &Value| {
        let start = of["offset_ns"].as_u64().unwrap();
        (start, start + of["duration_ns"].as_u64().unwrap())
    };
    let gaps: Vec<_> = sched["gaps"].as_array().unwrap().iter().map(span).collect();
    assert!(gaps.iter().any(|(from, to)| to - from > 300_000_000), "{gaps:?}");
    for (start, end) in sched["worst"].as_array().unwrap().iter().map(span) {
        assert!(gaps.iter().all(|&(from, to)| end <= from || start >= to), "{start} in {gaps:?}");
    }
    host.run(&["sched"]).success().prints("not counted as a wait");
}
