//! Whole, true stacks from real kernels. The unwinder's own tests cover every single instruction.

use crate::harness::{Arch, Host, Lease, Sample, Spec, Workload, guest, workloads};
use std::collections::BTreeSet;
use xtask::bench::unwinding::{Program, debian_libc};

/// Records a shell command with default flags, and returns the samples that have a user stack.
pub fn record(host: &Host, script: &str) -> Vec<Sample> {
    host.run(&["record", "root@board", "--", "sh", "-c", &format!("exec >/dev/null; {script}")])
        .success();
    user_samples(host.script())
}

pub fn user_samples(mut samples: Vec<Sample>) -> Vec<Sample> {
    samples.retain(|sample| sample.frames.iter().any(|frame| !frame.kernel));
    samples
}

#[track_caller]
pub fn assert_whole<'a>(samples: impl IntoIterator<Item = &'a Sample>, share: f64) {
    let (whole, broken): (Vec<_>, Vec<_>) = samples.into_iter().partition(|it| it.is_complete());
    let total = whole.len() + broken.len();
    let describe = |sample: &&Sample| {
        let last = sample.frames.last().unwrap();
        format!("{:?}: {} in {:?} at {}", sample.comm, sample.end, last.module, last.address)
    };
    let causes: BTreeSet<_> = broken.iter().map(describe).collect();
    assert!(total >= 50, "only {total} samples");
    assert!(
        whole.len() as f64 >= share * total as f64,
        "{} of {total} are broken: {causes:#?}",
        broken.len()
    );
}

fn in_burn(samples: &[Sample]) -> Vec<&Sample> {
    let found: Vec<_> = samples.iter().filter(|it| it.functions()[0] == "burn").collect();
    assert!(found.len() >= 50, "only {} samples in burn", found.len());
    found
}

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

