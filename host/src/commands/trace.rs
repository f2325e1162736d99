//! `stackwire trace`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;

use super::input::SymbolArgs;
use super::{Exit, output};
use crate::capture::{self, Device, JobArgs, Options, Planner, Recorded, SamplingArgs};
use crate::link::TargetArgs;
use crate::profile::Profile;
use crate::recording::Writer;
use crate::views::script::Clock;
use crate::views::text::counted;
use crate::views::trace::{self, Item, Pairing, Summary};
use crate::{terminal, units};

const EXAMPLES: &str = "\
Examples:
  stackwire trace root@board -- ./app
  stackwire trace root@board -p app -e %file --failed
  stackwire trace root@board -a -e %network -e net:net_dev_xmit -g -o packets.rec
  stackwire trace root@board -p app --duration 10s --summary";

/// Show system calls as they happen, without ptrace
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Only these calls (openat, 'send*', %file, %network, '!futex'), or also this tracepoint
    #[arg(short, long = "event", value_name = "CALL|EVENT", value_delimiter = ',')]
    events: Vec<String>,
    /// Show each call's user stack
    #[arg(short = 'g', short_alias = 'k', long)]
    stacks: bool,
    /// Only calls that failed
    #[arg(long)]
    failed: bool,
    /// Only calls that took at least this long, as in 2ms
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration)]
    slower_than: Option<Duration>,
    /// Print a table of calls, errors and times at the end, instead of each call
    #[arg(short, short_alias = 'c', long)]
    summary: bool,
    /// Print one JSON object a line
    #[arg(long)]
    json: bool,
    /// How to show times
    #[arg(long, value_enum, default_value = "unix")]
    clock: Clock,
    /// Also keep a recording, for `stackwire script`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take no binaries from the board
    #[arg(long)]
    no_fetch: bool,
    /// How much of the stack to take, for -g and to find paths and addresses in [default: 32K]
    #[arg(long, value_name = "BYTES")]
    stack_size: Option<String>,
    /// The most memory that the agent may take, from 2M [default: 8M a CPU, less on a small board]
    #[arg(long, value_name = "BYTES")]
    memory: Option<String>,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    job: JobArgs,
}

impl Args {
    fn sampling(&self) -> Result<SamplingArgs, clap::Error> {
        let flags = [("--stack-size", &self.stack_size), ("--memory", &self.memory)].into_iter();
        let words = flags.filter_map(|(flag, value)| Some(format!("{flag}={}", value.as_ref()?)));
        let command = <SamplingArgs as clap::Args>::augment_args(clap::Command::new("trace"));
        let matches = command.no_binary_name(true).try_get_matches_from(words)?;
        clap::FromArgMatches::from_arg_matches(&matches)
    }

    fn show(&self, profile: &Profile, mut items: Vec<Item>, summary: &mut Summary) -> Result<()> {
        let shortest = self.slower_than.map(|time| time.as_nanos() as u64);
        items.retain(|item| {
            let Item::Call(call) = item else { return !self.summary };
            let is_kept =
                (!self.failed || call.errno().is_some()) && call.duration_ns() >= shortest;
            if is_kept {
                summary.add(call);
            }
            is_kept && !self.summary
        });
        let clock = (!self.json).then_some(self.clock);
        output::to_stdout(|out| trace::write_items(out, profile, &items, clock))
    }
}

pub fn run(args: Args) -> Result<Exit> {
    let sampling = args.sampling().unwrap_or_else(|error| error.exit());
    let finder = args.symbols.finder(&args.job.push)?;
    args.job.check()?;
    args.output.as_deref().map(Writer::check).transpose()?;
    // strace users type `-e trace=openat`.
    let wanted = args.events.iter().map(|text| text.trim_start_matches("trace=").to_string());
    let (tracepoints, calls): (Vec<_>, Vec<_>) = wanted.partition(|text| text.contains(':'));
    let device = Device::connect(&args.target, &args.job.push)?;
    let mut planner = Planner::new(&device, &args.job, &sampling)?;
    capture::trace::add(&mut planner, &calls, &tracepoints, args.stacks)?;

    let (mut pairing, mut summary) = (Pairing::default(), Summary::default());
    let (mut shown, mut has_begun) = (Ok(()), false);
    let mut observe = |profile: &Profile| {
        if !std::mem::replace(&mut has_begun, true) {
            terminal::say(format_args!("Tracing on {}. Ctrl-C ends it.", profile.origin.target));
        }
        if shown.is_ok() {
            shown = args.show(profile, pairing.advance(profile), &mut summary);
        }
        shown.is_ok()
    };
    let options = Options {
        file: args.output.as_deref(),
        finder,
        fetch: !args.no_fetch,
        output_to_stderr: args.json,
        observe: &mut observe,
    };
    let Recorded { profile, ending } = capture::record(planner, options)?;
    shown?;
    // A finished profile has made one event of the entries' parts, and the first is that one.
    let mut unfinished = pairing.finish();
    for item in &mut unfinished {
        if let Item::Call(call) = item {
            call.entry.event = 0;
        }
    }
    args.show(&profile, unfinished, &mut summary)?;
    output::to_stdout(|out| match (args.summary, args.json) {
        (true, true) => summary.write_json(out),
        (true, false) => summary.write_text(out),
        _ => out.flush(),
    })?;
    if profile.health.lost() > 0 {
        terminal::warn(format_args!(
            "{} lost, so calls are missing, and those near a gap show no result.\n\
             Choose fewer calls with -e, or raise --memory.",
            counted(profile.health.lost(), "event")
        ));
    }
    Ok(capture::failure_of(ending?).map_or(Exit::Done, |failure| {
        terminal::error(failure);
        Exit::CommandFailed
    }))
}
