//! One frame: [`START`], a body and its CRC-32 with some bytes escaped, then [`END`].
//!
//! No frame holds a line feed, so one in the stream always ends a kernel message. The host's frames
//! hold no control character at all, so a shell that gets them by mistake runs nothing.

use super::Side;

/// These three occur neither in ASCII nor in UTF-8.
pub const START: u8 = 0xf5;
pub const END: u8 = 0xf6;
const ESCAPE: u8 = 0xf7;
const ESCAPED: u8 = 0x40;
/// Turns zeros and text, the commonest bytes, into ones that need no escape.
const MASK: u8 = 0xa0;
const XON: u8 = 0x11;
const XOFF: u8 = 0x13;

/// No frame is longer, even if all of it is escaped.
pub const MAX_BYTES: usize = 2 * (super::MAX_PAYLOAD + 8);

/// The CRC-32 of zlib, without the table: a serial line is slow, and the agent must be small.
pub fn crc32(bytes: &[u8]) -> u32 {
    let step = |crc: u32| (crc >> 1) ^ ((crc & 1) * 0xedb8_8320);
    !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), |crc, _| step(crc)))
}

/// It differs by sender, so that a console's echo does not pass for an answer.
fn checksum(body: &[u8], sender: Side) -> [u8; 4] {
    (crc32(body) ^ sender as u32).to_le_bytes()
}

pub fn encode(out: &mut Vec<u8>, body: &[u8], sender: Side) {
    out.push(START);
    for byte in body.iter().chain(&checksum(body, sender)).map(|byte| byte ^ MASK) {
        let is_special = matches!(byte, START | END | ESCAPE | b'\n' | XON | XOFF);
        if is_special || sender == Side::Host && byte.is_ascii_control() {
            out.extend_from_slice(&[ESCAPE, byte ^ ESCAPED]);
        } else {
            out.push(byte);
        }
    }
    out.push(END);
}

/// The body, if what lay between [`START`] and [`END`] is sound.
pub fn decode(inside: &[u8], sender: Side) -> Option<Vec<u8>> {
    let (mut bytes, mut body) = (inside.iter().copied(), Vec::new());
    while let Some(byte) = bytes.next() {
        body.push(MASK ^ if byte == ESCAPE { bytes.next()? ^ ESCAPED } else { byte });
    }
    let (content, sum) = body.split_last_chunk()?;
    let is_sound = *sum == checksum(content, sender);
    body.truncate(content.len());
    is_sound.then_some(body)
}

/// Finds frames among noise.
#[derive(Default)]
pub struct Finder(Vec<u8>);

impl Finder {
    /// The body of the frame that `byte` completes.
    pub fn add(&mut self, byte: u8, sender: Side) -> Option<Vec<u8>> {
        match byte {
            START => self.0.clear(),
            END => return decode(&std::mem::take(&mut self.0), sender),
            _ if self.0.len() < MAX_BYTES => self.0.push(byte),
            _ => {}
        }
        None
    }
}
