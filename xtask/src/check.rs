//! `cargo xtask test`: every check that CI makes.

use crate::lab::Release;
use crate::run::{Run, cargo};
use crate::{cross, lab, packages, workspace};
use anyhow::{Result, ensure};
use std::process::Command;
use std::time::Instant;

type Step = (&'static str, fn() -> Result<()>);

const STEPS: &[Step] = &[
    ("rustfmt", rustfmt),
    ("shellcheck", shellcheck),
    ("biome and tsc", crate::viewers::lint),
    ("clippy", clippy),
    ("clippy on the ARM agents", cross::clippy),
    ("agent sizes", cross::check_sizes),
    ("tests", tests),
];

/// Installs the tools, and fetches or builds the kernels and guests.
pub fn setup() -> Result<()> {
    packages::install(&[packages::DEMO, packages::TESTS].concat())?;
    cross::build_agents()?;
    lab::prepare()
}

/// Runs every step, even after one fails, so that one run shows all that is wrong.
pub fn run() -> Result<()> {
    setup()?;
    let mut failed = Vec::new();
    for (name, step) in STEPS {
        eprintln!("== {name}");
        let start = Instant::now();
        match step() {
            Ok(()) => eprintln!("== {name}: passed in {} s", start.elapsed().as_secs()),
            Err(error) => {
                eprintln!("== {name}: {error:#}");
                failed.push(*name);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {}", failed.join(", "));
    Ok(())
}

/// The tests that hold on every kernel, on one of the matrix or on `all`.
pub fn run_on(kernel: &str) -> Result<()> {
    let releases =
        if kernel == "all" { Release::ALL.into() } else { vec![Release::named(kernel)?] };
    setup()?;
    let mut failed = Vec::new();
    for release in releases {
        eprintln!("== {}", release.name);
        release.fetch()?;
        let mut tests = cargo();
        tests.env(lab::matrix::VARIABLE, release.name);
        tests.args(["test", "--locked", "--package=stackwire", "--test=e2e", "--", "any_kernel::"]);
        tests.arg("--include-ignored");
        failed.extend(tests.run().is_err().then_some(release.name));
    }
    ensure!(failed.is_empty(), "failed on: {}", failed.join(", "));
    Ok(())
}

fn rustfmt() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()
}

fn shellcheck() -> Result<()> {
    let scripts = [
        ".ci/run",
        "agent/src/extras/fifo.sh",
        "xtask/lab/init",
        "xtask/src/unpack-aside.sh",
        "host/src/capture/detached/hook.sh",
        "host/src/capture/detached/login.sh",
        "host/src/capture/detached/start.sh",
        "host/emulator/src/init.sh",
        "host/emulator/src/switch-root.sh",
    ];
    let mut shellcheck = Command::new("shellcheck");
    shellcheck.current_dir(workspace()).args(scripts).run()
}

fn clippy() -> Result<()> {
    let everything = ["clippy", "--locked", "--workspace", "--all-targets"];
    cargo().args(everything).args(["--", "-Dwarnings"]).run()
}

/// Stops after the first test program that fails, so that its messages end the log.
fn tests() -> Result<()> {
    cargo().args(["test", "--locked", "--workspace"]).run()
}
