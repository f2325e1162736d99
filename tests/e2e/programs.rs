//! Programs that are not plain C. Each route has a program in which a guess would name a false caller.

use std::collections::BTreeSet;
use std::process::Command;

use xtask::bench::programs::{CONTEXTS, LUAJIT, NODE, OWN, PYTHON, Program};

use crate::harness::{Arch, Host, Lease, Run, Sample, Spec, Workload, guest, json_lines};
use crate::unwinding::{assert_whole, record, user_samples};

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

#[track_caller]
fn within<'a>(samples: &'a [Sample], function: &str) -> Vec<&'a Sample> {
    let found: Vec<_> = samples.iter().filter(|it| it.functions().contains(&function)).collect();
    assert!(found.len() >= 50, "only {} samples in {function}", found.len());
    found
}

/// The samples in the chain's first function are whole, and go on as it does.
#[track_caller]
fn assert_chain(samples: &[Sample], chain: &[&str], share: f64) {
    let found = within(samples, chain[0]);
    assert_whole(found.iter().copied(), share);
    for sample in found.iter().filter(|sample| sample.is_complete()) {
        assert!(sample.has_chain(chain), "{:?}", sample.functions());
    }
}

#[test]
fn ordinary_programs_have_their_true_chains_on_arm() {
    // A busy host makes a snapshot seem costly, and then too few are taken.
    let board = guest(Spec::a15().icount());
    OWN.iter().for_each(|program| drop(assert_meets_target(&board, program)));
}

#[test]
fn ordinary_programs_have_their_true_chains_on_aarch64() {
    let board = guest(Spec::aarch64().icount());
    let [_, large_frame, _, _, go, outlined] = &OWN;
    let (_, joined) = assert_meets_target(&board, large_frame);
    let whole = within(&joined, "work").into_iter().filter(|sample| sample.is_complete());
    whole.for_each(|sample| assert_eq!(sample.stack_source.as_deref(), Some("snapshot")));
    assert_meets_target(&board, go);
    assert_meets_target(&board, outlined);
}

#[test]
fn callers_that_take_turns_beyond_the_dump_are_never_guessed() {
    let board = guest(Spec::a15());
    let samples = run(&board, Workload::new("deep.c"), "turns 2");
    for (leaf, other) in [("work_for_left", "right"), ("work_for_right", "left")] {
        assert!(within(&samples, leaf).iter().all(|it| !it.functions().contains(&other)));
    }
    let samples = run(&board, Workload::new("deep.c"), "mixed 2");
    assert!(within(&samples, "work_for_left").iter().all(|it| !it.functions().contains(&"small")));
}

#[test]
fn a_caller_beyond_the_dump_that_calls_from_two_places_is_joined() {
    let samples = run(&guest(Spec::a15().icount()), Workload::new("deep.c").flags("-s"), "twice 2");
    assert_whole(&samples, 0.95);
    let joined = samples.iter().filter(|it| it.stack_source.as_deref() == Some("snapshot"));
    let root = ["main", "__libc_start_call_main", "__libc_start_main", "_start"];
    let in_work = joined.filter(|it| it.functions().len() == 7 && it.functions().ends_with(&root));
    assert!(in_work.count() > samples.len() / 2, "{:?}", samples[samples.len() / 2].functions());
}

#[test]
fn a_threads_large_untouched_frame_is_whole_though_its_stack_adjoins_the_heap() {
    let samples = run(&guest(Spec::a15()), Workload::new("deep.c"), "thread 3");
    assert_chain(&samples, &["work_in_sparse", "sparse", "in_thread", "start_thread"], 0.95);
}

#[test]
fn a_throw_through_destructors_and_a_rethrow_never_names_the_other_caller() {
    let samples = run(&guest(Spec::zynq()), Workload::new("throwing.cpp"), "3");
    assert_whole(&samples, 0.95);
    let is_wrong = |sample: &&Sample| {
        let other = if sample.comm.as_deref() == Some("left") { "right()" } else { "left()" };
        sample.functions().contains(&other)
    };
    assert!(
        within(&samples, "left()").len() + within(&samples, "right()").len() > samples.len() / 4
    );
    assert!(samples.iter().filter(is_wrong).count() <= samples.len() / 1000);
}

