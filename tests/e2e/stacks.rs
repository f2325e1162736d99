//! `stacks`, on programs that say where they are stuck.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::harness::*;

const DEADLOCKS: [(&str, usize); 5] =
    [("two", 2), ("three", 3), ("rwlock", 2), ("pi", 2), ("files", 2)];

fn hangs_c() -> Workload {
    Workload::new("hangs.c")
}

/// It runs until the result is dropped. The text is what it has printed, once that has so many lines.
fn start<'a>(board: &'a Lease, command: &str, lines: usize) -> (impl Drop + use<'a>, String) {
    let running = board.change(
        &format!(
            "setsid {command} >/tmp/said 2>&1 </dev/null & echo $! >/tmp/pid
             for i in $(seq 99); do [ $(cat /tmp/said | wc -l) -ge {lines} ] || sleep 0.1; done; sleep 0.2"
        ),
        "kill -9 -$(cat /tmp/pid) 2>/dev/null; rm -f /tmp/pid /tmp/said /tmp/hangs-?",
    );
    (running, board.run("cat /tmp/said"))
}

fn threads(report: &Value) -> impl Iterator<Item = &Value> {
    items(&report["processes"]).iter().flat_map(|process| items(&process["threads"]))
}

fn assert_deadlocks_are_named(board: &Lease, workload: Workload, kinds: &[(&str, usize)]) {
    let (hangs, host) = (board.install(&workload), Host::on(board));
    for &(kind, count) in kinds {
        let (_running, said) = start(board, &format!("{hangs} {kind}"), count);
        // Of two processes, it is given only one.
        let pid = board.run("cat /tmp/pid");
        let text = host.typed(&format!("stacks root@board -o hung.rec -p {}", pid.trim())).exits(3);
        let report = host.typed("stacks hung.rec --json").exits(3).json();
        let first = text.stdout.split("\n\n").next().unwrap();
        let own = Vec::from_iter(said.lines().map(numbers));
        let [cycle] = items(&report["deadlocks"]) else { panic!("{kind}: {text}") };
        assert_eq!(
            BTreeSet::from_iter(items(cycle).iter().map(|tid| figure(tid) as u32)),
            BTreeSet::from_iter(own.iter().map(|it| it[0] as u32)),
            "{kind}: {text}"
        );
        assert!(own.iter().all(|it| first.contains(&format!("(hangs.c:{})", it[1]))), "{text}");
        assert!(threads(&report).all(|it| it["end"] == "complete"), "{kind}: {text}");
        let found = host.typed("explain hung.rec --fail-on deadlock").exits(3);
        assert!(
            own.iter().all(|it| found.stdout.contains(&format!("(hangs.c:{})", it[1]))),
            "{found}"
        );
    }
}

#[test]
fn planted_deadlocks_come_first_with_their_lines() {
    let board = guest(Spec::a15().icount());
    assert_deadlocks_are_named(&board, hangs_c(), &DEADLOCKS[1..]);
    assert_deadlocks_are_named(&board, hangs_c().named("hangs-musl").musl(), &DEADLOCKS[..1]);
}

#[test]
fn an_inherited_flock_a_handlers_pipe_and_a_mutex_whose_owner_is_gone_are_no_cycles() {
    let board = guest(Spec::a15().icount());
    let (hangs, host) = (board.install(&hangs_c()), Host::on(&board));
    let _running = start(&board, &format!("{hangs} others"), 3);
    let text = host.typed("stacks root@board -p hangs -o hung.rec").success();
    let report = host.json(&["stacks", "hung.rec", "--json"]);
    let of_kind = |kind| threads(&report).find(|it| it["waits_for"]["kind"] == kind).unwrap();
    assert_eq!(of_kind("file-lock")["waits_for"]["owner_tid"], of_kind("pipe")["tid"], "{text}");
    text.prints("A mutex was left locked").prints("the mutex log_lock, held by thread");
}

#[test]
#[ignore = "soak: it takes long"]
fn every_planted_deadlock_is_named_with_either_library_on_arm() {
    assert_all_deadlocks_are_named(debians_arm());
}

