use std::process::Command;

use object::{Object, ObjectSymbol};

use super::*;
use crate::symbols::elf_file::ElfFile;

pub const ARM: &str = "arm-linux-gnueabihf";
pub const AARCH64: &str = "aarch64-linux-gnu";
const X86: &str = "x86_64-linux-gnu";

/// Assembles functions, each a name and instructions. It also gives the label at an address, if that
/// starts with a capital.
pub fn assembled(
    tools: &str,
    arm_mode: &str,
    functions: &[(&str, &str)],
) -> (Found, impl Fn(u64) -> String + use<>) {
    let folder = tempfile::tempdir().unwrap();
    let [source, library] = ["code.s", "code.so"].map(|name| folder.path().join(name));
    let start = match tools {
        ARM => &format!(".syntax unified; .arch armv7-a; .fpu vfpv3; {arm_mode}"),
        AARCH64 => ".arch armv8.5-a",
        _ => "",
    };
    let function = |(name, body): &(&str, &str)| {
        format!(".text; .type {name}, %function\n{name}: {body}\n.size {name}, . - {name}\n")
    };
    std::fs::write(
        &source,
        format!("{start}\n{}", String::from_iter(functions.iter().map(function))),
    )
    .unwrap();
    let mut gcc = Command::new(format!("{tools}-gcc"));
    assert!(
        gcc.args(["-shared", "-nostdlib", "-o"])
            .args([&library, &source])
            .status()
            .unwrap()
            .success()
    );
    let (mut found, image) = (Found::default(), ElfFile::read(&library).unwrap());
    found.image = Some(image.clone());
    let label_at = move |address| {
        let file = image.parse().unwrap();
        let mut labels =
            file.symbols().filter(|it| it.address() == address).flat_map(|it| it.name());
        labels.find(|it| it.starts_with(char::is_uppercase)).unwrap_or("?").to_owned()
    };
    (found, label_at)
}

/// Describes the probes that time the first function, each by the label of its instruction.
fn probes(tools: &str, functions: &[(&str, &str)]) -> Result<String> {
    let (found, label_at) = assembled(tools, ".arm", functions);
    let module = found.module()?;
    let describe = |Point { file_offset, probe, .. }: &Point| {
        let label =
            label_at(module.address_of(stackwire_unwind::FileOffset(*file_offset)).unwrap().0);
        let entry = if probe.is_entry { "Entry " } else { "" };
        format!("{label} {entry}{:?} {}", probe.step, probe.above)
    };
    let [entry] = &found.entries(functions[0].0)[..] else { panic!("not one function") };
    Ok(Vec::from_iter(found.probe_points(entry)?.points.iter().map(describe)).join(", "))
}

#[track_caller]
fn assert_probes(tools: &str, body: &str, expected: &str) {
    assert_eq!(probes(tools, &[("f", body)]).unwrap(), expected);
}

#[track_caller]
fn assert_refused(tools: &str, body: &str, reason: &str) {
    let error = probes(tools, &[("f", body)]).unwrap_err().to_string();
    assert!(error.contains(reason), "{error}");
}

#[test]
fn each_arm_return_knows_how_much_it_pops() {
    assert_probes(
        ARM,
        "A: cmp r0, #0; B: bxeq lr; push {r4, r5, lr}; C: popgt {r4, r5, pc}; pop {r4, r5}; D: ldr pc, [sp], #4",
        "B Return 0, C Return 12, D Return 4, A Entry Onward 0",
    );
    assert_probes(
        ARM,
        "A: str lr, [sp, #-8]!; .inst 0; ldr fp, =8200; B: ldr pc, [sp], fp",
        "B Return 8200, A Entry Onward 0",
    );
}

