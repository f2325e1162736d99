//! `stackwire sched`

use anyhow::{Context, Result};
use stackwire_profile::Detail;
use stackwire_profile::Figures;
use stackwire_profile::listing::Disassembler;
use stackwire_views::json;
use stackwire_views::sched::{self, Focus, Folding, NEEDS_SCHED, locks};

use super::input::Input;
use super::layout::Layout;
use super::options::{ClockName, FilterArgs};
use super::{Exit, output, warn_if};

const EXAMPLES: &str = "\
Examples:
  stackwire record root@board --sched -p jackd --duration 30s
  stackwire sched
  stackwire sched --thread audio -n 20
  stackwire sched --locks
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
    /// How many of the worst waits to explain, each with those like it; 0 for all
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    limit: usize,
    /// Every thread, not only the job's, and every wait, even an ordinary sleep
    #[arg(short, long)]
    all: bool,
    /// Keep the frames of libraries, the scheduler and the tracer
    #[arg(long)]
    all_frames: bool,
    /// Only the table of threads and their latencies, like `perf sched latency`
    #[arg(long, conflicts_with_all = ["limit", "all_frames", "clock"])]
    latency: bool,
    /// Locks by what waiting for them has cost, with their waiters and holders
    #[arg(long, conflicts_with_all = ["latency", "clock"])]
    locks: bool,
    /// How to show times [default: offset]
    #[arg(long, value_enum)]
    clock: Option<ClockName>,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    filter: FilterArgs,
}

pub fn run(args: Args) -> Result<Exit> {
    let filter = args.filter.filter();
    warn_if(args.json && args.clock.is_some(), "--clock", "on JSON, which has both times");
    warn_if(!filter.event.is_empty(), "-e", "on `sched`, which needs all of its events");
    warn_if(!filter.module.is_empty(), "--module", "on `sched`");
    let (profile, mut code) = args.input.open_with_code(&filter, Detail::Each)?;
    output::caution(&profile, &[Figures::Waits], &filter.scope(&profile)?.window);
    let history = profile.history().context(NEEDS_SCHED)?;
    if profile.totals().is_empty() {
        output::explain_emptiness(&profile);
    }
    let focus = Focus::new(&profile, history, &filter, args.all)?;
    let report = focus.report(args.limit);
    let folding = Folding { all_frames: args.all_frames, style: args.layout.style() };
    let mut name = |module: &_, address| code.variable(module, address);
    let found = args.locks.then(|| locks::find(&focus, args.limit, &mut name));
    output::to_stdout(|out| {
        if args.json {
            return json::write_indented(out, &sched::json(&report, found.as_ref()));
        } else if args.latency {
            return sched::write_latencies(out, &report, folding.style);
        }
        locks::write_deadlocks(out, &focus, folding, &mut name)?;
        match &found {
            Some(found) => locks::write_text(out, &profile, found, folding),
            None => sched::write_text(out, &report, args.clock.unwrap_or_default().into(), folding),
        }
    })?;
    Ok(Exit::Done)
}
