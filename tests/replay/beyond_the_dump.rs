//! Stacks that the kernel's dump cannot hold. Each has a program in which a guess would name a false caller.

use xtask::bench::programs::{OWN, Program};

use crate::harness::*;
use crate::streams::*;

#[track_caller]
fn assert_meets_target(name: &str, spec: Spec, program: &Program) -> Vec<Sample> {
    let (workload, arguments) = program.workload().unwrap();
    let host = stream(name, spec, workload, &format!("--duration 1s -- {arguments}"));
    let (_, percent) = program.score(&host.typed("script --json").success().stdout).unwrap();
    assert!(percent >= program.target_percent, "{name}: {percent}%");
    stacks_of(name, &host)
}

#[test]
fn ordinary_programs_have_their_true_chains_on_arm() {
    let [buffer, large_frame, recursion, exceptions, _, outlined] = &OWN;
    for (name, program) in [
        ("untouched-buffer", buffer),
        ("large-frame-arm", large_frame),
        ("recursion", recursion),
        ("exceptions", exceptions),
        ("outlined-arm", outlined),
    ] {
        assert_meets_target(name, Spec::zynq(), program);
    }
}

#[test]
fn ordinary_programs_have_their_true_chains_on_aarch64() {
    let [_, large_frame, .., outlined] = &OWN;
    let joined = assert_meets_target("large-frame-aarch64", Spec::aarch64(), large_frame);
    let whole = within(&joined, "work").into_iter().filter(|sample| sample.is_complete());
    whole.for_each(|sample| assert_eq!(sample.stack_source.as_deref(), Some("snapshot")));
    assert_meets_target("outlined-aarch64", Spec::aarch64(), outlined);
}

fn deep(how: &str, flags: &str) -> Vec<Sample> {
    let (workload, line) = (Workload::new("deep.c").flags(flags), format!("-- {how} 1"));
    stacks(&format!("deep-{how}"), Spec::zynq(), workload, &line)
}

#[test]
fn callers_that_take_turns_beyond_the_dump_are_never_guessed() {
    let samples = deep("turns", "");
    for (leaf, other) in [("work_for_left", "right"), ("work_for_right", "left")] {
        assert!(within(&samples, leaf).iter().all(|it| !it.functions().contains(&other)));
    }
    let samples = deep("mixed", "");
    assert!(within(&samples, "work_for_left").iter().all(|it| !it.functions().contains(&"small")));
}

#[test]
fn a_caller_beyond_the_dump_that_calls_from_two_places_is_joined() {
    let samples = deep("twice", "-s");
    assert_whole(&samples, 0.95);
    let joined = samples.iter().filter(|it| it.stack_source.as_deref() == Some("snapshot"));
    let root = ["main", "__libc_start_call_main", "__libc_start_main", "_start"];
    let in_work = joined.filter(|it| it.functions().len() == 7 && it.functions().ends_with(&root));
    assert!(in_work.count() > samples.len() / 2, "{:?}", samples[samples.len() / 2].functions());
}

#[test]
fn a_threads_large_untouched_frame_is_whole_though_its_stack_adjoins_the_heap() {
    let samples = deep("thread", "");
    assert_chain(&samples, &["work_in_sparse", "sparse", "in_thread", "start_thread"], 0.95);
}

#[test]
fn a_handler_on_an_alternate_stack_goes_on_only_where_other_samples_stand_for_it() {
    for (arch, spec) in both_machines() {
        let run = |how| {
            let (name, line) =
                (format!("ticking-{how}-{arch}"), format!("-ecpu-clock --duration 1s -- {how}"));
            stacks(&name, spec.clone(), Workload::new("ticking.c"), &line)
        };
        let samples = run("one");
        let in_handler = within(&samples, "for_left");
        assert_whole(in_handler.iter().copied(), 0.9);
        let joined = within(&samples, "handler").into_iter().filter(|it| it.is_complete());
        let joined = Vec::from_iter(joined.filter(|it| it.has_chain(&["work"])));
        assert!(joined.len() > in_handler.len() / 2, "{} of {}", joined.len(), in_handler.len());
        for sample in joined {
            assert!(sample.has_chain(&["work", "shared", "left", "main"]), "{sample:#?}");
            assert_eq!(sample.stack_source.as_deref(), Some("snapshot"));
        }
        for how in ["turns", "faults"] {
            let samples = run(how);
            let mut on_work = within(&samples, "handler");
            on_work.retain(|it| it.has_chain(&["work"]));
            assert!(on_work.len() >= 50, "{how}: {}", on_work.len());
            for sample in on_work {
                assert_eq!(sample.end, "alternate-signal-stack", "{how}: {sample:#?}");
            }
        }
    }
}
