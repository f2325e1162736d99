//! The stream that `perf record -z` spreads over its records. perf flushes it but never ends it.
//!
//! The decoder holds back one window of output until a stream ends. So what we hand out lags behind
//! the file, and a round that the file marks is due only when the output has caught up with it.

use anyhow::{Result, anyhow, ensure};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

const LONGEST_FRAME_HEADER: usize = 18;
const RUN_BLOCK: u32 = 1;
const EMPTY_LAST_BLOCK: [u8; 7] = [1, 0, 0, 0, 0, 0, 0];
const SINGLE_SEGMENT: u8 = 1 << 5;
const CHECKSUM: u8 = 1 << 2;

#[derive(Default)]
pub struct Inflater {
    decoder: FrameDecoder,
    input: Vec<u8>,
    frame: Option<Frame>,
    output: Vec<u8>,
    /// How much of `output` has been taken.
    taken: usize,
    /// How much output there has been in all.
    produced: u64,
}

struct Frame {
    window: u64,
    has_checksum: bool,
    has_produced: bool,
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

    pub fn position(&self) -> u64 {
        self.produced - self.available().len() as u64
    }

    /// The position at which all input so far will have come out. Unknown within the first window.
    pub fn horizon(&self) -> Option<u64> {
        match &self.frame {
            Some(frame) => frame.has_produced.then_some(self.produced + frame.window),
            None => self.input.is_empty().then_some(self.produced),
        }
    }

    /// Decodes one block, so that memory stays bounded. False if more input is needed.
    pub fn step(&mut self) -> Result<bool> {
        let Some(frame) = &mut self.frame else { return self.begin_frame() };
        let &[a, b, c, ..] = &self.input[..] else { return Ok(false) };
        let header = u32::from_le_bytes([a, b, c, 0]);
        let content = if header >> 1 & 3 == RUN_BLOCK { 1 } else { header as usize >> 3 };
        let len = 3 + content + if header & 1 == 1 && frame.has_checksum { 4 } else { 0 };
        let Some(block) = self.input.get(..len) else { return Ok(false) };
        let is_last = self
            .decoder
            .decode_blocks(block, BlockDecodingStrategy::UptoBlocks(1))
            .map_err(damaged)?;
        self.input.drain(..len);
        self.output.drain(..std::mem::take(&mut self.taken));
        let produced = self.decoder.collect_to_writer(&mut self.output)?;
        self.produced += produced as u64;
        frame.has_produced |= produced > 0;
        if is_last {
            self.frame = None;
        }
        Ok(true)
    }

    fn begin_frame(&mut self) -> Result<bool> {
        if self.input.len() < LONGEST_FRAME_HEADER {
            return Ok(false);
        }
        let (descriptor, window, mut rest) = (self.input[4], self.input[5], &self.input[..]);
        self.decoder.reset(&mut rest).map_err(damaged)?;
        ensure!(descriptor & SINGLE_SEGMENT == 0, damaged("it is not a stream"));
        let window = (8 + u64::from(window & 7)) << (7 + (window >> 3));
        self.frame =
            Some(Frame { window, has_checksum: descriptor & CHECKSUM != 0, has_produced: false });
        self.input.drain(..self.input.len() - rest.len());
        Ok(true)
    }

    /// Ends the stream, so that the rest comes out. False if input had to be dropped for it.
    pub fn finish(&mut self) -> Result<bool> {
        let is_whole = self.input.is_empty();
        if self.frame.is_some() {
            self.input = EMPTY_LAST_BLOCK.into();
            self.step()?;
        }
        self.input.clear();
        Ok(is_whole)
    }
}

fn damaged(error: impl std::fmt::Display) -> anyhow::Error {
    anyhow!("its compressed data is damaged: {error}")
}
