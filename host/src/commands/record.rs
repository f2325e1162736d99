//! `stackwire record`

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;

use super::Exit;
use super::input::{DEFAULT_FILE, SymbolArgs};
use crate::capture::{self, Device, FlightArgs, JobArgs, Options, Planner, Recorded, SamplingArgs};
use crate::link::TargetArgs;
use crate::profile::Profile;
use crate::recording::Writer;
use crate::terminal::{self, Progress};
use crate::views::script::Clock;
use crate::views::summary::{self, Tally};

/// Sample a command, running processes or the whole system, with their stacks
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// The recording. One that is there already becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Take no binaries from the board. `stackwire fetch` can get them later
    #[arg(long)]
    no_fetch: bool,
    /// Also record who waits, where and for whom, for `stackwire sched`. It watches the whole system
    #[arg(long, conflicts_with = "cpus")]
    sched: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    job: JobArgs,
    #[command(flatten)]
    sampling: SamplingArgs,
    #[command(flatten)]
    flight: FlightArgs,
}

const EXAMPLES: &str = "\
Examples:
  stackwire record root@board -- ./app
  stackwire record root@board --push build/app -- ./app
  stackwire record root@board -p jackd --duration 10s
  stackwire record root@board -p jackd --sched --trigger-wait audio=20ms
  stackwire record me@board --sudo -a -e sched:sched_switch";

pub fn run(mut args: Args) -> Result<Exit> {
    args.sched |= args.flight.is_wanted();
    // Any thread can be the one in the way, so all are sampled. The job still sets the time.
    args.job.all |= args.sched;
    let finder = args.symbols.finder(&args.job.push)?;
    args.job.check()?;
    Writer::check(&args.output)?;
    let device = Device::connect(&args.target, &args.job.push)?;
    let mut planner = Planner::new(&device, &args.job, &args.sampling)?;
    planner.add_requested()?;
    match args.sched {
        true => capture::sched::add(&mut planner)?,
        false => capture::sched::warn_of_borrowed_stacks(&mut planner),
    }
    args.flight.add_to(&mut planner)?;
    let mut marks = 0;
    let mut shown = None;
    let mut tally = Tally::default();
    let mut observe = |profile: &Profile| {
        let (progress, start) = shown.get_or_insert_with(|| {
            terminal::say(summary::opening(&profile.origin));
            (Progress::status(), Instant::now())
        });
        for mark in &profile.marks[std::mem::replace(&mut marks, profile.marks.len())..] {
            let time = Clock::Date.show(profile, mark.offset_ns);
            terminal::say(format_args!("{time}  {}", terminal::printable(&mark.text)));
        }
        progress.set_message(&tally.line(profile, start.elapsed(), device.agent.wire_bytes()));
        true
    };
    let options = Options {
        file: Some(&args.output),
        finder,
        fetch: !args.no_fetch,
        output_to_stderr: false,
        observe: &mut observe,
    };
    let recorded = capture::record(planner, options)?;
    drop(shown);
    let finder = (!args.no_fetch).then(|| args.symbols.finder(&args.job.push)).transpose()?;
    let recorded = capture::fetch::after_capture(&device, recorded, &args.output, finder);
    conclude(recorded, &args.output)
}

fn conclude(Recorded { profile, ending }: Recorded, file: &Path) -> Result<Exit> {
    summary::print(&profile, file, file == Path::new(DEFAULT_FILE));
    let ending = ending.map_err(|error| {
        anyhow::anyhow!("{error:#}\n{} keeps what came before.", file.display())
    })?;
    Ok(capture::failure_of(ending).map_or(Exit::Done, |failure| {
        terminal::error(failure);
        Exit::CommandFailed
    }))
}
