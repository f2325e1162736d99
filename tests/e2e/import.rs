//! Files that Debian's perf makes in the guests, imported with perf's own counts.

use crate::harness::*;
use std::collections::BTreeMap;

const CHAIN: [&str; 5] = ["burn", "plain_c", "plain_b", "plain_a", "main"];

/// Runs `perf record ARGUMENTS`, imports its file, and checks each event's count against perf's.
fn import(board: &Lease, arguments: &str, symbols: &Workload, arch: Arch) -> (Host, Vec<Sample>) {
    let host = Host::new();
    board.run(&format!("rm -f /tmp/perf.data; perf record -q -N {arguments}"));
    board.pull("/tmp/perf.data", &host.path("perf.data")).unwrap();
    board.pull("/proc/kallsyms", &host.path("kallsyms")).unwrap();
    board.run("rm /tmp/perf.data");
    // A compressed file has unaligned records, on which 32-bit ARM's perf can die of SIGBUS.
    let script = ["script", "-G", "-F", "event", "-i", "perf.data"];
    let mut expected = BTreeMap::<String, u64>::new();
    for event in host.program("perf").args(script).read().unwrap().split_whitespace() {
        *expected.entry(event.trim_end_matches(':').into()).or_default() += 1;
    }

    let (sysroot, symbols) = (board.sysroot().unwrap(), symbols.build(arch).unwrap());
    let places = ["--sysroot", sysroot.to_str().unwrap(), "--symbols", symbols.to_str().unwrap()];
    host.run(&[&["import", "perf.data", "--kallsyms", "kallsyms"], &places[..]].concat()).success();
    let info = host.info();
    assert!(info.finished && info.samples > 0, "{info:?}");
    assert_eq!(info.other["samples_by_event"], serde_json::json!(expected), "{arguments}");
    let samples = host.script();
    assert!(samples.is_sorted_by_key(|sample| sample.offset_ns));
    (host, samples)
}

fn dwarf_stacks_are_whole(spec: Spec, arch: Arch, forms: &[&str]) {
    let (board, chain) = (guest(spec), Workload::new("chain.c"));
    let program = board.install(&chain);
    for form in forms {
        let arguments =
            format!("-e cpu-clock -F 199 --call-graph dwarf,16384 {form} -- {program} 2");
        let (host, samples) = import(&board, &arguments, &chain, arch);
        assert!(samples.iter().any(|sample| sample.has_chain(&CHAIN)), "{form}");
        assert!(host.info().whole_stacks() > 0.9, "{form}: {:?}", host.info());
    }
}

#[test]
fn dwarf_stacks_from_a_32_bit_board_are_whole_as_a_file_piped_or_compressed() {
    let forms = ["-o /tmp/perf.data", "-o - >/tmp/perf.data", "-z -o /tmp/perf.data"];
    dwarf_stacks_are_whole(Spec::a9(), Arch::Arm, &forms);
}

#[test]
fn dwarf_stacks_from_a_64_bit_board_are_whole_when_piped_and_compressed() {
    dwarf_stacks_are_whole(Spec::aarch64(), Arch::Aarch64, &["-z -o - >/tmp/perf.data"]);
}

#[test]
fn call_chains_and_tracepoints_keep_their_frames_fields_and_kernel_names() {
    let (board, chain) = (guest(Spec::aarch64()), Workload::new("chain.c"));
    let chain =
        chain.flags("-fno-omit-frame-pointer -mno-omit-leaf-frame-pointer").named("chain-fp");
    let events = "-e cpu-clock/freq=299/ -e sched:sched_process_exec";
    let arguments = format!("{events} -g -o /tmp/perf.data -- {} 2", board.install(&chain));
    let (_host, samples) = import(&board, &arguments, &chain, Arch::Aarch64);
    assert!(samples.iter().any(|sample| sample.has_chain(&CHAIN) && sample.end == "call-chain"));

    let exec = samples.iter().find(|sample| sample.event == "sched:sched_process_exec").unwrap();
    assert_eq!(exec.fields["filename"], "/w/chain-fp");
    assert!(
        exec.frames.iter().any(|frame| frame.function.as_deref() == Some("bprm_execve")),
        "{exec:?}"
    );
}
