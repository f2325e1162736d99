//! The files in `kernel-patches/`, judged by perf so that stackwire's own fallbacks play no part.

use crate::harness::*;

/// Prints the address of each `sched_switch` sample of a program that sleeps.
const PERF: &str = "\
    perf record -q -B -N -o /tmp/perf.data -e sched:sched_switch  -- sleep 0.1 \
    && perf script -i /tmp/perf.data -F ip && rm /tmp/perf.data";

fn addresses(samples: &str) -> Vec<u64> {
    let values: Vec<_> =
        samples.split_whitespace().map(|hex| u64::from_str_radix(hex, 16).unwrap()).collect();
    assert!(!values.is_empty(), "{samples}");
    values
}

fn assert_cured(unpatched: &str, patched: &str) {
    assert!(addresses(unpatched).iter().all(|&ip| ip == 0), "{unpatched}");
    assert!(addresses(patched).iter().all(|&ip| ip >= 0x8000_0000), "{patched}");
}

#[test]
fn the_arm_patch_gives_tracepoints_their_registers() {
    let perf_on = |spec| guest(Spec::icount(spec)).run(PERF);
    assert_cured(&perf_on(Spec::no_macro()), &perf_on(Spec::a15()));
}

#[test]
#[ignore = "soak: it builds two more kernels"]
fn the_arm64_patch_gives_tracepoints_their_registers_and_stacks() {
    let perf_on = |build: Build| {
        let (host, kernel) = (Host::new(), build.folder().unwrap().join("image"));
        let root = debian_root(Arch::Aarch64).unwrap().initramfs();
        let init = "#!/bin/sh\n/bin/busybox --install -s /bin\nexec /stackwire/init\n";
        let mut applets = stackwire_emulator::cpio::Archive::default();
        applets.file("init", 0o755, init);
        stackwire_emulator::cpio::append(&root, applets, &host.path("root")).unwrap();
        let mut record = host.command(&["record", "qemu:virt-aarch64", "--no-icount", "--kernel"]);
        record.arg(kernel).args(["--rootfs", "root", "--append", "rdinit=/init"]);
        record.args(["-e", "sched:sched_switch", "--", "sh", "-c", PERF]);
        let outcome = Background::start(record).wait().success();
        let is_own =
            |of: &Sample| of.is_complete() && of.stack_source.as_deref() == Some("sampled");
        let is_patched = build == Build::Arm64Patched;
        assert_eq!(host.script().iter().any(is_own), is_patched, "{outcome}");
        assert_eq!(host.info().warning("no-caller-regs").is_none(), is_patched);
        outcome.stdout
    };
    assert_cured(&perf_on(Build::Arm64NoMacro), &perf_on(Build::Arm64Patched));
}
