//! `malloc` and `free`, most of whose calls need nothing but a count and a jump to the C library.
//!
//! Each branch is a tail call, so that a hook still finds its caller's registers.
#![allow(unsafe_code)]

use crate::{hooks, sampler};

#[unsafe(no_mangle)]
pub extern "C" fn malloc(size: usize) -> usize {
    match hooks::malloc::NEXT.in_c_library() {
        Some(next) if sampler::passes_over(size) => next(size),
        _ => hooks::malloc::malloc(size),
    }
}

#[unsafe(no_mangle)]
pub extern "C" fn free(block: usize) -> usize {
    match hooks::free::NEXT.in_c_library() {
        Some(next) if sampler::is_surely_unsampled(block) => next(block),
        _ => hooks::free::free(block),
    }
}
