//! Each workload runs under qemu-user, and prints its real registers and stack at each call.
//! The values that its source passes must come out of those.

use std::path::{Path, PathBuf};
use std::process::Command;

use super::*;
use crate::symbols::elf_file::ElfFile;

const HARD: &str = "arm-linux-gnueabihf";
const SOFT: &str = "arm-linux-gnueabi";
const AARCH64: &str = "aarch64-linux-gnu";

fn workload(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../../tests/workloads").join(name)
}

fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

fn build(source: &str, target: &str, compiler: &str, flags: &str) -> tempfile::TempPath {
    let program = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let is_clang = compiler == "clang";
    let mut command =
        Command::new(if is_clang { compiler.into() } else { format!("{target}-{compiler}") });
    command.args(is_clang.then(|| format!("--target={target}")));
    command.args(["-g", "-w", "-no-pie", "-fno-exceptions"]).args(flags.split(' '));
    run(command.arg(workload(source)).arg("-o").arg(&program));
    program
}

fn found(program: &Path) -> Found {
    let mut found = Found::default();
    found.image = ElfFile::read(program);
    found
}

/// A comment such as `//= add: 1, 2 -> 3` is a claim. `~` marks what optimization may hide.
fn check(source: &str, target: &str, compiler: &str, flags: &str) {
    let program = build(source, target, compiler, flags);
    let (found, text) = (found(&program), std::fs::read_to_string(workload(source)).unwrap());
    let claims =
        Vec::from_iter(text.lines().filter_map(|it| it.strip_prefix("//= ")?.split_once(": ")));
    let entries = Vec::from_iter(claims.iter().map(|it| found.entries(it.0).pop().expect(it.0)));
    let signatures = found.signatures(&Vec::from_iter(&entries));
    let traps = entries.iter().map(|it| format!("{:x} ", it.address | u64::from(it.is_thumb)));
    let (qemu, word) = if target == AARCH64 { ("qemu-aarch64", 8) } else { ("qemu-arm", 4) };
    let mut qemu = Command::new(qemu);
    qemu.arg("-L")
        .arg(format!("/usr/{target}"))
        .arg(&program)
        .env("TRAPS", String::from_iter(traps));
    let hex = |it| u64::from_str_radix(it, 16).unwrap();
    let printed = run(&mut qemu);
    let dumps = Vec::from_iter(printed.lines().map(|it| Vec::from_iter(it.split(' ').map(hex))));

    let mut wrong = Vec::new();
    for (((name, claim), entry), signature) in claims.iter().zip(&entries).zip(&signatures) {
        let call = dumps.chunks(2).find(|it| it[0][0] == entry.address).expect(name);
        let read = |dump: &[u64], place| match place {
            Word::Register(number) => dump[1 + usize::from(number)],
            Word::Float(number) => dump[9 + usize::from(number)],
            Word::Stack(offset) => dump[25 + offset as usize / word],
        };
        let words = Vec::from_iter(signature.words.iter().map(|it| read(&call[0], *it)));
        let returned =
            [0, 1].map(if signature.returns_float { Word::Float } else { Word::Register });
        let result = signature.result(returned.map(|it| read(&call[1], it)));
        let mut shown = Vec::from_iter(signature.arguments(&words).into_iter().map(|it| it.text));
        shown.push(result.map_or("void".into(), |it| it.text));
        let agrees = |(shown, expected): (&String, &&str)| match expected.strip_prefix('~') {
            Some(value) => shown == value || (shown == "?" && !flags.contains("-O0")),
            None => expected.split('|').any(|it| it == shown || it == "_"),
        };
        let holds = |claim: &str| {
            let expected = Vec::from_iter(claim.split(" -> ").flat_map(|it| it.split(", ")));
            shown.len() == expected.len() && shown.iter().zip(&expected).all(agrees)
        };
        if !claim.split(" or ").any(holds) {
            wrong.push(format!("{name}: {shown:?} is not {claim}"));
        }
    }
    assert!(wrong.is_empty(), "{target} {compiler} {flags}\n{}", wrong.join("\n"));
}

