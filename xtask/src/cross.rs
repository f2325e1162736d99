//! Prepares what the size-optimized agents are built with: Rust's library source, and musl.

use crate::agents::{self, AGENTS, Agent, Route};
use crate::run::Run;
use anyhow::{Context, Result, anyhow, ensure};
use stackwire_emulator::debian;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// An agent crosses a serial line before anything else can happen.
const ARM_AGENT_LIMIT: u64 = 256 * 1024;

/// Makes the folder that the host's build script looks for, unless it is there.
pub fn prepare() -> Result<PathBuf> {
    crate::cache().folder(&agents::prepared_name(), |folder| {
        eprintln!("Fetching Rust's library source and Debian's musl, to build the agents");
        fetch_library_source(&folder.join("library"))?;
        for (agent, arch) in AGENTS.iter().zip(["armhf", "arm64", "amd64"]) {
            fetch_c_libraries(arch, &folder.join(agent.target))?;
        }
        Ok(())
    })
}

fn fetch_library_source(to: &Path) -> Result<()> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let scratch = tempfile::tempdir()?;
    let mut library = agents::sysroot().join(LIBRARY);
    if !library.is_dir() {
        let mut rustup = Command::new("rustup");
        if let Err(rustup_error) = rustup.args(["component", "add", "rust-src"]).read() {
            let prefix = scratch.path().join("rust-src");
            Command::new("micromamba")
                .args(["create", "--quiet", "--yes", "--channel=conda-forge", "--prefix"])
                .arg(&prefix)
                .arg(format!("rust-src={}", agents::rust_version()))
                .read()
                .context(rustup_error)
                .context("neither rustup nor micromamba could fetch `rust-src`")?;
            library = prefix.join(LIBRARY);
        }
    }
    Command::new("cp").arg("-RL").arg(library).arg(to).run()
}

/// Gathers the start files and archives that rustup's musl targets would have brought.
fn fetch_c_libraries(arch: &str, to: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let root = scratch.path().join("root");
    debian::unpack(arch, &["musl-dev", "libgcc-12-dev"], &root)?;
    fs::create_dir(to)?;
    let copy = "cp usr/lib/*-linux-musl*/*crt*.o usr/lib/*-linux-musl*/libc.a \
                   usr/lib/gcc/*/12/crt*.o usr/lib/gcc/*/12/libgcc.a \"$0\" \
             && cp usr/lib/gcc/*/12/libgcc_eh.a \"$0/libunwind.a\"";
    let mut shell = Command::new("sh");
    shell.args(["-c", copy]).arg(to).current_dir(root).run()
}

/// Builds the agents that we ship, prints their sizes, and fails if an ARM one is too large.
pub fn check_sizes() -> Result<()> {
    for agent in &AGENTS {
        let size = build(agent)?.metadata()?.len();
        println!("{:14} {size:7} bytes", agent.file);
        ensure!(
            size <= ARM_AGENT_LIMIT || agent.target.starts_with("x86"),
            "{} is over its limit of {ARM_AGENT_LIMIT} bytes",
            agent.file,
        );
    }
    Ok(())
}

pub fn copy_agents(to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for agent in &AGENTS {
        fs::copy(build(agent)?, to.join(agent.file))?;
    }
    Ok(())
}

fn build(agent: &Agent) -> Result<PathBuf> {
    let built = Route::Prepared(prepare()?).build(agent, crate::workspace(), &target_folder());
    built.map_err(|error| anyhow!(error))
}

/// Lints the agent as ARM sees it, where integer widths and `cfg`s differ from the host's.
pub fn clippy() -> Result<()> {
    let route = Route::Prepared(prepare()?);
    for agent in AGENTS.iter().filter(|a| !a.target.starts_with("x86")) {
        let mut cargo = route.cargo("clippy", agent, crate::workspace(), &target_folder());
        cargo.args(["--quiet", "--", "-Dwarnings"]).run()?;
    }
    Ok(())
}

/// The same folder as the host's build script uses.
fn target_folder() -> PathBuf {
    crate::target_folder().join("agents")
}
