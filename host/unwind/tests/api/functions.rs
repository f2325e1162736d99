//! Functions in stripped code.

use std::collections::BTreeSet;

use object::{Object, ObjectSection, ObjectSymbol, SymbolKind};
use stackwire_unwind::{ElfAddress, Hidden, Module};
use xtask::lab::Arch;

use crate::frames_binary;

fn blind(image: &[u8]) -> Module {
    let module = Module::from_elf(image.to_vec().into(), None).unwrap();
    module.hiding(Hidden { tables: true, symbols: true })
}

#[track_caller]
fn assert_finds_our_functions(image: &[u8], module: &Module) {
    let file = object::File::parse(image).unwrap();
    let functions = file.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() > 0);
    let mut checked = 0;
    for symbol in functions.filter(|it| !it.name().unwrap().starts_with('_')) {
        let start = symbol.address() & !1;
        let inside =
            (start..start + symbol.size()).filter_map(|it| module.function_at(ElfAddress(it)));
        let starts: BTreeSet<_> = inside.map(|function| function.start.0).collect();
        assert_eq!(starts, BTreeSet::from([start]), "{:?}", symbol.name());
        checked += 1;
    }
    assert!(checked > 20);
}

#[test]
fn an_unnamed_function_never_takes_its_neighbours_start() {
    for (arch, flags) in [(Arch::Arm, "-mthumb"), (Arch::Arm, "-marm"), (Arch::Aarch64, "")] {
        let image = frames_binary(arch, flags);
        assert_finds_our_functions(&image, &blind(&image));
    }
}

#[test]
fn functions_are_found_without_section_headers() {
    let image = frames_binary(Arch::Arm, "-mthumb");
    let mut bare = image.clone();
    bare[32..36].fill(0);
    bare[48..52].fill(0);
    assert_finds_our_functions(&image, &Module::from_elf(bare.into(), None).unwrap());
}

#[test]
fn plt_stubs_are_named_whichever_linker_wrote_them() {
    for arch in [Arch::Arm, Arch::Aarch64] {
        for linker in ["", "-fuse-ld=gold -s", "-B/usr/libexec/mold -s"] {
            let image = frames_binary(arch, linker);
            let module = Module::from_elf(image.clone().into(), None).unwrap();
            let file = object::File::parse(&*image).unwrap();
            let plt = file.section_by_name(".plt").unwrap();
            let stubs = (plt.address()..plt.address() + plt.size())
                .filter_map(|it| module.function_at(ElfAddress(it)));
            let names: BTreeSet<_> = stubs.filter_map(|stub| stub.plt_symbol).collect();
            let wanted = BTreeSet::from(["getppid", "qsort", "raise", "sigaction", "_exit"]);
            assert!(names.is_superset(&wanted), "{arch:?} {linker}: {names:?}");
        }
    }
}