/// Runs each build of `frames.c`. All must be whole, and give its known chains and no other.
#[track_caller]
fn assert_known_chains(board: &Lease, builds: &[(&str, Workload)]) {
    let install =
        |(name, build): &(&str, Workload)| board.install(&build.clone().named(name)) + " 2";
    let script = builds.iter().map(install).collect::<Vec<_>>().join(" && ");
    let all = record(&Host::on(board), &script);
    let known = chains_of_frames_c();
    let ours: BTreeSet<_> = known.iter().flat_map(|chain| chain.split(' ')).collect();
    for (name, _) in builds {
        let samples: Vec<_> = all.iter().filter(|it| it.comm.as_deref() == Some(name)).collect();
        // The large frame faults on fresh pages of stack, of which the kernel can copy nothing.
        let has_stack = |it: &&Sample| it.end != "absent-stack-page" && !is_leaving_handler(it);
        assert_whole(samples.iter().copied().filter(has_stack), 1.0);
        let burning = samples.iter().filter(|it| it.functions()[0] == "burn");
        let chain = |sample: &&Sample| {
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
}

/// With no debug information, and so no `.debug_frame`.
fn frames(flags: &str) -> Workload {
    Workload::new("frames.c").flags("-g0").flags(flags)
}

#[test]
fn every_compiler_and_frame_layout_gives_the_same_chains() {
    let clang = |flags| frames(flags).flags("-fuse-ld=lld").clang();
    let builds = [
        ("gcc-thumb", frames("-mthumb")),
        ("gcc-arm-fp", frames("-marm -fno-omit-frame-pointer")),
        ("clang-thumb-fp", clang("-mthumb -fno-omit-frame-pointer")),
        ("clang-arm", clang("-marm -fomit-frame-pointer -funwind-tables")),
    ];
    assert_known_chains(&guest(Spec::zynq()), &builds);
}

#[test]
fn every_linker_and_libc_gives_the_same_chains() {
    let builds = [
        ("gold-fixed", frames("-fuse-ld=gold -fno-pie -no-pie")),
        ("mold", frames("-B/usr/libexec/mold")),
        ("static", frames("-static")),
        ("musl", frames("").musl()),
    ];
    assert_known_chains(&guest(Spec::zynq()), &builds);
}

#[test]
fn aarch64_stacks_are_whole_with_pointer_authentication_musl_and_no_cfi() {
    let builds = [
        ("signed", frames("-mbranch-protection=pac-ret+leaf -fomit-frame-pointer")),
        ("musl", frames("").musl()),
        ("no-cfi", frames("-fno-asynchronous-unwind-tables -fno-unwind-tables")),
    ];
    assert_known_chains(&guest(Spec::pauth()), &builds);
}

#[test]
fn a_thread_that_has_not_left_clone_yet_is_whole_and_lacks_its_parents_frames() {
    for spec in [Spec::aarch64(), Spec::a9()] {
        let board = guest(spec);
        let (host, crowd) = (Host::on(&board), board.install(&Workload::new("crowd.c")));
        let record = ["record", "root@board", "-e", "cpu-clock", "-F4999", "--duration", "1", "--"];
        host.run(&[&record[..], &[&crowd, "churn", "0"]].concat()).success();
        let is_newborn = |it: &Sample| {
            it.frames.iter().any(|frame| frame.function.as_deref() == Some("ret_from_fork"))
        };
        let newborn: Vec<_> = user_samples(host.script()).into_iter().filter(is_newborn).collect();
        assert!(!newborn.is_empty());
        for sample in newborn {
            assert!(sample.is_complete() && sample.functions().len() == 1, "{sample:#?}");
        }
    }
}

#[test]
fn a_32_bit_process_on_a_64_bit_kernel_is_whole() {
    let board = guest(Spec::aarch64());
    let program = board.push(&frames("").named("frames32").build(Arch::Arm).unwrap()).unwrap();
    let samples = record(&Host::on(&board), &format!("{program} 2"));
    assert_whole(in_burn(&samples), 1.0);
    let nested =
        |it: &Sample| it.has_chain(&["burn", "plain_handler"]) && it.has_chain(&["info_handler"]);
    assert!(samples.iter().any(nested));
}

#[test]
fn c_without_tables_and_cpp_with_them_call_each_other() {
    let board = guest(Spec::zynq());
    let c_half = format!("-g0 -x c {} -x none", workloads().join("mixed.h").display());
    let program = board.install(&Workload::new("mixed.cpp").flags(&c_half));
    let samples = record(&Host::on(&board), &program);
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

fn corner(board: &Lease, host: &Host, which: &str) -> Vec<Sample> {
    let program = board.install(&Workload::new("corners.c").flags("-g0"));
    record(host, &format!("{program} {which}"))
}

#[test]
fn a_handler_on_an_alternate_stack_says_so() {
    let board = guest(Spec::zynq());
    for sample in in_burn(&corner(&board, &Host::on(&board), "altstack")) {
        assert!(sample.has_chain(&["burn", "handler"]));
        assert_eq!(sample.end, "alternate-signal-stack");
    }
}

#[test]
fn a_signal_at_a_functions_first_instruction_names_that_function() {
    let board = guest(Spec::zynq());
    for sample in in_burn(&corner(&board, &Host::on(&board), "interrupted")) {
        assert!(sample.has_chain(&["spin", "interrupted", "main"]), "{sample:#?}");
    }
}

#[test]
fn a_stack_deeper_than_the_dump_keeps_its_top_and_says_if_it_was_joined() {
    let board = guest(Spec::zynq());
    let (host, program) =
        (Host::on(&board), board.install(&Workload::new("corners.c").flags("-g0")));
    let with_dump =
        |size| host.run(&["record", "root@board", "--stack-size", size, "--", &program, "deep"]);
    with_dump("8192").success();
    for sample in in_burn(&user_samples(host.script())) {
        assert!(sample.has_chain(&["burn", "descend", "descend", "descend"]));
        let is_joined = sample.stack_source.as_deref() == Some("snapshot");
        assert_eq!(sample.end, if is_joined { "complete" } else { "truncated" });
    }
    with_dump("65528").success();
    let samples = user_samples(host.script());
    assert_whole(in_burn(&samples), 1.0);
    assert!(in_burn(&samples).iter().all(|it| it.stack_source.as_deref() == Some("sampled")));
}

#[track_caller]
fn assert_whole_in(module: &str, board: &Lease, which: &str) {
    let samples = corner(board, &Host::on(board), which);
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
    assert_whole_in("[vectors]", &guest(Spec::zynq()), "vectors");
}

#[test]
fn samples_in_the_vdso_are_whole() {
    assert_whole_in("[vdso]", &guest(Spec::aarch64()), "vdso");
}

#[test]
fn debians_stripped_programs_are_whole_on_a_cortex_a9() {
    let board = guest(Spec::zynq());
    let host = Host::on(&board);
    let jobs: [&[&str]; 4] = [
        &["sqlite3", ":memory:", ".read /w/load.sql"],
        &["lua5.4", "/w/load.lua"],
        &["sh", "-c", "exec xz -1 </dev/urandom >/dev/null"],
        &[
            "sh",
            "-c",
            "i=0; while :; do i=$((i + 1)); case $i in *7) echo $i ;; esac; done >/dev/null",
        ],
    ];
    for job in jobs {
        host.run(&[&["record", "root@board", "--duration", "3s", "--"], job].concat()).success();
        assert_whole(&user_samples(host.script()), 0.995);
        assert!(host.info().whole_stacks() >= 0.995, "{job:?}");
    }
}

#[test]
fn one_recording_gives_the_same_chains_with_and_without_tables() {
    let sources = Program::Lua.sources().unwrap();
    let mut lua =
        Workload::new("run_lua.c").flags(&format!("-I{}", sources[0].parent().unwrap().display()));
    for source in &sources {
        lua = lua.flags(&source.display().to_string());
    }
    let with_tables = lua.flags("-g1 -funwind-tables -lm").build(Arch::Arm).unwrap();
    let board = guest(Spec::zynq());
    let host = Host::on(&board);
    let program = board.push(&with_tables).unwrap();
    host.run(&["record", "root@board", "--duration", "3s", "--", &program, "/w/load.lua"])
        .success();
    let libc_tables = debian_libc().unwrap().1;
    let afresh = ["--symbols", libc_tables.to_str().unwrap()];
    let with = user_samples(host.script_with(&afresh));
    let without = user_samples(host.env("STACKWIRE_HIDE_TABLES", "1").script_with(&afresh));

    let share_via = |samples: &[Sample], via: &str| {
        let frames = || samples.iter().flat_map(|it| &it.frames).filter(|it| !it.kernel);
        frames().filter(|frame| frame.via == via).count() as f64 / frames().count() as f64
    };
    assert!(share_via(&without, "analysis") > 0.8 && share_via(&with, "debug-frame") > 0.6);
    let chain = |sample: &Sample| -> Vec<String> {
        let real = sample.frames.iter().filter(|frame| !frame.inlined);
        real.map(|frame| frame.address.clone()).chain([sample.end.clone()]).collect()
    };
    let same = with.iter().zip(&without).filter(|(a, b)| chain(a) == chain(b)).count();
    println!("{same} of {} chains are identical", with.len());
    assert_whole(&with, 0.995);
    assert!(same as f64 >= 0.995 * with.len().max(without.len()) as f64);
}
