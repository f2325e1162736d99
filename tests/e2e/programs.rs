//! Programs that the replay tests cannot keep: large ones, and those whose names only the board has.

use std::collections::BTreeSet;

use xtask::bench::programs::{CONTEXTS, LUAJIT, NODE, OWN, PYTHON, Program};

use crate::harness::*;
use crate::unwinding::record;

#[track_caller]
fn assert_meets_target(board: &Lease, program: &Program) -> (Host, Vec<Sample>) {
    let (host, script) = (Host::on(board), program.install(board).unwrap());
    host.run(&["record", "root@board", "--", "sh", "-c", &script]).success();
    program.remove(board).unwrap();
    let samples = host.run(&["script", "--json"]).success().stdout;
    let (_, percent) = program.score(&samples).unwrap();
    let summary = host.run(&["info"]).stdout;
    assert!(percent >= program.target_percent, "{}: {percent}%\n{summary}", program.name);
    (host, user_samples(json_lines(&samples)))
}

fn run(board: &Lease, workload: Workload, arguments: &str) -> Vec<Sample> {
    record(&Host::on(board), &format!("exec {} {arguments}", board.install(&workload)))
}

#[test]
fn stripped_go_has_inlined_frames_and_lines_and_crosses_into_c_and_back() {
    // Go sends its signals by the clock, so on a slow host their handlers would take more of its time.
    for spec in [Spec::a15(), Spec::aarch64()].map(Spec::icount) {
        let mut samples = run(&guest(spec), Workload::new("bridge.go").flags("-ldflags=-w"), "");
        assert_whole(&samples, 0.98);
        samples.retain(|sample| sample.end != "alternate-signal-stack");
        assert_chain(&samples, &["spin_in_c", "in_c"], 1.0);
        assert_whole(within(&samples, "main.mix"), 0.98);
        for sample in within(&samples, "main.mix").into_iter().filter(|it| it.is_complete()) {
            assert!(sample.has_chain(&["main.mix", "main.digest", "main.fromC"]));
            assert!(sample.has_chain(&["main.crossOver", "main.main"]), "{sample:#?}");
            let mix = sample.frames.iter().find(|it| it.function.as_deref() == Some("main.mix"));
            let mix = mix.unwrap();
            assert!(mix.inlined && mix.file.as_ref().unwrap().ends_with("/bridge.go"));
            assert!((14..=19).contains(&mix.line.unwrap()));
        }
    }
}

#[test]
fn generated_code_has_the_name_of_its_time() {
    for (spec, how) in [(Spec::a15(), "map"), (Spec::aarch64(), "dump")] {
        let board = guest(spec.icount());
        let _tidy = board.change("true", "rm -f /tmp/perf-*.map /tmp/jit-*.dump");
        let samples = run(&board, Workload::new("jit.c"), how);
        for name in ["first", "second"] {
            let found = within(&samples, &format!("for_{name}"));
            let has = |code| found.iter().filter(|it| it.has_chain(&[code, "run", "main"])).count();
            assert_eq!(has(name) + has("[generated code]"), found.len(), "{how}");
            assert!(has(name) > found.len() / 4, "{how}: {} of {}", has(name), found.len());
        }
    }
}

#[test]
#[ignore = "soak: it takes long"]
fn built_in_code_is_named_though_it_ran_before_its_name_was_written() {
    let board = guest(Spec::a15().icount());
    let _tidy = board.change("true", "rm -f /tmp/perf-*.map");
    let program = board.install(&Workload::new("jit.c").flags("-s").named("stripped-jit"));
    let host = Host::on(&board);
    // The first recording is resolved again once its binaries have come. The second is not.
    for cache in ["empty", "full"] {
        let samples = record(&host, &format!("exec {program} built-in"));
        assert!(within(&samples, "Builtin:Work").len() > samples.len() / 2, "{cache}");
    }
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn javascript_is_named_and_whole() {
    let (_, samples) = assert_meets_target(&guest(Spec::a15()), &NODE);
    // Its callers have their own names only once they too are compiled.
    let in_step = within(&samples, "step");
    let (called, others): (Vec<&Sample>, _) =
        in_step.iter().partition(|it| it.functions().contains(&"Builtin:JSEntry"));
    let others = BTreeSet::from_iter(others.iter().map(|it| (&it.end, it.functions())));
    assert!(
        called.len() > in_step.len() * 9 / 10,
        "{} of {}: {others:?}",
        called.len(),
        in_step.len()
    );
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn pythons_functions_stand_in_place_of_its_loop() {
    let (_, samples) = assert_meets_target(&guest(Spec::aarch64()), &PYTHON);
    assert_whole(within(&samples, "step"), 0.95);
    for sample in within(&samples, "step").into_iter().filter(|it| it.is_complete()) {
        let functions = sample.functions();
        assert!(functions.contains(&"run"), "{functions:?}");
        assert!(!functions.contains(&"_PyEval_EvalFrameDefault"), "{functions:?}");
    }
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn luajits_traces_are_whole_and_the_advice_is_its_own() {
    let (host, samples) = assert_meets_target(&guest(Spec::a15()), &LUAJIT);
    assert!(
        within(&samples, "[generated code]")
            .iter()
            .all(|it| !it.is_complete() || it.functions().contains(&"lua_pcall"))
    );
    assert!(host.info().warning("unnamed-code").unwrap().contains("LUAJIT_USE_PERFTOOLS"));
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn stress_ngs_fibers_are_whole() {
    assert_meets_target(&guest(Spec::aarch64()), &CONTEXTS);
}

#[test]
fn the_agent_reads_untouched_pages_and_takes_snapshots_of_deep_stacks() {
    let board = guest(Spec::a15().icount());
    let [buffer, large_frame, ..] = &OWN;
    assert_meets_target(&board, buffer);
    let (_, joined) = assert_meets_target(&board, large_frame);
    assert!(joined.iter().any(|it| it.stack_source.as_deref() == Some("snapshot")));
}

#[test]
#[ignore = "soak: it takes long"]
fn go_without_any_symbols_has_its_true_chains() {
    let [.., go, _] = &OWN;
    for spec in [Spec::a15(), Spec::aarch64()] {
        assert_meets_target(&guest(spec.icount()), go);
    }
}
