//! `stackwire sched`

use std::io::Write;

use anyhow::{Context, Result};

use super::input::Input;
use super::{Exit, output};
use crate::views::filter::Filter;
use crate::views::health;
use crate::views::sched::{self, Focus, History};
use crate::views::script::Clock;
use crate::views::selection::NEEDS_SCHED;
use crate::views::text::Style;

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
    health::warn_of_defects(&profile);
    let history = History::new(&profile).context(NEEDS_SCHED)?;
    if profile.samples.is_empty() {
        output::explain_emptiness(&profile);
    }
    let focus = Focus::new(&profile, &history, &args.filter, args.all)?;
    let report = focus.report(args.limit);
    output::to_stdout(|out| match args.json {
        true => writeln!(out, "{:#}", sched::json(&report)),
        false => sched::write_text(out, &report, args.clock, Style::of_stdout()),
    })?;
    Ok(Exit::Done)
}