#[test]
fn data_that_reads_as_a_return_is_never_probed() {
    let expected = "B Return 0, A Entry Onward 0";
    assert_probes(
        ARM,
        "A: cmp r0, #0; B: bxeq lr; push {r4, lr}; bl abort; .word 0xe12fff1e",
        expected,
    );
    assert_probes(AARCH64, "A: cbz x0, 1f; B: ret; 1: bl abort; .word 0xd65f03c0", expected);
    assert_probes(X86, "A: jmp B; .byte 0xc3; B: ret; .byte 0xc3", expected);
    assert_refused(X86, "test %edi, %edi; je 1f + 1; 1: mov $0xc3, %al; ret", "cannot be proven");
}

#[test]
fn the_cases_of_a_switch_are_found_and_its_jump_is_no_exit() {
    let expected = "B Return 0, C Return 0, A Entry Onward 0";
    let cases = "1: mov r0, #1; B: bx lr; C: bx lr";
    assert_probes(
        ARM,
        &format!("A: cmp r0, #1; addls pc, pc, r0, lsl #2; b C; b 1f; b C; {cases}"),
        expected,
    );
    let jump = "A: adr x1, B; add x1, x1, w0, sxtb #2; br x1";
    assert_probes(AARCH64, &format!("{jump}; B: ret; C: ret"), expected);
    let jump = "A: lea B(%rip), %rax; add %rdi, %rax; notrack jmp *%rax";
    assert_probes(X86, &format!("{jump}; B: ret; C: ret"), expected);
    assert_probes(AARCH64, "A: ldr x1, [x0]; br x1; B: ret; C: ret", expected);
}

#[test]
fn a_probe_moves_off_what_the_kernel_cannot_step() {
    assert_probes(
        AARCH64,
        "paciasp; A: stp x29, x30, [sp, -32]!; bl g; B: ldp x29, x30, [sp], 32; retaa",
        "B Return 32, A Entry Onward 0",
    );
    assert_probes(
        ARM,
        "vpush {d8}; A: mov r0, #1; vpop {d8}; B: bx lr",
        "B Return 0, A Entry Onward 8",
    );
    assert_probes(X86, "endbr64; lock incl (%rdi); A: ret", "A Entry Return 0");
    assert_refused(ARM, "push {r4, lr}; pop {lr, pc}", "cannot probe");
}

#[test]
fn no_probe_goes_between_an_exclusive_load_and_its_store() {
    assert_refused(
        AARCH64,
        "1: ldxr w1, [x0]; add w1, w1, 1; stxr w2, w1, [x0]; cbnz w2, 1b; ret",
        "atomic",
    );
    let exchange = "mov r3, r0; ldrex r0, [r3]; cmp r0, r1; bxne lr; strex r0, r2, [r3]; bx lr";
    assert_refused(ARM, exchange, "atomic");
}

#[test]
fn a_branch_back_to_the_entry_is_told_from_a_new_call() {
    let body = "A: subs r0, #1; B: bne A; C: bx lr";
    assert_probes(ARM, body, "B Loop 0, C Return 0, A Entry Onward 0");
    let body = "A: dec %edi; B: jne A; C: inc %eax; D: ret";
    assert_probes(X86, body, "B Loop 0, C Onward 0, D Return 0, A Entry Onward 0");
}

#[test]
fn tail_calls_are_followed_within_the_file_and_end_the_span_elsewhere() {
    let functions = [("f", "A: cbz x0, g; cbz x1, 1f; B: b puts; 1: C: br x1"), ("g", "D: ret")];
    assert_eq!(
        probes(AARCH64, &functions).unwrap(),
        "B Jump 0, C Jump 0, D Return 0, A Entry Onward 0"
    );
    // It fires whether or not it is taken, so the probe goes where it leads.
    assert_probes(
        X86,
        "A: test %edi, %edi; jne puts@plt; B: ret",
        "? Jump 0, B Return 0, A Entry Onward 0",
    );
}

#[test]
fn a_cold_part_belongs_to_its_function() {
    let functions =
        [("_Z1fv", "A: push %rbx; pop %rbx; B: ret"), ("_Z1fv.cold", "pop %rbx; C: ret")];
    assert_eq!(probes(X86, &functions).unwrap(), "B Return 0, C Return 0, A Entry Onward 0");
}
