//! The program goes on as if it were not sampled. `cargo xtask bench ptrace-harm` runs for longer.

use std::collections::BTreeSet;

use super::record;
use crate::harness::*;

fn only_signals_fail_blocking_calls(spec: Spec) {
    let board = guest(spec);
    let blocker = board.install(&Workload::new("blocker.c"));
    let host = Host::on(&board);
    let calls_and_failures = |more: &[&str]| {
        let job = [&["--no-fetch", "--", &blocker], more].concat();
        let printed = host.run(&record("root@board", &job)).success().stdout;
        Vec::from_iter(printed.split_whitespace().map(|count| count.parse::<u64>().unwrap()))
    };
    let quiet = calls_and_failures(&["3"]);
    assert!(quiet[0] > 100 && quiet[1] == 0, "{quiet:?}");
    assert!(host.info().samples > 20, "{:?}", host.info());
    let signalled = calls_and_failures(&["2", "signals"]);
    assert!(signalled[0] > 20 && signalled[1] == signalled[0], "{signalled:?}");
}

#[test]
fn a_stop_fails_no_blocking_call_and_a_signal_still_does() {
    only_signals_fail_blocking_calls(Spec::a15().icount());
}

#[test]
#[ignore = "soak: a busy host can fail it"]
fn a_stop_fails_no_blocking_call_on_two_cores() {
    [Spec::a9(), Spec::aarch64()].into_iter().for_each(only_signals_fail_blocking_calls);
}

#[test]
fn signals_stops_and_the_exit_status_are_the_programs_own() {
    let board = guest(Spec::a15().icount());
    let host = Host::on(&board);
    let script = r#"
        n=0; trap 'n=$((n + 1))' USR1
        for i in $(seq 1500); do kill -USR1 $$; done; echo "handled $n"
        sh -c 'while :; do :; done' & sleep 0.2
        state() { sleep 0.2; cut -d' ' -f3 /proc/$!/stat; }
        kill -STOP $!; state; state; kill -CONT $!; state | tr t R
        kill -TERM $!; wait $!; echo "status $?"; exit 7"#;
    host.run(&record("root@board", &["--no-fetch", "--", "sh", "-c", script]))
        .exits(4)
        .prints("handled 1500\nT\nT\nR\nstatus 143\n")
        .says("exited with status 7");
    host.run(&record("root@board", &["--no-fetch", "--", "sh", "-c", "kill -SEGV $$"]))
        .exits(4)
        .says("killed by signal 11");
}

#[test]
fn no_thread_stays_stopped_when_the_agent_is_killed() {
    let board = guest(Spec::a9());
    let mixture = board.install(&Workload::new("mixture.c"));
    let _running =
        board.change(&format!("{mixture} 999 >/dev/null 2>&1 &"), "kill $(pidof mixture)");
    let host = Host::on(&board);
    let mut running = host.spawn(&record("root@board", &["-pmixture", "--no-fetch"]));
    running.wait_for("Ctrl-C ends it");
    // The worst moment: the agent is frozen while it holds a thread.
    let is_held = "grep -q 'tracing stop' /proc/$(pidof mixture)/task/*/status";
    board.run(&format!(
        "both={AGENT_PIDS}; until kill -STOP $both; sleep 0.05; {is_held}; do kill -CONT $both; sleep 0.01; done; kill -9 $both"
    ));
    running.wait().exits(1);
    let traces = board.run("grep -h 'State\\|TracerPid' /proc/$(pidof mixture)/task/*/status");
    assert!(!traces.contains("stop") && traces.matches("TracerPid:\t0").count() == 3, "{traces}");
}

#[test]
#[ignore = "soak: it takes long"]
fn attaching_to_a_busy_process_cuts_no_call_short_and_leaves_no_timer() {
    let board = guest(Spec::aarch64().icount());
    let (faithful, host) = (board.install(&Workload::new("faithful.c")), Host::on(&board));
    let pid =
        board.run(&format!("{faithful} 99999 </dev/null >/dev/console 2>&1 & sleep 0.5; echo $!"));
    let pid = pid.trim();
    let _running = board.change("true", &format!("kill {pid}"));
    let state = || {
        board.run(&format!("cat /proc/{pid}/timers; grep 'SigIgn\\|TracerPid' /proc/{pid}/status"))
    };
    let before = state();
    let mut recording = host.spawn(&record("root@board", &["-p", pid]));
    recording.wait_for("Ctrl-C ends it");
    let threads =
        || BTreeSet::from_iter(host.script_with(&["-p", pid]).iter().map(|it| it.tid)).len();
    eventually("samples arrive", || host.info().samples > 100);
    recording.press_ctrl_c();
    recording.wait().success();
    // One of them blocks every signal.
    assert_eq!((threads(), state()), (2, before));
    assert!(!board.console_log().contains("(errno"), "{}", board.console_log());
}

#[test]
#[ignore = "soak: it takes long"]
fn static_programs_start_whole_and_any_thread_may_exec() {
    for spec in [Spec::a9(), Spec::aarch64().icount()] {
        let board = guest(spec);
        let host = Host::on(&board);
        let successor = board.install(&Workload::new("successor.c").flags("-static"));
        let go = board.install(&Workload::new("faithful.go").named("grows"));
        let script = format!("{successor}; echo | {go} 2>&1; true");
        let alone = board.run(&script);
        assert!(alone.starts_with("0 short\n"), "{alone}");
        let job = ["--no-fetch", "--", "sh", "-c", &script];
        assert_eq!(host.run(&record("root@board", &job)).success().stdout, alone);
    }
}
