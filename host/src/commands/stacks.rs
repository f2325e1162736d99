//! `stackwire stacks`

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stackwire_profile::Need;
use stackwire_profile::listing::Disassembler;
use stackwire_profile::recording::{Block, Writer};
use stackwire_views::{json, stacks};

use super::input::SymbolArgs;
use super::layout::Layout;
use super::{Exit, output, record, usage};
use crate::board::Device;
use crate::inspect;
use crate::link::{Target, TargetArgs};

const EXAMPLES: &str = "\
Examples:
  stackwire stacks root@board -p daqd
  stackwire stacks root@board -a -o hung.rec
  stackwire stacks hung.rec --symbols build/daqd

In place of a target, give a file that -o has kept. It exits with 3 if there is a deadlock.";

/// Show where every thread is now, and what it waits for
#[derive(clap::Args)]
#[command(after_help = EXAMPLES, mut_arg("target", |it| it.value_parser(target_or_file)))]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    /// Running processes, by pid or by name
    #[arg(short, long = "pid", value_name = "PID|NAME", value_delimiter = ',')]
    processes: Vec<String>,
    /// Every process
    #[arg(short, long, conflicts_with = "processes")]
    all: bool,
    /// Keep it as a recording, to which symbols can be added later
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Print one JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
    #[command(flatten)]
    layout: Layout,
}

/// A file passes for a host, whatever its path looks like.
fn target_or_file(text: &str) -> Result<Target, String> {
    let file = || Target::Ssh { destination: text.into(), port: None };
    text.parse().or_else(|error| {
        (Path::new(text).is_file() || text.ends_with(".rec")).then(file).ok_or(error)
    })
}

pub fn run(mut args: Args) -> Result<Exit> {
    let file = match &args.target.target {
        Target::Ssh { destination, .. } => Some(PathBuf::from(destination)),
        _ => None,
    };
    let file =
        file.filter(|it| Writer::has_made(it) || it.extension().is_some_and(|it| it == "rec"));
    if let Some(file) = file {
        return match args.all || !args.processes.is_empty() || args.output.is_some() {
            true => {
                usage("a recording is shown as it is. Leave out -p, -a and -o, or give a target.")
            }
            false => show(&args, &file),
        };
    } else if args.all || !args.processes.is_empty() {
        let folder = tempfile::tempdir().context("cannot create a temporary folder")?;
        let file = args.output.clone().unwrap_or_else(|| folder.path().join("stacks.rec"));
        args.target.needs_extras = true;
        take(&args, &file)?;
        return show(&args, &file);
    }
    usage("whose stacks? Add -p NAME or -a, or give a file that -o has kept.")
}

fn take(args: &Args, file: &Path) -> Result<()> {
    Writer::check(file)?;
    anyhow::ensure!(
        !file.exists() || file.is_file(),
        "-o takes a file, and {} is not one.",
        file.display()
    );
    let finder = args.symbols.finder(&[])?;
    let device = Device::connect(&args.target, &[])?;
    let mut start = inspect::start(&device, &args.processes)?;
    let recorded = start.capture(&device, file, finder)?;
    let Ok(_) = recorded.ending else { return recorded.ending.map(drop) };
    Writer::append(file)?.write(&Block::Inspection(start.finish(&device, &recorded.profile)?))?;
    record::fetch_afterwards(&device, recorded, file, args.symbols.finder(&[])?);
    Ok(())
}

fn show(args: &Args, file: &Path) -> Result<Exit> {
    let (profile, mut code) = args.symbols.open_with_code(file, &|_| Need::TOTALS)?;
    let report =
        stacks::Report::new(&profile, &mut |module, address| code.variable(module, address));
    let report = report
        .with_context(|| format!("{} was not made by `stackwire stacks -o`.", file.display()))?;
    let shown = output::to_stdout(|out| match args.json {
        true => json::write_indented(out, &stacks::json(&report)),
        false => stacks::write_text(out, &report, args.layout.style()),
    });
    match shown {
        Err(error) if !super::is_closed_pipe(&error) => Err(error),
        _ if report.deadlocks.is_empty() => Ok(Exit::Done),
        _ => Ok(Exit::GateFailed),
    }
}
