//! The stream that `perf record -z` spreads over its records. perf flushes it but never ends it.

use anyhow::{Result, anyhow};
use zstd::zstd_safe::{DCtx, InBuffer, OutBuffer};

/// Output is made a step at a time, so that memory stays bounded.
const STEP_BYTES: usize = 128 << 10;
/// Between two blocks, the decoder asks for no more than the next one's header.
const BLOCK_HEADER_BYTES: usize = 3;

#[derive(Default)]
pub struct Inflater {
    decoder: DCtx<'static>,
    input: Vec<u8>,
    output: Vec<u8>,
    /// How much of `output` has been taken.
    taken: usize,
    /// The last step filled its room, so more may come without input.
    has_more: bool,
    wanted_input: usize,
}

impl Inflater {
    pub fn feed(&mut self, bytes: &[u8]) {
        self.input.extend(bytes);
    }

    pub fn available(&self) -> &[u8] {
        &self.output[self.taken..]
    }

    pub fn take(&mut self, len: usize) -> &[u8] {
        self.taken += len;
        &self.output[self.taken - len..self.taken]
    }

    /// False if more input is needed.
    pub fn step(&mut self) -> Result<bool> {
        if self.input.is_empty() && !self.has_more {
            return Ok(false);
        }
        self.output.drain(..std::mem::take(&mut self.taken));
        self.output.reserve(STEP_BYTES);
        let (mut input, filled) = (InBuffer::around(&self.input), self.output.len());
        let mut output = OutBuffer::around_pos(&mut self.output, filled);
        self.wanted_input =
            self.decoder.decompress_stream(&mut output, &mut input).map_err(|code| {
                anyhow!("its compressed data is damaged: {}", zstd::zstd_safe::get_error_name(code))
            })?;
        self.has_more = output.pos() == output.capacity();
        self.input.drain(..input.pos());
        Ok(true)
    }

    /// Whether the stream stops where perf may have flushed it.
    pub fn is_whole(&self) -> bool {
        matches!(self.wanted_input, 0 | BLOCK_HEADER_BYTES)
    }
}
