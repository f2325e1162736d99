//! Text from a board, made safe to keep and to show.

use std::borrow::Cow;

/// Text that cannot move the cursor, change colours or reorder what is around it.
pub fn printable(text: &str) -> Cow<'_, str> {
    let is_unsafe =
        |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let mut escaped = String::new();
    for c in text.chars() {
        match c as u32 {
            _ if !is_unsafe(c) => escaped.push(c),
            code @ ..0x100 => escaped += &format!("\\x{code:02x}"),
            code => escaped += &format!("\\u{{{code:x}}}"),
        }
    }
    escaped.into()
}

/// Bytes that are not UTF-8 are spelled `\xNN`, so that different names stay different.
pub fn lossless(bytes: &[u8]) -> String {
    let spell =
        |chunk: std::str::Utf8Chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii());
    bytes.utf8_chunks().map(spell).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_overrides_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\x1b[2J\x0a\x9b\u{202e}é");
    }
}
