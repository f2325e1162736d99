//! Files that Debian's perf makes in the guests, imported with perf's own counts.

use crate::harness::*;
use crate::streams::*;
use std::collections::BTreeMap;

const CHAIN: [&str; 5] = ["burn", "plain_c", "plain_b", "plain_a", "main"];

/// Imports what `perf record FLAGS` has made of `chain`, and checks each event's count against perf's.
fn import(name: &str, spec: Spec, flags: &str, chain: Workload) -> (Host, Vec<Sample>) {
    let host = replayed(name, spec.icount(), |studio| {
        let (board, host) = (&studio.board, &studio.host);
        let built = studio.build(chain, board.arch);
        std::fs::copy(&built, host.path("chain")).unwrap();
        board.run(&format!("perf record -q -N {flags} -- {} 1", studio.push(&built)));
        board.pull("/tmp/perf.data", &host.path("perf.data")).unwrap();
        let symbols = board.run("rm /tmp/perf.data; grep -A1 ' _s\\?text$\\| bprm_execve$' /proc/kallsyms | grep -v ^--");
        std::fs::write(host.path("kallsyms"), symbols).unwrap();
        // A compressed file has unaligned records, on which 32-bit ARM's perf can die of SIGBUS.
        let script = ["script", "-G", "-F", "event", "-i", "perf.data"];
        std::fs::write(host.path("events"), host.program("perf").args(script).read().unwrap())
            .unwrap();
    });
    let mut expected = BTreeMap::<String, u64>::new();
    for event in host.read("events").split_whitespace() {
        *expected.entry(event.trim_end_matches(':').into()).or_default() += 1;
    }
    host.typed("import perf.data --kallsyms kallsyms --sysroot pinned --symbols chain").success();
    stacks_of(name, &host);
    let info = host.info();
    assert!(info.finished && info.samples > 0, "{info:?}");
    assert_eq!(info.other["samples_by_event"], serde_json::json!(expected), "{name}");
    let samples = host.script();
    assert!(samples.is_sorted_by_key(|sample| sample.offset_ns));
    (host, samples)
}

fn dwarf_stacks_are_whole(name: &str, spec: Spec, form: &str) {
    let flags = format!("-e cpu-clock -F 61 --call-graph dwarf,16384 {form}");
    let (host, samples) = import(name, spec, &flags, Workload::new("chain.c"));
    assert!(samples.iter().any(|sample| sample.has_chain(&CHAIN)), "{name}");
    assert!(host.info().whole_stacks() > 0.9, "{name}: {:?}", host.info());
}

#[test]
fn dwarf_stacks_from_a_32_bit_board_are_whole_as_a_file_piped_or_compressed() {
    dwarf_stacks_are_whole("perf-file", Spec::zynq(), "-o /tmp/perf.data");
    dwarf_stacks_are_whole("perf-piped", Spec::zynq(), "-o - >/tmp/perf.data");
    dwarf_stacks_are_whole("perf-compressed", Spec::zynq(), "-z -o /tmp/perf.data");
}

#[test]
fn dwarf_stacks_from_a_64_bit_board_are_whole_when_piped_and_compressed() {
    dwarf_stacks_are_whole("perf-aarch64", Spec::aarch64(), "-z -o - >/tmp/perf.data");
}

#[test]
fn call_chains_and_tracepoints_keep_their_frames_fields_and_kernel_names() {
    let chain = Workload::new("chain.c")
        .flags("-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer")
        .named("chain-fp");
    let flags = "-e cpu-clock/freq=61/ -e sched:sched_process_exec -g -o /tmp/perf.data";
    let (_host, samples) = import("perf-call-chains", Spec::aarch64(), flags, chain);
    assert!(samples.iter().any(|sample| sample.has_chain(&CHAIN) && sample.end == "call-chain"));

    let exec = samples.iter().find(|sample| sample.event == "sched:sched_process_exec").unwrap();
    assert_eq!(exec.fields["filename"], "/w/chain-fp");
    assert!(
        exec.frames.iter().any(|frame| frame.function.as_deref() == Some("bprm_execve")),
        "{exec:?}"
    );
}