fn check_c(target: &str) {
    for compiler in ["gcc", "clang"] {
        for level in ["-O0", "-O2"] {
            check("signatures.c", target, compiler, level);
        }
    }
}

#[test]
fn arguments_are_right_with_hard_float() {
    check_c(HARD);
}

#[test]
fn arguments_are_right_with_soft_float() {
    check_c(SOFT);
}

#[test]
fn arguments_are_right_on_aarch64() {
    check_c(AARCH64);
}

#[test]
fn arguments_are_right_with_softfp_and_dwarf_4() {
    for compiler in ["gcc", "clang"] {
        check(
            "signatures.c",
            SOFT,
            compiler,
            "-O2 -gdwarf-4 -march=armv7-a -mfpu=vfpv3 -mfloat-abi=softfp",
        );
    }
}

#[test]
fn arguments_after_this_and_after_classes_are_right() {
    check("signatures.cpp", HARD, "g++", "-O0");
    check("signatures.cpp", HARD, "clang", "-O0");
    check("signatures.cpp", HARD, "clang", "-O2");
    check("signatures.cpp", AARCH64, "g++", "-O2 -fdebug-types-section");
}

fn signature_of(found: &Found, name: &str) -> Signature {
    found.signatures(&[&found.entries(name)[0]]).remove(0)
}

#[test]
fn a_debug_file_gives_names_types_and_inlined_copies() {
    let program = build("signatures.c", HARD, "gcc", "-O2");
    let mut found = found(&program);
    run(Command::new(format!("{HARD}-strip")).arg("-g").arg(&program));
    found.debug = std::mem::replace(&mut found.image, ElfFile::read(&program));
    let shown = signature_of(&found, "pointers").arguments(&[]).into_iter();
    let shown =
        Vec::from_iter(shown.map(|it| format!("{}: {}", it.name.unwrap(), it.type_name.unwrap())));
    let expected =
        ["a: const char *", "b: struct large *const *", "c: int (*)(void *)", "d: size_t"];
    assert_eq!(shown, expected);
    assert!(signature_of(&found, "variadic").is_variadic());
    assert_eq!(found.inlined_counts().unwrap()["twice"], 2);
    found.debug = None;
    assert_eq!(found.inlined_counts(), None);
    assert_eq!(signature_of(&found, "pointers"), Signature::of_registers(Arch::Arm));
}

#[test]
fn line_tables_alone_do_not_make_a_function_void() {
    let found = found(&build("signatures.c", HARD, "gcc", "-g1"));
    assert_eq!(signature_of(&found, "pointers"), Signature::of_registers(Arch::Arm));
}

#[test]
fn damaged_dwarf_never_panics() {
    use object::ObjectSection;
    let mut found = found(&build("signatures.c", HARD, "gcc", "-O2"));
    let image = found.image.clone().unwrap();
    let names = ["pointers", "aggregates", "split", "narrow", "cloned", "large_result"];
    let entries = Vec::from_iter(names.iter().flat_map(|name| found.entries(name)));
    let section = image.parse().unwrap().section_by_name(".debug_info").unwrap().file_range();
    let (start, size) = section.unwrap();
    for at in (start..start + size).step_by(13) {
        let mut bytes = image.bytes.to_vec();
        bytes[at as usize] ^= 1 << (at % 8);
        found.image = Some(ElfFile::new(bytes));
        assert_eq!(found.signatures(&Vec::from_iter(&entries)).len(), entries.len());
    }
}

#[test]
fn what_dwz_has_moved_to_a_shared_file_is_found() {
    let programs = ["-O2", "-Os"].map(|level| build("signatures.c", HARD, "gcc", level));
    let all = |it: &Found| ["narrow", "aggregates", "cloned"].map(|name| signature_of(it, name));
    let (before, shared) = (all(&found(&programs[0])), tempfile::NamedTempFile::new().unwrap());
    run(Command::new("dwz").arg("-m").arg(shared.path()).args(&programs));
    let mut after = found(&programs[0]);
    after.shared_dwarf = Some(ElfFile::read(shared.path()).unwrap());
    assert_eq!(all(&after), before);
}
