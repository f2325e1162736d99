//! Builds the agents for size, which takes unstable flags and Rust's library rebuilt from source.

use crate::agents::{self, AGENTS, Agent, Kind, rust_version};
use crate::engine;
use crate::run::Run;
use anyhow::{Context, Result, ensure};
use stackwire_emulator::debian;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// An agent crosses a serial line before anything else can happen.
const LIMIT: u64 = 176 * 1024;
const LIMIT_WITH_EXTRAS: u64 = 352 * 1024;
/// It is typed into a shell as text, at which 1 KiB takes a tenth of a second.
const LIMIT_OF_LOADER: u64 = 8 * 1024;
/// That one serves `local`, and its instructions are longer.
const LIMIT_ON_X86_64: u64 = 384 * 1024;

/// For the tests' Rust programs. The agent is soft-float.
pub const HARD_FLOAT_TARGET: &str = "armv7-unknown-linux-musleabihf";

/// The library's source, which fits one compiler only, and musl.
pub fn prepare() -> Result<PathBuf> {
    let name = format!("cross/{}", rust_version());
    let folder = crate::cache().folder(&name, |folder| {
        eprintln!("Fetching Rust's library source and Debian's musl, to build the agents");
        fetch_library_source(&folder.join("library"))
    })?;
    let agents = [(agents::ARM, "armel"), (agents::AARCH64, "arm64"), (agents::X86_64, "amd64")];
    for (target, arch) in
        agents.into_iter().chain([(agents::OLD_ARM, "armel"), (HARD_FLOAT_TARGET, "armhf")])
    {
        crate::cache().folder(&format!("{name}/{target}"), |to| fetch_c_libraries(arch, to))?;
    }
    Ok(folder)
}

