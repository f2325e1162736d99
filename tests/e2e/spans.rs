//! From a missed deadline to its cause: marks, timed calls, interrupts and locks.

use serde_json::Value;
use xtask::viewers;

use crate::harness::*;

const FTRACE_SETTINGS: &str =
    "cd /sys/kernel/tracing; cat trace_clock tracing_on current_tracer set_event; ls /dev/shm";

fn has_function(stack: &Value, name: &str) -> bool {
    items(&stack["frames"]).iter().any(|frame| frame["function"] == name)
}

fn three_slow_frames_come_first(spec: Spec) -> Host {
    let board = guest(spec.icount());
    let (periodic, host) = (board.install(&Workload::new("periodic.c")), Host::on(&board));
    host.typed(&format!("record root@board --marks --sched -- {periodic} faults 10000")).success();
    let spans = host.json(&["spans", "--json", "--deadline", "frame=5ms"]);
    let frame = item(&spans["spans"], "name", "frame");
    assert_eq!(
        (&frame["count"], &frame["missed"]),
        (&10_000.into(), &3.into()),
        "{frame} {}",
        spans["faults"]
    );
    let planted = [
        (2500, "work", "rebuild_filter"),
        (5000, "lock", "look_up"),
        (7500, "preemption", "compress_logs"),
    ];
    for (slow, (number, cause, function)) in items(&spans["slowest"]).iter().zip(planted) {
        let first = &slow["differences"][0];
        assert_eq!(
            [&slow["number"], &first["cause"], &first["function"]],
            [&Value::from(number), &cause.into(), &function.into()]
        );
        let states = ["running_ns", "runnable_ns", "blocked_ns"].map(|key| figure(&slow[key]));
        assert_eq!(states.iter().sum::<f64>(), figure(&slow["duration_ns"]));
    }
    let lock = &host.json(&["sched", "--locks", "--json"])["locks"][0];
    assert_eq!(lock["name"], "table_lock", "{lock}");
    assert!(
        has_function(&lock["waiters"][0], "look_up")
            && has_function(&lock["holders"][0], "save_table"),
        "{lock}"
    );
    host
}

