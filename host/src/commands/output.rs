//! Where results go: stdout, or a file.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::ops::RangeInclusive;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use stackwire_profile::recording::Writer;
use stackwire_profile::{Figures, Profile, WarningCode};
use stackwire_views::query::health;
use stackwire_views::query::selection::Selection;
use stackwire_views::text::summary;

use super::draft::{self, Draft};
use super::escape::Escaping;
use super::input::SymbolArgs;
use crate::terminal;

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
    to_path(Path::new("-"), write)
}

/// For text. `-` is stdout.
pub fn to_path(path: &Path, write: impl FnOnce(&mut Output) -> std::io::Result<()>) -> Result<()> {
    through(|sink| Box::new(Escaping(sink)), path, write)
}

pub fn bytes_to_path(
    path: &Path,
    write: impl FnOnce(&mut Output) -> std::io::Result<()>,
) -> Result<()> {
    through(|sink| sink, path, write)
}

fn through(
    filter: fn(Box<dyn Write>) -> Box<dyn Write>,
    path: &Path,
    write: impl FnOnce(&mut Output) -> std::io::Result<()>,
) -> Result<()> {
    if path == "-" {
        return fill(filter(Box::new(std::io::stdout().lock())), write)
            .context("cannot write to stdout");
    }
    refuse_a_recording(path)?;
    let failure = || format!("cannot write {}", path.display());
    if draft::is_stream(path) {
        let stream = File::create(path).with_context(failure)?;
        return fill(filter(Box::new(stream)), write).with_context(failure);
    }
    let draft = Draft::of(path, false)?;
    let _progress = terminal::Progress::busy(&format!("Writing {}", path.display()));
    fill(filter(Box::new(draft.open()?)), write).with_context(failure)?;
    draft.finish().with_context(failure)
}

pub fn refuse_a_recording(output: &Path) -> Result<()> {
    ensure!(
        !Writer::has_made(output),
        "{} is a recording; give the output another name, or delete it first",
        output.display()
    );
    Ok(())
}

pub fn refuse_to_overwrite(input: &Path, output: &Path) -> Result<()> {
    let is_same =
        input.canonicalize().is_ok_and(|input| output.canonicalize().is_ok_and(|o| o == input));
    ensure!(!is_same, "{} is the input; give the output another name", output.display());
    Ok(())
}

/// Every reader starts with this, for the `figures` that it shows of a `window`.
pub fn caution(profile: &Profile, figures: &[Figures], window: &RangeInclusive<u64>) {
    terminal::tell(&health::cautions(profile, figures, window));
}

pub fn summarize(profile: &Profile, file: &Path, symbols: &SymbolArgs) {
    if profile.metadata.is_of_core() {
        return super::crash::tell(profile, file, symbols);
    }
    let summary = summary::summary(profile, file, file == super::input::DEFAULT_FILE);
    summary.lines.iter().for_each(terminal::say);
    terminal::tell(&summary.warnings);
    super::crash::tell(profile, file, symbols);
    super::explain::tell(profile, file);
    summary.next_step.iter().for_each(terminal::say);
}

/// Says on stderr what is missing from a selection, and why it is empty if it is.
pub fn explain(selection: &Selection) {
    caution(selection.profile, &selection.figures(), &selection.window);
    // That nothing is held is an answer.
    let is_of_held =
        selection.series.iter().map(|it| &it.name).eq([stackwire_profile::allocations::LIVE]);
    if selection.sample_count() > 0 || is_of_held {
        return;
    }
    let is_of_heap =
        selection.heap.is_some() && selection.figures() == [stackwire_profile::Figures::Heap];
    if is_of_heap && selection.profile.allocations.is_empty() {
        terminal::say(stackwire_profile::allocations::NONE_SAMPLED);
    } else {
        explain_emptiness(selection.profile);
    }
}

/// With a line for each source that `script` alone prints.
pub fn with_pointers(message: &str, profile: &Profile) -> String {
    profile.pointers_to_instants().fold(message.into(), |all, line| format!("{all}\n{line}."))
}

pub fn explain_emptiness(profile: &Profile) {
    if !profile.totals().is_empty() {
        return terminal::warn(with_pointers("no sample passes these filters.", profile));
    }
    if profile.metadata.is_of_core() {
        return terminal::warn(
            "this recording was made of a core file, and has no samples. `stackwire crash` explains it.",
        );
    }
    if !profile.health.has(WarningCode::NoSamples) {
        terminal::warn("this recording has no samples.");
    }
    terminal::tell(profile.health.warnings.iter().filter(|it| it.code != WarningCode::PmuFallback));
}
