//! What identifies an ELF file, read the same way on the board and on the host.
//!
//! It looks at program headers only, so a stripped file and its original agree.

use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

const PT_LOAD: u64 = 1;
const PT_NOTE: u64 = 4;
const PF_X: u64 = 1;
const NT_GNU_BUILD_ID: u8 = 3;
const MAX_HEADERS: u64 = 128;
const MAX_NOTE_BYTES: u64 = 4096;
const ELF_HEADER_BYTES: u64 = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    /// Empty if it has none.
    pub build_id: ByteBuf,
    pub code: Vec<Segment>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Segment {
    pub offset: u64,
    pub address: u64,
    pub size: u64,
}

/// Gives the bytes at an offset: as many as asked for, or as many as there are.
pub type ReadAt<'a> = &'a dyn Fn(u64, usize) -> Vec<u8>;

fn number(bytes: &[u8], at: usize, size: usize) -> Option<u64> {
    Some(bytes.get(at..at + size)?.iter().rev().fold(0, |sum, &byte| sum << 8 | u64::from(byte)))
}

/// None unless it is a little-endian ELF file.
pub fn layout(read: ReadAt) -> Option<Layout> {
    let header = read(0, ELF_HEADER_BYTES as usize);
    let (word, entry_size, count_at, flags_at) = match header.get(..6)? {
        b"\x7fELF\x01\x01" => (4, 32, 44, 24),
        b"\x7fELF\x02\x01" => (8, 56, 56, 4),
        _ => return None,
    };
    let count = number(&header, count_at, 2)?.min(MAX_HEADERS) as usize;
    let entries = read(number(&header, 24 + word, word)?, count * entry_size);
    let mut layout = Layout::default();
    for entry in entries.chunks_exact(entry_size) {
        let field = |index| number(entry, index * word, word);
        let segment = Segment { offset: field(1)?, address: field(2)?, size: field(4)? };
        match number(entry, 0, 4)? {
            PT_LOAD if number(entry, flags_at, 4)? & PF_X != 0 => layout.code.push(segment),
            PT_NOTE if layout.build_id.is_empty() => {
                let notes = read(segment.offset, segment.size.min(MAX_NOTE_BYTES) as usize);
                layout.build_id.extend_from_slice(build_id(&notes).unwrap_or_default());
            }
            _ => {}
        }
    }
    Some(layout)
}

/// The build id among a run of ELF notes. It is searched for, since a note before it may be malformed.
pub fn build_id(notes: &[u8]) -> Option<&[u8]> {
    (0..notes.len()).step_by(4).find_map(|at| match notes[at..] {
        [4, 0, 0, 0, size @ ..=64, 0, 0, 0, NT_GNU_BUILD_ID, 0, 0, 0, ref rest @ ..] => {
            rest.strip_prefix(b"GNU\0")?.get(..size.into())
        }
        _ => None,
    })
}

/// Stands in for a build id: a hash of the code, or of everything if it is not an ELF file.
pub fn content_hash(read: ReadAt, size: u64) -> u64 {
    const STEP: u64 = 64 << 10;
    // Stripping rewrites the ELF header, which can lie in a code segment.
    let (code, first) = match layout(read) {
        Some(layout) => (layout.code, ELF_HEADER_BYTES),
        None => (vec![Segment { offset: 0, address: 0, size }], 0),
    };
    let mut hash = 0u64;
    for segment in code {
        let end = segment.offset.saturating_add(segment.size).min(size);
        for offset in (segment.offset.max(first)..end).step_by(STEP as usize) {
            for word in read(offset, (end - offset).min(STEP) as usize).chunks(8) {
                let word = number(word, 0, word.len()).unwrap_or_default();
                hash = (hash.rotate_left(29) ^ word)
                    .wrapping_add(1)
                    .wrapping_mul(0x9e37_79b9_7f4a_7c15);
            }
        }
    }
    hash
}

/// [`ReadAt`] for bytes in memory.
pub fn slice_at(bytes: &[u8], offset: u64, len: usize) -> Vec<u8> {
    let rest = usize::try_from(offset).ok().and_then(|at| bytes.get(at..)).unwrap_or_default();
    rest[..len.min(rest.len())].to_vec()
}
