//! One setting from the file. It is spelled and checked as a flag of `record`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use clap::builder::Resettable::Reset;
use clap::{Arg, ArgMatches, Args, Command};

use crate::commands::record;

/// What says how to record. Left out is all that names a job, or a file on this machine.
pub const ALLOWED: &str = "sudo agent_dir no_fetch sched hold quiet duration start_delay events filters sampler \
    frequency period stack_size stacks call_graph memory mmap_pages agent_cpu agent_nice marks time_calls irq \
    tracks track_interval heap heap_interval trigger_wait trigger_latency trigger_span trigger_event \
    trigger_xrun keep";

#[derive(Clone)]
pub struct Setting {
    /// Of the argument that it sets.
    pub id: String,
    pub words: Vec<OsString>,
}

impl Setting {
    pub fn target(address: &str) -> Self {
        Self { id: "target".into(), words: vec![address.into()] }
    }

    pub fn path(id: &str, path: &Path) -> Self {
        Self { id: id.into(), words: vec![format!("--{id}").into(), path.into()] }
    }
}

fn record() -> Command {
    record::Args::augment_args(Command::new("record"))
}

/// The settings in a target's `flags`.
pub fn read(mut words: impl Iterator<Item = String>) -> Result<Vec<Setting>> {
    let (record, mut settings) = (record(), Vec::new());
    while let Some(word) = words.next() {
        let name = word.split('=').next().unwrap_or_default();
        let argument = record.get_arguments().find(|it| match name.strip_prefix("--") {
            Some(long) => it.get_long() == Some(long),
            None => it.get_short().is_some_and(|short| name.starts_with(&format!("-{short}"))),
        });
        let argument = argument.with_context(|| format!("`{word}` is not a flag of `record`"))?;
        let (id, takes_value) =
            (argument.get_id().to_string(), argument.get_action().takes_values());
        let is_bare = if word.starts_with("--") { word == name } else { word.len() == 2 };
        ensure!(
            ALLOWED.split(' ').any(|allowed| allowed == id) && (takes_value || is_bare),
            "`{word}` cannot be set in this file. Type it yourself."
        );
        let value = (takes_value && is_bare)
            .then(|| words.next().with_context(|| format!("`{word}` needs a value")))
            .transpose()?;
        let words = [word].into_iter().chain(value).map(OsString::from).collect();
        settings.push(Setting { id, words });
        values(&record, &settings[settings.len() - 1..])?;
    }
    Ok(settings)
}

/// What the settings give to `command`. Its other arguments are absent, and have no default.
pub fn values(command: &Command, settings: &[Setting]) -> Result<ArgMatches> {
    let is_set = |argument: &&Arg| settings.iter().any(|it| *argument.get_id() == it.id);
    // A rule between flags may involve a typed one, so it cannot be judged here.
    let alone = |it: &Arg| it.clone().conflicts_with(Reset).requires(Reset).group(Reset);
    let set = Vec::from_iter(record().get_arguments().filter(is_set).map(alone));
    let others = command.get_arguments().filter(|it| !is_set(it)).map(|it| Arg::new(it.get_id()));
    let name = command.get_name();
    let parser = Command::new("stackwire")
        .no_binary_name(true)
        .subcommand(Command::new(name.to_owned()).disable_help_flag(true).args(set).args(others));
    let words = settings.iter().flat_map(|setting| setting.words.iter().cloned());
    parser.try_get_matches_from([name.into()].into_iter().chain(words)).map_err(first_line)
}

/// clap's other lines are about the command line.
pub fn first_line(error: clap::Error) -> anyhow::Error {
    let message = error.to_string();
    anyhow!("{}", message.lines().next().unwrap_or_default().trim_start_matches("error: "))
}
