//! Named targets from `stackwire.toml`, as the words that the user would have typed.

mod file;

use std::ffi::OsString;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{ArgMatches, CommandFactory};
use stackwire_profile::Metadata;

use super::Cli;
use crate::terminal;
use file::Named;

/// The others mean something else to `stat` and `trace`, or nothing.
const FOR_EVERY_COMMAND: [&str; 5] = ["board", "sudo", "agent_dir", "sysroot", "symbols"];

fn parse(words: &[OsString]) -> Result<ArgMatches, clap::Error> {
    Cli::command().try_get_matches_from(words)
}

fn typed_target(matches: &ArgMatches) -> Option<&str> {
    matches.subcommand()?.1.try_get_raw("target").ok()??.next()?.to_str()
}

/// The target that a recording was made on, if the file has it.
pub fn of_recording(metadata: &Metadata) -> Option<Named> {
    // Readers work without it, so a mistake is left to the commands that name a target.
    let targets = file::load().unwrap_or_default();
    targets.into_values().find(|it| it.target == metadata.target)
}

/// With a named target's address in place of its name, and with those of its flags that were not overridden.
pub fn expanded(mut words: Vec<OsString>) -> Result<Vec<OsString>> {
    let Ok(matches) = parse(&words) else { return Ok(words) };
    let is_a_name = |it: &&str| *it != "local" && !it.contains([':', '@']);
    let Some(name) = typed_target(&matches).filter(is_a_name) else { return Ok(words) };
    let Some((named, (command, typed))) = file::load()?.remove(name).zip(matches.subcommand())
    else {
        return Ok(words);
    };
    // The same word may also be a flag's value.
    for place in (2..words.len()).filter(|&place| words[place] == name).collect::<Vec<_>>() {
        words[place] = named.target.clone().into();
        if parse(&words).is_ok_and(|matches| typed_target(&matches) == Some(&named.target)) {
            break;
        }
        words[place] = name.into();
    }
    let (cli, mut added) = (Cli::command(), 0);
    for (id, flag) in named.all_flags() {
        let is_known = cli
            .find_subcommand(command)
            .is_some_and(|it| it.get_arguments().any(|arg| *arg.get_id() == id))
            && (["record", "top"].contains(&command) || FOR_EVERY_COMMAND.contains(&&*id));
        let source = |id: &str| typed.value_source(id) == Some(ValueSource::CommandLine);
        if !is_known || source(&id) || id == "filters" && source("events") {
            continue;
        }
        let mut longer = words.clone();
        longer.splice(2 + added..2 + added, flag.iter().cloned());
        if !parse(&longer).is_err_and(|error| error.kind() == ErrorKind::ArgumentConflict) {
            (words, added) = (longer, added + flag.len());
        }
    }
    terminal::say(format_args!("`{name}` is {}, by {}", named.target, named.file.display()));
    Ok(words)
}
