//! Steps real programs one instruction at a time under qemu-user, and unwinds at each: through
//! prologues, epilogues, PLT stubs, lazy binding, veneers, system-call stubs and signal handlers.
//! Every chain must be whole and true: as built, from a lean stack, and with no tables or symbols.

mod check;
mod debugger;
mod oracle;
mod process;

use std::path::Path;

use check::{Checked, Checker};
use debugger::Debugger;
use stackwire_unwind::Arch::{self, Aarch64, Arm};
use xtask::lab::{self, Workload};

fn start(arch: Arch, workload: &Workload) -> Checker {
    let board_arch = if arch == Arm { lab::Arch::Arm } else { lab::Arch::Aarch64 };
    let sysroot = Path::new("/usr").join(lab::gnu_triple(board_arch));
    let program = workload.build(board_arch).unwrap();
    Checker::new(Debugger::start(arch, &sysroot, &program, &["step"]))
}

#[track_caller]
fn assert_faultless(tally: Checked) -> Checked {
    let (faults, steps) = (&tally.faults, tally.steps);
    let shown = faults.iter().step_by(faults.len() / 8 + 1).cloned().collect::<Vec<_>>().join("\n");
    assert!(faults.is_empty(), "{} faults in {steps} steps:\n{shown}", faults.len());
    assert!(steps > 1000);
    tally
}

#[track_caller]
fn every_step_is_true(arch: Arch, workload: Workload) -> Checked {
    let tally = assert_faultless(start(arch, &workload).skip_to_trap().step(usize::MAX));
    assert_eq!(tally.signals, 3);
    tally
}

fn gcc(flags: &str) -> Workload {
    Workload::new("frames.c").flags(flags)
}

fn clang(flags: &str) -> Workload {
    gcc(flags).flags("-fuse-ld=lld").clang()
}

macro_rules! builds {
    ($($name:ident: $arch:expr, $workload:expr;)*) => {$(
        #[test]
        fn $name() {
            every_step_is_true($arch, $workload);
        }
    )*};
}

mod every_step_is_true_for {
    use super::*;

    // With neither frame pointers nor tables, clang drops the return address of a function that
    // never returns. The tables are still hidden from one of the walks.
    builds! {
        gcc_thumb: Arm, gcc("-mthumb");
        gcc_arm: Arm, gcc("-marm");
        gcc_thumb_with_frame_pointers: Arm, gcc("-mthumb -fno-omit-frame-pointer");
        gcc_arm_with_frame_pointers: Arm, gcc("-marm -fno-omit-frame-pointer");
        gcc_arm_with_apcs_frames: Arm, gcc("-marm -mapcs-frame -fno-omit-frame-pointer");
        gcc_thumb_unoptimized: Arm, gcc("-mthumb -O0");
        gcc_arm_for_size: Arm, gcc("-marm -Os");
        gcc_with_exception_tables_only: Arm, gcc("-funwind-tables -g0");
        clang_thumb: Arm, clang("-mthumb -fomit-frame-pointer -funwind-tables");
        clang_arm: Arm, clang("-marm -fomit-frame-pointer -funwind-tables");
        clang_thumb_with_frame_pointers: Arm, clang("-mthumb -fno-omit-frame-pointer");
        clang_arm_with_frame_pointers: Arm, clang("-marm -fno-omit-frame-pointer");
        clang_with_exception_tables_only: Arm, clang("-mthumb -funwind-tables -g0");
        gold: Arm, gcc("-fuse-ld=gold -s");
        mold: Arm, gcc("-B/usr/libexec/mold -s");
        a_fixed_address: Arm, gcc("-fno-pie -no-pie -s");
        static_glibc: Arm, gcc("-static -s");
        musl_on_arm: Arm, gcc("-s").musl();
        musl_on_aarch64: Aarch64, gcc("-s").musl();
        musl_on_aarch64_with_symbols: Aarch64, gcc("").musl();
        aarch64_without_cfi: Aarch64, gcc("-s -fno-asynchronous-unwind-tables -fno-unwind-tables");
        aarch64_clang: Aarch64, clang("-fomit-frame-pointer");
        pointer_authentication: Aarch64, gcc("-mbranch-protection=pac-ret+leaf -fomit-frame-pointer");
    }
}

#[test]
fn framehop_agrees_on_aarch64() {
    let tally = every_step_is_true(Aarch64, gcc(""));
    assert_eq!(tally.differed_from_framehop, 0);
    assert!(tally.agreed_with_framehop > tally.steps * 9 / 10);
}

#[test]
fn the_first_steps_of_the_loader_are_whole() {
    for arch in [Arm, Aarch64] {
        assert_faultless(start(arch, &gcc("-s")).step(2000));
    }
}
