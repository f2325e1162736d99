//! The job behaves as it does without us: its link, its files, its memory and its output.

use crate::harness::*;
use crate::load::signal_ssh;

const SENT: &str = "cat /sys/class/net/eth0/statistics/tx_bytes";

/// What the board sent while `job` ran under `record`.
fn bytes_sent_during(host: &Host, flags: &[&str], job: &str) -> u64 {
    // The pause lets the answers to the last requests go out.
    let script =
        format!("sleep 1; before=$({SENT}); {job} >/dev/null; echo $(($({SENT}) - before))");
    let arguments = [&["record", "root@board"], flags, &["--", "sh", "-c", &script]].concat();
    host.run(&arguments).success().stdout.trim().parse().unwrap()
}

/// Leaves the board `mib` of available memory.
fn fill_memory(board: &Lease, mib: u32) -> impl Drop + use<'_> {
    let fill = format!(
        "mkdir /w/fill; mount -t tmpfs -o size=100% t /w/fill; \
         fallocate -l $(($(awk '/MemAvailable/ {{ print $2 }}' /proc/meminfo) - {mib} * 1024))k /w/fill/all"
    );
    board.change(&fill, "umount /w/fill; rmdir /w/fill")
}

#[test]
#[ignore = "soak: a busy host can fail it"]
fn no_file_crosses_the_link_until_the_job_ends_and_the_cost_is_told() {
    let board = guest(Spec::zynq());
    let (chain, host) = (board.install(&Workload::new("chain.c")), Host::on(&board));
    let sent = bytes_sent_during(&host, &[], &format!("{chain} 3"));
    let info = host.info();
    // The C library alone is over 1 MB.
    assert!(sent < info.wire_bytes + 100_000 && info.whole_stacks() > 0.97, "{sent}: {info:?}");
    let cost = |key: &str| info.other["cost"][key].as_u64().unwrap();
    assert!(cost("agent_cpu_ns") > 0 && cost("link_cpu_ns") > 0, "{info:?}");
    host.run(&["info"]).success().prints("of one CPU");
}

#[test]
fn the_hosts_copy_of_a_program_without_a_build_id_serves_even_with_no_fetch() {
    let board = guest(Spec::a15().icount());
    let source = Workload::new("chain.c").flags("-Wl,--build-id=none").named("no-id");
    let (chain, host) = (board.install(&source), Host::on(&board));
    let [copy, sysroot] =
        [source.build(board.arch), board.sysroot()].map(|path| path.unwrap().display().to_string());
    let rest =
        ["root@board", "--no-fetch", "--symbols", &copy, "--sysroot", &sysroot, "--", &chain, "1"];
    host.run(&[&["record"][..], &rest].concat()).success();
    assert!(
        host.script()
            .iter()
            .any(|sample| sample.is_complete() && sample.functions().contains(&"burn"))
    );
    assert_eq!(host.info().warning("unverified-binary"), None);
    host.run(&[&["top"][..], &rest].concat()).success().prints("burn");
}

#[test]
#[ignore = "soak: it takes long"]
fn a_costly_capture_names_the_flag_that_lowers_its_cost() {
    let board = guest(Spec::a15().icount());
    let (chain, host) = (board.install(&Workload::new("chain.c")), Host::on(&board));
    // It times its second by a coarse clock, and a shorter job gets no warning.
    let job = format!("{chain} 1; for i in $(seq 20000); do :; done");
    host.run(&["record", "root@board", "-F", "20000", "--", "sh", "-c", &job])
        .success()
        .says("as in -F");
    assert!(host.info().warning("costly-capture").is_some());
}

#[test]
#[ignore = "soak: a busy host can fail it"]
fn ctrl_c_or_a_lost_link_during_the_fetch_keeps_a_finished_recording() {
    let board = guest(Spec::zynq());
    let chain = board.install(&Workload::new("chain.c").named("padded"));
    let _padded =
        board.change(&format!("head -c 12000000 /dev/zero >>{chain}"), &format!("rm {chain}"));
    let host = Host::on(&board);
    for loses_link in [false, true] {
        let mut running = host.spawn(&["record", "root@board", "--", &chain, "1"]);
        running.wait_for("The recording is safe");
        if loses_link {
            signal_ssh(&host, &running, "KILL")
        } else {
            running.press_ctrl_c()
        }
        running.wait().success().says("stackwire fetch root@board stackwire.rec");
        let info = host.info();
        assert!(info.finished && info.samples > 0 && info.whole_stacks() < 0.5, "{info:?}");
    }
    host.run(&["fetch", "root@board"]).success();
    assert_known_chains(&host.script());
}

