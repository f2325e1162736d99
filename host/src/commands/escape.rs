//! JSON may hold some control characters as they are, and a terminal would obey them.

use std::io::{Result, Write};

use stackwire_profile::text::printable;

/// Writes those as JSON's escapes. It is for text that comes in whole characters.
pub struct Escaping<W>(pub W);

impl<W: Write> Write for Escaping<W> {
    fn write(&mut self, bytes: &[u8]) -> Result<usize> {
        if bytes.is_ascii() && !bytes.contains(&0x7f) {
            return self.0.write_all(bytes).map(|()| bytes.len());
        }
        let mut tame = Vec::with_capacity(bytes.len());
        for chunk in bytes.utf8_chunks() {
            for character in chunk.valid().chars() {
                let mut buffer = [0; 4];
                let text = &*character.encode_utf8(&mut buffer);
                match character < '\x7f' || printable(text) == text {
                    true => tame.extend(text.bytes()),
                    false => write!(tame, "\\u{:04x}", u32::from(character))?,
                }
            }
            tame.extend(chunk.invalid());
        }
        self.0.write_all(&tame).map(|()| bytes.len())
    }

    fn flush(&mut self) -> Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_and_the_json_means_the_same() {
        let (name, mut out) =
            (serde_json::json!("é\u{9b}2J\x7f\u{202e}\x1b"), Escaping(Vec::new()));
        write!(out, "{name}").unwrap();
        assert_eq!(out.0, r#""é\u009b2J\u007f\u202e\u001b""#.as_bytes());
        assert_eq!(serde_json::from_slice::<serde_json::Value>(&out.0).unwrap(), name);
    }
}
