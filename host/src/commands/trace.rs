//! `stackwire trace`

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use stackwire_profile::recording::Writer;
use stackwire_profile::units::{self, counted};
use stackwire_profile::{Profile, Sample};
use stackwire_resolve::{Retention, Sink};
use stackwire_views::text::trace::{self, Item, Pairing, Summary};

use super::input::SymbolArgs;
use super::options::ClockName;
use super::sampling::{parse_memory, parse_stack_size};
use super::{Exit, output};
use crate::board::Device;
use crate::capture::{self, JobArgs, Options, Recorded};
use crate::link::TargetArgs;
use crate::plan::{Settings, Stacks, TraceSettings};
use crate::terminal;

/// A call takes several times its samples' memory, so only so many become calls at once.
const BATCH_SAMPLES: usize = 1024;

const EXAMPLES: &str = "\
Examples:
  stackwire trace root@board -- ./app
  stackwire trace root@board -p app -e %file --failed
  stackwire trace root@board -a -e %network -e net:net_dev_xmit -g -o packets.rec
  stackwire trace root@board -p app --duration 10s --summary
  stackwire trace root@board -p app --calls mix --calls 'snd_pcm_*' --slower-than 2ms";

/// Show system calls, or the calls of functions, as they happen
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Only these calls (openat, 'send*', %file, %network, '!futex'), or also this tracepoint
    #[arg(short, long = "event", value_name = "CALL|EVENT", value_delimiter = ',')]
    events: Vec<String>,
    /// The calls of this function, pattern or /PATH:FUNCTION, and no system calls unless -e names some
    #[arg(long, value_name = "FUNCTION", conflicts_with = "failed")]
    calls: Vec<String>,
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
    clock: ClockName,
    /// Also keep a recording, for `stackwire script`
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Take no binaries from the board
    #[arg(long)]
    no_fetch: bool,
    /// How much of the stack to take, for -g and to find paths and addresses in [default: 32K where stacks are shown, else 8K]
    #[arg(long, value_name = "BYTES", value_parser = parse_stack_size)]
    stack_size: Option<u32>,
    /// The most memory that the agent may take, from 2M [default: 8M a CPU, less on a small board]
    #[arg(long, value_name = "BYTES", value_parser = parse_memory)]
    memory: Option<u64>,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    job: JobArgs,
}

impl Args {
    fn settings(&self) -> Settings {
        // strace users type `-e trace=openat`.
        let wanted = self.events.iter().map(|text| text.trim_start_matches("trace=").to_string());
        let (tracepoints, patterns): (Vec<_>, Vec<_>) = wanted.partition(|text| text.contains(':'));
        // The kernel reserves the whole dump, so a small one lets a ring hold more calls.
        let usual_size = if self.stacks || !tracepoints.is_empty() { 32 << 10 } else { 8 << 10 };
        Settings {
            events: tracepoints.into_iter().map(|name| (name, None)).collect(),
            stacks: Stacks::Dump(self.stack_size.unwrap_or(usual_size)),
            memory: self.memory,
            is_live: true,
            timed_calls: self.calls.clone(),
            trace: Some(TraceSettings {
                has_system_calls: self.calls.is_empty() || !patterns.is_empty(),
                patterns,
                stacks: self.stacks,
                shows_arguments: !self.summary || self.output.is_some(),
                has_single_threads: !self.job.threads.is_empty(),
            }),
            ..Settings::default()
        }
    }

    fn show(&self, profile: &Profile, mut items: Vec<Item>, summary: &mut Summary) -> Result<()> {
        let shortest = self.slower_than.map(|time| time.as_nanos() as u64);
        items.retain(|item| {
            if item.call.is_none() && item.function.is_none() {
                return !self.summary;
            }
            let has_failed = item.call.as_ref().is_some_and(|call| call.errno().is_some());
            let is_kept = (!self.failed || has_failed) && item.duration_ns() >= shortest;
            if is_kept {
                summary.add(profile, item);
            }
            is_kept && !self.summary
        });
        let clock = (!self.json).then_some(self.clock.into());
        output::to_stdout(|out| trace::write_items(out, profile, &items, clock))
    }
}

/// Prints each call as it returns, and forgets it.
struct Printer<'a> {
    args: &'a Args,
    pairing: Pairing,
    summary: Summary,
    has_begun: bool,
    shown: Result<()>,
}

impl Sink for Printer<'_> {
    fn take(&mut self, profile: &Profile, fresh: &[Sample]) {
        if !std::mem::replace(&mut self.has_begun, true) {
            terminal::say(format_args!("Tracing on {}. Ctrl-C ends it.", profile.metadata.target));
        }
        for batch in fresh.chunks(BATCH_SAMPLES).map(Some).chain([None]) {
            if self.shown.is_ok() {
                let items = match batch {
                    Some(batch) => self.pairing.advance(profile, batch),
                    None => self.pairing.catch_up(profile),
                };
                self.shown = self.args.show(profile, items, &mut self.summary);
            }
        }
    }

    fn retention(&mut self) -> Retention<'_> {
        Retention::Held(self.pairing.samples())
    }

    fn is_closed(&self) -> bool {
        self.shown.is_err()
    }
}

pub fn run(mut args: Args) -> Result<Exit> {
    let finder = args.symbols.finder(&args.job.push)?;
    let settled = capture::settle(args.settings(), &mut args.job)?;
    args.output.as_deref().map(Writer::check).transpose()?;
    args.target.needs_extras = settled.needs_larger_agent;
    let device = Device::connect(&args.target, &args.job.push)?;
    let (pairing, summary) = Default::default();
    let mut printer = Printer { args: &args, pairing, summary, has_begun: false, shown: Ok(()) };
    let options = Options {
        file: args.output.as_deref(),
        finder,
        fetch: !args.no_fetch,
        output_to_stderr: args.json,
        sink: &mut printer,
    };
    let Recorded { profile, ending, .. } =
        capture::record(&device, &args.job, settled.settings, options)?;
    let Printer { mut pairing, mut summary, shown, .. } = printer;
    shown?;
    args.show(&profile, pairing.finish(&profile), &mut summary)?;
    output::to_stdout(|out| match (args.summary, args.json) {
        (true, true) => summary.write_json(out),
        (true, false) => summary.write_text(out),
        _ => out.flush(),
    })?;
    if profile.gaps.lost() > 0 {
        terminal::warn(format_args!(
            "{} lost, so calls are missing, and those near a gap show no result.\n\
             Choose fewer calls with -e, or raise --memory.",
            counted(profile.gaps.lost(), "event")
        ));
    }
    Ok(capture::failure_of(ending?).map_or(Exit::Done, |failure| {
        terminal::error(failure);
        Exit::CommandFailed
    }))
}
