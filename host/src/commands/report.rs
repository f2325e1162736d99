//! `stackwire report`

use anyhow::Result;

use super::input::Input;
use super::{Exit, output};
use crate::views::filter::Filter;
use crate::views::report::{self, Options, Report};
use crate::views::sched::Weighing;
use crate::views::selection::Selection;
use crate::views::text::Style;

const EXAMPLES: &str = "\
Examples:
  stackwire report
  stackwire report --callers memcpy
  stackwire report --thread audio --from 2s --to 3s --sort total
  stackwire report --lines --source-dir ~/src/app";

/// Show the top functions, their callers and their callees
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// Accepted for those who come from perf
    #[arg(long, hide = true)]
    stdio: bool,
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    weighing: Weighing,
}

pub fn run(args: Args) -> Result<Exit> {
    let profile = args.input.open()?;
    let mut selection = Selection::weighed(&profile, &args.filter, args.weighing)?;
    if args.filter.event.is_empty() {
        selection.drop_scheduler_events();
    }
    output::explain(&selection);
    let report = Report::new(&selection, &args.options)?;
    output::to_stdout(|out| match args.json {
        true => report::write_json(out, &report),
        false => report::write_text(out, &report, Style::of_stdout()),
    })?;
    Ok(Exit::Done)
}
