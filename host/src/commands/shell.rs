//! `completions` and `manual`: the command line, described for shells and for `man`.

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::CommandFactory;

use super::{Cli, Exit};

/// Print the script that completes commands and flags in a shell
#[derive(clap::Args)]
#[command(after_help = "Example:\n  source <(stackwire completions bash)")]
pub struct Completions {
    shell: clap_complete::Shell,
}

/// Write the man pages, for packaging
#[derive(clap::Args)]
pub struct Manual {
    folder: PathBuf,
}

pub fn completions(args: Completions) -> Result<Exit> {
    // The generator panics on a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(args.shell, &mut Cli::command(), "stackwire", &mut script);
    std::io::stdout().write_all(&script)?;
    Ok(Exit::Done)
}

pub fn manual(args: Manual) -> Result<Exit> {
    clap_mangen::generate_to(Cli::command(), &args.folder)
        .with_context(|| format!("cannot write man pages to {}", args.folder.display()))?;
    Ok(Exit::Done)
}
