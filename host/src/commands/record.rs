//! `stackwire record`

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use stackwire_profile::recording::Writer;
use stackwire_profile::text::printable;
use stackwire_profile::{Origin, Profile, Sample};
use stackwire_protocol::message::Ending;
use stackwire_resolve::Sink;
use stackwire_resolve::symbols::Finder;
use stackwire_stream::crash::SIGNALS;
use stackwire_views::crash;
use stackwire_views::query::moment::Clock;
use stackwire_views::text::summary::{self, RunningCounts};

use super::detach::{self, DetachArgs};
use super::flight::FlightArgs;
use super::input::{DEFAULT_FILE, SymbolArgs};
use super::instruments::InstrumentArgs;
use super::sampling::SamplingArgs;
use super::{Exit, output, sampler};
use crate::board::Device;
use crate::capture::{self, JobArgs, LostWhileHeld, Options, Recorded, Settled};
use crate::fetch::{self, Maker, Missing};
use crate::link::TargetArgs;
use crate::plan::Settings;
use crate::terminal::{self, Progress};

/// Sample a command, running processes or the whole system, with their stacks
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    pub(super) target: TargetArgs,
    /// The recording. One that is there already becomes FILE.old
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
    /// Take no binaries from the board. `stackwire fetch` can get them later
    #[arg(long)]
    no_fetch: bool,
    /// Also record who waits, where and for whom, for `stackwire sched`. It watches the whole system
    #[arg(long, conflicts_with = "cpus")]
    sched: bool,
    /// Keep the stream on the board until the job ends, so that the link disturbs nothing
    #[arg(long)]
    hold: bool,
    /// Show nothing but errors
    #[arg(short, long)]
    quiet: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    pub(super) job: JobArgs,
    #[command(flatten)]
    pub(super) sampling: SamplingArgs,
    #[command(flatten)]
    instruments: InstrumentArgs,
    #[command(flatten)]
    flight: FlightArgs,
    #[command(flatten)]
    detach: DetachArgs,
}

const EXAMPLES: &str = "\
Examples:
  stackwire record root@board -- ./app
  stackwire record root@board --push build/app -- ./app
  stackwire record root@board -p jackd --duration 10s
  stackwire record root@board -p jackd --sched --trigger-wait audio=20ms
  stackwire record root@board --heap -- ./app
  stackwire record root@board -p daq --follow --detach
  stackwire record me@board --sudo -a -e sched:sched_switch";

pub fn run(mut args: Args) -> Result<Exit> {
    if args.quiet {
        terminal::be_quiet();
    }
    let wish = args.detach.wish(&args.target, &mut args.job);
    let settings = args.instruments.added_to(Settings {
        sched: args.sched,
        flight: args.flight.settings(),
        hold: args.hold,
        watches_crashes: true,
        is_detached: wish.is_some(),
        next_boot: args.detach.next_boot,
        ..args.sampling.settings_on(&mut args.target, &args.job)?
    });
    let finder = args.symbols.finder(&args.job.push)?;
    let Settled { settings, needs_larger_agent, suits_ptrace } =
        capture::settle(settings, &mut args.job)?;
    match wish {
        Some(_) => detach::check_target(&args.target.target)?,
        None => Writer::check(&args.output)?,
    }
    args.target.needs_extras = needs_larger_agent;
    args.target.may_need_ptrace = suits_ptrace && !args.sampling.names_a_sampler();
    let device = Device::connect(&args.target, &args.job.push)?;
    let settings = sampler::choose(&device, &args.target, settings)?;
    if let Some(wish) = wish {
        let detached = capture::detached::detach(&device, &args.job, settings, &wish, finder);
        return detached
            .map(|()| Exit::Done)
            .map_err(|error| sampler::advise(error, &device, suits_ptrace));
    }
    let mut status = Status {
        device: &device,
        shown: None,
        tally: RunningCounts::default(),
        instants: 0,
        is_held: args.hold,
    };
    let options = Options {
        file: Some(&args.output),
        finder,
        fetch: !args.no_fetch,
        output_to_stderr: false,
        sink: &mut status,
    };
    let recorded = capture::record(&device, &args.job, settings, options)
        .map_err(|error| sampler::advise(error, &device, suits_ptrace))?;
    drop(status);
    let finder = args.symbols.finder(&args.job.push)?;
    let recorded = match args.no_fetch {
        true => finish_without_fetching(&device, recorded, &args.output, finder)?,
        false => fetch_afterwards(&device, recorded, &args.output, finder),
    };
    fetch::cache_from_guest(&device, &recorded.profile);
    conclude(recorded, &args.output, &args.symbols)
}

