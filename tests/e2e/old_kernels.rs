//! Kernels without `perf_arch_fetch_caller_regs` and other things, and what `doctor` says of them.

use serde_json::Value;

use crate::harness::*;

const SETTINGS: &str = "cat /sys/kernel/debug/tracing/kprobe_events /sys/kernel/debug/tracing/set_event /proc/mounts \
                        /proc/sys/kernel/sched_schedstats /proc/sys/debug/kprobes-optimization 2>&1; true";

fn record_switches(board: &Lease, flags: &[&str], arguments: [&str; 2]) -> Vec<Sample> {
    let (waits, host) = (board.install(&Workload::new("waits.c")), Host::on(board));
    let record = ["record", "root@board", "-e", "sched:sched_switch"];
    host.run(&[&record, flags, &["--", &waits], &arguments].concat()).success();
    switches(&host)
}

fn doctor(board: &Lease, target: &str) -> Value {
    Host::on(board).json(&["doctor", target, "--json"])
}

fn check<'a>(diagnosis: &'a Value, name: &str) -> &'a Value {
    diagnosis["checks"].as_array().unwrap().iter().find(|check| check["name"] == name).unwrap()
}

#[test]
fn without_the_macro_waits_get_the_stack_of_their_system_call_or_of_a_kprobe() {
    let board = guest(Spec::no_macro().icount());
    assert_true_stacks_for_waits(&record_switches(&board, &[], ["50", "8"]), 50, "syscall-entry");
    let before = board.run(SETTINGS);
    assert_true_stacks_for_waits(
        &record_switches(&board, &["--kprobe"], ["50", "8"]),
        50,
        "kprobe",
    );
    assert_eq!(board.run(SETTINGS), before);
    let diagnosis = doctor(&board, "root@board");
    assert_eq!(check(&diagnosis, "caller-regs")["status"], "failed");
    let patch =
        Host::on(&board).run(&["doctor", "root@board", "--print", "patch"]).success().stdout;
    assert_eq!(patch, include_str!("../../kernel-patches/arm-perf-fetch-caller-regs.patch"));
}

