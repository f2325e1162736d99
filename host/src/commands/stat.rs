//! `stackwire stat`

use std::io::Write;

use anyhow::Result;
use stackwire_views::text::stat;

use super::sampling::EventArgs;
use super::{Exit, output};
use crate::board::Device;
use crate::capture::count::{self, Repeats};
use crate::capture::{self, JobArgs};
use crate::link::TargetArgs;
use crate::terminal;

/// Count events over a whole run
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    events: EventArgs,
    /// Run the job this many times, and give the mean, deviation and range
    #[arg(short, long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    repeat: u32,
    /// Run it this many times first, uncounted, to fill caches
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = clap::value_parser!(u32).range(..=100_000))]
    warmup: u32,
    /// Print one JSON object. The command's output then goes to stderr
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    job: JobArgs,
}

const EXAMPLES: &str = "\
Examples:
  stackwire stat root@board -- ./app
  stackwire stat root@board -r 10 --warmup 1 -e cycles,instructions,r68 -- ./app
  stackwire stat qemu:virt-aarch64 --json --push build/app -- ./app > new.json";

pub fn run(args: Args) -> Result<Exit> {
    if args.repeat + args.warmup > 1 && args.job.command.is_empty() && args.job.duration.is_none() {
        return super::usage("to be repeated, a job needs an end: give a command or --duration");
    }
    args.job.check()?;
    let device = Device::connect(&args.target, &args.job.push)?;
    let repeats = Repeats { warmup: args.warmup, runs: args.repeat, output_to_stderr: args.json };
    let (counted, ending) = count::count(&device, &args.job, &args.events.0, &repeats)?;
    let failure = capture::failure_of(ending);
    output::to_stdout(|out| match args.json {
        true => writeln!(out, "{:#}", stat::json(&counted, failure.is_none())),
        false => stat::text(out, &counted),
    })?;
    Ok(failure.map_or(Exit::Done, |failure| {
        terminal::error(failure);
        Exit::CommandFailed
    }))
}
