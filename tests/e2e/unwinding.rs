//! Whole stacks in programs that are too large for the replay tests to keep.

use crate::harness::*;
use xtask::bench::unwinding::{Program, debian_libc};

/// Records a shell command with default flags, and returns the samples that have a user stack.
pub fn record(host: &Host, script: &str) -> Vec<Sample> {
    host.run(&["record", "root@board", "--", "sh", "-c", &format!("exec >/dev/null; {script}")])
        .success();
    user_samples(host.script())
}

#[test]
#[ignore = "soak: it judges a random sample"]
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
#[ignore = "soak: it judges a random sample"]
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
    let libc = board.sysroot().unwrap().join("lib/arm-linux-gnueabihf/libc.so.6");
    for (file, name) in [(&with_tables, "bare/lua"), (&libc, "bare/libc")] {
        copy_without_tables(file, &host.path(name));
    }
    let without = user_samples(host.script_with(&["--symbols", "bare"]));

    let share_via = |samples: &[Sample], via: &str| {
        let frames = || samples.iter().flat_map(|it| &it.frames).filter(|it| !it.kernel);
        frames().filter(|frame| frame.via == via).count() as f64 / frames().count() as f64
    };
    assert!(share_via(&without, "analysis") > 0.8 && share_via(&with, "debug-frame") > 0.6);
    let same = with.iter().zip(&without).filter(|(a, b)| a.addresses() == b.addresses()).count();
    println!("{same} of {} chains are identical", with.len());
    assert_whole(&with, 0.995);
    assert!(same as f64 >= 0.995 * with.len().max(without.len()) as f64);
}

#[test]
#[ignore = "soak: it judges a random sample"]
fn a_static_glibc_gives_the_known_chains() {
    let board = guest(Spec::zynq());
    let program = board.install(&Workload::new("frames.c").flags("-g0 -static"));
    assert_chains_of_frames_c("static", &record(&Host::on(&board), &format!("exec {program} 2")));
}

#[test]
#[ignore = "soak: it takes thousands of samples to catch one"]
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