fn fetch_library_source(to: &Path) -> Result<()> {
    const LIBRARY: &str = "lib/rustlib/src/rust/library";
    let scratch = tempfile::tempdir()?;
    let mut library = Path::new(&agents::ask_rustc("--print=sysroot")).join(LIBRARY);
    if !library.is_dir() {
        let mut rustup = Command::new("rustup");
        if let Err(rustup_error) = rustup.args(["component", "add", "rust-src"]).read() {
            let prefix = scratch.path().join("rust-src");
            Command::new("micromamba")
                .args(["create", "--quiet", "--yes", "--channel=conda-forge", "--prefix"])
                .arg(&prefix)
                .arg(format!("rust-src={}", rust_version()))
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
    let copy = "cp usr/lib/*-linux-musl*/*crt*.o usr/lib/*-linux-musl*/libc.a \
                   usr/lib/gcc/*/12/crt*.o usr/lib/gcc/*/12/libgcc.a \"$0\" \
             && cp usr/lib/gcc/*/12/libgcc_eh.a \"$0/libunwind.a\"";
    let mut shell = Command::new("sh");
    shell.args(["-c", copy]).arg(to).current_dir(root).run()
}

/// Builds the agents that we ship, and returns the folder where the host's build script finds them.
pub fn build_agents() -> Result<PathBuf> {
    prepare()?;
    // Most of a build is one thread's work. The agents of one target share a folder, and take turns.
    let build = |target| {
        let built = |agent: &'static Agent| {
            cargo("build", agent)?.arg("--quiet").run()?;
            anyhow::Ok((agent, fs::read(agent.built_in(&target_folder()))?))
        };
        AGENTS.iter().filter(|agent| agent.target == target).map(built).collect::<Result<Vec<_>>>()
    };
    let targets = [agents::AARCH64, agents::ARM, agents::OLD_ARM, agents::X86_64];
    let built = std::thread::scope(|scope| {
        let builds = targets.map(|target| scope.spawn(move || build(target)));
        builds
            .into_iter()
            .map(|it| it.join().expect("a build does not panic"))
            .collect::<Result<Vec<_>>>()
    })?;
    let folder = agents::agents_folder(crate::workspace())?;
    fs::create_dir_all(&folder)?;
    for (agent, bytes) in built.into_iter().flatten() {
        // A new time on the file would make cargo build the host again.
        if fs::read(folder.join(agent.file)).ok().as_ref() != Some(&bytes) {
            fs::write(folder.join(agent.file), bytes)?;
        }
    }
    Ok(folder)
}

/// Builds them, prints their sizes, and fails if one is too large.
pub fn check_sizes() -> Result<()> {
    let folder = build_agents()?;
    for agent in &AGENTS {
        let size = folder.join(agent.file).metadata()?.len();
        println!("{:20} {size:7} bytes", agent.file);
        let limit = match agent.kind {
            Kind::Extras if agent.target == agents::X86_64 => LIMIT_ON_X86_64,
            Kind::Extras => LIMIT_WITH_EXTRAS,
            Kind::Loader => LIMIT_OF_LOADER,
            _ => LIMIT,
        };
        ensure!(size <= limit, "{} is over its limit of {limit} bytes", agent.file,);
    }
    Ok(())
}

pub fn copy_agents(to: &Path) -> Result<()> {
    let folder = build_agents()?;
    fs::create_dir_all(to)?;
    for agent in &AGENTS {
        fs::copy(folder.join(agent.file), to.join(agent.file))?;
    }
    let built = engine::build(crate::workspace(), &crate::target_folder());
    fs::copy(built.map_err(anyhow::Error::msg)?, to.join(engine::FILE))?;
    Ok(())
}

/// Lints the agent as ARM sees it, where integer widths and `cfg`s differ from the host's.
pub fn clippy() -> Result<()> {
    for agent in AGENTS.iter().filter(|a| !a.target.starts_with("x86")) {
        cargo("clippy", agent)?.args(["--quiet", "--", "-Dwarnings"]).run()?;
    }
    Ok(())
}

fn cargo(subcommand: &str, agent: &Agent) -> Result<Command> {
    let prepared = prepare()?;
    let mut flags = SMALLEST.map(String::from).to_vec();
    flags.push(format!("-L{}", prepared.join(agent.target).display()));
    let is_library = agent.kind == Kind::HeapLibrary;
    if is_library {
        // The host reads its sections, and it links against nothing.
        flags.retain(|flag| !flag.starts_with("-Clink-arg") && !flag.contains("unwind-tables"));
    }
    if agent.target.starts_with("arm") && !is_library {
        flags.push("-Ctarget-feature=+thumb-mode".into());
        // lld sometimes pads the file with a whole page, which by default is 64 KiB.
        flags.push("-Clink-arg=-zmax-page-size=4096".into());
    } else if agent.target.starts_with("aarch64") {
        // Choosing atomic instructions at run time takes 3 KB, and the agent uses few.
        flags.push("-Ctarget-feature=-outline-atomics".into());
        // Each further pass finds runs of instructions that the last one has made alike.
        flags.push("-Cllvm-args=-machine-outliner-reruns=5".into());
    }
    let mut cargo = agent.cargo(subcommand, crate::workspace(), &target_folder(), &flags);
    cargo.args(["-Zjson-target-spec", "--target"]).arg(without_frame_pointers(agent.target)?);
    // Cargo has no other way to be told of a source that rustup did not install.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", prepared.join("library"));
    let libraries = if is_library { "-Zbuild-std=core" } else { "-Zbuild-std=std,panic_abort" };
    cargo.args([libraries, "-Zbuild-std-features=optimize_for_size"]);
    Ok(cargo)
}

/// The target's description, less its demand for frame pointers, which no flag overrides.
fn without_frame_pointers(target: &str) -> Result<PathBuf> {
    let name = format!("cross/{}/{target}-description", rust_version());
    let file = format!("{target}.json");
    let folder = crate::cache().folder(&name, |folder| {
        let mut rustc = Command::new("rustc");
        rustc.env("RUSTC_BOOTSTRAP", "1").args(["-Zunstable-options", "--print=target-spec-json"]);
        let all = rustc.args(["--target", target]).read()?;
        let kept: String = all.lines().filter(|line| !line.contains("frame-pointer")).collect();
        Ok(fs::write(folder.join(&file), kept)?)
    })?;
    Ok(folder.join(file))
}

const SMALLEST: [&str; 7] = [
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
    "-Zlocation-detail=none",
    "-Cforce-unwind-tables=no",
    "-Clink-arg=--icf=all",
    "-Clink-arg=-znosectionheader",
    // Debian's musl calls helpers that only gcc's library has.
    "-Clink-arg=-lgcc",
];

fn target_folder() -> PathBuf {
    crate::target_folder().join("agents")
}
