//! Compression of chunks, and of files on their way to the host.

use miniz_oxide::deflate::core::CompressorOxide;
use miniz_oxide::inflate::stream::InflateState;
use miniz_oxide::{DataFormat, MZFlush};

use super::{Chunk, Compression, Corrupt, MAX_CHUNK};

/// Every sync flush ends in these bytes, so they need not be sent.
const FLUSH_TRAILER: [u8; 4] = [0, 0, 0xff, 0xff];
const LEVEL: u8 = 6;

#[derive(Default)]
pub struct Compressor(Option<Box<CompressorOxide>>);

impl Compressor {
    pub fn compress(&mut self, compression: Compression, plain: &[u8]) -> Vec<u8> {
        if compression == Compression::Lz4 {
            return lz4_flex::block::compress(plain);
        }
        let stream = self.0.get_or_insert_with(|| {
            let mut stream = Box::<CompressorOxide>::default();
            stream.set_format_and_level(DataFormat::Raw, LEVEL);
            stream
        });
        // Deflate's worst case is far below this, so one call takes all of the input.
        let mut out = vec![0; plain.len() + plain.len() / 4 + 256];
        let result = miniz_oxide::deflate::stream::deflate(stream, plain, &mut out, MZFlush::Sync);
        out.truncate(result.bytes_written.saturating_sub(FLUSH_TRAILER.len()));
        out
    }
}

#[derive(Default)]
pub struct Decompressor(Option<Box<InflateState>>);

impl Decompressor {
    pub fn decompress(&mut self, chunk: &Chunk) -> Result<Vec<u8>, Corrupt> {
        let len = chunk.plain_len as usize;
        if len > MAX_CHUNK {
            return Err(Corrupt);
        }
        let plain = match chunk.compression {
            Compression::Lz4 => lz4_flex::block::decompress(&chunk.bytes, len).ok(),
            Compression::Deflate => self.inflate(&chunk.bytes, len),
        };
        plain.filter(|plain| plain.len() == len).ok_or(Corrupt)
    }

    fn inflate(&mut self, bytes: &[u8], limit: usize) -> Option<Vec<u8>> {
        let stream = self.0.get_or_insert_with(|| InflateState::new_boxed(DataFormat::Raw));
        let input = [bytes, &FLUSH_TRAILER].concat();
        let (mut out, mut read, mut written) = (vec![0; limit + 1], 0, 0);
        loop {
            let (input, output) = (&input[read..], &mut out[written..]);
            let step = miniz_oxide::inflate::stream::inflate(stream, input, output, MZFlush::None);
            (read, written) = (read + step.bytes_consumed, written + step.bytes_written);
            if step.status.is_err() || step.bytes_consumed + step.bytes_written == 0 {
                break;
            }
        }
        out.truncate(written);
        (read == input.len() && written <= limit).then_some(out)
    }
}

pub fn deflate(plain: &[u8]) -> Vec<u8> {
    Compressor::default().compress(Compression::Deflate, plain)
}

/// Undoes [`deflate`], unless the result would be longer than `limit`.
pub fn inflate(bytes: &[u8], limit: usize) -> Result<Vec<u8>, Corrupt> {
    Decompressor::default().inflate(bytes, limit).ok_or(Corrupt)
}
