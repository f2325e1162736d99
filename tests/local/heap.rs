//! The heap's ledger, in programs that fork, fail, load plug-ins and bring other allocators.

use std::io::Write;
use std::process::Stdio;

use serde_json::Value;

use crate::harness::*;

const MIB: f64 = (1 << 20) as f64;

fn compile(host: &Host, source: &str, output: &str, flags: &[&str]) {
    let mut compile = host.program(if source.ends_with(".cpp") { "c++" } else { "cc" });
    compile
        .args(["-O2", "-g", "-o", output])
        .arg(workloads().join(source))
        .args(flags)
        .run()
        .unwrap();
}

fn with_habits() -> Host {
    let host = Host::new();
    compile(&host, "heap_habits.c", "habits", &["-Wl,-rpath,$ORIGIN/plugins"]);
    host
}

fn with_plugin() -> Host {
    let host = with_habits();
    std::fs::create_dir(host.path("plugins")).unwrap();
    compile(&host, "heap_plugin.cpp", "plugins/libplugin.so", &["-shared", "-fPIC"]);
    host
}

fn recorded(host: &Host, rest: &str) -> Value {
    host.typed(&format!("record local --heap {rest}")).success();
    held(host)
}

#[test]
fn of_a_program_that_a_script_runs_again_and_again_only_the_last_run_counts() {
    let host = with_habits();
    let script = "for i in 1 2 3 4 5 6; do ./habits handler; done; ./habits worker; true";
    host.run(&["record", "local", "--heap", "--", "sh", "-c", script]).success();
    let heap = held(&host);
    assert_named_amounts(&heap, 1);
    assert_near(figure(&heap["weight"]), 2.0 * MIB, 0.1);
}

#[test]
fn each_child_draws_its_own_samples() {
    let host = with_habits();
    host.typed("record local --heap --heap-interval 8K -- ./habits errands").success();
    // There are about 220 samples, so this is five deviations.
    let report = host.json(&["report", "--json"]);
    assert_near(own_cost(&report, "heap-allocated", "small_errand")[1], 2_048_000.0, 0.33);
}

#[test]
fn touched_memory_is_told_from_what_is_only_mapped() {
    let host = with_habits();
    let mut recording = host.spawn(&["record", "local", "--heap", "--", "./habits", "tables"]);
    recording.wait_for("Ctrl-C ends it");
    eventually("both are measured", || {
        let said = host.typed("report --leaks --json");
        let leaks =
            &serde_json::from_str(&said.stdout).unwrap_or(Value::Null)["events"][0]["leaks"];
        // A huge page can make the mapping's 2 MiB twice that.
        let is = |rank: usize, name, least: f64| {
            let touched = leaks[rank]["touched"].as_f64().unwrap_or(0.0) / MIB;
            leaks[rank]["function"] == name && (least..=least + 2.0).contains(&touched)
        };
        is(0, "full_table", 8.0) && is(1, "sparse_table", 2.0)
    });
    recording.press_ctrl_c();
    recording.wait();
    assert_eq!(held(&host)["leaks"][1]["bytes"], 64 << 20);
}

#[test]
fn pages_are_touched_by_any_relative_that_writes_to_them_and_not_by_reading() {
    let host = Host::new();
    compile(&host, "heap_pages.c", "pages", &[]);
    let mut recording = host.spawn(&["record", "local", "--heap", "--", "./pages"]);
    recording.wait_for("Ctrl-C ends it");
    let has = |flags: &str, functions: &[&str]| {
        let said = host.typed(&format!("report --leaks --json{flags}"));
        let heap = serde_json::from_str(&said.stdout).unwrap_or(Value::Null)["events"][0].take();
        let is_right = |function: &&str| {
            let mib: f64 = function.rsplit('_').next().unwrap().parse().unwrap();
            let mut leaks = heap["leaks"].as_array().into_iter().flatten();
            let touched = leaks.find(|it| it["function"] == *function).map(|it| &it["touched"]);
            touched.and_then(Value::as_f64) == Some(mib * MIB)
        };
        functions.iter().all(is_right)
    };
    // Only root can tell the page of zeros from one that a child shares.
    let all = ["before_the_fork_2", "in_a_child_3", "shared_4", "only_read_0"];
    let is_root = std::os::unix::fs::MetadataExt::uid(&host.path("pages").metadata().unwrap()) == 0;
    eventually("all are measured", || has("", &all[..3 + usize::from(is_root)]));
    let child = std::fs::read_to_string(host.path("child")).unwrap();
    recording.press_ctrl_c();
    recording.wait();
    assert!(has(&format!(" -p {child}"), &all[1..3]));
    let stacks = host.typed("report --leaks -n 0").success().stdout;
    assert!(all.iter().all(|function| stacks.contains(&format!("in {function}"))), "{stacks}");
}

#[test]
fn a_threads_stack_is_held_until_it_has_ended_and_is_joined_or_detached() {
    let host = Host::new();
    compile(&host, "heap_threads.c", "threads", &["-pthread"]);
    let heap = recorded(&host, "-- ./threads");
    assert_named_amounts(&heap, 2);
    assert_eq!(item(&heap["leaks"], "function", "unjoined_keep_5")["thread_stacks"], true);
}

#[test]
fn a_program_that_allocates_nothing_gets_no_warning() {
    let host = with_habits();
    let recorded = host.typed("record local --heap -- ./habits nothing").success();
    host.typed("report -e heap-allocated").success().says("No allocation was sampled");
    let reported = host.typed("report --leaks").success().prints("No allocation was sampled");
    assert!(
        !recorded.stderr.contains("no allocation") && reported.stderr.is_empty(),
        "{recorded}{reported}"
    );
}

