//! The recording: an append-only file of checksummed blocks. docs/recording-format.md specifies it.

mod block;
pub mod inspection;
#[cfg(unix)]
mod pages;
#[cfg(unix)]
mod reader;
mod recipe;
mod stored;
#[cfg(unix)]
mod writer;

pub use block::{
    Block, Footer, KernelInfo, KernelModule, KernelSymbol, Resolved, SampleKey, StackBatch,
};
#[cfg(unix)]
pub use pages::{PagePlace, Pages};
#[cfg(unix)]
pub use reader::Reader;
pub use recipe::{Meaning, Recipe, Recipes, Shape, Term, Wrap};
pub use stored::{metadata_as_stored, warnings_as_stored};
#[cfg(unix)]
pub use writer::Writer;

const MAGIC: &[u8; 12] = b"stackwire\0\r\n";
pub const FORMAT_VERSION: u32 = 3;

/// A block starts with these bytes, its kind, its length and its checksum.
const SYNC: [u8; 3] = [0xf5, b'S', b'W'];
const HEADER_BYTES: usize = 12;
const MAX_BLOCK: usize = 64 << 20;

fn checksum(kind: u8, payload: &[u8]) -> u32 {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&[kind]);
    hasher.update(payload);
    hasher.finalize()
}

fn framed(kind: u8, payload: &[u8]) -> Vec<u8> {
    let [len, sum] = [payload.len() as u32, checksum(kind, payload)].map(u32::to_le_bytes);
    [&SYNC[..], &[kind], &len, &sum, payload].concat()
}
