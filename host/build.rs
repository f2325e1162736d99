//! Leaves the agents in `OUT_DIR`, for the host to embed. There is no host without them.
//!
//! It takes those that `cargo xtask agents` has built for size. Failing that, it builds plain ones
//! with rustup's targets, so that `cargo install` works by itself.

#[allow(dead_code, reason = "xtask and the page share it")]
#[path = "build/shared.rs"]
mod shared;

use shared::AGENTS;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs};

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
        None => take_or_build(&workspace, &out),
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

fn take_or_build(workspace: &Path, out: &Path) -> Result<(), String> {
    println!("cargo::rerun-if-changed=../agent");
    if let Some(folder) = shared::agents_folder(workspace).ok().filter(|folder| folder.is_dir()) {
        println!("cargo::rerun-if-changed={}", folder.display());
        return take(&folder, out);
    }
    let targets = Path::new(&shared::ask_rustc("--print=sysroot")).join("lib/rustlib");
    if !AGENTS.iter().all(|agent| targets.join(agent.target).is_dir()) {
        return Err(no_route());
    }
    let target = out.join("agents");
    AGENTS.iter().try_for_each(|agent| {
        let built =
            agent.cargo("build", workspace, &target, &[]).args(["--target", agent.target]).output();
        let built = built.map_err(|error| format!("cannot run cargo: {error}"))?;
        if !built.status.success() {
            let log = String::from_utf8_lossy(&built.stderr);
            return Err(format!("cannot build for {}:\n{log}", agent.target));
        }
        install(&agent.built_in(&target), &out.join(agent.file))
    })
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
        "stackwire carries agents for the boards, and none are built from these sources. Run\n\n    \
         rustup target add {}\n\n\
         and try again. Or, in a checkout, run `cargo xtask setup` once, and `cargo xtask agents` \
         after each change to agent/.",
        [shared::OLD_ARM, shared::ARM, shared::AARCH64, shared::X86_64, shared::WASM].join(" "),
    )
}
