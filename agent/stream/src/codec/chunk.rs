//! A chunk, and the bytes that announce the parts of its records.

use serde::{Deserialize, Serialize};

/// The most that a chunk may hold before compression.
pub const MAX_CHUNK: usize = 1 << 20;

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
pub mod tag {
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
pub mod state {
    pub const WIDE: u8 = 1;
    pub const FULL: u8 = 1 << 1;
    pub const LEAN: u8 = 1 << 2;
    pub const REGISTER_SET: u8 = 1 << 3;
    pub const STACK_END: u8 = 1 << 4;
}
