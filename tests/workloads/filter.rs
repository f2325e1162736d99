//! A Rust program whose hot code is inlined into its caller.

use std::hint::black_box;

mod dsp {
    #[inline(always)]
    fn tap(state: u32, input: u32) -> u32 {
        std::hint::black_box(state.wrapping_mul(33).wrapping_add(input))
    }

    #[inline(never)]
    pub fn convolve(samples: u32) -> u32 {
        (0..samples).fold(0, tap)
    }
}

fn main() {
    for _ in 0..300 {
        black_box(dsp::convolve(black_box(100_000)));
    }
}
