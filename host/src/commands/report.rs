//! `stackwire report`

use anyhow::Result;
use stackwire_views::query::filter::Filter;
use stackwire_views::sched::Weighing;
use stackwire_views::text::report::{self, Options, Report};

use super::input::Input;
use super::{Exit, output};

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
    let mut selection = stackwire_views::sched::select(&profile, &args.filter, args.weighing)?;
    if args.filter.event.is_empty() {
        selection.drop_scheduler_events();
    }
    output::explain(&selection);
    let report = Report::new(&selection, &args.options)?;
    output::to_stdout(|out| match args.json {
        true => report::write_json(out, &report),
        false => report::write_text(out, &report, crate::terminal::stdout_style()),
    })?;
    Ok(Exit::Done)
}