#[test]
#[ignore = "soak: it takes long"]
fn a_held_stream_leaves_the_link_silent_for_longer_than_it_may_be_otherwise() {
    let board = guest(Spec::zynq());
    let (chain, host) = (board.install(&Workload::new("chain.c")), Host::on(&board));
    let sent = bytes_sent_during(&host, &["--hold"], &format!("{{ {chain} 2; sleep 14; }}"));
    // ARP may still say a word.
    assert!(sent < 200, "{sent}");
    assert_known_chains(&host.script());
    assert_eq!(host.info().warning("hold-ended"), None);
    host.run(&["record", "root@board", "--hold", "--trigger-fifo", "/tmp/f", "-a"])
        .exits(1)
        .says("Choose one");
}

#[test]
fn a_full_hold_is_sent_and_one_that_dies_with_its_link_says_what_was_lost() {
    let board = guest(Spec::zynq().icount());
    let (crowd, host) = (board.install(&Workload::new("crowd.c")), Host::on(&board));
    let flags =
        ["record", "root@board", "--hold", "--memory", "3M", "-e", "syscalls:sys_enter_getpgid"];
    host.run(&[&flags[..], &["--", &crowd, "noise", "600"]].concat())
        .success()
        .says("held only for the first");
    let info = host.info();
    assert!(info.warning("hold-ended").is_some() && info.samples + info.lost == 600, "{info:?}");

    let mut running =
        host.spawn(&["record", "root@board", "--hold", "--", "sh", "-c", "echo begun; sleep 999"]);
    running.wait_for("begun");
    signal_ssh(&host, &running, "KILL");
    running.wait().exits(1).says("are lost, since the board held them");
    eventually("the job ends", || board.processes().iter().all(|line| !line.contains("999")));
}

#[test]
fn programs_that_are_copied_run_and_deleted_leave_their_tmpfs_free_and_still_get_stacks() {
    let board = guest(Spec::a15().icount());
    let (chain, host) = (board.install(&Workload::new("chain.c")), Host::on(&board));
    let script = format!(
        "set -e; mkdir /w/small; mount -t tmpfs -o size=8m t /w/small; cd /w/small; \
         for n in $(seq 12); do {{ cat {chain}; head -c 3000000 /dev/zero; }} >p$n; \
         chmod +x p$n; ./p$n $((n / 12)) >/dev/null; rm p$n; done; \
         df . | awk 'END {{ print \"used\", $3 }}'; cd /; umount /w/small; rmdir /w/small"
    );
    host.run(&["record", "root@board", "--", "sh", "-c", &script]).success().prints("used 0\n");
    let samples = host.script();
    let last = samples.iter().filter(|sample| sample.comm.as_deref() == Some("p12"));
    assert!(
        last.into_iter().any(|sample| sample.is_complete() && sample.functions().contains(&"main"))
    );
}

#[test]
#[ignore = "soak: a busy host can fail it"]
fn memory_is_capped_by_what_the_board_can_spare_and_given_back_when_it_runs_short() {
    let board = private_guest(Spec::a15().one_core());
    let (chain, host) = (board.install(&Workload::new("chain.c")), Host::on(&board));
    let _filled = fill_memory(&board, 15);
    let record =
        |job: &str| host.run(&["record", "root@board", "--memory", "64M", "--", "sh", "-c", job]);
    record(&format!("{chain} 1")).success().says("and not the 64");
    assert_known_chains(&host.script());

    let rest = "$(($(awk '/MemAvailable/ { print $2 }' /proc/meminfo) - 600))k";
    record(&format!("fallocate -l {rest} /w/fill/more; sleep 3; rm /w/fill/more; echo survived"))
        .success()
        .prints("survived")
        .says("ran short of memory");
    assert!(host.info().warning("memory-short").is_some());
    assert!(!board.console_log().contains("Out of memory"));
}

#[test]
fn the_kernel_would_kill_the_agent_first_and_the_job_no_sooner_than_usual() {
    let board = guest(Spec::zynq());
    let scores = "echo $(cat /proc/$PPID/oom_score_adj /proc/$$/oom_score_adj)";
    Host::on(&board)
        .run(&["record", "root@board", "--", "sh", "-c", scores])
        .success()
        .prints("1000 0\n");
}

#[test]
fn a_job_learns_that_its_output_cannot_be_written() {
    let board = guest(Spec::zynq());
    let host = Host::on(&board);
    let shell = |rest: &str| {
        let mut command = host.program("bash");
        let script = format!("set -o pipefail; \"$0\" record root@board --no-fetch -- {rest}");
        command.args(["-c", &script, env!("CARGO_BIN_EXE_stackwire")]);
        Background::start(command).wait()
    };
    shell("yes | head -1").exits(4).prints("y\n").says("killed by signal 13");
    assert!(host.info().finished);
    shell("echo words >/dev/full").exits(4).says("No space left on device");
}
