//! Code that is not plain C from an ordinary compiler.

use std::process::Command;

use crate::fibers::unusual;
use crate::harness::*;
use crate::streams::*;

#[test]
fn a_throw_through_destructors_and_a_rethrow_never_names_the_other_caller() {
    let samples =
        stacks("rethrow", Spec::zynq(), Workload::new("throwing.cpp"), "--duration 600ms -- 1");
    assert_whole(&samples, 0.95);
    let is_wrong = |sample: &&Sample| {
        let other = if sample.comm.as_deref() == Some("left") { "right()" } else { "left()" };
        sample.functions().contains(&other)
    };
    assert!(
        within(&samples, "left()").len() + within(&samples, "right()").len() > samples.len() / 4
    );
    assert_eq!(samples.iter().filter(is_wrong).count(), 0);
}

#[test]
fn thumb_1_switches_are_whole() {
    // Debian's hard-float gcc makes Thumb-1 only as soft-float code, and this passes no floats.
    let thumb_1 = "-g0 -Os -mthumb -march=armv6 -mfloat-abi=soft -D__ARM_PCS_VFP \
        -Wl,--no-warn-mismatch";
    let samples = unusual("thumb-1", Spec::zynq(), thumb_1, "switch");
    assert_chain(&samples, &["choose", "main"], 1.0);
    assert_whole(&samples, 0.995);
}

#[test]
fn frames_that_hold_sve_vectors_are_whole() {
    let samples =
        unusual("sve", Spec::pauth(), "-march=armv8.2-a+sve -fomit-frame-pointer", "vectors");
    assert_chain(&samples, &["burn", "use", "with_vectors", "main"], 1.0);
}

#[test]
fn a_return_probe_does_not_hide_the_caller() {
    let host = replayed("return-probe", Spec::aarch64().icount(), |studio| {
        let built = studio.build(Workload::new("unusual.c").named("probed"), Arch::Aarch64);
        let symbols = Command::new("nm").arg(&built).read().unwrap();
        let address = symbols.lines().find_map(|line| line.strip_suffix(" T probed")).unwrap();
        let program = studio.push(&built);
        let tracing = "mount -t tracefs none /sys/kernel/tracing; cd /sys/kernel/tracing";
        let _probe = studio.board.change(
        &format!("{tracing}; echo r:back {program}:0x{address} >>uprobe_events; echo 1 >events/uprobes/enable"),
        "cd /sys/kernel/tracing; echo 0 >events/uprobes/enable; echo -:back >>uprobe_events; cd /; umount /sys/kernel/tracing",
    );
        studio.record(&format!("--duration 200ms -- {program} probed"));
    });
    let samples = stacks_of("return-probe", &host);
    assert_chain(&samples, &["burn", "probed", "calls_probed", "main"], 0.99);
    assert!(samples.iter().any(|it| it.frames.iter().any(|frame| frame.via == "deduced")));
}

#[test]
fn the_roots_of_stripped_stacks_have_the_names_that_everyone_knows() {
    for (arch, spec) in both_machines() {
        let samples = stacks(
            &format!("stripped-{arch}"),
            spec,
            Workload::new("frames.c").flags("-s"),
            "--duration 300ms -- 1",
        );
        let ends_in =
            |root: &[&str]| samples.iter().filter(|it| it.functions().ends_with(root)).count();
        let in_main = ends_in(&["main", "__libc_start_call_main", "__libc_start_main", "_start"]);
        let in_thread = ends_in(&["start_thread", "clone"]) + ends_in(&["start_thread", "__clone"]);
        assert!(in_main.min(in_thread) >= 50, "{:?}", samples.last().unwrap().functions());
    }
}

#[test]
fn odd_tables_and_notes_cost_no_frame() {
    let build = |flags: &str| {
        Workload::new("odd_tables.S").flags("-g0 -nostdlib -static -Wl,--build-id").flags(flags)
    };
    let packed = replayed("mini-debug-info", Spec::aarch64().icount(), |studio| {
        let whole = studio.build(build("-DDEBUG_FRAME"), Arch::Aarch64);
        let mini_debug_info = "aarch64-linux-gnu-objcopy --only-keep-debug \"$0\" mini && xz mini && \
        aarch64-linux-gnu-objcopy --strip-all --add-section .gnu_debugdata=mini.xz \"$0\" packed";
        studio.host.program("sh").args(["-c", mini_debug_info]).arg(whole).read().unwrap();
        studio.record(&format!("--duration 100ms -- {}", studio.push(&studio.host.path("packed"))));
    });
    let run = |name, workload| stacks(name, Spec::aarch64(), workload, "--duration 100ms");
    let chain = ["spin", "middle", "outer", "_start"];
    assert_chain(&stacks_of("mini-debug-info", &packed), &chain, 1.0);
    assert_chain(&run("odd-note", build("-DODD_NOTE -fuse-ld=lld").clang()), &chain, 1.0);
    assert_chain(&run("outermost", build("-DOUTERMOST")), &chain[..3], 1.0);
}

#[test]
fn samples_that_fall_inside_a_probe_have_whole_stacks() {
    let brief = Workload::new("timed_exits.c").flags("-DROUNDS=1");
    let line = "-F 9973 --time-calls cases --time-calls tail --time-calls library_tail -- 400";
    let mut samples = stream("inside-probes", Spec::zynq(), brief, line).script();
    let is_probe = |frame: &Frame| frame.function.as_deref() == Some("uprobe_notify_resume");
    samples.retain(|sample| sample.frames.iter().any(is_probe));
    let whole = samples.iter().filter(|it| it.is_complete() && it.functions().contains(&"main"));
    assert!(samples.len() > 100, "{}", samples.len());
    assert_near(whole.count() as f64, samples.len() as f64, 0.01);
}
