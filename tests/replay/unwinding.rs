//! Whole, true stacks from real kernels. The unwinder's own tests cover every single instruction.

use crate::harness::*;
use crate::streams::*;

fn in_burn(samples: &[Sample]) -> Vec<&Sample> {
    let found: Vec<_> = samples.iter().filter(|it| it.functions()[0] == "burn").collect();
    assert!(found.len() >= 50, "only {} samples in burn", found.len());
    found
}

/// With no debug information, and so no `.debug_frame`.
fn frames(flags: &str) -> Workload {
    Workload::new("frames.c").flags("-g0").flags(flags)
}

const ONE_SECOND: &str = "-ecpu-clock -F199 -- 1";

#[track_caller]
fn assert_builds_give_known_chains<const N: usize>(spec: Spec, builds: [(&str, Workload); N]) {
    for (name, build) in builds {
        let name = format!("frames-{name}");
        assert_chains_of_frames_c(&name, &stacks(&name, spec.clone(), build, ONE_SECOND));
    }
}

fn clang(flags: &str) -> Workload {
    frames(flags).flags("-fuse-ld=lld").clang()
}

#[test]
fn gcc_clang_and_musl_give_the_same_chains() {
    let builds = [
        ("gcc-thumb", frames("-mthumb")),
        ("clang-arm", clang("-marm -fomit-frame-pointer -funwind-tables")),
        ("musl", frames("").musl()),
    ];
    assert_builds_give_known_chains(Spec::zynq(), builds);
}

#[test]
#[ignore = "soak: the repository has no room for its streams"]
fn frame_pointers_and_other_linkers_give_the_same_chains() {
    let builds = [
        ("gcc-arm-fp", frames("-marm -fno-omit-frame-pointer")),
        ("clang-thumb-fp", clang("-mthumb -fno-omit-frame-pointer")),
        ("gold-fixed", frames("-fuse-ld=gold -fno-pie -no-pie")),
        ("mold", frames("-B/usr/libexec/mold")),
    ];
    assert_builds_give_known_chains(Spec::zynq(), builds);
}

#[test]
fn aarch64_stacks_are_whole_with_pointer_authentication_musl_and_no_cfi() {
    let builds = [
        ("signed", frames("-mbranch-protection=pac-ret+leaf -fomit-frame-pointer")),
        ("musl-aarch64", frames("").musl()),
        ("no-cfi", frames("-fno-asynchronous-unwind-tables -fno-unwind-tables")),
    ];
    assert_builds_give_known_chains(Spec::pauth(), builds);
}

#[test]
fn a_32_bit_process_on_a_64_bit_kernel_is_whole() {
    let host = replayed("frames-32-on-64", Spec::aarch64().icount(), |studio| {
        let program = studio.push(&studio.build(frames(""), Arch::Arm));
        studio.record(&format!("--duration 400ms -- {program} 1"));
    });
    let samples = stacks_of("frames-32-on-64", &host);
    assert_whole(in_burn(&samples), 1.0);
    let nested =
        |it: &Sample| it.has_chain(&["burn", "plain_handler"]) && it.has_chain(&["info_handler"]);
    assert!(samples.iter().any(nested));
}

#[test]
fn c_without_tables_and_cpp_with_them_call_each_other() {
    let c_half = format!("-g0 -x c {} -x none", workloads().join("mixed.h").display());
    let mixed = Workload::new("mixed.cpp").flags(&c_half);
    let samples = stacks("c-and-cpp", Spec::zynq(), mixed, "--duration 200ms");
    for sample in in_burn(&samples) {
        assert!(sample.has_chain(&[
            "burn",
            "cpp_inner",
            "c_inner",
            "c_outer",
            "cpp_outer",
            "main"
        ]));
        let user = sample.frames.iter().filter(|frame| !frame.kernel);
        let ways: Vec<_> = user.skip(2).take(4).map(|frame| &frame.via).collect();
        assert_eq!(ways, ["exidx", "analysis", "analysis", "exidx"]);
    }
    assert_whole(in_burn(&samples), 1.0);
}

fn corner(spec: Spec, which: &str) -> Vec<Sample> {
    let (workload, line) =
        (Workload::new("corners.c").flags("-g0"), format!("--duration 400ms -- {which}"));
    stacks(&format!("corner-{which}"), spec, workload, &line)
}

