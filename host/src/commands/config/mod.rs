//! Named targets from `stackwire.toml`, which fill in the settings that were not typed.

mod file;
mod setting;
#[cfg(test)]
mod tests;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Command, CommandFactory, FromArgMatches};
use stackwire_profile::Metadata;

use super::Cli;
use crate::terminal;
use file::Named;
use setting::Setting;

/// The others mean something else to `stat` and `trace`, or nothing.
const FOR_EVERY_COMMAND: [&str; 5] = ["board", "sudo", "agent_dir", "sysroot", "symbols"];

/// The target that a recording was made on, if the file has it.
pub fn of_recording(metadata: &Metadata) -> Option<Named> {
    // Readers work without it, so a mistake is left to the commands that name a target.
    let targets = file::load().unwrap_or_default();
    targets.into_values().find(|it| it.target == metadata.target)
}

/// If the target that was typed is a name in the file, gives `cli` its address and its settings.
pub(super) fn fill_in(cli: &mut Cli, typed: &ArgMatches) -> Result<()> {
    let is_a_name = |it: &&str| *it != "local" && !it.contains([':', '@']);
    let Some(name) = typed_target(typed).filter(is_a_name) else { return Ok(()) };
    let Some(named) = file::load()?.remove(name) else { return Ok(()) };
    apply(&named, cli, typed).with_context(|| format!("`{name}` in {}", named.file.display()))?;
    terminal::say(format_args!("`{name}` is {}, by {}", named.target, named.file.display()));
    Ok(())
}

fn typed_target(typed: &ArgMatches) -> Option<&str> {
    typed.subcommand()?.1.try_get_raw("target").ok()??.next()?.to_str()
}

fn apply(named: &Named, cli: &mut Cli, typed: &ArgMatches) -> Result<()> {
    let (name, typed) = typed.subcommand().context("there is no command")?;
    let mut all = Cli::command();
    // Groups learn their members only now.
    all.build();
    let command = all.find_subcommand(name).context("there is no such command")?;
    let mut settings = vec![Setting::target(&named.target)];
    settings.extend(unopposed(named.settings(), command, typed));
    cli.update_from_arg_matches(&setting::values(command, &settings)?).map_err(setting::first_line)
}

/// Those that `command` takes, and that neither a typed flag nor an earlier setting overrides.
fn unopposed(mut settings: Vec<Setting>, command: &Command, typed: &ArgMatches) -> Vec<Setting> {
    let is_typed = |id: &str| typed.value_source(id) == Some(ValueSource::CommandLine);
    let mut given =
        Vec::from_iter(command.get_arguments().filter(|it| is_typed(it.get_id().as_str())));
    let takes_all = ["record", "top"].contains(&command.get_name());
    settings.retain(|Setting { id, .. }| {
        let Some(argument) = command.get_arguments().find(|it| it.get_id() == id) else {
            return false;
        };
        // The file's filters are for the file's events.
        let is_replaced = is_typed(id) || id == "filters" && is_typed("events");
        let is_kept = (takes_all || FOR_EVERY_COMMAND.contains(&id.as_str()))
            && !is_replaced
            && !given.iter().any(|other| are_exclusive(command, argument, other));
        given.extend(is_kept.then_some(argument));
        is_kept
    });
    settings
}

/// clap does not tell the conflicts that a group declares, so the flags must declare their own.
fn are_exclusive(command: &Command, one: &Arg, other: &Arg) -> bool {
    let excludes = |one, other| command.get_arg_conflicts_with(one).contains(&other);
    match one == other {
        true => !matches!(one.get_action(), ArgAction::Append),
        false => excludes(one, other) || excludes(other, one),
    }
}
