//! Messages for people, on stderr.

use std::borrow::Cow;
use std::fmt::Display;
use std::io::{IsTerminal, Write};
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

/// The progress line on show, which a message has to step around.
static PROGRESS: Mutex<Option<ProgressBar>> = Mutex::new(None);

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

/// Whether to colour what goes to `stream`.
pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal()
        && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn say(message: impl Display) {
    labelled("", "", message);
}

pub fn warn(message: impl Display) {
    labelled("warning: ", "33", message);
}

pub fn error(message: impl Display) {
    labelled("error: ", "31", message);
}

fn labelled(label: &str, colour: &str, message: impl Display) {
    let message = message.to_string();
    let lines: Vec<_> = message.lines().map(printable).collect();
    let text = lines.join(&format!("\n{}", " ".repeat(label.len())));
    let mut stderr = std::io::stderr();
    let label = match !label.is_empty() && wants_colour(&stderr) {
        true => format!("\x1b[1;{colour}m{label}\x1b[0m"),
        false => label.into(),
    };
    if cfg!(test) {
        // The test runner captures only this.
        return eprintln!("{label}{text}");
    }
    // With stderr gone there is nowhere left to report it.
    let _ = without_progress(|| writeln!(stderr, "{label}{text}"));
}

/// Runs `print` with the progress line out of the way.
pub fn without_progress<T>(print: impl FnOnce() -> T) -> T {
    match PROGRESS.lock().ok().and_then(|shown| shown.clone()) {
        Some(bar) => bar.suspend(print),
        None => print(),
    }
}

/// A line of progress, drawn only on a terminal and erased when dropped.
pub struct Progress {
    bar: ProgressBar,
    covered: Option<ProgressBar>,
}

impl Progress {
    pub fn status() -> Self {
        Self::show(None, "{wide_msg}")
    }

    pub fn transfer(what: &str, bytes: u64) -> Self {
        let progress =
            Self::show(Some(bytes), "{msg} [{bar:24}] {bytes} of {total_bytes}, {eta} left");
        progress.set_message(what);
        progress
    }

    fn show(length: Option<u64>, template: &str) -> Self {
        let style = ProgressStyle::with_template(template).expect("the templates above are valid");
        let bar = ProgressBar::with_draw_target(length, ProgressDrawTarget::stderr())
            .with_style(style.progress_chars("=> "));
        let covered = PROGRESS.lock().ok().and_then(|mut shown| shown.replace(bar.clone()));
        Self { bar, covered }
    }

    pub fn set_message(&self, message: &str) {
        self.bar.set_message(printable(message).into_owned());
    }

    pub fn advance(&self, bytes: usize) {
        self.bar.inc(bytes as u64);
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
        if let Ok(mut shown) = PROGRESS.lock() {
            *shown = self.covered.take();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn escapes_and_direction_overrides_become_text() {
        assert_eq!(printable("a\x1b[2J\n\u{9b}\u{202e}é"), r"a\x1b[2J\x0a\x9b\u{202e}é");
    }
}
