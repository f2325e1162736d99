//! A comparison for a pull request.

use std::io::{self, Write};

use super::text::delta_text;
use super::{Change, Comparison};
use crate::query::names::shortened;
use crate::style::{code_span, fitted};

/// Comments on pull requests are limited in length, and C++ names are not.
const LONGEST_NAME: usize = 160;

pub fn write(out: &mut impl Write, comparison: &Comparison, rows: usize) -> io::Result<()> {
    writeln!(out, "### {} → {}\n", code(&comparison.old_name), code(&comparison.new_name))?;
    for gate in &comparison.gates {
        writeln!(out, "- **Gate {}:** {}", gate.verdict.name(), sentence(&gate.message))?;
    }
    for warning in comparison.defects.iter().chain(&comparison.warnings) {
        writeln!(out, "- **Warning:** {}", sentence(&warning.message))?;
    }
    let (noise, note) = comparison.noise_words();
    writeln!(
        out,
        "\n| Event | Old | New | Change | {noise} |\n| --- | ---: | ---: | ---: | ---: |"
    )?;
    for event in &comparison.events {
        let total = event.total;
        writeln!(
            out,
            "| {} | {} | {} | {} | ±{:.2}% |",
            cell(&event.title()),
            event.amount(total.old),
            event.amount(total.new),
            stressed(total, total.percent_text()),
            total.noise_percent()
        )?;
    }
    note.iter().try_for_each(|note| writeln!(out, "\n{note}"))?;
    for event in comparison.events.iter().filter(|event| event.changed(rows).next().is_some()) {
        writeln!(out, "\n| Function | Old self | New self | Self change | Total change |")?;
        writeln!(out, "| --- | ---: | ---: | ---: | ---: |")?;
        let names: Vec<_> = event.changed(rows).map(|change| &*change.function.name).collect();
        for (change, name) in event.changed(rows).zip(shortened(&names, LONGEST_NAME)) {
            writeln!(
                out,
                "| {} | {} | {} | {} | {} |",
                cell(&name),
                event.amount(change.own.old),
                event.amount(change.own.new),
                stressed(change.own, delta_text(event, change.own)),
                stressed(change.total, delta_text(event, change.total))
            )?;
        }
        writeln!(out, "\nIn {}. A change marked ~ is within the noise.", code(&event.name))?;
    }
    Ok(())
}

fn stressed(change: Change, text: String) -> String {
    if change.is_significant() { format!("**{text}**") } else { text }
}

/// Only a code span keeps links, mentions and HTML from working.
fn code(text: &str) -> String {
    code_span(&fitted(text, LONGEST_NAME))
}

fn sentence(text: &str) -> String {
    code_span(&fitted(text, 4 * LONGEST_NAME))
}

/// A bar ends a cell even inside a code span, and a backslash before it would undo its escape.
fn cell(text: &str) -> String {
    code(text).replace("\\|", "\\ |").replace('|', "\\|")
}
