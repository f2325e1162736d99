//! `cargo xtask`: set-up, demo, tests, benchmarks and packaging.

use anyhow::Result;
use argh::FromArgs;
use std::process::ExitCode;
use xtask::{cross, packages};

/// The project's chores.
#[derive(FromArgs)]
struct Xtask {
    #[argh(subcommand)]
    chore: Chore,
}

#[derive(FromArgs)]
#[argh(subcommand)]
enum Chore {
    Setup(Setup),
    Agents(Agents),
}

/// Install what is missing, and prepare to cross-build the agents.
#[derive(FromArgs)]
#[argh(subcommand, name = "setup")]
struct Setup {}

/// Build the agents and check their sizes.
#[derive(FromArgs)]
#[argh(subcommand, name = "agents")]
struct Agents {}

fn run(chore: Chore) -> Result<()> {
    match chore {
        Chore::Setup(_) => {
            packages::install(&[packages::DEMO, packages::TESTS].concat())?;
            cross::prepare().map(drop)
        }
        Chore::Agents(_) => cross::check_sizes(),
    }
}

fn main() -> ExitCode {
    let Err(error) = run(argh::from_env::<Xtask>().chore) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
