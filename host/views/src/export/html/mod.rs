//! One web page that holds a profile and the code to explore it. It needs no network.

mod data;
mod episodes;
mod facts;
mod header;
mod listings;
#[cfg(test)]
mod tests;
mod tracks;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use stackwire_profile::listing::Disassembler;

use crate::flame;
use crate::query::selection::Selection;
use crate::query::sources::Sources;
use crate::style::xml;

/// Each comes after those that it imports.
const MODULES: [&str; 21] = [
    flame::SEARCH,
    include_str!("data.js"),
    include_str!("format.js"),
    include_str!("focus.js"),
    include_str!("state.js"),
    include_str!("sums.js"),
    include_str!("address.js"),
    include_str!("blocks.js"),
    include_str!("endings.js"),
    include_str!("flame.js"),
    include_str!("lanes.js"),
    include_str!("tracks.js"),
    include_str!("episodes.js"),
    include_str!("timeline.js"),
    include_str!("range.js"),
    include_str!("functions.js"),
    include_str!("lines.js"),
    include_str!("code.js"),
    include_str!("waits.js"),
    include_str!("header.js"),
    include_str!("main.js"),
];

pub struct Page<'a> {
    pub title: &'a str,
    pub sources: Sources,
    pub code: &'a mut dyn Disassembler,
    /// Keep the tracer's frames, and those of libraries in waits.
    pub all_frames: bool,
}

impl Page<'_> {
    pub fn write(mut self, out: &mut impl Write, selection: &mut Selection) -> io::Result<()> {
        if !self.all_frames {
            selection.drop_tracer_frames();
        }
        // Filled in one pass, so that a name from the board is never taken for a placeholder.
        for (index, part) in include_str!("page.html").split("@@").enumerate() {
            let text = match (index % 2, part) {
                (1, "title") => xml(self.title),
                (1, "samples") => selection.sample_count().to_string(),
                (1, "style") => format!("<style>\n{}</style>", include_str!("page.css")),
                (1, "data") => BASE64_STANDARD.encode(data::pack(selection, &mut self)?),
                (1, "script") => {
                    format!("<script type=\"module\">\n{}</script>", flame::joined(&MODULES))
                }
                _ => part.into(),
            };
            out.write_all(text.as_bytes())?;
        }
        Ok(())
    }
}
