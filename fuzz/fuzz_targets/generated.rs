//! The readers of perf maps and jitdumps.

#![no_main]

use stackwire_resolve::generated::Pieces;

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let mut pieces = Pieces::default();
    input.chunks(61).for_each(|part| drop(pieces.extend(part)));
    for address in [0, 0x1000, u64::MAX] {
        assert!(pieces.holding(address).all(|piece| piece.symbol().function.is_some()));
    }
});
