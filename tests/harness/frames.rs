//! The true chains of the workload `frames.c`.

use super::{Sample, assert_whole};
use std::collections::BTreeSet;

/// Every way that `frames.c` reaches `burn`, without the frames of libraries.
fn chains_of_frames_c() -> BTreeSet<String> {
    let callers = [
        "with_alloca",
        "with_alloca_on_one_path",
        "with_array",
        "with_large_frame",
        "with_aligned_frame",
        "with_varargs",
        "with_floats",
        "with_late_prologue",
        "with_switch",
        "with_computed_goto",
        "in_other_mode",
        "compare through_libc",
        "plain_handler raiser",
        "info_handler raiser",
        "plain_handler info_handler raiser",
    ];
    let from = |root| callers.map(|caller| format!("burn {caller} run_each {root}"));
    let last = "burn leave ends_in_call main".to_owned();
    from("main").into_iter().chain(from("worker")).chain([last]).collect()
}

/// The kernel has restored sp and not yet pc, so the sample does not hold the thread's place.
fn is_leaving_handler(sample: &Sample) -> bool {
    let mut names = sample.frames.iter().filter_map(|frame| frame.function.as_deref());
    sample.end == "missing-register" && names.any(|name| name == "__arm64_sys_rt_sigreturn")
}

/// All samples of a build of `frames.c` must be whole, and give its known chains and no other.
#[track_caller]
pub fn assert_chains_of_frames_c(name: &str, samples: &[Sample]) {
    let known = chains_of_frames_c();
    let ours: BTreeSet<_> = known.iter().flat_map(|chain| chain.split(' ')).collect();
    // The large frame faults on fresh pages of stack, of which the kernel can copy nothing.
    let has_stack = |it: &&Sample| it.end != "absent-stack-page" && !is_leaving_handler(it);
    assert_whole(samples.iter().filter(has_stack), 1.0);
    let burning = samples.iter().filter(|it| it.functions()[0] == "burn");
    let chain = |sample: &Sample| {
        assert!(sample.is_complete(), "{name}: {sample:#?}");
        let mut functions = sample.functions();
        assert_ne!(functions.last(), Some(&"?"), "{name}: {sample:#?}");
        functions.retain(|function| ours.contains(function));
        functions.join(" ")
    };
    let seen: BTreeSet<_> = burning.map(chain).collect();
    assert_eq!(seen.difference(&known).collect::<Vec<_>>(), [""; 0], "{name} has false chains");
    assert!(seen.len() > known.len() * 2 / 3, "{name} has only {seen:#?}");
    assert!(seen.contains("burn leave ends_in_call main"), "{name} has only {seen:#?}");
}
