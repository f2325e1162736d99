//! The files in `kernel-patches/`, judged by perf so that stackwire's own fallbacks play no part.

use crate::harness::*;

/// The user stack pointers of the `sched_switch` samples of a program that sleeps.
fn user_stack_pointers(spec: Spec) -> Vec<u64> {
    let samples = guest(spec).run(
        "perf record -q -B -N -o /tmp/perf.data -e sched:sched_switch --user-regs=sp -- sleep 0.1 \
         && perf script -i /tmp/perf.data -F uregs && rm /tmp/perf.data",
    );
    let values = samples.split_whitespace().filter_map(|word| word.strip_prefix("sp:0x"));
    let values: Vec<_> = values.map(|hex| u64::from_str_radix(hex, 16).unwrap()).collect();
    assert!(!values.is_empty(), "{samples}");
    values
}

fn assert_cured(unpatched: Spec, patched: Spec) {
    let (before, after) = (user_stack_pointers(unpatched), user_stack_pointers(patched));
    assert!(before.iter().all(|&sp| sp == 0), "{before:x?}");
    assert!(after.iter().all(|&sp| sp > 0x1000_0000), "{after:x?}");
}

#[test]
fn the_arm_patch_gives_tracepoints_their_user_registers() {
    assert_cured(Spec::no_macro(), Spec::a15());
}

#[test]
#[ignore = "it builds two more kernels, which would double a cold CI run"]
fn the_arm64_patch_gives_tracepoints_their_user_registers() {
    let with = |build| Spec { kernel: Kernel::Built(build), ..Spec::aarch64() };
    assert_cured(with(Build::Arm64NoMacro), with(Build::Arm64Patched));
}
