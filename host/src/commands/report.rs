//! `stackwire report`

use anyhow::{Result, ensure};
use stackwire_profile::{Profile, WarningCode, allocations};
use stackwire_views::query::filter::Filter;
use stackwire_views::query::interpreters;
use stackwire_views::query::selection::Selection;
use stackwire_views::sched::Weighing;
use stackwire_views::text::report::{self, Report};

use super::input::Input;
use super::layout::Layout;
use super::options::{FilterArgs, ReportArgs, WeighingArgs};
use super::{Exit, output, warn_if};
use crate::terminal;

/// Fewer may be chance.
const NOTABLE_SAMPLES: u64 = 20;

const EXAMPLES: &str = "\
Examples:
  stackwire report
  stackwire report --callers memcpy
  stackwire report --thread audio --from 2s --to 3s --sort total
  stackwire report --sort module
  stackwire report --over-time
  stackwire report --during 'frame#812' --critical-path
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
    layout: Layout,
    #[command(flatten)]
    subject: Subject,
    #[command(flatten)]
    options: ReportArgs,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    weighing: WeighingArgs,
    /// With --during: like --wall, but charge each wait to the stack at its root, in whichever thread
    #[arg(long, requires = "during", conflicts_with_all = ["off_cpu", "wall", "event", "leaks", "cpu"])]
    critical_path: bool,
}

#[derive(Clone, Copy, clap::Args)]
pub struct Subject {
    /// In a recording made with --sched: every thread, not only the job's
    #[arg(short, long)]
    all: bool,
}

impl Subject {
    pub const JOB: Self = Self { all: false };

    pub fn select<'a>(
        self,
        profile: &'a Profile,
        filter: &Filter,
        weighing: Weighing,
    ) -> Result<Selection<'a>> {
        let mut selection = stackwire_views::sched::select(profile, filter, weighing, self.all)?;
        if filter.event.is_empty() {
            selection.drop_scheduler_events();
        }
        warn_if(
            self.all && !profile.metadata.sched,
            "--all",
            "on a recording made without --sched",
        );
        let recorded = selection.sample_count();
        selection.keep_the_job();
        if selection.sample_count() == 0 && recorded > 0 {
            terminal::say(
                "The job's threads have no CPU sample. `stackwire sched` shows where they waited, and --all \
                 shows the rest of the system.",
            );
            return Ok(selection);
        } else if selection.sample_count() < recorded {
            terminal::say("These are the job's threads. --all adds the rest of the system.");
        }
        let [after_switches, all] = selection.samples_after_switches();
        if profile.metadata.sched && after_switches >= NOTABLE_SAMPLES.max(all / 5) {
            terminal::say(
                "`finish_task_switch` is the switch to a thread, which takes several times as long under \
                 --sched. For CPU time alone, record without that flag.",
            );
        }
        output::explain(&selection);
        Ok(selection)
    }
}

pub fn run(args: Args) -> Result<Exit> {
    args.options.idle_flags(args.json).into_iter().for_each(terminal::warn);
    let (mut options, mut filter) = (args.options.options(), args.filter.filter());
    let weighing = Weighing { critical_path: args.critical_path, ..args.weighing.weighing() };
    let profile = args.input.open(&filter, weighing.detail(options.detail()))?;
    options.screen_lines = args.layout.lines();
    options.sources.add(args.input.more_sources(&profile));
    if options.leaks {
        ensure!(
            profile.metadata.heap_interval.is_some(),
            "--leaks needs a recording made with `stackwire record --heap`."
        );
        filter.event = vec![allocations::LIVE.into()];
    }
    // The report names those beside the heap's figures.
    let unseen =
        profile.health.warnings.iter().filter(|it| it.code == WarningCode::UnseenProcesses);
    unseen.for_each(terminal::withhold);
    let selection = args.subject.select(&profile, &filter, weighing)?;
    interpreters::notes(&selection).iter().for_each(terminal::say);
    let report = Report::new(&selection, &options)?;
    output::to_stdout(|out| match args.json {
        true => report::write_json(out, &report),
        false => report::write_text(out, &report, args.layout.style()),
    })?;
    Ok(Exit::Done)
}
