//! Where results go: stdout, or a file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use crate::terminal;
use crate::views::health;
use crate::views::selection::Selection;

pub type Output = BufWriter<Box<dyn Write>>;

fn fill(
    sink: Box<dyn Write>,
    write: impl FnOnce(&mut Output) -> std::io::Result<()>,
) -> Result<()> {
    let mut out = BufWriter::with_capacity(1 << 16, sink);
    write(&mut out)?;
    Ok(out.flush()?)
}

pub fn to_stdout(write: impl FnOnce(&mut Output) -> std::io::Result<()>) -> Result<()> {
    fill(Box::new(std::io::stdout().lock()), write).context("cannot write to stdout")
}

/// `-` is stdout.
pub fn to_path(path: &Path, write: impl FnOnce(&mut Output) -> std::io::Result<()>) -> Result<()> {
    if path == "-" {
        return to_stdout(write);
    }
    let file = File::create(path).with_context(|| format!("cannot create {}", path.display()))?;
    fill(Box::new(file), write).with_context(|| format!("cannot write {}", path.display()))
}

pub fn refuse_to_overwrite(input: &Path, output: &Path) -> Result<()> {
    let is_same =
        input.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|o| o == input));
    ensure!(!is_same, "{} is the input; give the output another name", output.display());
    Ok(())
}

/// Says on stderr what is missing from a selection, and why it is empty if it is.
pub fn explain(selection: &Selection) {
    health::warn_of_defects(selection.profile);
    if selection.sample_count() == 0 {
        explain_emptiness(selection.profile);
    }
}

pub fn explain_emptiness(profile: &crate::profile::Profile) {
    if !profile.samples.is_empty() {
        return terminal::warn("no sample passes these filters.");
    }
    terminal::warn("this recording has no samples.");
    for warning in &profile.health.warnings {
        terminal::warn(&warning.message);
    }
}
