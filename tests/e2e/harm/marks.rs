//! A program that writes marks or triggers runs on, however the recording ends.

use crate::harness::*;

const FIFO: &str = "/dev/shm/stackwire-marks";

#[test]
fn a_writer_is_neither_killed_nor_blocked_when_the_recording_ends_or_the_agent_is_killed() {
    let board = guest(Spec::a9());
    // Each writes more than a pipe holds once the recording is over.
    let rounds = "until [ -e /tmp/over ]; do WRITE; sleep 0.01; done; for i in $(seq 1200); do WRITE; done; echo survived";
    let manuals = format!("mark() {{ [ ! -p {FIFO} ] || echo \"$1\" >{FIFO}; }}; ")
        + &rounds.replace("WRITE", "mark $line");
    let holder = |path| format!("exec 3>{path}; ") + &rounds.replace("WRITE", "echo $line >&3");
    for is_killed in [false, true] {
        let host = Host::on(&board);
        let mut recording = host.spawn(&[
            "record",
            "root@board",
            "-a",
            "--no-fetch",
            "--marks",
            "--trigger-fifo",
            "/tmp/trigger",
        ]);
        recording.wait_for("Ctrl-C ends it");
        let writers = [manuals.clone(), holder(FIFO), holder("/tmp/trigger")];
        let start: String =
            writers.iter().map(|it| format!("( {it} ) >>/tmp/said 2>&1 & ")).collect();
        board.run(&format!("line=$(printf %01000d 0); {{ {{ {start} wait; }} && touch /tmp/done; }} >/dev/null 2>&1 & sleep 0.5"));
        match is_killed {
            true => _ = board.run(&format!("kill -9 {AGENT_PIDS}")),
            false => recording.press_ctrl_c(),
        }
        recording.wait().exits(is_killed.into());
        board.run("touch /tmp/over; for i in $(seq 600); do [ -e /tmp/done ] || sleep 0.1; done");
        assert_eq!(
            board.run("cat /tmp/said; rm /tmp/said /tmp/over /tmp/done"),
            "survived\n".repeat(3)
        );
        let left = format!(
            "ls {FIFO} /tmp/trigger 2>/dev/null; ps -o comm | grep -x 'cat\\|stackwire.*'; true"
        );
        eventually("nothing is left", || board.run(&left).is_empty());
    }
}

#[test]
#[ignore = "soak: it takes long"]
fn rings_stop_listening_after_a_killed_agent_and_another_user_can_take_the_marks() {
    let board = guest(Spec::a9());
    let (periodic, host) = (board.install(&Workload::new("periodic.c")), Host::on(&board));
    let listening = || board.run("od -An -tu1 -j4 -N1 /dev/shm/stackwire-marks-0").trim() == "1";
    board.run(&format!("{periodic} calm 1"));
    let mut recording = host.spawn(&["record", "root@board", "-a", "--no-fetch", "--marks"]);
    recording.wait_for("Ctrl-C ends it");
    assert!(listening());
    let users = format!("record user@board -o user.rec --marks -- {periodic} calm 50");
    host.typed(&users).exits(1).says("is another user's");
    board.run(&format!("kill -9 {AGENT_PIDS}"));
    recording.wait().exits(1);
    host.typed("record root@board --no-fetch -- true").success();
    assert!(!listening());
    host.typed(&users).success();
    assert_eq!(
        item(&host.json(&["spans", "user.rec", "--json"])["spans"], "name", "frame")["count"],
        50
    );
}

#[test]
fn a_drivers_log_in_ftraces_buffer_is_kept() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let (marker, trace) = ("/sys/kernel/tracing/trace_marker", "/sys/kernel/tracing/trace");
    let _log = board
        .change(&format!("echo >{trace}; echo 'B|1|stale' >{marker}"), &format!("echo >{trace}"));
    let record = "record root@board --marks --no-fetch -- true";
    assert!(!host.typed(record).success().stderr.contains("ftrace"));
    board.run(&format!("echo 'dma: underrun' >{marker}"));
    host.typed(record).success().says("holds a log");
    assert!(board.run(&format!("cat {trace}")).contains("dma: underrun"));
}
