//! `stackwire explain`

use std::path::Path;

use anyhow::{Result, bail};
use stackwire_profile::{Detail, Figures, Profile};
use stackwire_resolve::core_file;
use stackwire_views::explain::{self, Kind, Options};
use stackwire_views::json;
use stackwire_views::sched::Folding;

use super::input::{DEFAULT_FILE, Input};
use super::layout::Layout;
use super::{Exit, output, warn_if};
use crate::terminal;

const EXAMPLES: &str = "\
Examples:
  stackwire record root@board --marks --sched -- ./app
  stackwire explain --deadline frame=5ms
  stackwire record root@board --audit -p player --duration 10s
  stackwire explain --fail-on 'rt-*'";

/// So many findings fit one screen.
const USUAL_FINDINGS: usize = 3;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Text,
    Markdown,
}

/// Say what matters in a recording, and name its root cause
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    input: Input,
    /// Spans of this name are late if they take longer: frame=5ms [default: if they stand out]
    #[arg(long, value_name = "NAME=TIME", value_parser = super::flight::parse_deadline)]
    deadline: Vec<(String, u64)>,
    /// Exit with 3 if there is a finding of such a kind, as in deadline,leak,'rt-*'
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = parse_kinds)]
    fail_on: Vec<std::vec::Vec<Kind>>,
    /// Markdown is ready for a ticket
    #[arg(short, long, value_enum, default_value = "text", conflicts_with = "json")]
    format: Format,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    /// How many findings to show; 0 for all [default: 3, and all in JSON]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<usize>,
    /// Show whole stacks and chains, with the frames of libraries
    #[arg(long)]
    all_frames: bool,
    #[command(flatten)]
    layout: Layout,
}

fn parse_kinds(pattern: &str) -> Result<Vec<Kind>, String> {
    let kinds = Kind::ALL.into_iter().filter(|it| stackwire_profile::glob::glob(pattern, it.1));
    // Every program that computes has hot code.
    let kinds =
        Vec::from_iter(kinds.filter(|it| it.0 != Kind::HotCode || it.1 == pattern).map(|it| it.0));
    Some(kinds)
        .filter(|it| !it.is_empty())
        .ok_or_else(|| format!("expected some of {}", Kind::ALL.map(|it| it.1).join(", ")))
}

/// A recording as a suggested command names it.
pub fn named(file: &Path) -> Option<String> {
    (file != DEFAULT_FILE).then(|| file.to_string_lossy().into())
}

fn options(file: &Path, deadlines: Vec<(String, u64)>) -> Options {
    Options { deadlines, file: named(file), ..Options::default() }
}

pub fn run(args: Args) -> Result<Exit> {
    warn_if(args.json && args.all_frames, "--all-frames", "on JSON, which has all frames");
    let file = args.input.file();
    let profile = match core_file::is_core(file) {
        true => args.input.symbols().open_core(file, None)?.0,
        false => args
            .input
            .open_unless_huge(&Default::default(), Detail::Sums { parts: 1, by_cpu: false })?,
    };
    output::caution(
        &profile,
        &[Figures::Waits, Figures::Spans, Figures::Heap, Figures::Crashes],
        &(0..=u64::MAX),
    );
    let is_summed = stackwire_resolve::is_huge(&profile) && profile.metadata.sched;
    if is_summed {
        terminal::warn(
            "this recording is too large to follow its waits. Give `stackwire sched` a window, with --from and --to.",
        );
    }
    if let Some(kind) = args
        .fail_on
        .iter()
        .filter(|kinds| kinds.iter().all(|it| it.missing_flag(&profile).is_some() || is_summed))
        .flatten()
        .next()
    {
        let fix = kind
            .missing_flag(&profile)
            .map_or("Record a shorter run".into(), |flag| format!("Record with {flag}"));
        bail!("this recording cannot show `{}`, so it cannot pass --fail-on. {fix}.", kind.name());
    }
    let explanation = explain::explain(&profile, &options(file, args.deadline))?;
    let limit = args
        .limit
        .or((!args.json).then_some(USUAL_FINDINGS))
        .filter(|&it| it > 0)
        .unwrap_or(usize::MAX);
    let mut folding = Folding { all_frames: args.all_frames, style: args.layout.style() };
    folding.style.colour &= args.format == Format::Text;
    output::to_stdout(|out| match args.format {
        _ if args.json => json::write_indented(out, &explain::json(&explanation, limit)),
        Format::Text => explain::write_text(out, &explanation, limit, folding),
        Format::Markdown => explain::write_markdown(out, &explanation, limit, folding),
    })?;
    let gated = args.fail_on.concat();
    let fails = |kind: Kind| {
        gated.contains(&kind)
            || kind == Kind::AuditIncomplete && gated.iter().any(|it| it.is_of_audit())
    };
    Ok(if explanation.findings.iter().any(|it| fails(it.kind)) {
        Exit::GateFailed
    } else {
        Exit::Done
    })
}

/// As `record` ends. A crash has been told in full, and a large recording is not in memory.
pub fn tell(profile: &Profile, file: &Path) {
    if profile.excerpt.is_none()
        && profile.crashes.is_empty()
        && let Ok(explanation) = explain::explain(profile, &options(file, Vec::new()))
    {
        explanation.headline().iter().for_each(terminal::say);
    }
}
