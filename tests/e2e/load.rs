//! Holding up under load, and counting exactly when it cannot.

use std::collections::BTreeSet;

use crate::harness::*;

const GETPPID: &str = "syscalls:sys_enter_getppid";

fn in_background<'a>(board: &'a Lease, commands: &str) -> impl Drop + use<'a> {
    board.change(
        &format!("{{ {commands}\n}} >/tmp/output 2>&1; jobs -p >/tmp/pids"),
        "kill $(cat /tmp/pids)",
    )
}

fn assert_lossless(host: &Host, least_samples: u64) -> Info {
    let info = host.info();
    assert!(info.lost == 0 && info.finished && info.samples >= least_samples, "{info:?}");
    assert_eq!(info.warning("lost-mappings"), None);
    info
}

/// Stops or continues the `ssh` under a running stackwire.
pub fn signal_ssh(host: &Host, running: &Background, signal: &str) {
    let children =
        std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", running.pid())).unwrap();
    host.program("sh").args(["-c", &format!("kill -{signal} {children}")]).run().unwrap();
}

#[test]
#[ignore = "soak: it takes long"]
fn thirty_two_busy_processes_lose_nothing_and_the_shell_still_answers() {
    let board = guest(Spec::a15().icount());
    let host = Host::on(&board);
    let busy = "for i in $(seq 32); do (while :; do :; done) & done; echo busy; wait";
    let mut running = host.spawn(&["record", "root@board", "-a", "--", "sh", "-c", busy]);
    running.wait_for("busy");
    assert_eq!(board.run("sleep 2; echo usable"), "usable\n");
    running.press_ctrl_c();
    running.wait().success();
    assert_lossless(&host, 500);
    assert!(
        host.script()
            .iter()
            .filter(|sample| sample.comm.as_deref() == Some("sh"))
            .map(|sample| sample.pid)
            .collect::<BTreeSet<_>>()
            .len()
            >= 32
    );
}

#[test]
#[ignore = "soak: it takes long"]
fn find_and_a_storm_of_forks_lose_nothing() {
    let board = guest(Spec::a15().icount());
    let crowd = board.install(&Workload::new("crowd.c"));
    let host = Host::on(&board);
    host.run(&[
        "record",
        "root@board",
        "--",
        "sh",
        "-c",
        &format!("find / 2>/dev/null; {crowd} forks 100"),
    ])
    .success()
    .prints("/etc/passwd");
    let info = assert_lossless(&host, 300);
    assert!(info.whole_stacks() > 0.95, "{info:?}");
}

#[test]
#[ignore = "soak: a busy host can fail it"]
fn a_rate_above_the_kernels_limit_is_reported() {
    let board = guest(Spec::a9());
    let limit = "/proc/sys/kernel/perf_event_max_sample_rate";
    let _limited = board.change(
        &format!("cat {limit} >/tmp/rate; echo 2000 >{limit}"),
        &format!("cat /tmp/rate >{limit}"),
    );
    let host = Host::on(&board);
    let spin = |rate| {
        host.run(&[
            "record",
            "root@board",
            "-ecpu-clock",
            rate,
            "--duration",
            "1",
            "--",
            "sh",
            "-c",
            "while :; do :; done",
        ])
    };
    spin("-F9997").success().says("throttles sampling above 2000 Hz");
    spin("-c100000").success().says("the kernel throttled sampling");
    assert!(host.info().warning("throttled").is_some());
}

#[test]
#[ignore = "soak: it takes long"]
fn five_hundred_threads_are_followed_even_with_few_open_files_allowed() {
    let board = guest(Spec::a9());
    let crowd = board.install(&Workload::new("crowd.c"));
    let _crowd = in_background(&board, &format!("{crowd} threads 500 &"));
    board.run("until grep -q ready /tmp/output; do sleep 0.1; done");
    let host = Host::on(&board).env(
        "STACKWIRE_SSH",
        format!("sh -c 'exec {} \"$2\" \"ulimit -n 64; sh\"' ssh", board.ssh_command()),
    );
    host.run(&[
        "record",
        "root@board",
        "-p",
        "crowd",
        "-ecs",
        "--stack-size",
        "2K",
        "--duration",
        "3",
    ])
    .success();
    let samples = host.script();
    let workers = samples
        .iter()
        .filter(|sample| sample.is_complete() && sample.functions().contains(&"worker"));
    assert_eq!(workers.map(|sample| sample.tid).collect::<BTreeSet<_>>().len(), 500);
}

#[test]
#[ignore = "soak: it takes long"]
fn threads_that_come_and_go_while_we_attach_are_no_error_and_are_sampled_once() {
    let board = guest(Spec::a15().icount());
    let crowd = board.install(&Workload::new("crowd.c"));
    let _crowd = in_background(&board, &format!("{crowd} churn 1 &"));
    let host = Host::on(&board);
    for _ in 0..2 {
        host.run(&[
            "record",
            "root@board",
            "-p",
            "crowd",
            "-e",
            "syscalls:sys_enter_exit,cpu-clock",
            "--duration",
            "1",
        ])
        .success();
        let samples = host.script();
        assert!(samples.iter().any(|sample| sample.has_chain(&["burn", "steady"])));
        let exits: Vec<_> = samples
            .iter()
            .filter(|sample| sample.event != "cpu-clock")
            .map(|sample| sample.tid)
            .collect();
        assert!(
            exits.len() > 3 && exits.iter().collect::<BTreeSet<_>>().len() == exits.len(),
            "{exits:?}"
        );
    }
}

