//! The command line: one module for each command.

mod annotate;
mod board_files;
mod collect;
mod config;
mod crash;
mod detach;
mod diff;
mod doctor;
mod draft;
mod escape;
mod explain;
mod export;
mod fetch;
mod flight;
mod import;
mod info;
mod input;
mod instruments;
mod layout;
mod list;
mod options;
mod output;
mod perf;
mod record;
mod report;
mod sampler;
mod sampling;
mod sched;
mod script;
mod shell;
mod spans;
mod sql;
mod sqlite_file;
mod stacks;
mod stat;
mod top;
mod trace;
mod tracks;
mod view;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};

use crate::capture::Misuse;
use crate::terminal;

/// A profiler for embedded ARM Linux. Nothing needs to be installed on the board.
#[derive(Parser)]
#[command(name = "stackwire", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "\
Examples:
  stackwire record root@board -- ./app
  stackwire report
  stackwire export -f svg -o flame.svg";

#[derive(Subcommand)]
enum Command {
    Record(Box<record::Args>),
    Collect(Box<collect::Args>),
    Stacks(Box<stacks::Args>),
    Stat(Box<stat::Args>),
    Doctor(Box<doctor::Args>),
    List(Box<list::Args>),
    Fetch(fetch::Args),
    Trace(Box<trace::Args>),
    Explain(explain::Args),
    Report(report::Args),
    Annotate(annotate::Args),
    Script(script::Args),
    Sched(sched::Args),
    Crash(crash::Args),
    Spans(spans::Args),
    Tracks(tracks::Args),
    Sql(sql::Args),
    Info(info::Args),
    Export(export::Args),
    Import(import::Args),
    Top(Box<top::Args>),
    View(view::Args),
    Diff(diff::Args),
    BoardFiles(board_files::Args),
    Completions(shell::Completions),
    #[command(hide = true)]
    Manual(shell::Manual),
}

/// The exit codes. Scripts rely on them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Exit {
    Done = 0,
    Failed = 1,
    Usage = 2,
    GateFailed = 3,
    CommandFailed = 4,
    NotComparable = 5,
}

/// Wrong usage that only shows after the arguments were parsed.
fn usage(message: impl std::fmt::Display) -> anyhow::Result<Exit> {
    Err(Misuse(message.to_string()).into())
}

/// No flag is ignored in silence.
fn warn_if(is_idle: bool, flag: &str, where_it_is: &str) {
    if is_idle {
        terminal::warn(format_args!("{flag} has no effect {where_it_is}."));
    }
}

fn run(command: Command) -> anyhow::Result<Exit> {
    match command {
        Command::Record(args) => record::run(*args),
        Command::Collect(args) => collect::run(*args),
        Command::Explain(args) => explain::run(args),
        Command::Crash(args) => crash::run(args),
        Command::Spans(args) => spans::run(args),
        Command::Tracks(args) => tracks::run(args),
        Command::BoardFiles(args) => board_files::run(args),
        Command::Stacks(args) => stacks::run(*args),
        Command::Stat(args) => stat::run(*args),
        Command::Doctor(args) => doctor::run(*args),
        Command::List(args) => list::run(*args),
        Command::Fetch(args) => fetch::run(args),
        Command::Report(args) => report::run(args),
        Command::Annotate(args) => annotate::run(args),
        Command::Script(args) => script::run(args),
        Command::Sched(args) => sched::run(args),
        Command::Trace(args) => trace::run(*args),
        Command::Sql(args) => sql::run(args),
        Command::Info(args) => info::run(args),
        Command::Export(args) => export::run(args),
        Command::Import(args) => import::run(args),
        Command::Top(args) => top::run(*args),
        Command::View(args) => view::run(args),
        Command::Diff(args) => diff::run(args),
        Command::Completions(args) => shell::completions(args),
        Command::Manual(args) => shell::manual(args),
    }
}

pub fn main() -> ExitCode {
    let words: Vec<_> = std::env::args_os().collect();
    if let Some(advice) = perf::redirection(&words) {
        terminal::error(advice);
        return ExitCode::from(Exit::Usage as u8);
    }
    let typed = Cli::command().get_matches_from(perf::respelled(words));
    let mut cli = Cli::from_arg_matches(&typed)
        .unwrap_or_else(|error| error.format(&mut Cli::command()).exit());
    if let Err(error) = config::fill_in(&mut cli, &typed) {
        terminal::error(format_args!("{error:#}"));
        return ExitCode::from(Exit::Usage as u8);
    }
    let exit = run(cli.command).unwrap_or_else(|error| {
        if is_closed_pipe(&error) {
            return Exit::Done;
        }
        terminal::error(format_args!("{error:#}"));
        if error.is::<Misuse>() { Exit::Usage } else { Exit::Failed }
    });
    ExitCode::from(exit as u8)
}

/// `stackwire script | head` is no failure. Links report their own broken pipes in words.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    let broken = std::io::ErrorKind::BrokenPipe;
    error.chain().any(|cause| {
        cause.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == broken)
            || cause
                .downcast_ref::<serde_json::Error>()
                .is_some_and(|error| error.io_error_kind() == Some(broken))
    })
}
