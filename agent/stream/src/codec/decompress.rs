//! Undoing the compression of chunks.

use miniz_oxide::inflate::stream::InflateState;
use miniz_oxide::{DataFormat, MZFlush};

use super::chunk::{Chunk, Compression, Corrupt, MAX_CHUNK};

/// Every sync flush ends in these bytes, so they need not be sent.
const FLUSH_TRAILER: [u8; 4] = [0, 0, 0xff, 0xff];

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
