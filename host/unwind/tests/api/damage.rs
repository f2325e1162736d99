//! No binary and no stack makes the unwinder panic, loop or run away.

use std::sync::LazyLock;

use object::{Object, ObjectSection};
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use stackwire_unwind::{Arch, ElfAddress, End, Module, Registers};
use xtask::lab;

use crate::{SP, frames_binary, unwind};

static BINARIES: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| {
    [frames_binary(lab::Arch::Arm, "-funwind-tables"), frames_binary(lab::Arch::Aarch64, "")]
});

const CODE: std::ops::Range<u64> = 0..0x1800;

fn stack_words() -> impl Strategy<Value = Vec<u64>> {
    prop::collection::vec(prop_oneof![4 => CODE, 2 => SP..SP + 512, 1 => any::<u64>()], 64)
}

fn exercise(module: &Module, words: &[u64]) {
    for &pc in words.iter().filter(|pc| CODE.contains(pc)) {
        let mut registers =
            Registers::from_perf(module.arch(), false, u64::MAX, words.iter().copied());
        let known = Registers::new(module.arch(), pc, SP);
        (0..33)
            .filter(|&it| known.get(it).is_some())
            .for_each(|it| registers.set(it, known.get(it)));
        let (frames, end) = unwind(module, &registers, words, true);
        assert!(
            end != End::TooDeep && (1..=2 * words.len()).contains(&frames.len()),
            "{frames:x?}"
        );
        assert!(module.function_at(ElfAddress(pc)).is_none_or(|function| function.start.0 <= pc));
    }
}

/// Where the file's headers, or one of its sections, lie.
fn part(image: &[u8], choice: Index) -> std::ops::Range<usize> {
    let file = object::File::parse(image).unwrap();
    let sections = file.sections().filter_map(|section| section.file_range());
    let mut parts: Vec<_> =
        sections.map(|(start, size)| start as usize..(start + size) as usize).collect();
    parts.retain(|part| !part.is_empty());
    parts.extend([0..64, 64..512, image.len() - 1400..image.len()]);
    choice.get(&parts).clone()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 600,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn a_damaged_binary_is_refused_or_survived(
        binary in 0..2usize,
        choice: Index,
        changes in prop::collection::vec((any::<Index>(), prop_oneof![any::<u8>(), Just(0), Just(0xff)]), 0..24),
        words in stack_words(),
    ) {
        let mut image = BINARIES[binary].clone();
        let part = part(&image, choice);
        for (position, byte) in changes {
            image[part.start + position.index(part.len())] = byte;
        }
        if let Ok(module) = Module::from_elf(image.into(), None) {
            exercise(&module, &words);
        }
    }

    #[test]
    fn a_truncated_binary_is_refused(binary in 0..2usize, length: Index) {
        let image = &BINARIES[binary];
        prop_assert!(Module::from_elf(image[..length.index(image.len())].to_vec().into(), None).is_err());
    }

    #[test]
    fn random_bytes_are_survived_as_code(
        arch in select(vec![Arch::Arm, Arch::Aarch64, Arch::X86_64]),
        code in prop::collection::vec(any::<u8>(), 0..CODE.end as usize),
        words in stack_words(),
    ) {
        exercise(&Module::from_code(arch, code.into()), &words);
    }
}

#[test]
fn a_damaged_table_is_reported_and_analysis_takes_over() {
    let mut image = BINARIES[1].clone();
    let file = object::File::parse(&*image).unwrap();
    let (start, size) = file.section_by_name(".eh_frame").unwrap().file_range().unwrap();
    let entry = file.entry();
    image[start as usize..][..size as usize].fill(0x7f);
    let module = Module::from_elf(image.into(), None).unwrap();
    assert_eq!(
        unwind(&module, &Registers::new(Arch::Aarch64, entry, SP), &[], false).1,
        End::Complete
    );
    assert!(module.damage().unwrap().to_string().starts_with("cannot read its .eh_frame: "));
}

#[test]
fn a_damaged_go_table_costs_only_names_and_is_reported() {
    let built = lab::Workload::new("goroutines.go").flags("-ldflags=-s").build(lab::Arch::Arm);
    let sound = std::fs::read(built.unwrap()).unwrap();
    let file = object::File::parse(&*sound).unwrap();
    let (start, size) = file.section_by_name(".gopclntab").unwrap().file_range().unwrap();
    let text = file.section_by_name(".text").unwrap();
    let addresses = || (text.address()..).step_by((text.size() as usize / 400) & !3).take(400);
    let named = |module: &Module| {
        addresses().filter(|&address| !module.go_frames(ElfAddress(address)).is_empty()).count()
    };
    assert!(named(&Module::from_elf(sound.clone().into(), None).unwrap()) > 390);
    for (step, byte) in [(1, 0x7f), (7, 0xff), (61, 0), (509, 0x80)] {
        let mut image = sound.clone();
        let table = &mut image[start as usize..][..size as usize];
        table.iter_mut().skip(step / 2 * 16).step_by(step).for_each(|it| *it = byte);
        let module = Module::from_elf(image.into(), None).unwrap();
        let is_reported = || module.damage().is_some_and(|it| it.to_string().contains("gopclntab"));
        assert!(step > 1 || named(&module) == 0 && is_reported());
        for frame in addresses().flat_map(|address| module.go_frames(ElfAddress(address))) {
            assert!(frame.function.len() <= 4096);
        }
    }
}