#[test]
fn a_handler_on_an_alternate_stack_says_so() {
    for sample in in_burn(&corner(Spec::zynq(), "altstack")) {
        assert!(sample.has_chain(&["burn", "handler"]));
        assert_eq!(sample.end, "alternate-signal-stack");
    }
}

#[test]
fn a_signal_at_a_functions_first_instruction_names_that_function() {
    for sample in in_burn(&corner(Spec::zynq(), "interrupted")) {
        assert!(sample.has_chain(&["spin", "interrupted", "main"]), "{sample:#?}");
    }
}

#[test]
fn a_stack_deeper_than_the_dump_keeps_its_top_and_says_if_it_was_joined() {
    let with_dump = |size| {
        let (workload, line) = (
            Workload::new("corners.c").flags("-g0"),
            format!("--stack-size {size} --duration 200ms -- deep"),
        );
        stacks(&format!("dump-of-{size}"), Spec::zynq(), workload, &line)
    };
    for sample in in_burn(&with_dump(8192)) {
        assert!(sample.has_chain(&["burn", "descend", "descend", "descend"]));
        let is_joined = sample.stack_source.as_deref() == Some("snapshot");
        assert_eq!(sample.end, if is_joined { "complete" } else { "truncated" });
    }
    let samples = with_dump(65528);
    assert_whole(in_burn(&samples), 1.0);
    assert!(in_burn(&samples).iter().all(|it| it.stack_source.as_deref() == Some("sampled")));
}

#[track_caller]
fn assert_whole_in(module: &str, spec: Spec, which: &str) {
    let samples = corner(spec, which);
    let leaf_module = |sample: &Sample| sample.frames.iter().find(|it| !it.kernel)?.module.clone();
    let inside: Vec<_> =
        samples.iter().filter(|it| leaf_module(it).as_deref() == Some(module)).collect();
    assert_whole(inside.iter().copied(), 1.0);
    assert!(
        inside.iter().filter(|it| it.has_chain(&[which, "main"])).count() > inside.len() * 9 / 10
    );
}

#[test]
fn samples_in_the_vectors_page_are_whole() {
    assert_whole_in("[vectors]", Spec::zynq(), "vectors");
}

#[test]
fn samples_in_the_vdso_are_whole() {
    assert_whole_in("[vdso]", Spec::aarch64(), "vdso");
}

#[test]
fn one_stream_gives_the_same_chains_with_and_without_tables() {
    let host = replayed("frames-with-tables", Spec::zynq().icount(), |studio| {
        let built = studio.build(Workload::new("frames.c").flags("-g1 -funwind-tables"), Arch::Arm);
        std::fs::copy(&built, studio.host.path("frames")).unwrap();
        studio.record(&format!("--duration 400ms -- {} 1", studio.push(&built)));
    });
    copy_without_tables(&host.path("frames"), &host.path("bare/frames"));
    copy_without_tables(
        &host.path("pinned/usr/arm-linux-gnueabihf/lib/libc.so.6"),
        &host.path("bare/libc.so.6"),
    );
    let with = stacks_of("frames-with-tables", &host);
    let without = user_samples(host.script_with(&["--symbols", "bare"]));
    let by_table = |samples: &[Sample]| {
        let is_ours = |it: &Frame| it.module.as_deref() == Some("/w/frames");
        let callers =
            samples.iter().flat_map(|it| it.frames.windows(2).filter(|pair| is_ours(&pair[0])));
        callers.filter(|pair| ["debug-frame", "exidx"].contains(&&*pair[1].via)).count()
    };
    assert!(by_table(&with) > with.len() && by_table(&without) == 0, "{}", by_table(&without));
    let chains = |samples: &[Sample]| Vec::from_iter(samples.iter().map(Sample::addresses));
    assert_whole(in_burn(&with), 1.0);
    assert_eq!(chains(&with), chains(&without));
}

#[test]
fn lean_stacks_give_the_chains_of_raw_ones() {
    for (name, spec, flags) in
        [("arm", Spec::zynq(), ""), ("pauth", Spec::pauth(), "-mbranch-protection=pac-ret")]
    {
        let (name, chain) = (format!("chain-{name}"), Workload::new("chain.c").flags(flags));
        let host = stream(&name, spec, chain, "--stacks raw --duration 400ms -- 1");
        assert_known_chains(&stacks_of(&name, &host));
        assert_eq!(chains_that_lean_changes(&host), [[""; 2]; 0]);
    }
}
