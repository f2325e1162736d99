//! `cargo xtask test`, which is every check that CI makes, and `cargo xtask soak`.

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
    ("tests without a guest", tests_without_guests),
    ("tests in guests", || guest_tests().run()),
];

fn install_tools() -> Result<()> {
    packages::install(&[packages::DEMO, packages::TESTS].concat())?;
    lab::pinned::root()?;
    cross::build_agents().map(drop)
}

/// Installs the tools, and fetches or builds the kernels and guests.
pub fn setup() -> Result<()> {
    install_tools()?;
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

/// It builds no kernel.
pub fn run_without_guests() -> Result<()> {
    install_tools()?;
    tests_without_guests()
}

/// Tells the replay tests to record their streams first: `live` for one run, or `keep` for good.
pub const STREAMS_VARIABLE: &str = "STACKWIRE_STREAMS";

/// The tests that are too long or too chancy for CI, and then the replay tests on fresh recordings.
pub fn soak(filter: Option<&str>) -> Result<()> {
    setup()?;
    let here = cargo_test().args(["--test=local", "--", "--ignored"]).args(filter).run();
    let in_guests = guest_tests().args(["--", "--ignored"]).args(filter).run();
    replay_tests("live", filter).arg("--include-ignored").run().and(in_guests).and(here)
}

/// The tests that hold on every kernel, on one of the matrix.
pub fn soak_kernel(kernel: &str, filter: Option<&str>) -> Result<()> {
    let mut tests = guest_tests();
    tests.env(lab::matrix::VARIABLE, Release::named(kernel)?.name);
    setup()?;
    tests.args(["--", "--ignored", filter.unwrap_or("any_kernel::")]).run()
}

/// Replaces the streams of the replay tests, and their snapshots.
pub fn record_streams(filter: Option<&str>) -> Result<()> {
    setup()?;
    replay_tests("keep", filter).env("INSTA_UPDATE", "always").run()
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
    let everything = ["clippy", "--locked", "--workspace", "--all-targets", "--test=*"];
    cargo().args(everything).args(["--", "-Dwarnings"]).run()
}

/// Always the whole workspace, since another choice of packages would compile them again with other features.
fn cargo_test() -> Command {
    let mut cargo = cargo();
    cargo.args(["test", "--locked", "--workspace", "--no-fail-fast"]);
    cargo
}

/// The program `e2e` has `test = false`, so it runs only when it is named.
fn tests_without_guests() -> Result<()> {
    cargo_test().run()
}

fn guest_tests() -> Command {
    let mut cargo = cargo_test();
    cargo.arg("--test=e2e");
    cargo
}

fn replay_tests(streams: &str, filter: Option<&str>) -> Command {
    let mut cargo = cargo_test();
    cargo.env(STREAMS_VARIABLE, streams).args(["--test=replay", "--"]).args(filter);
    cargo
}