#[test]
fn three_slow_frames_among_ten_thousand_come_first_and_show_in_every_view() {
    let host = three_slow_frames_come_first(Spec::a15());
    let text = host
        .typed("spans --deadline frame=5ms")
        .success()
        .prints("1. frame#2500 took")
        .prints("behind compress_logs");
    assert!(
        !text.stdout.contains('\x1b')
            && text.stdout.lines().all(|line| line.chars().count() <= 100),
        "{text}"
    );
    host.typed("sched --locks").success().prints("1. table_lock").prints("save_table");
    let hottest = |span| {
        host.json(&["report", "--json", "--during", span])["events"][0]["functions"][0]["function"]
            .clone()
    };
    assert_eq!(hottest("frame#2500"), "spin");
    assert!(
        host.script_with(&["--during", "frame", "-e", "cpu-clock"])
            .iter()
            .all(|it| it.comm.as_deref() == Some("audio"))
    );
    host.typed("report --during frames").exits(1).says("It has: frame");
    assert_eq!(
        item(&host.json(&["tracks", "--json"])["tracks"], "name", "frames done")["max"],
        10_000.0
    );

    for format in ["html", "perfetto", "firefox"] {
        host.typed(&format!("export -f {format} -o out.{format}")).success();
    }
    let functions = viewers::browse("slowSpan", &host.path("out.html")).unwrap();
    assert!(
        functions.contains("rebuild_filter") && !functions.contains("save_table"),
        "{functions}"
    );
    let trace = viewers::perfetto(&host.path("out.perfetto")).unwrap();
    assert_eq!(trace.matches(r#""name": "frame""#).count(), 10_000);
    let firefox = std::fs::read_to_string(host.path("out.firefox")).unwrap();
    assert_eq!(firefox.matches(r#""text":"frame""#).count(), 10_000);
}

#[test]
fn three_slow_frames_come_first_with_preempt_rt() {
    three_slow_frames_come_first(Spec::rt());
}

#[test]
fn three_slow_frames_come_first_without_the_macro() {
    three_slow_frames_come_first(Spec::no_macro());
}

#[test]
fn spans_are_as_long_as_the_program_says_and_one_can_fire_the_flight_recorder() {
    let board = guest(Spec::a15().icount());
    let (periodic, host) = (board.install(&Workload::new("periodic.c")), Host::on(&board));
    let own =
        host.typed(&format!("record root@board --marks -- {periodic} measure")).success().stdout;
    let slowest = host.json(&["spans", "--json"])["slowest"].clone();
    assert_eq!(items(&slowest).len(), 10);
    for (span, own) in items(&slowest).iter().zip(own.lines()) {
        assert!(
            (figure(&span["duration_ns"]) - own.parse::<f64>().unwrap()).abs() < 20e3,
            "{span} and {own}"
        );
    }
    let fired = host.typed(&format!(
        "record root@board --trigger-span frame=10ms --keep 100ms -- {periodic} stall 3000"
    ));
    fired.success().says("the span \"frame\" had lasted 2");
    let spans = host.json(&["spans", "--json"]);
    assert_eq!(spans["slowest"][0]["differences"][0]["cause"], "lock");
    assert!(figure(&spans["spans"][0]["count"]) < 2000.0);
}

#[test]
fn marks_come_from_trace_marker_a_shell_and_any_user_and_ftrace_is_left_as_it_was() {
    let board = guest(Spec::a9());
    let (periodic, host) = (board.install(&Workload::new("periodic.c")), Host::on(&board));
    board.run("rm -f /dev/shm/stackwire-marks-*");
    let before = board.run(FTRACE_SETTINGS);
    let script = "for to in /sys/kernel/tracing/trace_marker /dev/shm/stackwire-marks; do \
                  echo \"B|$$|${to##*/}\" >$to; sleep 0.2; echo \"E|$$\" >$to; echo hello >$to; done";
    let count =
        |name| item(&host.json(&["spans", "--json"])["spans"], "name", name)["count"].clone();
    // The second is as on Linux 3.14, where samples have a clock of their own.
    for missing in ["", "clockid"] {
        let host = Host::on(&board).env("STACKWIRE_PRETEND_MISSING", missing);
        host.run(&["record", "root@board", "--marks", "--", "sh", "-c", script]).success();
        let spans = host.json(&["spans", "--json"]);
        for name in ["trace_marker", "stackwire-marks"] {
            assert!(figure(&item(&spans["spans"], "name", name)["max_ns"]) > 0.1e9, "{spans}");
        }
        assert_eq!(items(&spans["instants"]).len(), 2);
        assert_eq!(board.run(FTRACE_SETTINGS), before);
    }
    let ends_late = "to=/dev/shm/stackwire-marks; sh -c \"echo 'B|'\\$\\$'|gone' >$to; sleep 0.2\" & \
                     wait; echo \"E|$!\" >$to";
    host.run(&["record", "root@board", "--marks", "--", "sh", "-c", ends_late]).success();
    assert_eq!(count("gone"), 1);
    for who in ["user@board", "root@board --user trusted"] {
        host.typed(&format!("record {who} --marks -- {periodic} calm 50")).success();
        assert_eq!(count("frame"), 50);
    }
    let event = "/sys/kernel/tracing/events/sched/sched_process_exit/enable";
    let _tracing = board.change(&format!("echo 1 >{event}"), &format!("echo 0 >{event}"));
    host.typed(&format!("record root@board --marks -- {periodic} calm 50"))
        .success()
        .says("something else uses ftrace");
    assert_eq!((count("frame"), board.run(&format!("cat {event}")).trim()), (50.into(), "1"));
    host.typed("record root@board -e ftrace:print -- true").exits(1).says("--marks");
}

#[test]
fn marks_that_come_too_fast_are_counted() {
    let board = guest(Spec::a15().icount());
    let (periodic, host) = (board.install(&Workload::new("periodic.c")), Host::on(&board));
    host.typed(&format!("record root@board --marks -- {periodic} cost 50000 9"))
        .success()
        .says("marks came faster");
    let spans = host.json(&["spans", "--json"]);
    let accounted =
        2.0 * figure(&spans["spans"][0]["count"]) + figure(&spans["faults"]["lost_marks"]);
    assert!((99_998.0..=100_000.0).contains(&accounted), "{accounted}: {}", spans["faults"]);
}

#[test]
fn the_chain_from_a_timer_agrees_with_cyclictest_and_names_who_kept_interrupts_off() {
    let board = guest(Spec::a15().icount());
    let module =
        board.push(&Build::Patched.module(&workloads().join("masking-driver.c")).unwrap()).unwrap();
    let _loaded = board.change(&format!("insmod {module}"), "rmmod masking_driver");
    let host = Host::on(&board);
    // The loop keeps the guest from idling, which would let the host's delays in.
    let worst = |meanwhile: &str| {
        let script = format!(
            "sh -c 'while :; do :; done' & renice 19 $! >/dev/null; \
             {{ sleep 0.2; {meanwhile}; }} >/dev/null & cyclictest -q -N -m -p 80 -i 500 -l 1000"
        );
        let own = host
            .run(&["record", "root@board", "--irq", "--", "sh", "-c", &script])
            .success()
            .stdout;
        let own: f64 = own.rsplit("Max:").next().unwrap().trim().parse().unwrap();
        let sched = host.json(&["sched", "--json"]);
        let thread =
            items(&sched["threads"]).iter().max_by_key(|it| it["wakeups"].as_u64()).unwrap();
        let ours = figure(&thread["latency"]["max_ns"]);
        assert!((ours - own).abs() <= (own / 10.0).max(20e3), "{ours} against cyclictest's {own}");
        (own, sched["worst"][0].clone())
    };
    assert!(worst("true").0 < 1e6);
    let (own, wait) = worst("cat /sys/module/masking_driver/parameters/status");
    assert!(own > 1.4e6 && wait["late_timer"]["cause"] == "interrupts-off", "{own} {wait}");
    assert!(has_function(&wait["late_timer"], "poll_with_interrupts_off"), "{wait}");
    let kinds =
        Vec::from_iter(items(&wait["chain"]).iter().map(|link| link["kind"].as_str().unwrap()));
    assert_eq!(kinds, ["timer", "handler", "runnable"]);
    host.typed("sched").success().prints("because interrupts were off").prints("arch_timer");
}

#[test]
fn a_devices_interrupt_is_followed_through_its_thread() {
    let board = guest(Spec::rt().icount());
    let host = Host::on(&board);
    // The job must be asleep when its packet comes, and QEMU answers a ping too soon for that.
    let mut running = host.spawn(&["record", "root@board", "--irq", "-p", "dropbear"]);
    running.wait_for("Ctrl-C ends it");
    let login = format!("{} root@board true", board.ssh_command());
    assert!(host.program("sh").args(["-c", &login]).status().unwrap().success());
    running.press_ctrl_c();
    running.wait().success();
    let sched = host.json(&["sched", "--json", "--all", "-n", "0"]);
    let is_threaded = |wait: &&Value| {
        wait["chain"].as_array().is_some_and(|chain| chain.iter().any(|it| it["kind"] == "thread"))
    };
    let wait = items(&sched["worst"])
        .iter()
        .find(is_threaded)
        .expect("the network's interrupt has a thread");
    assert!(wait["chain"][0]["name"].as_str().unwrap().contains("virtio"), "{wait}");
    assert_eq!(
        items(&wait["chain"]).iter().map(|it| figure(&it["duration_ns"])).sum::<f64>(),
        figure(&wait["duration_ns"])
    );
}

#[test]
fn the_header_compiles_cleanly_as_old_c_and_as_cpp() {
    let header = xtask::workspace().join("include/stackwire-marks.h");
    for language in [["-xc", "-std=c99"], ["-xc++", "-std=c++98"], ["-xc++", "-std=c++20"]] {
        let mut cc = std::process::Command::new("arm-linux-gnueabihf-gcc");
        cc.args(language).args([
            "-Wall",
            "-Wextra",
            "-Wconversion",
            "-Werror",
            "-c",
            "-o/dev/null",
            "/dev/null",
            "-include",
        ]);
        cc.arg(&header).run().unwrap();
    }
}