#[test]
fn failed_calls_change_nothing_and_only_accessible_anonymous_memory_counts() {
    let host = with_habits();
    assert_named_amounts(&recorded(&host, "-- ./habits failures"), 3);
}

#[test]
fn a_daemon_takes_over_its_parents_blocks() {
    let host = with_habits();
    assert_named_amounts(&recorded(&host, "-- ./habits daemon"), 1);
    assert!(!host.typed("report --leaks").success().stdout.contains("Left out"));
}

#[test]
fn the_operators_of_every_allocator_are_seen_and_can_throw() {
    let host = Host::new();
    for library in ["-lstdc++", "-l:libtcmalloc_minimal.so.4", "-l:libjemalloc.so.2"] {
        compile(&host, "operators.cpp", "operators", &[library]);
        host.typed("record local --heap -- ./operators").success().prints("caught");
        let heap = held(&host);
        assert_named_amounts(&heap, 3);
        assert_near(figure(&heap["weight"]), 13.0 * MIB, 0.03);
    }
}

#[test]
fn a_plugin_that_binds_deeply_is_seen_or_else_named() {
    let host = with_plugin();
    assert_named_amounts(&recorded(&host, "-- ./habits deep"), 1);

    compile(
        &host,
        "heap_habits.c",
        "habits",
        &["-Wl,-rpath,$ORIGIN/plugins", "-Wl,--no-as-needed", "-l:libjemalloc.so.2"],
    );
    assert_eq!(recorded(&host, "-- ./habits deep-alone")["processes"][0]["unseen"], "bypassed");
}

#[test]
fn a_plugin_keeps_its_own_operator_new() {
    let host = with_plugin();
    assert_named_amounts(&recorded(&host, "-- ./habits plugin"), 1);
}

#[test]
fn every_child_is_seen_or_named() {
    let host = with_habits();
    host.typed("record local --heap -- ./habits children").success().says("Not seen");
    let heap = held(&host);
    let [clean, isolated, starved] = items(&heap["processes"]) else { panic!("{heap}") };
    assert!(clean["unseen"] == "no-library" && clean["held"].is_null(), "{clean}");
    assert_eq!([&isolated["held"], &starved["held"]], [2 << 20; 2]);
    host.typed("report --leaks").success().prints(&format!("habits ({})", clean["pid"]));
}

#[test]
fn the_workers_that_a_service_starts_are_attached_to() {
    let host = with_habits();
    host.typed("board-files x86_64 image").success();
    let mut service = host.program("./habits");
    service.arg("service").env("LD_PRELOAD", host.path("image/usr/lib/libstackwire-heap.so"));
    let mut service = service.stdin(Stdio::piped()).spawn().unwrap();
    let (pid, mut input) = (service.id().to_string(), service.stdin.take().unwrap());
    eventually("it waits", || {
        std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") S")
    });
    let mut recording = host.spawn(&["record", "local", "--heap", "-p", &pid]);
    recording.wait_for("Ctrl-C ends it");
    eventually("a worker's block arrives", || {
        input.write_all(b"\n").unwrap();
        host.typed("report --leaks").stdout.contains("worker_keeps_2")
    });
    drop(input);
    assert!(service.wait().unwrap().success());
    recording.wait().success();
    assert_eq!(held(&host)["processes"][0]["unseen"], "late");
}

/// In recordings of 50 programs each.
fn random_programs(flags: &str, count: usize) -> Vec<Balance> {
    let host = Host::new();
    compile(&host, "ledger.c", "ledger", &[]);
    let each = (0..count).step_by(50).flat_map(|first| {
        let said = host.typed(&format!("record local --heap {flags}-- ./ledger {first} 50"));
        balances(&host, &said.success().stdout)
    });
    each.collect()
}

fn assert_exact_and_unbiased(count: usize) {
    let exact = random_programs("--heap-interval 1 ", count);
    let wrong = Vec::from_iter(exact.iter().filter(|it| it.found != it.truth));
    assert!(wrong.is_empty() && exact.len() > 2 * count, "{wrong:?}");

    let sampled = random_programs("", count);
    println!("{count} programs, {} processes", sampled.len());
    for (index, what) in ["allocated", "held"].into_iter().enumerate() {
        // The processes of one program share blocks, so only programs are independent.
        let programs = sampled.chunk_by(|a, b| a.seed == b.seed);
        let error =
            |program: &[Balance]| program.iter().map(|it| it.found[index] - it.truth[index]).sum();
        let errors: Vec<f64> = programs.map(error).collect();
        let (bias, deviation) =
            (errors.iter().sum::<f64>(), errors.iter().map(|it| it * it).sum::<f64>().sqrt());
        let all: f64 = sampled.iter().map(|it| it.truth[index]).sum();
        println!("{what}: {all} bytes, off by {bias}, with a deviation of {deviation:.0}");
        assert!(deviation > 0.0 && bias.abs() < 5.0 * deviation, "{what}: {bias} ± {deviation}");
    }
}

#[test]
fn random_programs_agree_with_their_own_ledgers() {
    assert_exact_and_unbiased(50);
}

#[test]
#[ignore = "soak: it takes long"]
fn a_thousand_random_programs_agree_with_their_own_ledgers() {
    assert_exact_and_unbiased(1000);
}

#[test]
fn the_librarys_ring_is_not_part_of_the_programs_memory() {
    let host = with_habits();
    let most = |flags: &str| {
        host.typed(&format!("record local --tracks memory {flags}-- ./habits churn")).success();
        let resident = points(&host.json(&["tracks", "--json"])["tracks"], "habits.memory");
        resident.iter().map(|point| point.1).reduce(f64::max).unwrap()
    };
    let (alone, with_library) = (most(""), most("--heap --heap-interval 1 "));
    assert!((with_library - alone).abs() < MIB, "{alone} and {with_library}");
}
