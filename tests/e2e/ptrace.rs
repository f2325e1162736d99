//! `--sampler ptrace`, and the boards on which perf cannot run.

mod harmless;

use crate::harness::*;

const DEBIANS: &str = "sqlite3 :memory: '.read /w/load.sql'; lua5.4 /w/load.lua; \
                       xz -2 </usr/bin/sqlite3 | wc -c; xz -6 </usr/bin/lua5.4 | wc -c";

fn record<'a>(target: &'a str, more: &[&'a str]) -> Vec<&'a str> {
    [&["record", target, "--sampler", "ptrace"], more].concat()
}

#[track_caller]
fn assert_debians_are_whole(host: &Host) {
    let samples = host.script();
    for program in ["sqlite3", "lua5.4", "xz"] {
        let own = samples.iter().filter(|sample| sample.comm.as_deref() == Some(program));
        let (whole, cut): (Vec<_>, Vec<_>) = own.partition(|sample| sample.is_complete());
        println!("{program}: {} whole, {} cut", whole.len(), cut.len());
        assert!(
            whole.len() > 20 && cut.len() * 200 <= whole.len(),
            "{program}: {:#?}",
            cut.first()
        );
    }
}

#[test]
#[ignore = "soak: it needs another guest"]
fn armv5_without_perf_events_gets_whole_stacks_unasked() {
    let board = guest(Spec::arm926());
    let host = Host::on(&board);
    host.run(&["doctor", "root@board"])
        .success()
        .prints("versatile-pb")
        .prints("stackwire record root@board --sampler ptrace -- COMMAND");
    host.typed("record root@board --sampler perf -- true")
        .exits(1)
        .says("built without perf events")
        .says("stackwire record root@board --sampler ptrace -- true");
    host.run(&["record", "root@board", "--", "sh", "-c", DEBIANS])
        .success()
        .says("This kernel has no perf events, so the ptrace sampler is used")
        .says("cpu-clock at 100 Hz");
    assert_debians_are_whole(&host);
    host.run(&["report"]).success().prints("sqlite3VdbeExec");
}

#[test]
#[ignore = "soak: it needs another guest"]
fn a_console_without_perf_events_gives_whole_stacks() {
    let board = guest(Spec::arm926());
    let host = Host::on(&board);
    host.run(&["stat", "root@board", "--", "true"]).success();
    let cable = Cable { baud: 921_600, ..Cable::default() };
    let relay = Relay::start(&board.console_socket(), cable).unwrap();
    let target = format!("{}@{}", relay.target(), cable.baud);
    let sysroot = format!("--sysroot={}", board.sysroot().unwrap().display());
    host.run(&record(&target, &[&sysroot, "--", "sh", "-c", DEBIANS])).success();
    assert_debians_are_whole(&host);
}

#[test]
#[ignore = "soak: it needs another guest"]
fn children_exec_signal_handlers_and_a_later_dlopen_are_followed() {
    let board = guest(Spec::arm926());
    let [plugins, chain] = ["plugins.c", "chain.c"].map(|file| board.install(&Workload::new(file)));
    let plugin = Workload::new("plugin.c").flags("-shared -fPIC -DPLUGIN=late").named("late.so");
    let script = format!("{plugins} {} late; exec {chain} 4", board.install(&plugin));
    let host = Host::on(&board);
    host.run(&record("root@board", &["--", "sh", "-c", &script])).success();
    let samples = host.script();
    assert_known_chains(&samples);
    assert!(samples.iter().any(|it| it.functions().contains(&"late") && it.is_complete()));
    assert!(host.info().whole_stacks() > 0.99, "{:?}", host.info());
    let top = ["top", "root@board", "--sampler=ptrace", "--", &chain, "2"];
    host.run(&top).success().prints("burn");
}

#[test]
#[ignore = "soak: it needs another guest"]
fn stat_gives_time_faults_and_switches_without_perf_events() {
    let board = guest(Spec::arm926());
    let waits = board.install(&Workload::new("waits.c"));
    let host = Host::on(&board);
    let counted = host.json(&["stat", "root@board", "--json", "--", &waits, "10", "5"]);
    let mean = |counted: &serde_json::Value, event: &str| {
        counted["events"][event]["mean"].as_f64().unwrap_or_else(|| panic!("{counted:#}"))
    };
    assert!(mean(&counted, "context-switches") >= 35.0 && mean(&counted, "page-faults") > 20.0);
    assert_eq!(mean(&counted, "task-clock"), mean(&counted, "user") + mean(&counted, "sys"));
    assert!(
        mean(&counted, "elapsed") > 2e8 && counted["events"]["cycles"]["unsupported"].is_string()
    );

    let _running = board.change(
        &format!("{waits} 99999 5 >/dev/null 2>&1 &"),
        "kill $(pidof looping waits) || ! pidof looping waits",
    );
    let counted = host.json(&["stat", "root@board", "--json", "-pwaits", "--duration=500ms"]);
    assert!(mean(&counted, "context-switches") > 10.0 && mean(&counted, "page-faults") < 20.0);
    host.run(&["stat", "root@board", "-ecycles", "--", "true"]).exits(1).says("CONFIG_PERF_EVENTS");
}

/// The share of a report's weight that each function has, with all that it calls.
fn shares(host: &Host, flags: &[&str]) -> impl Fn(&str) -> f64 + use<> {
    let report = host.json(&[&["report", "--json"], flags].concat());
    move |name| {
        let mut functions = report["events"][0]["functions"].as_array().unwrap().iter();
        let found = functions.find(|function| function["function"] == name);
        found.map_or(0.0, |function| function["total"]["percent"].as_f64().unwrap())
    }
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn shares_on_and_off_the_cpu_agree_with_those_from_perf_events() {
    let board = guest(Spec::a15().icount());
    let mixture = board.install(&Workload::new("mixture.c"));
    let host = Host::on(&board);
    host.run(&["record", "root@board", "--sched", "-ecpu-clock", "--", &mixture, "8"]).success();
    let perfs = [shares(&host, &[]), shares(&host, &["--wall"])];
    // With fewer samples, chance alone can part the two by three points.
    host.run(&record("root@board", &["--", &mixture, "24"])).success();
    let ours = [shares(&host, &[]), shares(&host, &["--wall"])];
    let working = ["steady_large", "steady_small", "after_sleep", "before_sleep", "brief"];
    let mut worst = 0f64;
    for name in working.into_iter().chain(["in_sleep", "in_poll"]) {
        let (cpu, wall) = ([perfs[0](name), ours[0](name)], [perfs[1](name), ours[1](name)]);
        println!("{name:13} CPU {cpu:5.1?}  wall {wall:5.1?}");
        worst = worst.max((cpu[0] - cpu[1]).abs());
    }
    assert!(worst <= 3.0 && ours[0]("steady_large") > 40.0, "{worst}");
    for thread in ["bursty", "light", "main"] {
        assert!((ours[1](thread) - 100.0 / 3.0).abs() < 3.0, "{thread}: {}", ours[1](thread));
    }
    let folded = host.run(&["export", "--off-cpu", "-f", "folded"]).success();
    folded.prints("bursty;in_sleep;").prints("[blocked]").prints("[runnable]");
}

#[test]
#[ignore = "soak: it takes long"]
fn a_user_is_recorded_in_spite_of_paranoid_3_and_told_what_else_is_in_the_way() {
    let board = guest(Spec::aarch64().icount());
    let chain = board.install(&Workload::new("chain.c"));
    let narrow = Workload::new("chain.c").named("narrow").build(Arch::Arm).unwrap();
    let script = format!("{chain} 2; {} 2", board.push(&narrow).unwrap());
    let host = Host::on(&board);
    host.run(&["record", "user@board", "--", "sh", "-c", &script])
        .success()
        .says("so the ptrace sampler is used");
    let (wide, narrow): (Vec<_>, Vec<_>) =
        host.script().into_iter().partition(|it| it.comm.as_deref() == Some("chain"));
    [wide, narrow].iter().for_each(|samples| assert_known_chains(samples));

    let own = format!(
        "start-stop-daemon -S -c user -n none -a {chain} -- 999 >/dev/null 2>&1 & until pidof chain; do :; done"
    );
    let _running = board.change(&own, "kill $(pidof chain)");
    let attach = |pid| host.run(&record("user@board", &["-p", pid, "--duration=500ms"]));
    let watcher = Host::on(&board);
    let mut recording = watcher.spawn(&record("user@board", &["-p", "chain"]));
    recording.wait_for("Ctrl-C ends it");
    eventually("samples arrive", || watcher.info().samples > 200);
    recording.press_ctrl_c();
    recording.wait().success();
    assert_known_chains(&watcher.script());
    // The kernel would withhold a set-user-ID program's privileges from a user's tracee.
    host.typed("record trusted@board --no-fetch -- sudo id -u").success().prints("0\n");
    attach("1").exits(1).says("another user's");
    let scope = |level| format!("sysctl -w kernel.yama.ptrace_scope={level}");
    let yama = board.change(&scope(1), &scope(0));
    attach("chain").exits(1).says("Yama forbids it").says("ptrace_scope is 1");
    drop(yama);
    let strace = "strace -qq -e none -p $(pidof chain) >/dev/null 2>&1 & \
                  while grep -q 'TracerPid:.0' /proc/$(pidof chain)/status; do :; done";
    let _traced = board.change(strace, "kill $(pidof strace)");
    attach("chain").exits(1).says("`strace` (pid");
}

#[test]
fn the_raspberry_pi_zero_is_recorded_by_both_samplers() {
    let host = crate::qemu::host();
    let chain = Workload::new("chain.c").build(Arch::Armel).unwrap();
    let push = format!("--push={}", chain.display());
    for sampler in ["--sampler=perf", "--sampler=ptrace"] {
        let target = "qemu:raspberry-pi-zero";
        host.run(&["record", target, sampler, &push, "--", "./chain", "2"]).success();
        assert_known_chains(&host.script());
        assert!(host.info().whole_stacks() > 0.99, "{:?}", host.info());
    }
}
