//! Runs that meet: on one board, in one file, or in what a killed one has left.

use crate::harness::*;

const SCHEDSTATS: &str = "cat /proc/sys/kernel/sched_schedstats";

fn waits(file: &str) -> [&str; 8] {
    [
        "record",
        "root@board",
        "-a",
        "-esched:*stat_wait",
        "--call-graph=no",
        "--no-fetch",
        "-o",
        file,
    ]
}

#[test]
fn the_last_of_two_recordings_restores_a_setting_and_neither_takes_the_others_file() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let [first, second] = ["first.rec", "second.rec"].map(|file| {
        let mut running = host.spawn(&waits(file));
        running.wait_for("Ctrl-C ends it");
        running
    });
    host.run(&waits("first.rec")).exits(1).says("first.rec").says("another stackwire");
    for (running, setting) in [(first, "1\n"), (second, "0\n")] {
        running.press_ctrl_c();
        running.wait().success();
        assert_eq!(board.run(SCHEDSTATS), setting);
    }
    assert!(host.info_of("first.rec").finished && !host.path("first.rec.old").exists());
}

#[test]
fn the_next_run_ends_a_job_that_outlived_both_of_the_agents_processes() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let job = "exec >/dev/null 2>&1; setsid sleep 4321 & exec sleep 4322";
    let running = host.spawn(&["record", "root@board", "--no-fetch", "--", "sh", "-c", job]);
    let left = || board.processes().iter().filter(|line| line.starts_with("sleep 432")).count();
    eventually("the job runs", || left() == 2);
    board.run(&format!("both={AGENT_PIDS}; kill -STOP $both; kill -9 $both"));
    running.wait().exits(1);
    assert_eq!(left(), 2);
    host.run(&["list", "root@board", "cpu-clock"]).success();
    eventually("the job has gone", || left() == 0);
}

#[test]
fn a_full_folder_is_named_as_the_reason_why_a_setting_stays() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let _small =
        board.change("mkdir /w/s; mount -t tmpfs -o size=400k t /w/s", "umount /w/s; rmdir /w/s");
    host.run(&["list", "root@board", "--agent-dir=/w/s", "cpu-clock"]).success();
    board.run("cat /dev/zero >/w/s/filler 2>/dev/null; true");
    host.run(&[&waits("a.rec")[..], &["--agent-dir=/w/s", "--duration=100ms"]].concat())
        .success()
        .says("folder is full");
    assert_eq!(board.run(SCHEDSTATS), "0\n");
}
