//! Events, PMUs and privileges: `record -e`, `list` and `stat`.

use std::collections::BTreeSet;

use crate::harness::*;

fn names(samples: &[Sample]) -> BTreeSet<&str> {
    samples.iter().map(|sample| sample.event.as_str()).collect()
}

#[test]
fn globs_filters_and_modifiers_work_together_and_fields_are_decoded() {
    let board = guest(Spec::a15().icount());
    let host = Host::on(&board);
    let events = [
        "-e",
        "sched:sched_process_e*,cpu-clock:u",
        "-e",
        "syscalls:sys_enter_write",
        "--filter",
        "count == 3",
    ];
    host.run(
        &[
            &["record", "root@board"],
            &events[..],
            &["--", "sh", "-c", "echo ab; echo abcd; exec lua5.4 -e 'for i = 1, 1e6 do end'"],
        ]
        .concat(),
    )
    .success();
    let samples = host.script();
    let expected = [
        "cpu-clock:u",
        "sched:sched_process_exec",
        "sched:sched_process_exit",
        "syscalls:sys_enter_write",
    ];
    assert_eq!(
        host.info().events.iter().map(String::as_str).collect::<BTreeSet<_>>(),
        expected.into()
    );
    let of = |event| samples.iter().filter(move |sample| sample.event == event);
    assert_ne!(of("cpu-clock:u").count(), 0);
    assert!(of("cpu-clock:u").all(|sample| sample.frames.iter().all(|frame| !frame.kernel)));
    assert!(
        of("sched:sched_process_exec").any(|sample| sample.fields["filename"] == "/usr/bin/lua5.4")
    );
    let [write] = of("syscalls:sys_enter_write").collect::<Vec<_>>()[..] else {
        panic!("the filter lets one write through")
    };
    assert!(
        write.fields["fd"] == 1 && write.is_complete() && write.context.as_deref() == Some("task"),
        "{write:?}"
    );
}

#[test]
fn raw_named_and_sysfs_events_sample_the_pmu() {
    let board = guest(Spec::aarch64().icount());
    let host = Host::on(&board);
    let listed = host
        .run(&["list", "root@board"])
        .success()
        .prints("sched:sched_switch")
        .prints("cpu-clock")
        .stdout;
    let alias =
        listed.split_whitespace().find(|name| name.ends_with("/cpu_cycles/")).expect(&listed);
    let by_terms = alias.replace("cpu_cycles", "event=0x11");
    for event in ["r11", "cpu_cycles", alias, &by_terms] {
        host.run(&[
            "record",
            "root@board",
            "--no-fetch",
            "-e",
            event,
            "--",
            "lua5.4",
            "-e",
            "for i=1,1e6 do end",
        ])
        .success();
        assert_eq!(names(&host.script()), [event].into());
    }
    host.run(&["record", "root@board", "-a", "-e", &by_terms.replace("event", "evnt")])
        .exits(1)
        .says("Did you mean `event`?");
}

#[test]
fn a_pmu_that_refuses_exclude_bits_or_cannot_sample_says_so() {
    let board = guest(Spec::zynq());
    let host = Host::on(&board);
    host.run(&["record", "root@board", "-e", "cycles:u", "--no-fetch", "--", "true"])
        .success()
        .says("cannot tell user from kernel mode");
    assert_eq!(host.info().events, ["cpu-clock:u"]);
    host.run(&["record", "root@board", "-e", "cache-misses", "--", "true"])
        .exits(1)
        .says("gave no samples")
        .says("-e cpu-clock");
}

#[test]
fn a_user_who_is_not_root_gets_what_is_allowed_and_is_told_the_setting() {
    let board = guest(Spec::a15().icount());
    let chain = board.install(&Workload::new("chain.c"));
    let host = Host::on(&board);
    host.run(&["record", "user@board", "--", &chain, "1"])
        .success()
        .says("kernel.perf_event_paranoid is 2");
    assert_known_chains(&host.script());
    host.run(&["record", "user@board", "-a"]).exits(1).says("sysctl kernel.perf_event_paranoid=0");
    host.run(&["record", "user@board", "-p", "1"]).exits(1).says("another user's process");
    host.run(&["record", "user@board", "-e", "sched:sched_switch", "--", "true"])
        .exits(1)
        .says("--sudo");
    let _hidden =
        board.change("sysctl -w kernel.kptr_restrict=2", "sysctl -w kernel.kptr_restrict=0");
    host.run(&["record", "root@board", "--no-fetch", "--", "true"])
        .success()
        .says("kernel.kptr_restrict is 2");
}

