//! Fibers and jumps. Each has a program in which a guess would name a false caller.

use crate::harness::*;
use crate::streams::*;

pub fn unusual(name: &str, spec: Spec, flags: &str, how: &str) -> Vec<Sample> {
    stacks(
        name,
        spec,
        Workload::new("unusual.c").flags(flags),
        &format!("-ecpu-clock --duration 400ms -- {how}"),
    )
}

#[test]
fn a_fiber_is_whole_and_has_no_main_beneath_it() {
    for (arch, spec) in both_machines() {
        let samples = unusual(&format!("fiber-{arch}"), spec, "", "fiber");
        assert_chain(&samples, &["burn", "in_fiber"], 1.0);
        assert!(within(&samples, "burn").iter().all(|it| !it.functions().contains(&"main")));
    }
}

#[test]
fn stacks_go_on_through_swapcontext_and_a_checked_longjmp() {
    let samples = unusual("contexts", Spec::zynq(), "", "contexts");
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
    let samples = unusual("checked-longjmp", Spec::zynq(), "-D_FORTIFY_SOURCE=2", "jumps");
    assert_whole(&samples, 0.95);
    assert_chain(&samples, &["try_once", "main"], 1.0);
}

#[test]
fn a_fibers_first_function_is_found_beneath_a_switch_and_never_guessed() {
    let is_in_switch = |sample: &&Sample| {
        sample.functions().iter().any(|name| ["swapcontext", "setcontext"].contains(name))
    };
    for (arch, spec) in both_machines() {
        for how in ["one-stack", "two-stacks"] {
            let name = format!("{how}-{arch}");
            let host = replayed(&name, spec.clone().icount(), |studio| {
                let program = studio.install(Workload::new("unusual.c"));
                // The second recording has the binaries at hand, and so is resolved twice with them.
                for duration in ["20ms", "400ms"] {
                    studio.record(&format!("-ecpu-clock --duration {duration} -- {program} {how}"));
                }
            });
            let samples = stacks_of(&name, &host);
            for (first, other) in [("ping", "pong"), ("pong", "ping")] {
                let mut found = within(&samples, first).into_iter().filter(is_in_switch);
                assert!(how == "one-stack" || found.clone().next().is_some(), "{name}");
                assert!(found.all(|it| it.comm.as_deref() != Some(other)), "{name}");
            }
            if how == "two-stacks" {
                assert_whole(&samples, 0.95);
                assert_whole(samples.iter().filter(is_in_switch), 0.9);
            }
        }
    }
}

#[test]
fn boost_contexts_fibers_end_at_their_own_bases() {
    for (arch, spec) in both_machines() {
        let name = format!("boost-{arch}");
        let host = replayed(&name, spec.icount(), |studio| {
            let workload = Workload::new("boost_fibers.cpp")
                .flags("-g0")
                .boost_context(studio.board.arch)
                .unwrap();
            studio.record(&format!("-ecpu-clock --duration 400ms -- {}", studio.install(workload)));
        });
        let samples = stacks_of(&name, &host);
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
