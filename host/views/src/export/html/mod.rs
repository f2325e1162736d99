//! One web page that holds a profile and the code to explore it. It needs no network.

mod data;

use std::io::{self, Write};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::query::selection::Selection;
use crate::query::sources::SourceArgs;
use crate::style::xml;
use crate::text::info;

/// Each comes after those that it imports.
const MODULES: [&str; 9] = [
    include_str!("data.js"),
    include_str!("format.js"),
    include_str!("state.js"),
    include_str!("sums.js"),
    include_str!("flame.js"),
    include_str!("timeline.js"),
    include_str!("functions.js"),
    include_str!("details.js"),
    include_str!("main.js"),
];

pub fn write(
    out: &mut impl Write,
    selection: &Selection,
    title: &str,
    sources: &SourceArgs,
) -> io::Result<()> {
    let rows = info::rows(selection.profile).into_iter();
    let health: String =
        rows.map(|(label, value)| format!("<dt>{label}</dt><dd>{}</dd>\n", xml(&value))).collect();
    // Filled in one pass, so that a name from the board is never taken for a placeholder.
    for (index, part) in include_str!("page.html").split("@@").enumerate() {
        let text = match (index % 2, part) {
            (1, "title") => xml(title),
            (1, "samples") => selection.sample_count().to_string(),
            (1, "health") => health.clone(),
            (1, "style") => format!("<style>\n{}</style>", include_str!("page.css")),
            (1, "data") => BASE64_STANDARD.encode(data::pack(selection, sources)?),
            (1, "script") => format!("<script type=\"module\">\n{}</script>", script()),
            _ => part.into(),
        };
        out.write_all(text.as_bytes())?;
    }
    Ok(())
}

/// The modules as one. Their top-level names are unique, so dropping the imports is enough.
fn script() -> String {
    let lines = MODULES.iter().flat_map(|module| module.split_inclusive('\n'));
    lines.filter(|line| !line.starts_with("import ")).collect()
}
