//! Leaks and allocations, from the samples of the heap.

use crate::harness::*;
use crate::streams::*;

const NO_TABLES: &str = "-fno-unwind-tables -fno-asynchronous-unwind-tables";

#[test]
fn two_leaks_come_first_in_a_stripped_program_without_tables() {
    let host = replayed("leaks", Spec::a15().icount(), |studio| {
        let leaky = studio
            .install(Workload::new("leaky.c").flags(&format!("{NO_TABLES} -g0 -s -rdynamic")));
        studio.record(&format!("--heap -o less.rec -- {leaky} 200"));
        studio.record(&format!("--heap -- {leaky} 1500"));
        assert_eq!(studio.board.run("ls /tmp | grep heap || true"), "");
    });
    snapshot_readers("leaks", &host, &["report --leaks"]);
    let truth = numbers(&host.read("printed"));
    let report = host.json(&["report", "--leaks", "--json"]);
    let leaks = &report["events"][0]["leaks"];
    assert!(items(leaks).len() >= 2 && truth.len() >= 2);
    for ((leak, name), bytes) in
        items(leaks).iter().zip(["leak_messages", "leak_buffers"]).zip(truth)
    {
        assert_eq!(
            [&leak["function"], &leak["trend"], &leak["end"]],
            [name, "growing", "complete"]
        );
        assert_near(figure(&leak["bytes"]), bytes, 0.1);
    }
    assert_eq!(item(leaks, "function", "load_tables")["trend"], "start-up");
    assert!(items(leaks).iter().all(|leak| leak["function"] != "churn"), "{leaks}");
    assert!(host.info().whole_stacks() > 0.99);
    host.typed("report --leaks").success().prints("estimates").prints("growing");

    let all = host.json(&["report", "--json"]);
    assert_near(own_cost(&all, "heap-allocated", "churn")[1], 1500.0 * 55_000.0, 0.1);
    assert!(figure(&item(&all["events"], "event", "cpu-clock")["samples"]) > 0.0);
    let held = |flags: &[&str]| {
        figure(
            &host.json(&[&["report", "--json", "-e", "heap-live"], flags].concat())["events"][0]["weight"],
        )
    };
    let (middle, end) = (format!("{}s", host.info().duration_s / 2.0), held(&[]));
    assert_near(held(&["--peak"]), end, 0.01);
    assert_near(held(&["--at", &middle]), end / 2.0, 0.3);
    let tracks = host.json(&["tracks", "--json"])["tracks"].clone();
    assert_near(figure(&item(&tracks, "name", "leaky.heap")["max"]), end, 0.01);
    item(&tracks, "name", "leaky.memory");
    host.typed("export -f pprof -o heap.pb").success();
    let top =
        xtask::viewers::pprof(&["-top", "-sample_index=heap-live"], &host.path("heap.pb")).unwrap();
    assert!(top.contains("MB") && top.contains("leak_messages"), "{top}");

    host.typed("diff less.rec stackwire.rec -e heap-live --peak --fail-above 5").exits(3);
}
