//! Text from a board, made harmless for each kind of output.

use std::fmt::Display;

use stackwire_profile::text::printable;

/// For the text and the attributes of XML, SVG and HTML.
pub fn xml(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in printable(text).chars() {
        match c {
            '&' => escaped += "&amp;",
            '<' => escaped += "&lt;",
            '>' => escaped += "&gt;",
            '"' => escaped += "&quot;",
            '\'' => escaped += "&#39;",
            // XML has no way to write these.
            '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            c => escaped.push(c),
        }
    }
    escaped
}

/// Printable, and at most `width` characters long.
pub fn fitted(text: &str, width: usize) -> String {
    let text = printable(text);
    match text.chars().count() <= width {
        true => text.into(),
        false => text.chars().take(width.saturating_sub(1)).chain(['…']).collect(),
    }
}

pub const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// A small plot that stands on zero.
pub fn bars(values: impl IntoIterator<Item = f64> + Clone) -> String {
    let top = values.clone().into_iter().fold(0.0, f64::max);
    values.into_iter().map(|value| BARS[((value / top * 7.0).round() as usize).min(7)]).collect()
}

/// For Markdown.
pub fn code_span(text: &str) -> String {
    match text.split(|c| c != '`').map(str::len).max().unwrap_or(0) {
        0 => format!("`{text}`"),
        longest => format!("{0} {text} {0}", "`".repeat(longest + 1)),
    }
}

/// How to write for a terminal.
#[derive(Clone, Copy)]
pub struct Style {
    pub colour: bool,
    /// Names are shortened to keep lines within this.
    pub columns: usize,
}

impl Default for Style {
    fn default() -> Self {
        Self { colour: false, columns: 100 }
    }
}

impl Style {
    /// What is left for a name after `taken` columns. A line overflows before a name is unreadable.
    pub fn room(self, taken: usize) -> usize {
        self.columns.saturating_sub(taken).max(20)
    }

    pub fn bold(self, text: impl Display) -> String {
        self.paint("1", text)
    }

    pub fn dim(self, text: impl Display) -> String {
        self.paint("2", text)
    }

    pub fn paint(self, code: &str, text: impl Display) -> String {
        if self.colour { format!("\x1b[{code}m{text}\x1b[0m") } else { text.to_string() }
    }
}
