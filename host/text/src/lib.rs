//! Turns a user's file into text. Every reader of such a file goes through here.

use std::borrow::Cow;
use std::io;
use std::path::Path;

/// UTF-8, or UTF-16 with a byte-order mark. The mark is dropped, and a bad byte becomes U+FFFD.
pub fn decode(bytes: &[u8]) -> Cow<'_, str> {
    encoding_rs::UTF_8.decode(bytes).0
}

pub fn read(path: &Path) -> io::Result<String> {
    Ok(decode(&std::fs::read(path)?).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_in_which_windows_saves_unicode_gives_the_same_text() {
        let saved: [&[u8]; 4] =
            [b"\xc2\xb0C", b"\xef\xbb\xbf\xc2\xb0C", b"\xff\xfe\xb0\0C\0", b"\xfe\xff\0\xb0\0C"];
        assert_eq!(saved.map(decode), ["°C"; 4]);
    }
}