#[test]
fn with_the_patch_waits_have_their_own_stacks() {
    let board = guest(Spec::a15().icount());
    let samples = record_switches(&board, &[], ["50", "8"]);
    assert_true_stacks_for_waits(&samples, 50, "sampled");
    assert!(samples.iter().all(|sample| sample.frames[0].kernel));
    assert_eq!(check(&doctor(&board, "root@board"), "caller-regs")["status"], "ok");
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn the_kprobe_covers_preemptions_in_user_code_too() {
    let board = guest(Spec::no_macro());
    let before = board.run(SETTINGS);
    let _rivals = board.change(
        "for cpu in 0 1; do taskset -c $cpu sh -c 'while :; do :; done' >/dev/null 2>&1 & echo $!; done >/tmp/rivals",
        "kill $(cat /tmp/rivals)",
    );
    let preemptions = record_switches(&board, &["--kprobe"], ["200", "0"]);
    let is_in_the_loop = |sample: &Sample| {
        sample.has_chain(&["in_user_code", "main"])
            || sample.frames[0].function.as_deref() == Some("main")
    };
    let covered =
        preemptions.iter().filter(|sample| sample.is_complete() && is_in_the_loop(sample)).count();
    println!("{covered} of {} preemptions have their stack", preemptions.len());
    assert!(
        covered >= 20 && covered * 100 >= preemptions.len() * 99,
        "{covered} of {}",
        preemptions.len()
    );
    assert_eq!(board.run(SETTINGS), before);
}

#[test]
#[ignore = "soak: it needs another guest"]
fn without_system_call_events_and_kprobes_long_waits_are_read_through_proc() {
    let board = guest(Spec::bare().icount());
    let busy = board.kept_busy();
    assert_true_stacks_for_waits(&record_switches(&board, &[], ["25", "21"]), 25, "proc");
    drop(busy);
    let host = Host::on(&board);
    host.run(&["record", "root@board", "-e", "sched:sched_switch", "--kprobe", "--", "true"])
        .exits(1)
        .says("CONFIG_KPROBE");
    host.run(&["doctor", "root@board", "--print", "config"])
        .success()
        .prints("CONFIG_FTRACE_SYSCALLS=y\n");
}

#[test]
fn the_next_run_undoes_the_settings_of_an_agent_that_was_killed() {
    let board = guest(Spec::no_macro().icount());
    let (host, before) = (Host::on(&board), board.run(SETTINGS));
    let mut running = host.spawn(&[
        "record",
        "root@board",
        "-a",
        "-e",
        "sched:*stat_wait",
        "--kprobe",
        "--no-fetch",
    ]);
    running.wait_for("Ctrl-C ends it");
    // Stopped first, so that neither of its processes can clean up after the other.
    board.run(&format!("both={AGENT_PIDS}; kill -STOP $both; kill -9 $both"));
    running.wait().exits(1);
    assert!(board.run(SETTINGS).contains("p:stackwire/"));
    host.run(&["list", "root@board", "cpu-clock"]).success();
    assert_eq!(board.run(SETTINGS), before);
}

#[test]
#[ignore = "soak: it takes long"]
fn tracepoints_work_where_nothing_has_mounted_tracefs() {
    let board = guest(Spec::a15().icount());
    let unmount =
        "umount /sys/kernel/tracing; umount /sys/kernel/debug/tracing; umount /sys/kernel/debug";
    let _unmounted = board
        .change(&format!("{{ {unmount}; }} 2>/dev/null"), "mount -t debugfs d /sys/kernel/debug");
    let before = board.run("cat /proc/mounts");
    assert_true_stacks_for_waits(&record_switches(&board, &[], ["10", "8"]), 10, "sampled");
    assert_eq!(board.run("cat /proc/mounts"), before);
}

#[test]
fn a_kernel_with_only_what_linux_3_14_has_gives_whole_stacks() {
    let board = guest(Spec::a15().icount());
    let chain = board.install(&Workload::new("chain.c"));
    let (_old, host) = (board.lacking(&["clockid", "mmap2"]), Host::on(&board));
    host.run(&["record", "root@board", "--", &chain, "1"]).success();
    let samples = host.script();
    assert_known_chains(&samples);
    let now: i64 = board.run("date +%s").trim().parse().unwrap();
    assert!(
        (0..PATIENCE.as_secs() as i64)
            .contains(&(now - samples[0].time_ns.unwrap() / 1_000_000_000))
    );
}

#[test]
fn a_kernel_without_stack_dumps_gets_the_ptrace_sampler_or_frame_pointer_chains() {
    let board = guest(Spec::a15().icount());
    let chain = board.install(
        &Workload::new("chain.c").flags("-marm -mapcs-frame -fno-omit-frame-pointer").named("apcs"),
    );
    let _old = board.lacking(&["clockid", "mmap2", "dummy", "stack_dumps"]);
    let host = Host::on(&board);
    host.run(&["record", "root@board", "--", &chain, "1"])
        .success()
        .says("so the ptrace sampler is used");
    assert!(host.info().whole_stacks() > 0.99, "{:?}", host.info());
    host.run(&["record", "root@board", "--sampler", "perf", "--", &chain, "1"])
        .success()
        .says("cannot dump user stacks");
    assert!(
        host.script().iter().any(|sample| sample.end == "call-chain"
            && sample.has_chain(&["plain_b", "plain_a", "main"]))
    );
    host.run(&["doctor", "root@board"]).success().prints("FAIL  stack-dumps");
}

#[test]
fn doctor_gives_the_fix_for_a_silent_pmu_and_for_missing_privileges() {
    let board = guest(Spec::zynq());
    let as_root = doctor(&board, "root@board");
    assert_eq!(as_root["board"], "zynq-7000");
    assert!(
        check(&as_root, "pmu-sampling")["fix"].as_str().unwrap().contains("interrupts"),
        "{as_root:#}"
    );
    let as_user = doctor(&board, "user@board");
    assert!(
        check(&as_user, "privileges")["fix"].as_str().unwrap().contains("perf_event_paranoid"),
        "{as_user:#}"
    );
    for check in
        [as_root, as_user].iter().flat_map(|diagnosis| diagnosis["checks"].as_array().unwrap())
    {
        assert_eq!(check["status"] == "failed", check["fix"].is_string(), "{check}");
    }
}
