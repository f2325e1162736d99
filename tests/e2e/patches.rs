//! The files in `kernel-patches/`, judged by perf so that stackwire's own fallbacks play no part.

use crate::harness::*;

/// Prints the user stack pointer of each `sched_switch` sample of a program that sleeps.
const PERF: &str = "\
    perf record -q -B -N -o /tmp/perf.data -e sched:sched_switch --user-regs=sp -- sleep 0.1 \
    && perf script -i /tmp/perf.data -F uregs && rm /tmp/perf.data";

fn stack_pointers(samples: &str) -> Vec<u64> {
    let values = samples.split_whitespace().filter_map(|word| word.strip_prefix("sp:0x"));
    let values: Vec<_> = values.map(|hex| u64::from_str_radix(hex, 16).unwrap()).collect();
    assert!(!values.is_empty(), "{samples}");
    values
}

fn assert_cured(unpatched: &str, patched: &str) {
    assert!(stack_pointers(unpatched).iter().all(|&sp| sp == 0), "{unpatched}");
    assert!(stack_pointers(patched).iter().all(|&sp| sp > 0x1000_0000), "{patched}");
}

#[test]
fn the_arm_patch_gives_tracepoints_their_user_registers() {
    let perf_on = |spec| guest(spec).run(PERF);
    assert_cured(&perf_on(Spec::no_macro()), &perf_on(Spec::a15()));
}

#[test]
#[ignore = "it builds two more kernels, which would add half to a cold CI run"]
fn the_arm64_patch_gives_tracepoints_their_user_registers() {
    let perf_on = |build: Build| {
        let (host, kernel) = (Host::new(), build.folder().unwrap().join("image"));
        let root = debian_root(Arch::Aarch64).unwrap().initramfs();
        let init = "#!/bin/sh\n/bin/busybox --install -s /bin\nexec /stackwire/init\n";
        let mut applets = stackwire_emulator::cpio::Archive::default();
        applets.file("init", 0o755, init);
        stackwire_emulator::cpio::append(&root, applets, &host.path("root")).unwrap();
        let mut record = host.command(&["record", "qemu:virt-aarch64", "--no-icount", "--kernel"]);
        record.arg(kernel).args(["--rootfs", "root", "--append", "rdinit=/init"]);
        record.args(["--", "sh", "-c", PERF]);
        Background::start(record).wait().success().stdout
    };
    assert_cured(&perf_on(Build::Arm64NoMacro), &perf_on(Build::Arm64Patched));
}
