//! Numbers that must be true, or else say that they are not.

use crate::harness::*;

const CALLS: &str = "syscalls:sys_enter_getppid";

/// Each line to the FIFO has the server's main thread and its second one make calls on CPUs 0 and 1.
#[test]
#[ignore = "soak: it takes long"]
fn stat_agrees_with_perf_whichever_way_the_job_is_named() {
    let board = guest(Spec::a9());
    let [server, pinned] = ["caller.c", "pinned.c"].map(|it| board.install(&Workload::new(it)));
    let _server = board.change(
        &format!(
            "mkfifo /tmp/go /tmp/done; {server} >/dev/null 2>&1 & echo >/tmp/go; cat /tmp/done"
        ),
        "kill $(pidof caller); rm /tmp/go /tmp/done",
    );
    let threads = board.run("ls /proc/$(pidof caller)/task | sort -n");
    let [pid, tid] = threads.lines().collect::<Vec<_>>()[..] else { panic!("{threads}") };
    let job = format!("echo >/tmp/go; cat /tmp/done; {pinned} 0 0 4000; {pinned} 1 0 8000");
    let host = Host::on(&board);
    for (flags, expected) in [
        (String::new(), 12_000),
        ("-a".into(), 15_000),
        ("-C 0".into(), 5_000),
        ("-C 1".into(), 10_000),
        ("-C 0-1".into(), 15_000),
        ("-a -C 1".into(), 10_000),
        (format!("-p {pid}"), 3_000),
        (format!("-t {pid}"), 1_000),
        (format!("-t {tid}"), 2_000),
        (format!("-p {pid} -C 1"), 3_000),
    ] {
        let mut stat = vec!["stat", "root@board", "--json", "-e", CALLS];
        stat.extend(flags.split_whitespace().chain(["--", "sh", "-c", &job]));
        let ours = host.json(&stat)["events"][CALLS]["mean"].as_f64().unwrap();
        let perf = format!("perf stat -x, -o /tmp/counts -e {CALLS} {flags} -- sh -c '{job}'");
        let perfs = board.run(&format!("{perf} >/dev/null; grep getppid /tmp/counts"));
        let perfs: f64 = perfs.split(',').next().unwrap().parse().expect(&perfs);
        println!("{flags:16} ours {ours}, perf's {perfs}");
        for other in [perfs, f64::from(expected)] {
            assert!((ours / other - 1.0).abs() <= 0.02, "{flags}: {ours} against {other}");
        }
    }
}

#[test]
#[ignore = "soak: it takes long"]
fn a_total_is_the_jobs_cpu_time_at_any_rate_or_a_warning_gives_the_share() {
    let board = guest(Spec::a15().icount());
    let pinned = board.install(&Workload::new("pinned.c"));
    let host = Host::on(&board);
    for rate in ["-F99", "-F997", "-F5000", "-c1000"] {
        let record = ["record", "root@board", rate, "--no-fetch", "--", &pinned, "0", "1000"];
        let cpu_time: f64 = host.run(&record).success().stdout.trim().parse().unwrap();
        let report = host.json(&["report", "--json", "-n1"]);
        let share = report["events"][0]["weight"].as_f64().unwrap() / cpu_time;
        let info = host.info();
        let warning = info.warning("undersampled").or(info.warning("lost-samples"));
        println!("{rate}: {share:.3} of the CPU time. {warning:?}");
        assert!(share < 1.03 && (share > 0.97 || warning.is_some()), "{rate}: {share}");
        if let Some(warning) = info.warning("undersampled") {
            let told = warning.split_once("cover only ").unwrap().1.split_once('%').unwrap().0;
            let told = told.trim_start_matches('<').parse::<f64>().unwrap() / 100.0;
            assert!((told - share).abs() < 0.1, "{share}, but: {warning}");
        }
    }
}

/// QEMU's Cortex-A9 has the PMU's registers, and nothing behind them.
#[test]
fn a_counter_that_stands_still_is_no_zero_and_a_user_is_told_why_it_is_refused() {
    let board = guest(Spec::zynq());
    let host = Host::on(&board);
    host.typed("stat root@board -a -ecycles --duration=1s").success().prints("stands still");
    host.run(&["stat", "user@board", "-ecycles", "--", "true"])
        .success()
        .prints("cannot tell user from kernel mode");
    host.run(&["doctor", "user@board"]).success().prints("`cycles` needs root here");
}

/// Only a write to a register raises event 0.
#[test]
fn a_true_zero_is_shown_and_doctor_says_what_cycles_cannot_see() {
    let board = guest(Spec::aarch64().icount());
    let host = Host::on(&board);
    let counted = host.json(&["stat", "root@board", "--json", "-er0", "--", "true"]);
    assert_eq!(counted["events"]["r0"]["values"], serde_json::json!([0]), "{counted:#}");
    host.run(&["doctor", "root@board"])
        .success()
        .prints("none of code that runs with interrupts off");
}

#[test]
#[ignore = "soak: it builds one more kernel"]
fn a_kernel_without_vfp_records_a_soft_float_program() {
    let (host, kernel) = (crate::qemu::host(), Build::NoVfp.folder().unwrap());
    assert!(!std::fs::read_to_string(kernel.join("config")).unwrap().contains("CONFIG_VFP=y"));
    let board =
        format!("base = 'virt-a15'\n[qemu]\narch = 'armel'\nkernel = {:?}", kernel.join("image"));
    std::fs::write(host.path("soft.toml"), board).unwrap();
    let chain = Workload::new("chain.c").build(Arch::Armel).unwrap();
    let push = format!("--push={}", chain.display());
    host.run(&["record", "qemu:soft.toml", &push, "--", "./chain", "1"]).success();
    assert_known_chains(&host.script());
    assert!(host.info().whole_stacks() > 0.99, "{:?}", host.info());
}
