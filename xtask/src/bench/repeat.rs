//! Long inputs made from short real ones, by repeating their samples at later times.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use stackwire_stream::codec::{Chunk, Decoder, Encoder};
use stackwire_stream::record::{Record, Sample, SideBand, SideBandKind};

/// Longer than any of the short inputs.
const SHIFT_NS: u64 = 1_000_000_000_000;

fn number<const N: usize>(bytes: &[u8], at: usize) -> usize {
    bytes[at..at + N].iter().rev().fold(0, |sum, &byte| sum << 8 | usize::from(byte))
}

/// Writes a recording of exactly `samples` raw samples and no resolved stacks, following
/// docs/recording-format.md.
pub fn recording(from: &Path, samples: usize, to: &Path) -> Result<()> {
    const CHUNK: u8 = 2;
    const STACKS: u8 = 3;
    let original = fs::read(from)?;
    let (header, mut rest) = original.split_at(16);
    let mut out = BufWriter::new(File::create(to)?);
    out.write_all(header)?;
    let mut chunks = Vec::new();
    while !rest.is_empty() {
        let block;
        (block, rest) = rest.split_at(12 + number::<4>(rest, 4));
        match block[3] {
            CHUNK => chunks.push(postcard::from_bytes::<(u32, Chunk)>(&block[12..])?.1),
            STACKS => {}
            _ => out.write_all(block)?,
        }
    }
    let (mut encoder, mut written, mut chunk_number) = (Encoder::new(1 << 20), 0, 0u32);
    for shift in (0..).map(|round| round * SHIFT_NS) {
        let (mut decoder, before) = (Decoder::default(), written);
        for chunk in &chunks {
            let visit = |record: Record| match record {
                Record::Sample(sample) if written < samples => {
                    encoder.sample(&Sample { time: sample.time + shift, ..sample });
                    written += 1;
                }
                Record::SideBand(side_band)
                    if shift == 0 || !matches!(side_band.kind, SideBandKind::File(_)) =>
                {
                    encoder.side_band(&SideBand { time: side_band.time + shift, ..side_band })
                }
                _ => {}
            };
            decoder.decode(chunk, visit).map_err(|_| anyhow!("{} is damaged", from.display()))?;
            let Some(chunk) = encoder.take_chunk() else { continue };
            let body = [vec![CHUNK], postcard::to_allocvec(&(chunk_number, chunk))?].concat();
            let (len, checksum) = (body.len() as u32 - 1, crc32fast::hash(&body));
            out.write_all(
                &[
                    &[0xf5, b'S', b'W', CHUNK],
                    &len.to_le_bytes(),
                    &checksum.to_le_bytes(),
                    &body[1..],
                ]
                .concat(),
            )?;
            chunk_number += 1;
        }
        ensure!(written > before, "{} has no samples", from.display());
        if written == samples {
            break;
        }
    }
    Ok(out.flush()?)
}

/// Writes a `perf.data` of at least `samples` samples, and returns how many.
pub fn perf_data(from: &Path, samples: usize, to: &Path) -> Result<usize> {
    const EXIT: usize = 4;
    const SAMPLE: usize = 9;
    const FINISHED_ROUND: usize = 68;
    const TIME_IN_SAMPLE: usize = 24;
    let mut original = fs::read(from)?;
    let (start, size) = (number::<8>(&original, 40), number::<8>(&original, 48));
    let (mut first, mut again, mut times) = (Vec::new(), Vec::new(), Vec::new());
    let mut rest = &original[start..start + size];
    while !rest.is_empty() {
        let record;
        (record, rest) = rest.split_at(number::<2>(rest, 6));
        let kind = number::<4>(record, 0);
        // The processes must live on, to be sampled again.
        first.extend(if kind == EXIT { &[] } else { record });
        times.extend((kind == SAMPLE).then_some(again.len() + TIME_IN_SAMPLE));
        again.extend(if matches!(kind, SAMPLE | FINISHED_ROUND) { record } else { &[] });
    }
    ensure!(!times.is_empty(), "{} has no samples", from.display());
    let repeats = samples.div_ceil(times.len()) - 1;
    let new_size = first.len() + repeats * again.len();
    original[48..56].copy_from_slice(&(new_size as u64).to_le_bytes());
    // A table after the data holds the file offset of each feature's section.
    let features: u32 = original[72..104].iter().map(|byte| byte.count_ones()).sum();
    for at in (0..features as usize).map(|feature| start + size + feature * 16) {
        let moved = number::<8>(&original, at) + new_size - size;
        original[at..at + 8].copy_from_slice(&(moved as u64).to_le_bytes());
    }
    let mut out = File::create(to)?;
    out.write_all(&[&original[..start], &first].concat())?;
    for _ in 0..repeats {
        for &at in &times {
            let later = number::<8>(&again, at) as u64 + SHIFT_NS;
            again[at..at + 8].copy_from_slice(&later.to_le_bytes());
        }
        out.write_all(&again)?;
    }
    out.write_all(&original[start + size..])?;
    Ok(times.len() * (repeats + 1))
}
