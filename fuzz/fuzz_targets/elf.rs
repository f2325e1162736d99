//! The readers of ELF files and their tables, Go's too. Seed its corpus with a few small binaries.

#![no_main]

use stackwire_unwind::Module;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(module) = Module::from_elf(input.to_vec().into(), None) {
        stackwire_fuzz::exercise(&module, input);
    }
});