/// The line of progress. Every sample stays, for the summary.
struct Status<'a> {
    device: &'a Device,
    shown: Option<(Progress, Instant)>,
    tally: RunningCounts,
    instants: usize,
    is_held: bool,
}

impl Sink for Status<'_> {
    fn take(&mut self, profile: &Profile, fresh: &[Sample]) {
        let (progress, start) = self.shown.get_or_insert_with(|| {
            terminal::say(summary::opening(&profile.metadata));
            (Progress::status(), Instant::now())
        });
        let new =
            &profile.instants[std::mem::replace(&mut self.instants, profile.instants.len())..];
        for mark in new.iter().filter(|it| [Origin::TRIGGER, Origin::XRUN].contains(&it.origin)) {
            let time = Clock::Date.show(profile, mark.offset_ns);
            terminal::say(format_args!("{time}  {}", printable(&mark.text)));
        }
        self.tally.add(profile, fresh);
        let (elapsed, wire_bytes) = (start.elapsed(), self.device.agent.wire_bytes());
        progress.set_message(&match self.is_held && wire_bytes == 0 {
            true => format!("{:>4} s  held on the board", elapsed.as_secs()),
            false => self.tally.line(profile, elapsed, wire_bytes),
        });
    }
}

fn missing_from(Recorded { profile, put_off, .. }: &Recorded, device: &Device) -> Missing {
    let mut missing = Missing::of(profile);
    if device.basics.slow_link.is_none() && !put_off.modules {
        // The whole list was read before the job, so what it does not name has no name.
        missing.kernel_addresses.clear();
    }
    missing
}

fn finish_without_fetching(
    device: &Device,
    mut recorded: Recorded,
    file: &Path,
    finder: Finder,
) -> Result<Recorded> {
    if (recorded.put_off.hashes || recorded.put_off.modules) && recorded.ending.is_ok() {
        recorded.profile = fetch::complete_from_host(device, file, finder)?;
    }
    if file.is_file() && !missing_from(&recorded, device).is_nothing() {
        fetch::say_how_to_resume(device, file);
    }
    Ok(recorded)
}

pub(super) fn fetch_afterwards(
    device: &Device,
    mut recorded: Recorded,
    file: &Path,
    finder: Finder,
) -> Recorded {
    let missing = missing_from(&recorded, device);
    let has_put_off = recorded.put_off.files || recorded.put_off.hashes;
    let is_whole = !has_put_off && !recorded.put_off.modules && missing.kernel_addresses.is_empty();
    if is_whole || !file.is_file() {
        return recorded;
    }
    let mut is_done = false;
    if recorded.ending.is_ok() {
        if has_put_off && !recorded.profile.metadata.is_inspection {
            terminal::say(
                "The recording is safe. Ctrl-C stops the fetching, which can be resumed.",
            );
        }
        let finished =
            fetch::complete(device, file, finder, &missing, Maker::ThisAgent).and_then(|fetched| {
                recorded.profile = fetched.profile;
                fetched.is_finished
            });
        is_done = finished
            .inspect_err(|error| terminal::warn(format_args!("{error:#}")))
            .unwrap_or(false);
    }
    if !is_done {
        fetch::say_how_to_resume(device, file);
    }
    recorded
}

fn conclude(
    Recorded { mut profile, ending, .. }: Recorded,
    file: &Path,
    symbols: &SymbolArgs,
) -> Result<Exit> {
    if ending.is_err() && file.is_file() {
        // The file may hold less than we have seen, and the summary is of the file.
        profile = super::input::as_stored(file).map(|opened| opened.profile).unwrap_or_default();
    }
    super::input::add_index(file, &profile);
    output::summarize(&profile, file, symbols);
    let ending = ending.map_err(|error| match error.is::<LostWhileHeld>() {
        true => error,
        false => anyhow::anyhow!("{error:#}\n{} keeps what came before.", file.display()),
    })?;
    Ok(capture::failure_of(ending).map_or(Exit::Done, |failure| {
        let has_crashed = matches!(ending, Ending::Signalled(signal) | Ending::Died { signal, .. } if SIGNALS.contains(&signal));
        match crash::why_unwatched(&profile).filter(|_| has_crashed) {
            Some(why) => terminal::error(format_args!("{failure}.\n{why}")),
            None => terminal::error(failure),
        }
        Exit::CommandFailed
    }))
}
