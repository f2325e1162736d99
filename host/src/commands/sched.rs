//! `stackwire sched`

use std::io::Write;

use anyhow::{Context, Result};
use stackwire_views::query::filter::Filter;
use stackwire_views::query::moment::Clock;
use stackwire_views::sched::{self, Focus, History, NEEDS_SCHED};

use super::input::Input;
use super::{Exit, output};

const EXAMPLES: &str = "\
Examples:
  stackwire record root@board --sched -p jackd --duration 30s
  stackwire sched
  stackwire sched --thread audio -n 20
  stackwire sched --at 15:55:56.77 --within 100ms --clock date";

/// Show who waited, where, and for whom, in a recording made with --sched
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How many of the worst waits to explain; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    limit: usize,
    /// Every thread, not only the job's, and every wait, even an ordinary sleep
    #[arg(short, long)]
    all: bool,
    /// How to show times
    #[arg(long, value_enum, default_value_t)]
    clock: Clock,
    #[command(flatten)]
    filter: Filter,
}

pub fn run(args: Args) -> Result<Exit> {
    let profile = args.input.open()?;
    output::caution(&profile);
    let history = History::new(&profile).context(NEEDS_SCHED)?;
    if profile.samples.is_empty() {
        output::explain_emptiness(&profile);
    }
    let focus = Focus::new(&profile, &history, &args.filter, args.all)?;
    let report = focus.report(args.limit);
    output::to_stdout(|out| match args.json {
        true => writeln!(out, "{:#}", sched::json(&report)),
        false => sched::write_text(out, &report, args.clock, crate::terminal::stdout_style()),
    })?;
    Ok(Exit::Done)
}
