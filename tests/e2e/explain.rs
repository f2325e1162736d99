//! `explain` on live programs, and `record --audit` on a Thumb-2 program that is already running.

use crate::harness::*;

#[test]
fn each_kind_of_fault_is_found_once_and_a_clean_thread_passes() {
    let board = guest(Spec::a15().icount());
    let program = board.install(&Workload::new("audited.c").flags("-pthread -fno-builtin"));
    let host = Host::on(&board);
    let start = format!(
        "{program} >/tmp/audited.out 2>&1 & until [ -s /tmp/audited.out ]; do usleep 9999; done"
    );
    let _running = board.change(&start, "killall audited; rm /tmp/audited.out");

    host.typed("record root@board --audit -p audited --duration 200ms").success();
    host.typed("explain --fail-on *").success().prints("Nothing stands out.");

    let mut recording = host.spawn(&["record", "root@board", "--audit", "-p", "audited"]);
    recording.wait_for("Ctrl-C ends it");
    board.run("usleep 100000; killall -USR1 audited; usleep 100000");
    recording.press_ctrl_c();
    recording.wait().success().says("called `malloc` once").says("grow_list");
    let explained = host.typed("explain --json --fail-on rt-*").exits(3).json();
    let findings = &explained["findings"];
    for (kind, function) in [
        ("rt-allocation", "grow_list"),
        ("rt-lock", "read_settings"),
        ("rt-blocking-call", "await_codec"),
        ("rt-page-fault", "touch_table"),
    ] {
        let finding = item(findings, "kind", kind);
        assert_eq!(finding["count"], 1, "{finding}");
        item(&finding["frames"], "function", function);
    }
    assert_eq!(
        items(findings).iter().filter(|it| it["kind"] != "hot-code").count(),
        4,
        "{findings}"
    );
}

#[test]
fn an_audit_that_has_nothing_to_watch_does_not_pass() {
    let board = guest(Spec::a15().icount());
    let host = Host::on(&board);
    host.typed("record root@board --audit -- usleep 20000").success();
    let faults = host.script_with(&["-e", "minor-faults"]);
    assert!(
        !faults.is_empty() && faults.iter().all(|it| it.pid == faults[0].pid),
        "only the job's are kept"
    );
    host.typed("explain --fail-on rt-lock").exits(3).prints("No thread of the job had a real-time");
}

#[test]
fn threads_and_processes_that_share_a_cpu_are_no_finding() {
    let board = guest(Spec::a15().icount());
    let (team, host) =
        (board.install(&Workload::new("teamwork.c").flags("-pthread")), Host::on(&board));
    for job in [&team, "seq 60000 | gzip | md5sum"] {
        host.run(&["record", "root@board", "--sched", "--", "sh", "-c", job]).success();
        host.typed("explain --fail-on *").success().prints("Nothing stands out.");
    }
}
