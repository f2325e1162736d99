//! Reading a file again and again, and picking the words that the host has named.

use std::fs::File;

use nix::errno::Errno;
use nix::sys::stat::{SFlag, stat};
use nix::sys::statfs::{PROC_SUPER_MAGIC, SYSFS_MAGIC, fstatfs};
use stackwire_protocol::tracks::Line;
use stackwire_stream::readings::{MAX_TEXT, Reading};

use crate::disk;
use crate::failure::{Error, Result};

const MAX_TABLE: usize = 1 << 20;
const PAGE: usize = 4096;

pub struct TextFile {
    path: String,
    /// Only the kernel's own files stay open. Another may be replaced, and would keep its mount busy.
    kept: Option<File>,
}

impl TextFile {
    pub fn new(path: String) -> Self {
        Self { path, kept: None }
    }

    /// Fills the start of `buffer`, which it enlarges up to `limit`, and gives how much.
    fn fill(&mut self, buffer: &mut Vec<u8>, limit: usize) -> Result<usize> {
        let (file, is_kernels) = match self.kept.take() {
            Some(file) => (file, true),
            None => self.open()?,
        };
        let mut len = 0;
        while len < limit {
            if len == buffer.len() {
                buffer.resize(limit.min(len + PAGE), 0);
            }
            let count = match is_kernels {
                true => nix::sys::uio::pread(&file, &mut buffer[len..], len as _)?,
                false => nix::unistd::read(&file, &mut buffer[len..])?,
            };
            len += count;
            // A driver gives its number at once, and would take a second read for a new question.
            if count == 0 || limit < PAGE {
                break;
            }
        }
        self.kept = is_kernels.then_some(file);
        Ok(len)
    }

    fn open(&self) -> Result<(File, bool)> {
        // Opening a watchdog arms it, and reading /dev/mem can hang the bus.
        let kind = SFlag::from_bits_truncate(stat(self.path.as_bytes())?.st_mode) & SFlag::S_IFMT;
        if kind == SFlag::S_IFCHR || kind == SFlag::S_IFBLK {
            return Err(Errno::ENOTTY.into());
        }
        let file = disk::open(&self.path)?;
        let is_kernels = fstatfs(&file)
            .is_ok_and(|it| [PROC_SUPER_MAGIC, SYSFS_MAGIC].contains(&it.filesystem_type()));
        Ok((file, is_kernels))
    }

    pub fn read<'a>(&mut self, buffer: &'a mut Vec<u8>) -> Result<&'a [u8]> {
        self.fill(buffer, MAX_TABLE).map(|len| &buffer[..len])
    }

    pub fn read_number(&mut self) -> Reading {
        let mut buffer = Vec::new();
        match self.fill(&mut buffer, 4 * MAX_TEXT) {
            Ok(len) => reading(buffer[..len].trim_ascii()),
            Err(error) => failed(&error),
        }
    }

    pub fn read_table(&mut self, lines: &[Line], buffer: &mut Vec<u8>, slots: &mut Vec<Reading>) {
        match self.read(buffer) {
            Ok(text) => pick_lines(text, lines, slots),
            Err(error) => {
                let words = lines.iter().flat_map(|line| &line.words);
                slots.extend(words.map(|_| failed(&error)));
            }
        }
    }
}

pub fn failed(error: &Error) -> Reading {
    Reading::Failed(error.0.errno as u8)
}

fn pick_lines(text: &[u8], lines: &[Line], slots: &mut Vec<Reading>) {
    let mut unread = text;
    for line in lines {
        // They are usually in the file's order.
        let found = after(unread, line.key.as_bytes()).or_else(|| after(text, line.key.as_bytes()));
        unread = pick_words(found.unwrap_or_default(), &line.words, slots);
    }
}

/// All that follows `key` at the start of a line.
fn after<'a>(mut text: &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    loop {
        text = text.trim_ascii_start();
        if text.first() == key.first() && text.starts_with(key) {
            return Some(&text[key.len()..]);
        }
        text = &text[text.iter().position(|&byte| byte == b'\n')?..];
    }
}

/// Adds a slot for each of `words` in the first line. Gives what follows the last of them.
pub fn pick_words<'a>(text: &'a [u8], words: &[u16], slots: &mut Vec<Reading>) -> &'a [u8] {
    let (mut at, mut next) = (0, 0);
    for &wanted in words {
        let mut start = at;
        while next <= wanted {
            while let Some(b' ' | b'\t' | b'=') = text.get(at) {
                at += 1;
            }
            start = at;
            while !matches!(text.get(at), None | Some(b' ' | b'\t' | b'=' | b'\n')) {
                at += 1;
            }
            next += 1;
        }
        slots.push(if start == at { Reading::Absent } else { reading(&text[start..at]) });
    }
    &text[at..]
}

/// The host makes what it can of anything but a plain whole number.
fn reading(word: &[u8]) -> Reading {
    let digits = word.strip_prefix(b"-").unwrap_or(word);
    if !(1..=18).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return Reading::Text(word[..word.len().min(MAX_TEXT)].into());
    }
    let number = digits.iter().fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
    Reading::Number(if digits.len() < word.len() { number.wrapping_neg() } else { number })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn words_are_found_in_any_order_of_lines_and_never_in_the_next_line() {
        let text = b"cpu  9 9\ncpu0 1 -2\n  eth0:30 4\nsome avg10=0.25 total=77\n";
        let lines = [("eth0:", vec![0]), ("cpu0 ", vec![1, 2]), ("cpu1 ", vec![0])];
        let lines = lines.into_iter().chain([("some ", vec![1, 3])]);
        let lines: Vec<_> = lines.map(|(key, words)| Line { key: key.into(), words }).collect();
        let mut slots = Vec::new();
        pick_lines(text, &lines, &mut slots);
        use Reading::*;
        let (minus_two, fraction) = (Number(-2i64 as u64), Text(b"0.25".into()));
        assert_eq!(slots, [Number(30), minus_two, Absent, Absent, fraction, Number(77)]);
    }
}
