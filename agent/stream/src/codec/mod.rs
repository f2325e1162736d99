//! Records as compact bytes. docs/recording-format.md gives the encoding.
//!
//! Both ends keep the same [`history`]: each thread's last stack, each event's last call chain,
//! and a dictionary of words. A sample is written as what differs from it. The stream is cut into
//! chunks, which are compressed, and chunks form segments, which each start from an empty history.

mod decode;
mod decompress;
mod encode;
mod history;
pub mod varint;
mod words;

use serde::{Deserialize, Serialize};

pub use decode::Decoder;
pub use encode::Encoder;
pub use words::{BLOCK, Compare, equal_blocks};

/// The most that a chunk may hold before compression.
const MAX_CHUNK: usize = 1 << 20;

/// Times that are multiples of this many nanoseconds cost ten bits less.
pub const COARSE_TIME: u64 = 1024;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Chunk {
    pub starts_segment: bool,
    pub compression: Compression,
    pub plain_len: u32,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Compression {
    /// Each chunk by itself. Cheap for the board.
    Lz4,
    /// One stream for the whole segment. The first release sent these over consoles.
    Deflate,
}

/// The bytes are not something that the encoder writes.
#[derive(Debug, PartialEq, Eq)]
pub struct Corrupt;

/// A record's first byte.
mod tag {
    pub const SIDE_BAND: u8 = 0xff;
    pub const FORGET_THREAD: u8 = 0xfe;
    pub const SWITCH_TIME_UNIT: u8 = 0xfd;
    // In a sample, whose top bit is clear, each bit announces a part.
    pub const THREAD: u8 = 1;
    pub const CPU_AND_EVENT: u8 = 1 << 1;
    pub const PERIOD: u8 = 1 << 2;
    pub const KERNEL_CHAIN: u8 = 1 << 3;
    pub const USER_CHAIN: u8 = 1 << 4;
    pub const PAYLOAD: u8 = 1 << 5;
    pub const USER_STATE: u8 = 1 << 6;
}

/// The first byte of a sample's user state.
mod state {
    pub const WIDE: u8 = 1;
    pub const FULL: u8 = 1 << 1;
    pub const LEAN: u8 = 1 << 2;
    pub const REGISTER_SET: u8 = 1 << 3;
    pub const STACK_END: u8 = 1 << 4;
}
