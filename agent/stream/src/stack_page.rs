//! A page of a stack snapshot: only the words that a walk can need.

use crate::codec::varint::{self, Reader};

pub const SIZE: u64 = 4096;

/// `offset` counts bytes from the page's start.
pub fn push_word(page: &mut Vec<u8>, offset: usize, word: u64) {
    varint::put(page, offset as u64);
    varint::put(page, word);
}

/// Each word with its offset, as far as they can be read.
pub fn words(page: &[u8]) -> impl Iterator<Item = (usize, u64)> {
    let mut reader = Reader(page);
    std::iter::from_fn(move || reader.at_most(SIZE as usize - 1).ok().zip(reader.varint().ok()))
}

/// FNV-1a.
pub fn hash(page: &[u8]) -> u32 {
    page.iter().fold(0x811c_9dc5, |hash, &byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193))
}
