//! `stackwire top`

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::Result;

use super::input::SymbolArgs;
use super::{Exit, output};
use crate::capture::{self, Device, JobArgs, Options, Planner, Recorded, SamplingArgs};
use crate::link::TargetArgs;
use crate::profile::Profile;
use crate::views::report::Sort;
use crate::views::text::Style;
use crate::views::top::Screen;
use crate::{terminal, units};

const EXAMPLES: &str = "\
Examples:
  stackwire top root@board -a
  stackwire top root@board -p jackd --sort total

Ctrl-C ends it. Into a pipe, it prints one table after another.";

/// A title, the column heads, twenty functions and a blank line.
const ROWS_INTO_A_PIPE: usize = 23;
const CURSOR_HOME: &str = "\x1b[H";
const ERASE_TO_END_OF_LINE: &str = "\x1b[K";
const ERASE_BELOW: &str = "\x1b[J";

/// Watch the hottest functions, live
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// What to rank functions by
    #[arg(short, long, value_enum, default_value_t)]
    sort: Sort,
    /// The time between updates
    #[arg(short, long, value_name = "TIME", default_value = "1s", value_parser = units::parse_duration)]
    delay: Duration,
    /// How far back each update looks
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = units::parse_duration)]
    window: Duration,
    /// Take no binaries from the board
    #[arg(long)]
    no_fetch: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let finder = args.symbols.finder(&args.job.push)?;
    args.job.check()?;
    let device = Device::connect(&args.target, &args.job.push)?;
    let mut planner = Planner::new(&device, &args.job, &args.sampling)?;
    planner.add_requested()?;

    let (mut drawn, mut grew, mut samples) = (Instant::now(), Instant::now(), 0);
    let mut shown = Ok(());
    let mut observe = |profile: &Profile| {
        if std::mem::replace(&mut samples, profile.samples.len()) != samples {
            grew = Instant::now();
        }
        if shown.is_ok() && drawn.elapsed() >= args.delay {
            // An idle job sends nothing, but its old samples must still age.
            shown = args.show(profile, profile.duration_ns + grew.elapsed().as_nanos() as u64);
            drawn = Instant::now();
        }
        shown.is_ok()
    };
    let fetch = !args.no_fetch;
    let options =
        Options { file: None, finder, fetch, output_to_stderr: true, observe: &mut observe };
    let Recorded { profile, ending } = capture::record(planner, options)?;
    shown?;
    args.show(&profile, profile.duration_ns)?;
    if std::io::stdout().is_terminal() {
        // They were drawn over.
        let warnings =
            profile.health.warnings.iter().filter(|warning| warning.code != "command-failed");
        warnings.for_each(|warning| terminal::warn(&warning.message));
    }
    Ok(capture::failure_of(ending?).map_or(Exit::Done, |failure| {
        terminal::error(failure);
        Exit::CommandFailed
    }))
}

impl Args {
    fn show(&self, profile: &Profile, now_ns: u64) -> Result<()> {
        let size =
            console::Term::stdout().size_checked().filter(|_| std::io::stdout().is_terminal());
        // The last row and column stay empty, or the terminal would scroll and wrap.
        let room = |cells: u16| usize::from(cells).saturating_sub(1);
        let (rows, columns) = size
            .map_or((ROWS_INTO_A_PIPE, usize::MAX), |(rows, columns)| (room(rows), room(columns)));
        let screen = Screen { rows, columns, sort: self.sort, style: Style::of_stdout() };
        let lines =
            screen.draw(profile, now_ns.saturating_sub(self.window.as_nanos() as u64), now_ns);
        output::to_stdout(|out| match size {
            None => writeln!(out, "{}", lines.join("\n")),
            Some(_) => {
                let text =
                    lines[..lines.len().min(rows)].join(&format!("{ERASE_TO_END_OF_LINE}\n"));
                write!(out, "{CURSOR_HOME}{text}{ERASE_BELOW}")
            }
        })
    }
}
