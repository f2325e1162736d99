//! What else the console says: kernel messages, which can land between any two bytes.

use stackwire_protocol::line::{Side, frame};

use crate::terminal;

/// Room for a frame and the longest messages inside it.
const MAX_PENDING: usize = 8 * frame::MAX_BYTES;
/// A frame's own bytes seldom look like text for this long.
const MIN_TEXT: usize = 8;
const BOOT_SIGNS: [&str; 10] = [
    "U-Boot ",
    "stop autoboot",
    "Starting kernel",
    "barebox ",
    "First Stage Boot Loader",
    "Booting Linux",
    "Linux version ",
    "Restarting system",
    "reboot: ",
    "Kernel panic",
];

pub fn show(line: &str) {
    terminal::say(format_args!("board: {}", line.trim_end()));
}

/// Whether a board says this when it goes down or comes up.
pub fn tells_of_reboot(line: &str) -> bool {
    BOOT_SIGNS.iter().any(|sign| line.contains(sign))
}

/// Where the kernel's `[   12.345678]` starts.
pub fn find_timestamp(line: &[u8]) -> Option<usize> {
    (0..line.len()).filter(|&at| line[at] == b'[').find(|&at| {
        let rest = line[at + 1..].trim_ascii_start();
        let seconds = rest.iter().take_while(|byte| byte.is_ascii_digit()).count();
        match rest.get(seconds..seconds + 8) {
            Some([b'.', micros @ .., b']']) => micros.iter().all(u8::is_ascii_digit),
            _ => false,
        }
    })
}

#[derive(Debug, PartialEq, Eq)]
pub enum Piece {
    Frame(Vec<u8>),
    Line(String),
}

/// Parts the agent's frames from text.
#[derive(Default)]
pub struct Sifter {
    pending: Vec<u8>,
    is_in_frame: bool,
}

impl Sifter {
    pub fn add(&mut self, bytes: &[u8]) -> Vec<Piece> {
        let mut pieces = Vec::new();
        for &byte in bytes {
            match byte {
                frame::START => {
                    pieces.extend(self.give_up_on_frame());
                    self.is_in_frame = true;
                }
                frame::END => pieces.extend(self.end_frame()),
                _ => self.pending.push(byte),
            }
            if byte == b'\n' && !self.is_in_frame || self.pending.len() > MAX_PENDING {
                pieces.extend(self.give_up_on_frame());
            }
        }
        pieces
    }

    /// For when the line is quiet: a board that goes down does not finish its frame.
    pub fn flush(&mut self) -> Vec<Piece> {
        if self.pending.ends_with(b"\n") { self.give_up_on_frame() } else { Vec::new() }
    }

    fn end_frame(&mut self) -> Vec<Piece> {
        let bytes = &self.pending;
        let newline = |byte: &u8| *byte == b'\n';
        let end = bytes.iter().rposition(newline).map_or(0, |last| last + 1);
        let first = bytes.iter().position(newline).unwrap_or(0);
        // Only the checksum can tell where a message starts. Without it, the frame is whole again.
        let found = (text_start(&bytes[..first])..=first).find_map(|start| {
            Some((start, frame::decode(&[&bytes[..start], &bytes[end..]].concat(), Side::Agent)?))
        });
        let Some((start, body)) = found else { return self.give_up_on_frame() };
        let text = String::from_utf8_lossy(&bytes[start..end]);
        let lines = text.lines().filter(|line| !line.trim().is_empty());
        let pieces =
            lines.map(|line| Piece::Line(line.into())).chain([Piece::Frame(body)]).collect();
        *self = Self::default();
        pieces
    }

    fn give_up_on_frame(&mut self) -> Vec<Piece> {
        let bytes = std::mem::take(self).pending;
        let lines =
            bytes.split_inclusive(|&byte| byte == b'\n').filter(|line| line.ends_with(b"\n"));
        lines
            .map(|line| line[find_timestamp(line).unwrap_or(text_start(line))..].trim_ascii_end())
            .filter(|text| text.len() >= MIN_TEXT)
            .map(|text| Piece::Line(String::from_utf8_lossy(text).into()))
            .collect()
    }
}

/// Where the run of text starts that `bytes` end with.
fn text_start(bytes: &[u8]) -> usize {
    let is_text = |byte: &u8| byte.is_ascii_graphic() || byte.is_ascii_whitespace();
    bytes.iter().rposition(|byte| !is_text(byte)).map_or(0, |last| last + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn framed(body: &[u8]) -> Vec<u8> {
        let mut out = Vec::new();
        frame::encode(&mut out, body, Side::Agent);
        out
    }

    #[test]
    fn a_message_at_any_byte_of_a_frame_leaves_both_whole() {
        let body: Vec<u8> = (0..=255).collect();
        let bytes = framed(&body);
        for at in 0..=bytes.len() {
            let stream = [&bytes[..at], b"fpga0: no timestamp\r\n", &bytes[at..]].concat();
            let pieces = Sifter::default().add(&stream);
            assert_eq!(pieces.len(), 2, "at {at}");
            assert!(pieces.contains(&Piece::Frame(body.clone())), "at {at}");
            assert!(pieces.contains(&Piece::Line("fpga0: no timestamp".into())), "at {at}");
        }
    }

    #[test]
    fn a_message_in_a_damaged_frame_is_kept_and_so_is_the_next_frame() {
        let cut = &framed(&[0xe1; 40])[..20];
        let stream = [cut, b"[   12.000001] link down\r\n", &framed(b"next")].concat();
        let expected =
            [Piece::Line("[   12.000001] link down".into()), Piece::Frame(b"next".into())];
        assert_eq!(Sifter::default().add(&stream), expected);
    }
}
