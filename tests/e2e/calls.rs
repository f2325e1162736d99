//! `--time-calls`, judged by what programs count and time for themselves.

use std::process::Command;

use serde_json::Value;

use crate::harness::*;

/// Of the time that a program gives for its own calls.
const LEAST_SHARE: f64 = 0.4;
const THROWING: &str = "--time-calls parse --time-calls forgive --time-calls bail";
const LEAVING: &str = "--time-calls cases --time-calls tail --time-calls library_tail";

/// Thumb code gets patches.
fn all_kinds() -> impl Iterator<Item = (Spec, &'static str)> {
    both_kinds().into_iter().chain([(Spec::a15().icount(), "-mthumb")])
}

/// Each with the flags that make code which its kernel can probe.
fn both_kinds() -> [(Spec, &'static str); 2] {
    [(Spec::aarch64().icount(), ""), (Spec::a15().icount(), "-marm")]
}

fn result(output: &str) -> &str {
    output.lines().find(|line| line.starts_with("result")).expect(output)
}

/// The program must give the result that it gives alone, and its own counts. Its own times take in
/// more of the probes' cost, and all of a call that threw. Gives the spans of each name.
#[track_caller]
fn assert_timed_rightly(host: &Host, options: &str, alone: &str) -> Value {
    let output = host.typed(&format!("record {options}")).success().stdout;
    assert_eq!(result(&output), result(alone));
    let spans = host.json(&["spans", "--json"]);
    for line in output.lines().filter_map(|line| line.strip_prefix("timed ")) {
        let [name, calls, total] = line.split(' ').collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        let found = item(&spans["spans"], "name", name);
        assert_eq!(found["count"].to_string(), calls, "{name}");
        let share = figure(&found["total_ns"]) / total.parse::<f64>().unwrap();
        assert!((LEAST_SHARE..=1.0).contains(&share), "{name} has {share} of its own time");
    }
    assert_eq!(spans["faults"]["unended"], 0);
    spans["spans"].clone()
}

#[track_caller]
fn assert_on_board(
    board: &Lease,
    workload: Workload,
    options: &str,
    argument: &str,
) -> (Host, Value) {
    let (command, host) = (format!("{} {argument}", board.install(&workload)), Host::on(board));
    let options = format!("root@board {options} -- {}", command.trim());
    let spans = assert_timed_rightly(&host, &options, &board.run(&command));
    (host, spans)
}

fn each<const N: usize>(spans: &Value, key: &str, names: [&str; N]) -> [f64; N] {
    names.map(|name| figure(&item(spans, "name", name)[key]))
}

#[test]
fn timed_calls_are_counted_exactly_and_stacks_stay_whole_under_them() {
    for (spec, flags) in all_kinds() {
        let board = guest(spec);
        let (nested, host) =
            (board.install(&Workload::new("nested.c").flags(flags)), Host::on(&board));
        host.typed(&format!(
            "record root@board --time-calls outer --time-calls descend --time-calls {nested}:outer -- {nested}"
        ))
        .success();
        let spans = host.json(&["spans", "--json"]);
        assert_eq!(
            ["outer", "descend"].map(|name| figure(&item(&spans["spans"], "name", name)["count"])),
            [300.0, 900.0]
        );
        let mut samples = host.script();
        samples.retain(|sample| sample.functions().first() == Some(&"burn"));
        let chain = ["burn", "descend", "descend", "descend", "outer", "main"];
        assert!(
            samples.len() > 20 && samples.iter().all(|it| it.is_complete() && it.has_chain(&chain)),
            "{:?}",
            samples.first()
        );
        assert_eq!(board.run("cat /sys/kernel/tracing/uprobe_events"), "");
    }
}

#[test]
fn thumb_code_can_call_a_timed_arm_function_however_that_returns() {
    let board = guest(Spec::a15().icount());
    let workload = Workload::new("timed_exits.c").flags("-mthumb");
    let (host, spans) = assert_on_board(&board, workload.clone(), LEAVING, "16");
    assert_eq!(each(&spans, "left_without_return", ["cases", "tail", "library_tail"]), [0.0; 3]);

    let program = board.install(&workload);
    let start = format!("cd /tmp; {program} >exits.out 2>&1 </dev/null &");
    let _running = board.change(&start, "cd /tmp; killall -q timed_exits; rm -f stop exits.out");
    host.typed(
        "record root@board -p timed_exits --duration 300ms --time-calls leaf --time-calls early",
    )
    .success();
    let spans = host.json(&["spans", "--json"]);
    for name in ["leaf", "early"] {
        let found = item(&spans["spans"], "name", name);
        assert!(figure(&found["count"]) > 1.0 && found["left_without_return"] == 0, "{found}");
    }
    board.run("pidof timed_exits && touch /tmp/stop");
    eventually("it ends by itself", || board.run("cat /tmp/exits.out").contains("result"));
}

#[test]
fn exceptions_and_longjmp_pass_through_timed_calls_which_are_counted() {
    for (spec, flags) in all_kinds() {
        let workload = Workload::new("timed_throws.cpp").flags(flags);
        let (host, spans) = assert_on_board(&guest(spec), workload, THROWING, "");
        assert_eq!(
            each(&spans, "left_without_return", ["parse", "forgive", "bail"]),
            [10.0, 0.0, 10.0]
        );
        host.typed("spans").success().prints("10 calls of parse did not return");
    }
}

#[test]
fn a_timed_call_that_hangs_fires_the_flight_recorder_and_one_that_threw_does_not() {
    for flags in ["-marm", "-mthumb"] {
        let board = guest(Spec::a15().icount());
        let (program, host) =
            (board.install(&Workload::new("timed_throws.cpp").flags(flags)), Host::on(&board));
        let record = |mode| {
            let options = "--time-calls parse --trigger-span parse=200ms";
            host.typed(&format!("record root@board {options} -- {program} {mode}")).success()
        };
        let quiet = record("linger").stderr;
        assert!(!quiet.contains("had lasted"), "{quiet}");
        record("hang").says("the span \"parse\" had lasted 1.");
    }
}

#[test]
#[ignore = "soak: it takes long"]
fn a_timed_call_in_a_coroutine_may_end_on_another_thread() {
    for (spec, flags) in all_kinds() {
        let workload = Workload::new("timed_coroutines.c").flags(flags);
        let (_, spans) = assert_on_board(&guest(spec), workload, "--time-calls step", "");
        assert_eq!(spans[0]["left_without_return"], 0);
    }
}

#[test]
fn a_go_stack_may_move_under_a_timed_call() {
    for (spec, _) in both_kinds() {
        let (workload, names) =
            (Workload::new("timed_goroutines.go"), ["main.handle", "main.divide"]);
        let options = format!("--time-calls {} --time-calls {}", names[0], names[1]);
        let (_, spans) = assert_on_board(&guest(spec), workload, &options, "");
        assert_eq!(each(&spans, "count", names), [40.0; 2]);
        assert_eq!(each(&spans, "left_without_return", names), [0.0, 8.0]);
    }
}

#[test]
#[ignore = "soak: it needs another guest"]
fn a_function_that_authenticates_as_it_returns_is_timed() {
    let flags = "-march=armv8.3-a -mbranch-protection=standard";
    let workload = Workload::new("timed_exits.c").flags(flags);
    let (host, spans) = assert_on_board(&guest(Spec::pauth()), workload, LEAVING, "16");
    assert_eq!(each(&spans, "ended_at_jump", ["cases", "tail", "library_tail"]), [0.0, 0.0, 16.0]);
    host.typed("spans").success().prints("16 calls of library_tail ended with a jump");
}

#[test]
#[ignore = "soak: it needs another emulator"]
fn calls_are_timed_on_x86_64() {
    let host = Host::new();
    let cases = [
        ("gcc -O2 -static", "timed_exits.c", LEAVING, "16"),
        ("g++ -O2 -static", "timed_throws.cpp", &format!("{THROWING} -F 499"), ""),
        ("gcc -O2 -static -pthread", "timed_coroutines.c", "--time-calls step", ""),
        ("go build", "timed_goroutines.go", "--time-calls main.handle", ""),
    ];
    for (compiler, source, ..) in cases {
        let mut build = host.program("sh");
        build.args(["-c", &format!("mkdir -p root; {compiler} -o root/{source} \"$0\"")]);
        build.env("GOCACHE", host.path("go")).arg(workloads().join(source)).run().unwrap();
    }
    let pc = Pc::boot(&host.path("root")).unwrap();
    for (_, source, options, argument) in cases {
        let mut alone = Command::new(host.path("root").join(source));
        let alone = alone.args(argument.split_terminator(' ')).read().unwrap();
        let options = format!("{} --sysroot root {options} -- /{source} {argument}", pc.target());
        assert_timed_rightly(&host, options.trim(), &alone);
    }
}

/// With more threads than cores, some are always preempted inside their traps.
#[test]
fn taking_the_probes_out_kills_no_thread_that_has_just_trapped() {
    let board = guest(Spec::a9());
    let program = board.install(&Workload::new("trapping.c").flags("-marm -pthread"));
    let pid = board.run(&format!("{program} >/dev/null 2>&1 & echo $!"));
    let record = format!("record root@board --no-fetch --time-calls step -p {}", pid.trim());
    for round in 0..4 {
        let host = Host::on(&board);
        if round % 2 == 0 {
            host.typed(&format!("{record} --duration 300ms")).success();
        } else {
            let mut recording = host.spawn(&Vec::from_iter(record.split(' ')));
            recording.wait_for("Ctrl-C ends it");
            board.run(&format!("sleep 0.3; kill -9 {AGENT_PIDS}"));
            recording.wait().exits(1);
            host.typed("record root@board --no-fetch -- true").success();
        }
        let state = format!("grep -h TracerPid /proc/{}/task/*/status | uniq -c", pid.trim());
        assert_eq!(Vec::from_iter(board.run(&state).split_whitespace()), ["65", "TracerPid:", "0"]);
        assert_eq!(board.run("cat /sys/kernel/tracing/uprobe_events"), "");
    }
    board.run(&format!("kill {pid}"));
}

#[test]
fn every_clone_is_timed_once_and_inlined_copies_are_said_to_be_missing() {
    for flags in ["-O3 -marm", "-O3 -mthumb"] {
        let board = guest(Spec::a15().icount());
        let workload = Workload::new("clones.c").flags(flags);
        let symbols = Command::new("nm").arg(workload.build(board.arch).unwrap()).read().unwrap();
        assert!(symbols.contains("scale.constprop"), "{symbols}");
        let (clones, host) = (board.install(&workload), Host::on(&board));
        let timed = "--time-calls scale --time-calls scale --time-calls step";
        let warning = "`step` is inlined in 1 place, and the calls there are not counted";
        host.typed(&format!("record root@board {timed} -- {clones}")).success().says(warning);
        let spans = host.typed("spans --json").success().says(warning).json();
        assert_eq!(each(&spans["spans"], "count", ["scale", "step"]), [50.0, 5.0]);
        assert_eq!(each(&spans["spans"], "inlined_copies", ["scale", "step"]), [0.0, 1.0]);
        assert_eq!(spans["faults"]["unended"], 0);
        assert_eq!(host.typed("report").success().stderr, "");
    }
}