#[test]
fn samples_that_miss_a_full_ring_are_counted_exactly_to_the_last() {
    let board = guest(Spec::zynq());
    let crowd = board.install(&Workload::new("crowd.c"));
    let host = Host::on(&board);
    // On one core, a real-time job keeps the agent from draining until it is over.
    host.run(&[
        "record",
        "root@board",
        "-e",
        GETPPID,
        "--memory",
        "2M",
        "--",
        &crowd,
        "urgent-calls",
        "5000",
    ])
    .success()
    .says("lost");
    let info = host.info();
    assert!(info.lost_by["ring"] > 0 && info.samples + info.lost == 5000, "{info:?}");
}

#[test]
#[ignore = "soak: a busy host can fail it"]
fn a_stalled_link_loses_nothing_that_fits_the_queue() {
    let board = guest(Spec::a9().one_core());
    let host = Host::on(&board);
    let chain = board.install(&Workload::new("chain.c"));
    let mut running = host.spawn(&["record", "root@board", "--", &chain, "8"]);
    running.wait_for("Recording cpu-clock");
    signal_ssh(&host, &running, "STOP");
    std::thread::sleep(std::time::Duration::from_secs(5));
    signal_ssh(&host, &running, "CONT");
    running.wait().success();
    assert_lossless(&host, 1000);
}

#[test]
fn what_a_stalled_link_loses_is_counted_exactly() {
    let board = guest(Spec::zynq());
    let host = Host::on(&board);
    let crowd = board.install(&Workload::new("crowd.c"));
    let job = format!(
        "echo waiting; until [ -e /tmp/go ]; do sleep 0.1; done; {crowd} noise 1500; mv /tmp/go /tmp/done"
    );
    let mut running = host.spawn(&[
        "record",
        "root@board",
        "-e",
        "syscalls:sys_enter_getpgid",
        "--memory",
        "2M",
        "--",
        "sh",
        "-c",
        &job,
    ]);
    running.wait_for("waiting");
    signal_ssh(&host, &running, "STOP");
    board.run("touch /tmp/go; until rm /tmp/done 2>/dev/null; do sleep 0.1; done");
    signal_ssh(&host, &running, "CONT");
    running.wait().success();
    let info = host.info();
    assert!(info.lost_by["link"] > 0 && info.samples + info.lost == 1500, "{info:?}");
}

#[test]
#[ignore = "soak: a busy host can fail it"]
fn a_board_with_24_mib_free_is_recorded_whole() {
    let board = guest(Spec::a15());
    let chain = board.install(&Workload::new("chain.c"));
    let fill = "mkdir /w/fill; mount -t tmpfs -o size=99% t /w/fill; \
                fallocate -l $(($(awk '/MemAvailable/ { print $2 }' /proc/meminfo) - 24576))k /w/fill/all";
    let _filled = board.change(fill, "umount /w/fill; rmdir /w/fill");
    let host = Host::on(&board);
    host.run(&["record", "root@board", "--", &chain, "2"]).success();
    assert_known_chains(&host.script());
    assert!(!board.console_log().contains("Out of memory"));
}

#[test]
fn a_full_disk_ends_the_job_and_keeps_what_fitted() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let script = "mkdir small; mount -t tmpfs -o size=48k t small; \"$0\" record root@board -o small/r --no-fetch -- sh -c 'while :; do :; done'; \
                  status=$?; cp small/r stackwire.rec; exit $status";
    let mut command = host.program("unshare");
    command.args([
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        script,
        env!("CARGO_BIN_EXE_stackwire"),
    ]);
    let outcome = Background::start(command).wait().exits(1).says("No space left").says("-o FILE");
    let info = host.info();
    outcome.says(&format!("small/r: {} samples", stackwire_profile::units::count(info.samples)));
    assert!(info.samples > 0 && !info.finished, "{info:?}");
    assert!(board.processes().iter().all(|line| !line.contains("while")));
}

#[test]
#[ignore = "soak: it takes long"]
fn nothing_is_lost_while_a_file_of_the_job_cannot_be_opened() {
    let board = guest(Spec::a15().icount());
    let (leased, host) = (board.install(&Workload::new("leased.c")), Host::on(&board));
    let _file = board.change("cp /bin/busybox /w/slow", "rm /w/slow");
    host.typed(&format!("record root@board -- {leased} /w/slow")).success();
    assert!(assert_lossless(&host, 1900).whole_stacks() > 0.99);
}

#[test]
#[ignore = "soak: it takes long"]
fn the_throttling_of_a_real_time_thread_that_spins_on_the_only_core_is_seen() {
    let board = guest(Spec::a15().icount());
    let (spinner, host) = (board.install(&Workload::new("spinner.c")), Host::on(&board));
    // With little memory, samples of the CPU are lost, and the scheduler's events are not.
    for memory in ["", " --memory 4M"] {
        let said = host.typed(&format!("record root@board --sched{memory} -- {spinner}")).success();
        let waits = &host.json(&["sched", "--json"])["worst"];
        let worst = item(waits, "comm", "spinner");
        assert_near(figure(&worst["duration_ns"]), said.stdout.trim().parse().unwrap(), 0.1);
        assert_eq!(host.info().lost == 0, memory.is_empty(), "{:?}", host.info());
    }
}
