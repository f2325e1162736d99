use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::decode::{Content, decode};
use super::*;
use crate::symbols::finder::Found;

fn run(program: &str, flags: &str, files: &[&Path]) -> String {
    let output = Command::new(program).args(flags.split(' ')).args(files).output().expect(program);
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// The mnemonic that objdump gives each instruction. Data has none.
fn mnemonics(tools: &str, file: &Path) -> BTreeMap<u64, String> {
    let text = run(&format!("{tools}-objdump"), "-d -j .text --no-show-raw-insn", &[file]);
    let rows = text.lines().filter_map(|line| {
        let (address, text) = line.trim_start().split_once(":\t")?;
        Some((u64::from_str_radix(address, 16).ok()?, text.split_whitespace().next()?.to_owned()))
    });
    rows.filter(|(_, mnemonic)| !mnemonic.starts_with('.')).collect()
}

/// Links all of the C library in `/usr/LIBRARY`, and lists it with its symbols and without.
fn assert_agrees_with_objdump(tools: &str, library: &str) {
    let folder = tempfile::tempdir().unwrap();
    let [whole, stripped] = ["whole", "stripped"].map(|name| folder.path().join(name));
    let files =
        "crt1.o crti.o crtn.o libc.a".split(' ').map(|file| format!("/usr/{library}/lib/{file}"));
    let link = "--unresolved-symbols=ignore-all -z muldefs --defsym main=0 --defsym _DYNAMIC=0";
    let link = format!("{link} --whole-archive {} -o", files.collect::<Vec<_>>().join(" "));
    run(&format!("{tools}-ld"), &link, &[&whole]);
    run(&format!("{tools}-strip"), "-o", &[&stripped, &whole]);
    let expected = mnemonics(tools, &whole);
    assert!(expected.len() > 100_000, "{}", expected.len());
    let text = *expected.keys().next().unwrap()..expected.keys().last().unwrap() + 4;
    for (path, least) in [(whole, 0.999), (stripped, 0.995)] {
        let mut found = Found::default();
        found.image = ElfFile::read(&path);
        let listed = CodeFile::new(found, "libc").unwrap().list(text.clone(), 0).unwrap();
        let listed: BTreeMap<_, _> = listed.iter().map(|it| (it.address, &it.text)).collect();
        let mut differences = BTreeMap::<_, (usize, u64)>::new();
        for (address, theirs) in &expected {
            let ours = listed.get(address).and_then(|text| text.split(' ').next());
            if ours != Some(theirs) {
                differences.entry((theirs, ours)).or_insert((0, *address)).0 += 1;
            }
        }
        let wrong: usize = differences.values().map(|(count, _)| count).sum();
        let share = 1.0 - wrong as f64 / expected.len() as f64;
        println!("{library}, {path:?}: {:.3}% of {}", 100.0 * share, expected.len());
        assert!(share >= least, "{differences:x?}");
    }
}

#[test]
fn arm_mnemonics_are_objdumps() {
    assert_agrees_with_objdump("arm-linux-gnueabihf", "arm-linux-gnueabi");
}

#[test]
fn thumb_mnemonics_are_objdumps() {
    assert_agrees_with_objdump("arm-linux-gnueabihf", "arm-linux-gnueabihf");
}

#[test]
fn aarch64_mnemonics_are_objdumps() {
    assert_agrees_with_objdump("aarch64-linux-gnu", "aarch64-linux-gnu");
}

#[test]
fn bytes_that_are_no_instruction_are_data_and_a_call_names_its_target() {
    let bytes = [0xff, 0xff, 0xff, 0xff, 0x04, 0x00, 0x00, 0x94, 0x01];
    let name_at = |address| (address == 0x1014).then(|| "mix".into());
    let listed = decode(Content::Aarch64, &bytes, 0x1000, name_at).unwrap();
    let texts: Vec<_> = listed.iter().map(|it| it.text.as_str()).collect();
    assert_eq!(texts, [".word 0xffffffff", "bl 1014 <mix>", ".byte 0x01"]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: 64, ..<_>::default() })]

    #[test]
    fn any_bytes_are_listed_once_each(bytes in prop::collection::vec(any::<u8>(), 0..400)) {
        for content in [Content::Arm, Content::Thumb, Content::Aarch64, Content::X86, Content::Data] {
            let mut next = 0x1000;
            for instruction in decode(content, &bytes, next, |_| None).unwrap() {
                prop_assert!(instruction.address == next && !instruction.text.is_empty());
                next += instruction.size;
            }
            prop_assert_eq!(next, 0x1000 + bytes.len() as u64);
        }
    }
}