#[test]
fn stripped_go_has_inlined_frames_and_lines_and_crosses_into_c_and_back() {
    // Go sends its signals by the clock, so on a slow host their handlers would take more of its time.
    for spec in [Spec::a15(), Spec::aarch64()].map(Spec::icount) {
        let mut samples = run(&guest(spec), Workload::new("bridge.go").flags("-ldflags=-w"), "");
        assert_whole(&samples, 0.98);
        samples.retain(|sample| sample.end != "alternate-signal-stack");
        assert_chain(&samples, &["spin_in_c", "in_c"], 1.0);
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
        let board = guest(spec);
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
fn built_in_code_is_named_though_it_ran_before_its_name_was_written() {
    let board = guest(Spec::a15());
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
fn pythons_functions_stand_in_place_of_its_loop() {
    let (_, samples) = assert_meets_target(&guest(Spec::aarch64()), &PYTHON);
    for sample in within(&samples, "step").into_iter().filter(|it| it.is_complete()) {
        let functions = sample.functions();
        assert!(functions.contains(&"run"), "{functions:?}");
        assert!(!functions.contains(&"_PyEval_EvalFrameDefault"), "{functions:?}");
    }
}

#[test]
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
fn thumb_1_switches_and_fibers_are_whole() {
    // On the host's time, QEMU's translation makes the program's start-up a large share of its second.
    let board = guest(Spec::zynq().icount());
    // Debian's hard-float gcc makes Thumb-1 only as soft-float code, and this passes no floats.
    let thumb_1 = "-g0 -Os -mthumb -march=armv6 -mfloat-abi=soft -D__ARM_PCS_VFP \
        -Wl,--no-warn-mismatch,--dynamic-linker=/lib/ld-linux-armhf.so.3";
    let samples = run(&board, Workload::new("unusual.c").flags(thumb_1), "switch");
    assert_chain(&samples, &["choose", "main"], 1.0);
    assert_whole(&samples, 0.995);
    drop(board);
    for spec in [Spec::zynq(), Spec::aarch64()] {
        let samples = run(&guest(spec), Workload::new("unusual.c"), "fiber");
        assert_chain(&samples, &["burn", "in_fiber"], 1.0);
        assert!(within(&samples, "burn").iter().all(|it| !it.functions().contains(&"main")));
    }
}

#[test]
fn stacks_go_on_through_swapcontext_and_a_checked_longjmp() {
    let board = guest(Spec::zynq());
    let samples = run(&board, Workload::new("unusual.c"), "contexts");
    assert_whole(&samples, 0.95);
    for sample in within(&samples, "sigprocmask").into_iter().filter(|it| it.is_complete()) {
        let functions = sample.functions();
        let has = |chain: [&str; 2]| functions.windows(2).any(|pair| pair == chain);
        let is_start = functions.windows(2).any(|pair| pair[1] == "main" && pair[0] != "consume");
        assert!(
            has(["resume", "consume"]) || has(["hand_over", "produce"]) || is_start,
            "{functions:?}"
        );
    }
    let samples = run(&board, Workload::new("unusual.c").flags("-D_FORTIFY_SOURCE=2"), "jumps");
    assert_whole(&samples, 0.95);
    assert_chain(&samples, &["try_once", "main"], 1.0);
}

#[test]
fn a_fibers_first_function_is_found_beneath_a_switch_and_never_guessed() {
    let is_in_switch = |sample: &&Sample| {
        sample.functions().iter().any(|name| ["swapcontext", "setcontext"].contains(name))
    };
    // On the host's time, emulated system calls leave the fibers' own code few samples.
    for spec in [Spec::a15(), Spec::aarch64()] {
        let board = guest(spec.icount());
        let (host, program) = (Host::on(&board), board.install(&Workload::new("unusual.c")));
        // The second recording has the binaries at hand, and so is resolved twice with them.
        for stacks in ["one-stack", "two-stacks"] {
            let samples = record(&host, &format!("exec {program} {stacks}"));
            for (first, other) in [("ping", "pong"), ("pong", "ping")] {
                let mut found = within(&samples, first).into_iter().filter(is_in_switch);
                assert!(found.all(|it| it.comm.as_deref() != Some(other)), "{stacks}");
            }
            if stacks == "two-stacks" {
                assert_whole(&samples, 0.95);
                assert_whole(samples.iter().filter(is_in_switch), 0.9);
            }
        }
    }
}

#[test]
fn boost_contexts_fibers_end_at_their_own_bases() {
    for spec in [Spec::a15(), Spec::aarch64()] {
        let board = guest(spec);
        let workload = Workload::new("boost_fibers.cpp").boost_context(board.arch).unwrap();
        let samples = run(&board, workload, "");
        assert_whole(&samples, 0.95);
        assert_whole(within(&samples, "burn"), 1.0);
        for (task, other) in [("ping", "pong"), ("pong", "ping")] {
            for sample in within(&samples, task) {
                let functions = sample.functions();
                assert!(!functions.contains(&"main"), "{functions:?}");
                assert!(!functions.contains(&"burn") || sample.comm.as_deref() != Some(other));
            }
        }
    }
}

#[test]
fn stress_ngs_fibers_are_whole() {
    assert_meets_target(&guest(Spec::aarch64()), &CONTEXTS);
}

#[test]
fn a_handler_on_an_alternate_stack_goes_on_only_where_other_samples_stand_for_it() {
    for spec in [Spec::a15(), Spec::aarch64()] {
        let board = guest(spec);
        let samples = run(&board, Workload::new("ticking.c"), "one");
        let in_handler = within(&samples, "for_left");
        assert_whole(in_handler.iter().copied(), 0.9);
        for sample in in_handler.iter().filter(|it| it.is_complete() && it.has_chain(&["work"])) {
            assert!(sample.has_chain(&["work", "shared", "left", "main"]), "{sample:#?}");
            assert_eq!(sample.stack_source.as_deref(), Some("snapshot"));
        }
        for how in ["turns", "faults"] {
            let samples = run(&board, Workload::new("ticking.c"), how);
            for sample in within(&samples, "handler").iter().filter(|it| it.has_chain(&["work"])) {
                assert_eq!(sample.end, "alternate-signal-stack", "{how}: {sample:#?}");
            }
        }
    }
}

#[test]
fn frames_that_hold_sve_vectors_are_whole() {
    let sve = Workload::new("unusual.c").flags("-march=armv8.2-a+sve -fomit-frame-pointer");
    let samples = run(&guest(Spec::pauth()), sve, "vectors");
    assert_chain(&samples, &["burn", "use", "with_vectors", "main"], 1.0);
}

#[test]
fn a_return_probe_does_not_hide_the_caller() {
    let board = guest(Spec::aarch64());
    let workload = Workload::new("unusual.c").named("probed");
    let symbols = Command::new("nm").arg(workload.build(board.arch).unwrap()).read().unwrap();
    let address = symbols.lines().find_map(|line| line.strip_suffix(" T probed")).unwrap();
    let program = board.install(&workload);
    let tracing = "mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing";
    let _probe = board.change(
        &format!("{tracing}; echo r:back {program}:0x{address} >>uprobe_events; echo 1 >events/uprobes/enable"),
        "cd /sys/kernel/tracing; echo 0 >events/uprobes/enable; echo -:back >>uprobe_events; cd /; umount /sys/kernel/tracing",
    );
    let samples = record(&Host::on(&board), &format!("{program} probed"));
    assert_chain(&samples, &["burn", "probed", "calls_probed", "main"], 0.99);
    assert!(samples.iter().any(|it| it.frames.iter().any(|frame| frame.via == "deduced")));
}

#[test]
fn the_roots_of_stripped_stacks_have_the_names_that_everyone_knows() {
    for spec in [Spec::zynq(), Spec::aarch64()] {
        let samples = run(&guest(spec), Workload::new("frames.c").flags("-s").named("bare"), "1");
        let ends_in =
            |root: &[&str]| samples.iter().filter(|it| it.functions().ends_with(root)).count();
        let in_main = ends_in(&["main", "__libc_start_call_main", "__libc_start_main", "_start"]);
        let in_thread = ends_in(&["start_thread", "clone"]) + ends_in(&["start_thread", "__clone"]);
        assert!(in_main.min(in_thread) >= 50, "{:?}", samples.last().unwrap().functions());
    }
}

#[test]
fn odd_tables_and_notes_cost_no_frame() {
    let board = guest(Spec::aarch64());
    let host = Host::on(&board);
    let build = |flags: &str| {
        Workload::new("odd_tables.S").flags("-g0 -nostdlib -static -Wl,--build-id").flags(flags)
    };
    let whole = build("-DDEBUG_FRAME").build(Arch::Aarch64).unwrap();
    let mini_debug_info = "aarch64-linux-gnu-objcopy --only-keep-debug \"$0\" mini && xz mini && \
        aarch64-linux-gnu-objcopy --strip-all --add-section .gnu_debugdata=mini.xz \"$0\" packed";
    host.program("sh").args(["-c", mini_debug_info]).arg(whole).read().unwrap();
    let odd_note = build("-DODD_NOTE -fuse-ld=lld").clang().named("odd-note");
    let programs = [
        (board.push(&host.path("packed")).unwrap(), 4),
        (board.install(&odd_note), 4),
        (board.install(&build("-DOUTERMOST")), 3),
    ];
    for (program, depth) in programs {
        let samples = record(&host, &program);
        assert_chain(&samples, &["spin", "middle", "outer", "_start"][..depth], 1.0);
    }
}
