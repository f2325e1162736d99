//! Leaves the three agents in `OUT_DIR`, for the host to embed. There is no host without them.

#[path = "build/agents.rs"]
mod agents;
#[path = "build/reuse.rs"]
mod reuse;

use agents::{AGENTS, Route};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

/// What the agents are made from, in the workspace.
const SOURCES: [&str; 4] = ["agent", "Cargo.toml", "Cargo.lock", "host/build"];

fn main() -> ExitCode {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    println!("cargo::rerun-if-env-changed=STACKWIRE_AGENTS");
    // Cargo runs this in the package's folder.
    let workspace = env::current_dir().unwrap_or_default().join("..");
    let result = match env::var_os("STACKWIRE_AGENTS").filter(|folder| !folder.is_empty()) {
        Some(folder) => {
            let folder = workspace.join(folder);
            println!("cargo::rerun-if-changed={}", folder.display());
            take(&folder, &out).map_err(|error| format!("STACKWIRE_AGENTS: {error}"))
        }
        None => build(&workspace, &out),
    };
    let Err(error) = result else {
        return ExitCode::SUCCESS;
    };
    eprintln!("error: {error}");
    ExitCode::FAILURE
}

fn take(folder: &Path, out: &Path) -> Result<(), String> {
    let mut files = AGENTS.iter().map(|agent| agent.file);
    files.try_for_each(|file| install(&folder.join(file), &out.join(file)))
}

fn build(workspace: &Path, out: &Path) -> Result<(), String> {
    let sources = SOURCES.map(|source| workspace.join(source));
    for source in SOURCES {
        println!("cargo::rerun-if-changed=../{source}");
    }
    let route = Route::find().ok_or_else(no_route)?;
    let locate_kept = || match &route {
        Route::Prepared(folder) => reuse::folder_for(&folder.join("agents"), &sources).ok(),
        Route::Rustup => None,
    };
    let kept = locate_kept();
    if kept.as_ref().is_some_and(|kept| take(kept, out).is_ok()) {
        return Ok(());
    }
    // One folder beside `debug` and `release` serves every profile, and clippy too.
    let target = out.ancestors().nth(4).unwrap_or(out).join("agents");
    for agent in &AGENTS {
        let built = route.build(agent, workspace, &target)?;
        install(&built, &out.join(agent.file))?;
    }
    // A source that was edited meanwhile would file these agents under the wrong hash.
    if let Some(kept) = kept.filter(|kept| locate_kept().as_ref() == Some(kept)) {
        // Failing to keep them only costs the next checkout some time.
        let _ = reuse::keep(&AGENTS.map(|agent| out.join(agent.file)), &kept);
    }
    Ok(())
}

fn install(agent: &Path, to: &Path) -> Result<(), String> {
    let name = agent.display();
    let bytes = fs::read(agent).map_err(|error| format!("cannot read {name}: {error}"))?;
    if !bytes.starts_with(b"\x7fELF") {
        return Err(format!("{name} is not an ELF executable"));
    }
    fs::write(to, bytes).map_err(|error| format!("cannot write {}: {error}", to.display()))
}

fn no_route() -> String {
    format!(
        "stackwire carries agents for the boards, and this Rust cannot build them yet. Run\n\n    \
         rustup target add {}\n\n\
         and try again. Where rustup cannot download, run `cargo xtask setup` in a checkout.",
        AGENTS.map(|agent| agent.target).join(" "),
    )
}