#[test]
fn debians_kernel_refuses_users_altogether_and_the_error_names_the_setting() {
    let board = guest(Spec::aarch64().icount());
    Host::on(&board)
        .run(&["record", "user@board", "--sampler", "perf", "--", "true"])
        .exits(1)
        .says("kernel.perf_event_paranoid is 3");
}

#[test]
#[ignore = "soak: a busy host can fail it"]
fn every_online_cpu_is_sampled_when_one_is_offline() {
    let board = guest(Spec::aarch64());
    let host = Host::on(&board);
    let cpus_sampled = || {
        host.run(&[
            "record",
            "root@board",
            "-a",
            "-ecpu-clock",
            "--no-fetch",
            "--duration",
            "300ms",
        ])
        .success();
        host.script().iter().filter_map(|sample| sample.cpu).collect::<BTreeSet<_>>()
    };
    assert_eq!(cpus_sampled(), [0, 1].into());
    let switch = |state| format!("echo {state} >/sys/devices/system/cpu/cpu0/online");
    let _offline = board.change(&switch(0), &switch(1));
    assert_eq!(cpus_sampled(), [1].into());
}

#[test]
fn stat_repeats_counts_exactly_and_never_shows_a_dead_counter_as_zero() {
    let board = guest(Spec::zynq());
    let crowd = board.install(&Workload::new("crowd.c"));
    let host = Host::on(&board);
    let events = "syscalls:sys_enter_getppid,instructions,r68,ref-cycles,task-clock";
    let script = format!("echo ran; exec {crowd} calls 500");
    let outcome = host
        .run(&[
            "stat",
            "root@board",
            "-r3",
            "--warmup",
            "1",
            "--json",
            "-e",
            events,
            "--",
            "sh",
            "-c",
            &script,
        ])
        .success();
    let (result, runs) = (outcome.json(), outcome.stderr.matches("ran\n").count());
    assert_eq!((result["runs"].as_u64(), runs), (Some(3), 4));
    // The shell makes one call too.
    assert_eq!(
        result["events"]["syscalls:sys_enter_getppid"]["values"],
        serde_json::json!([501, 501, 501])
    );
    for dead in ["instructions", "r68", "ref-cycles"] {
        assert!(result["events"][dead]["unsupported"].is_string(), "{result:#}");
    }
    assert!(
        ["elapsed", "task-clock"]
            .iter()
            .all(|time| result["events"][time]["min"].as_u64() > Some(0)),
        "{result:#}"
    );
    host.run(&["stat", "root@board", "--", "false"]).exits(4).prints("task-clock").says("status 1");
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn stat_counts_the_instructions_that_perf_counts() {
    let board = guest(Spec::aarch64().icount());
    let job = ["lua5.4", "-e", "for i=1,5e6 do end"];
    let ours = Host::on(&board)
        .json(&[&["stat", "root@board", "--json", "-e", "instructions", "--"], &job[..]].concat());
    let perfs = board
        .run(&format!("perf stat -x, -e instructions {} {} '{}' 2>&1", job[0], job[1], job[2]));
    let ratio = ours["events"]["instructions"]["mean"].as_f64().unwrap()
        / perfs.split(',').next().unwrap().parse::<f64>().unwrap();
    println!("ours / perf's = {ratio}");
    assert!((0.99..1.01).contains(&ratio), "{ours:#} against {perfs}");
}

#[test]
fn the_kernel_prints_nothing_on_the_console_while_the_pmu_is_sampled() {
    let board = guest(Spec::aarch64().icount());
    let level = board.run("cut -f 1 /proc/sys/kernel/printk");
    let set_level = |level: &str| format!("echo {} >/proc/sys/kernel/printk", level.trim());
    let _talkative = board.change(&set_level("7"), &set_level(&level));
    let settings =
        "cd /proc/sys/kernel; cat perf_cpu_time_max_percent perf_event_max_sample_rate printk";
    let messages = || board.console_log().matches("perf: ").count();
    let (host, before) = (Host::on(&board), (board.run(settings), messages()));
    let script = format!("for i in $(seq 20000); do :; done; {settings}");
    let recorded = host.run(&["record", "root@board", "--", "sh", "-c", &script]).success();
    assert_eq!(recorded.stdout, before.0.replacen("25", "0", 1));
    assert_eq!((board.run(settings), messages()), before);
    // A period can mean any rate, so the kernel keeps its guard.
    let guarded = host.run(&["record", "root@board", "-c", "9000000", "--", "sh", "-c", settings]);
    assert!(guarded.success().stdout.starts_with("25\n"));
}
