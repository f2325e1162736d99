//! `stackwire diff`

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use stackwire_profile::Profile;
use stackwire_views::diff::gates::{Limits, Verdict};
use stackwire_views::diff::{self, Comparison, Counters};
use stackwire_views::query::filter::Filter;
use stackwire_views::query::selection::Selection;
use stackwire_views::style::Style;

use super::input::SymbolArgs;
use super::{Exit, output, usage};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  stackwire diff base.rec new.rec --fail-above 2
  stackwire diff base.rec new.rec -f markdown -o comment.md
  stackwire diff base.json new.json -e instructions --fail-above 1

Exits 3 if a gate fails, and 5 if the two cannot be compared or a gate cannot be judged.";

const TABLE_ROWS: usize = 15;
/// A result of `stat` takes a few kilobytes.
const LARGEST_JSON: u64 = 64 << 20;

/// Compare two recordings, or two results of `stat --json`
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The baseline
    old: PathBuf,
    /// What to judge against it
    new: PathBuf,
    /// The format [default: by the output's extension, else text]
    #[arg(short, long, value_enum)]
    format: Option<Format>,
    /// The same as -f json
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// Write the format here, and the text to stdout; - is stdout
    #[arg(short, long, value_name = "PATH", default_value = "-")]
    output: PathBuf,
    /// The most functions to list; 0 for all [default: 15, and all in JSON]
    #[arg(short = 'n', long, value_name = "ROWS")]
    limit: Option<usize>,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    Text,
    Json,
    /// For a comment on a pull request
    #[value(alias = "md")]
    Markdown,
    /// JUnit XML, with a test case for each gate
    Junit,
    /// A differential flame graph
    Svg,
}

enum Side {
    Recording(Box<Profile>),
    Counters(Counters),
}

pub fn run(args: Args) -> Result<Exit> {
    let format = args.format();
    for input in [&args.old, &args.new] {
        output::refuse_to_overwrite(input, &args.output)?;
    }
    let sides = [args.open(&args.old)?, args.open(&args.new)?];
    if format == Format::Svg && matches!(sides, [Side::Counters(_), Side::Counters(_)]) {
        return usage("results of `stat` have no stacks to draw. Compare two recordings.");
    }
    let mut comparison = match args.compare(&sides) {
        Ok(comparison) => comparison,
        Err(error) => {
            let (old, new) = (args.old.display(), args.new.display());
            terminal::error(format_args!("cannot compare {old} with {new}: {error:#}"));
            return Ok(Exit::NotComparable);
        }
    };
    comparison.judge(&args.limits);
    for warning in comparison.defects.iter().chain(&comparison.warnings) {
        terminal::warn(&warning.message);
    }
    let exit = match comparison.verdict() {
        None | Some(Verdict::Passed) => Exit::Done,
        Some(Verdict::Failed) => Exit::GateFailed,
        Some(Verdict::Unknown) => Exit::NotComparable,
    };
    match args.write(&comparison, format) {
        // `diff | head` must not turn a failed gate into a success.
        Err(error) if !super::is_closed_pipe(&error) => Err(error),
        _ => Ok(exit),
    }
}

impl Args {
    fn format(&self) -> Format {
        let extension = self.output.extension().and_then(|extension| extension.to_str());
        self.format.unwrap_or(match (self.json, extension) {
            (true, _) | (_, Some("json")) => Format::Json,
            (_, Some("md")) => Format::Markdown,
            (_, Some("xml")) => Format::Junit,
            (_, Some("svg")) => Format::Svg,
            _ => Format::Text,
        })
    }

    fn open(&self, path: &Path) -> Result<Side> {
        let name = path.display();
        let mut file =
            BufReader::new(File::open(path).with_context(|| format!("cannot open {name}"))?);
        let start = file.fill_buf().with_context(|| format!("cannot read {name}"))?;
        let text = start.strip_prefix("\u{feff}".as_bytes()).unwrap_or(start);
        if !text.trim_ascii_start().starts_with(b"{") {
            return Ok(Side::Recording(self.symbols.open(path)?.into()));
        }
        let byte_order_mark = start.len() - text.len();
        file.consume(byte_order_mark);
        let counters = serde_json::from_reader(file.take(LARGEST_JSON))
            .with_context(|| format!("{name} is not a result of `stackwire stat --json`"))?;
        Ok(Side::Counters(counters))
    }

    fn compare(&self, sides: &[Side; 2]) -> Result<Comparison> {
        let names = [&self.old, &self.new].map(|path| path.display().to_string());
        let names = names.each_ref().map(String::as_str);
        match sides {
            [Side::Recording(old), Side::Recording(new)] => {
                let old = Selection::new(old, &self.filter).context(names[0].to_owned())?;
                let new = Selection::new(new, &self.filter).context(names[1].to_owned())?;
                diff::compare_recordings(names, [&old, &new])
            }
            [Side::Counters(_), Side::Counters(_)] if self.filter.picks_samples() => {
                Err(anyhow!("results of `stat` can be filtered by event only"))
            }
            [Side::Counters(old), Side::Counters(new)] => {
                diff::compare_counters(names, [old, new], &self.filter.event)
            }
            _ => Err(anyhow!("one is a recording and the other a result of `stat`")),
        }
    }

    fn write(&self, comparison: &Comparison, format: Format) -> Result<()> {
        let rows =
            |default| self.limit.map_or(default, |rows| if rows == 0 { usize::MAX } else { rows });
        let text = || {
            output::to_stdout(|out| {
                diff::text::write(
                    out,
                    comparison,
                    rows(TABLE_ROWS),
                    crate::terminal::stdout_style(),
                )
            })
        };
        let to_stdout = self.output == Path::new("-");
        if to_stdout && format == Format::Text {
            return text();
        }
        output::to_path(&self.output, |out| match format {
            Format::Text => diff::text::write(out, comparison, rows(TABLE_ROWS), Style::default()),
            Format::Json => writeln!(out, "{:#}", diff::json::json(comparison, rows(usize::MAX))),
            Format::Markdown => diff::markdown::write(out, comparison, rows(TABLE_ROWS)),
            Format::Junit => diff::junit::write(out, comparison, rows(TABLE_ROWS)),
            Format::Svg => diff::flame::write(out, comparison),
        })?;
        if !to_stdout {
            return text();
        }
        for gate in comparison.gates.iter().filter(|gate| gate.verdict != Verdict::Passed) {
            terminal::error(stackwire_profile::text::printable(&gate.message));
        }
        Ok(())
    }
}
