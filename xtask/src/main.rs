//! `cargo xtask`: set-up, demo, tests, benchmarks and packaging.

mod boot;

use anyhow::Result;
use argh::FromArgs;
use std::path::PathBuf;
use std::process::ExitCode;
use xtask::{bench, check, cross, demo, dist};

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
    Demo(Demo),
    Test(Test),
    Soak(Soak),
    Streams(Streams),
    Bench(Bench),
    Boot(boot::Boot),
    Agents(Agents),
    Dist(Dist),
}

/// Install what is missing, and build the agents.
#[derive(FromArgs)]
#[argh(subcommand, name = "setup")]
struct Setup {
    /// also install the tests' tools, and build their kernels and guests
    #[argh(switch)]
    tests: bool,
}

/// Profile SQLite on an emulated Cortex-A9, and write flame.svg.
#[derive(FromArgs)]
#[argh(subcommand, name = "demo")]
struct Demo {}

/// Set up, lint, and run every test that CI runs.
#[derive(FromArgs)]
#[argh(subcommand, name = "test")]
struct Test {
    /// run only the tests that need no guest
    #[argh(switch)]
    no_guests: bool,
}

/// Run the tests that are long, or that judge a random sample.
#[derive(FromArgs)]
#[argh(subcommand, name = "soak")]
struct Soak {
    /// a part of the names of the tests to run
    #[argh(positional)]
    filter: Option<String>,
    /// run the tests of the kernel matrix, on this kernel only
    #[argh(option)]
    kernel: Option<String>,
}

/// Record the streams of the replay tests again, and write their snapshots.
#[derive(FromArgs)]
#[argh(subcommand, name = "streams")]
struct Streams {
    /// a part of the names of the tests whose streams to record
    #[argh(positional)]
    filter: Option<String>,
}

/// Run some benchmarks, or all of them.
#[derive(FromArgs)]
#[argh(subcommand, name = "bench")]
struct Bench {
    /// an unknown name lists them
    #[argh(positional)]
    names: Vec<String>,
    /// use the development build of the host, where its speed is not what is measured
    #[argh(switch)]
    dev: bool,
}

/// Build the agents and check their sizes.
#[derive(FromArgs)]
#[argh(subcommand, name = "agents")]
struct Agents {
    /// copy them to this folder, for STACKWIRE_AGENTS
    #[argh(option)]
    out: Option<PathBuf>,
}

/// Write a tarball and a .deb to target/dist.
#[derive(FromArgs)]
#[argh(subcommand, name = "dist")]
struct Dist {
    /// then record a guest with each, and with an install from git
    #[argh(switch)]
    check: bool,
}

fn run(chore: Chore) -> Result<()> {
    match chore {
        Chore::Setup(Setup { tests: true }) => check::setup(),
        Chore::Setup(_) => {
            xtask::packages::install(xtask::packages::DEMO)?;
            cross::build_agents().map(drop)
        }
        Chore::Demo(_) => demo::run(),
        Chore::Test(Test { no_guests: false }) => check::run(),
        Chore::Test(Test { no_guests: true }) => check::run_without_guests(),
        Chore::Soak(Soak { filter, kernel: None }) => check::soak(filter.as_deref()),
        Chore::Soak(Soak { filter, kernel: Some(kernel) }) => {
            check::soak_kernel(&kernel, filter.as_deref())
        }
        Chore::Streams(Streams { filter }) => check::record_streams(filter.as_deref()),
        Chore::Bench(Bench { names, dev }) => {
            bench::run(&names, if dev { "dev" } else { "release" })
        }
        Chore::Boot(boot) => boot.run(),
        Chore::Agents(Agents { out: None }) => cross::check_sizes(),
        Chore::Agents(Agents { out: Some(folder) }) => cross::copy_agents(&folder),
        Chore::Dist(Dist { check }) => dist::run(check),
    }
}

fn main() -> ExitCode {
    let Err(error) = run(argh::from_env::<Xtask>().chore) else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error:#}");
    ExitCode::FAILURE
}
