//! The instruction decoders, the analysis and the walk, on bare bytes.

#![no_main]

use stackwire_unwind::{Arch, Module};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    for arch in [Arch::Arm, Arch::Aarch64] {
        stackwire_fuzz::exercise(&Module::from_code(arch, input.to_vec().into()), input);
    }
});
