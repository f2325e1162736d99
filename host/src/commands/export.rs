//! `stackwire export`

use std::io::IsTerminal;
use std::path::{Path, PathBuf};

use anyhow::Result;
use stackwire_profile::Profile;
use stackwire_profile::units::counted;
use stackwire_profile::{Detail, Need};
use stackwire_sql::Database;
use stackwire_views::export::{self, firefox, folded, perfetto, pprof, svg};
use stackwire_views::query::selection::Selection;
use stackwire_views::sched::Focus;

use super::input::Input;
use super::options::{FilterArgs, SourceArgs, WeighingArgs};
use super::report::Subject;
use super::view::PageArgs;
use super::{Exit, output, sqlite_file, usage, warn_if};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  stackwire export -f svg -o flame.svg
  stackwire export -f html -o profile.html --source-dir src
  stackwire export -f folded -o - --thread audio";

/// Write a flame graph, a web page, or a file for another viewer
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// The format [default: by the output's extension]
    #[arg(short, long, value_enum)]
    format: Option<Format>,
    /// The file to write; - is stdout
    #[arg(short, long, value_name = "PATH", default_value = "-")]
    output: PathBuf,
    /// The heading [default: the recorded command]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// In folded stacks, give the sums of periods, such as nanoseconds, in place of samples
    #[arg(long)]
    period: bool,
    #[command(flatten)]
    page: PageArgs,
    /// In a recording made with --sched: every thread and event, not only the job's CPU samples
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    filter: FilterArgs,
    #[command(flatten)]
    weighing: WeighingArgs,
    #[command(flatten)]
    sources: SourceArgs,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Format {
    /// One line for each stack, for flamegraph.pl, speedscope and scripts
    Folded,
    /// A flame graph
    Svg,
    /// One page that opens offline, with a flame graph, a timeline and tables
    Html,
    /// For profiler.firefox.com
    Firefox,
    /// For `go tool pprof`
    Pprof,
    /// For ui.perfetto.dev, with scheduling tracks
    Perfetto,
    /// The tables of `stackwire sql`, for sqlite3 and other tools
    Sqlite,
}

impl Format {
    fn of(path: &Path) -> Option<Self> {
        match path.extension()?.to_str()? {
            "folded" => Some(Self::Folded),
            "svg" => Some(Self::Svg),
            "html" | "htm" => Some(Self::Html),
            "pprof" => Some(Self::Pprof),
            "pftrace" | "perfetto-trace" => Some(Self::Perfetto),
            "sqlite" | "sqlite3" | "db" => Some(Self::Sqlite),
            _ => None,
        }
    }
}

/// What an export shows. It says on stderr what that lacks.
pub fn select<'a>(
    profile: &'a Profile,
    filter: &FilterArgs,
    weighing: &WeighingArgs,
) -> Result<Selection<'a>> {
    let selection =
        stackwire_views::sched::select(profile, &filter.filter(), weighing.weighing(), false)?;
    output::explain(&selection);
    Ok(selection)
}

pub fn run(args: Args) -> Result<Exit> {
    let Some(format) = args.format.or_else(|| Format::of(&args.output)) else {
        return usage(
            "which format? Add -f folded, svg, html, firefox, pprof, perfetto or sqlite.",
        );
    };
    let to_stdout = args.output == Path::new("-");
    if to_stdout && format != Format::Folded && std::io::stdout().is_terminal() {
        return usage("this format is not for a terminal. Add -o FILE.");
    }
    let is_titled = matches!(format, Format::Svg | Format::Html | Format::Firefox);
    warn_if(args.title.is_some() && !is_titled, "--title", "on this format, which has no heading");
    warn_if(
        args.period && format != Format::Folded,
        "--period",
        "on this format, which always weighs by period",
    );
    warn_if(
        args.sources.paths().is_given() && format != Format::Html,
        "--source-dir or --source-map",
        "on this format, which quotes no source",
    );
    warn_if(
        args.page.all_frames && format != Format::Html,
        "--all-frames",
        "on this format, which always has them",
    );
    warn_if(
        !args.page.deadline.is_empty() && format != Format::Html,
        "--deadline",
        "on this format, which has no findings",
    );
    output::refuse_to_overwrite(args.input.file(), &args.output)?;
    // The other formats keep each thread apart.
    let adds_up_threads = matches!(format, Format::Folded | Format::Svg | Format::Pprof);
    warn_if(args.all && !adds_up_threads, "--all", "on this format, which always has every thread");
    let say_written = |samples| {
        if !to_stdout {
            let samples = counted(samples, "sample");
            terminal::say(format_args!("Wrote {samples} to {}", args.output.display()));
        }
        Ok(Exit::Done)
    };
    if format == Format::Html {
        let (made, samples) = args.page.make(
            &args.input,
            (&args.filter, &args.weighing, &args.sources),
            args.title,
        )?;
        output::to_path(&args.output, |out| made.write(out))?;
        return say_written(samples);
    }
    let detail = if adds_up_threads { Need::SUMS.detail } else { Detail::Each };
    let detail = args.weighing.weighing().detail(detail);
    let profile = args.input.open(&args.filter.filter(), detail)?;
    warn_if(args.all && !profile.metadata.sched, "--all", "on a recording made without --sched");
    if format == Format::Sqlite {
        let (weighing, filter) = (args.weighing.weighing(), args.filter.filter());
        let is_weighed = weighing.off_cpu || weighing.wall;
        warn_if(is_weighed, "--off-cpu or --wall", "on this format, which has a table of waits");
        let window = filter.scope(&profile)?.window;
        let database = Database::new(profile, filter)?;
        output::caution(database.profile(), &database.figures(), &window);
        sqlite_file::write(&database, &args.output)?;
        return say_written(database.sample_count());
    }
    let mut selection = match args.weighing.weighing() {
        weighing if adds_up_threads && !args.all => {
            Subject::JOB.select(&profile, &args.filter.filter(), weighing)?
        }
        _ => select(&profile, &args.filter, &args.weighing)?,
    };
    if !adds_up_threads && let Some(focus) = Focus::of(&profile, &args.filter.filter(), false)? {
        selection.schedule = focus.schedule();
    }
    let title = args.title.unwrap_or_else(|| export::title(&profile));
    let write = |out: &mut output::Output| match format {
        Format::Folded => folded::write(out, &selection, args.period),
        Format::Svg => svg::write(out, &selection, &title),
        Format::Firefox => firefox::write(out, &selection, &title),
        Format::Pprof => pprof::write(out, &selection),
        Format::Perfetto => perfetto::write(out, &selection),
        Format::Html | Format::Sqlite => unreachable!("it is not made of a selection"),
    };
    match format {
        Format::Pprof | Format::Perfetto => output::bytes_to_path(&args.output, write)?,
        _ => output::to_path(&args.output, write)?,
    }
    say_written(selection.sample_count())
}
