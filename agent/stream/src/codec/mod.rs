//! Records as compact bytes. docs/recording-format.md gives the encoding.
//!
//! Both ends keep the same [`history`]: each thread's last stack, each event's last call chain,
//! and a dictionary of words. A sample is written as what differs from it. The stream is cut into
//! chunks, which are compressed, and chunks form segments, which each start from an empty history.

mod chunk;
mod decode;
mod decompress;
mod encode;
mod history;
pub mod varint;
mod words;

pub use chunk::{COARSE_TIME, Chunk, Compression, Corrupt};
pub use decode::Decoder;
pub use encode::Encoder;
pub use words::{BLOCK, Compare, equal_blocks};