#[test]
#[ignore = "soak: it takes long"]
fn every_planted_deadlock_is_named_with_either_library_on_aarch64() {
    assert_all_deadlocks_are_named(Spec::aarch64().one_core());
}

fn assert_all_deadlocks_are_named(spec: Spec) {
    for workload in [hangs_c(), hangs_c().named("hangs-musl").musl()] {
        assert_deadlocks_are_named(&guest(spec.clone()), workload, &DEADLOCKS);
    }
}

fn assert_waits_are_told(host: &Host, target: &str, said: &str) {
    let text = host.typed(&format!("stacks {target} -p hangs -o hung.rec")).success();
    let report = host.json(&["stacks", "hung.rec", "--json"]);
    let named = |comm| threads(&report).find(|it| it["comm"] == comm).unwrap();
    for (comm, kind, name, is_of_child) in [
        ("pool", "condition", "has_work", false),
        ("semaphore", "semaphore", "slots", false),
        ("pipe", "pipe", "pipe:", true),
        ("socket", "socket", "tcp 127.0.0.1:", true),
        ("unix", "socket", "unix (no path)", false),
        ("child", "child", "", true),
        ("device", "device", "/dev/ptmx", false),
    ] {
        let wait = &named(comm)["waits_for"];
        assert_eq!(wait["kind"], kind, "{text}");
        assert!(wait["name"].as_str().unwrap_or_default().starts_with(name), "{text}");
        assert!(!is_of_child || figure(&wait["owner_tid"]) == numbers(said)[0], "{text}");
    }
    assert_eq!(threads(&report).filter(|it| it["end"] == "complete").count(), 51, "{text}");
    assert_eq!(
        Vec::from_iter(threads(&report).filter(|it| it["spins"] == true)),
        [named("spinner")]
    );
    let (deep, shallow) = (&named("deep")["stack_use"], &named("spinner")["stack_use"]);
    assert_near(figure(&deep["now"]), 103e3, 0.05);
    assert_near(figure(&deep["most"]), 308e3, 0.05);
    assert!(
        figure(&deep["size"]) == f64::from(8 << 20) && figure(&shallow["most"]) <= 8192.0,
        "{text}"
    );
    assert!(!text.stderr.contains("warning"), "{text}");
    text.prints("Each of 41 threads waits for the condition variable has_work");
}

#[test]
fn each_wait_is_told_to_root_and_to_its_own_user_without_perf_events() {
    let board = guest(Spec::a15().icount());
    let (hangs, host) = (board.install(&hangs_c()), Host::on(&board));
    let (_running, said) =
        start(&board, &format!("start-stop-daemon -S -c user -x {hangs} -- waits"), 1);
    assert_waits_are_told(&host, "root@board", &said);
    host.typed("stacks hung.rec").success().prints("kernel: ");
    let mode = std::fs::metadata(host.path("hung.rec")).unwrap().permissions();
    assert_eq!(std::os::unix::fs::PermissionsExt::mode(&mode) & 0o777, 0o600);
    host.typed("stacks root@board -a").success().prints("init (pid 1)").prints("has_work");
    let _old = board.lacking(&["stack_dumps"]);
    assert_waits_are_told(&host, "user@board", &said);
    host.typed("stacks user@board -p 1").exits(1).says("--sudo");
    host.typed("stacks root@board -p 2").exits(1).says("one of the kernel's");
    host.typed("stacks root@board -p 32000").exits(1).says("there is no process 32000");
}

#[test]
#[ignore = "soak: it measures"]
fn a_running_thread_is_not_stopped_for_over_a_millisecond() {
    let board = guest(Spec::a15().icount());
    let (program, host) = (board.install(&Workload::new("stopped_for.c")), Host::on(&board));
    for lacks in [&[][..], &["stack_dumps"]] {
        let (_old, _running) = (board.lacking(lacks), start(&board, &program, 1));
        for _ in 0..3 {
            host.typed("stacks root@board -p stopped_for").success().prints(" main ");
        }
        let longest = numbers(&board.run("kill $(cat /tmp/pid); sleep 0.2; cat /tmp/said"))[1];
        println!("without {lacks:?}: {longest} ns");
        assert!(longest < 1e6);
    }
}
