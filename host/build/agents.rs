//! How the agents are cross-compiled. The host's build script and xtask share this file.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;

/// One build of the agent.
pub struct Agent {
    /// Its file name in `OUT_DIR` and in `STACKWIRE_AGENTS`.
    pub file: &'static str,
    pub target: &'static str,
}

pub const AGENTS: [Agent; 3] = [
    Agent { file: "agent-armv7", target: "armv7-unknown-linux-musleabihf" },
    Agent { file: "agent-aarch64", target: "aarch64-unknown-linux-musl" },
    Agent { file: "agent-x86_64", target: "x86_64-unknown-linux-musl" },
];

/// Where the standard library and musl come from.
pub enum Route {
    /// The folder that `cargo xtask setup` prepared: `std` is rebuilt for size.
    Prepared(PathBuf),
    /// The targets that `rustup target add` installed.
    Rustup,
}

impl Route {
    /// The route that gives the smallest agents on this machine.
    pub fn find() -> Option<Self> {
        let prepared = lab_folder().join(prepared_name());
        let installed = |agent: &Agent| sysroot().join("lib/rustlib").join(agent.target).is_dir();
        if prepared.is_dir() {
            Some(Self::Prepared(prepared))
        } else {
            AGENTS.iter().all(installed).then_some(Self::Rustup)
        }
    }

    /// `cargo SUBCOMMAND` for one agent, with no flag inherited from an outer build.
    pub fn cargo(&self, subcommand: &str, agent: &Agent, workspace: &Path, out: &Path) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        for (name, _) in env::vars_os() {
            if name.to_str().is_some_and(steers_a_build) {
                cargo.env_remove(name);
            }
        }
        cargo
            .current_dir(workspace)
            .args([subcommand, "--locked", "--package=stackwire-agent"])
            .args(["--profile=agent", "--target", agent.target, "--target-dir"])
            .arg(out);
        let mut flags = vec![
            "-Clinker=rust-lld".to_owned(),
            "-Clink-self-contained=yes".to_owned(),
            "-Crelocation-model=static".to_owned(),
        ];
        if let Self::Prepared(folder) = self {
            cargo
                .env("RUSTC_BOOTSTRAP", "1")
                .env("__CARGO_TESTS_ONLY_SRC_ROOT", folder.join("library"))
                .arg("-Zbuild-std=std,panic_abort")
                .arg("-Zbuild-std-features=optimize_for_size");
            flags.push(format!("-L{}", folder.join(agent.target).display()));
            flags.extend(SMALLEST.map(str::to_owned));
            if agent.target.starts_with("armv7") {
                flags.push("-Ctarget-feature=+thumb-mode".to_owned());
                // lld sometimes pads the file with a whole page, which by default is 64 KiB.
                flags.push("-Clink-arg=-zmax-page-size=4096".to_owned());
            }
        }
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        cargo
    }

    /// Builds one agent in the target folder `out`, and returns its path.
    pub fn build(&self, agent: &Agent, workspace: &Path, out: &Path) -> Result<PathBuf, String> {
        let output = self.cargo("build", agent, workspace, out).output();
        let output = output.map_err(|error| format!("cannot run cargo: {error}"))?;
        if !output.status.success() {
            let log = String::from_utf8_lossy(&output.stderr);
            return Err(format!("cannot build for {}:\n{log}", agent.target));
        }
        Ok(out.join(agent.target).join("agent/stackwire-agent"))
    }
}

const SMALLEST: [&str; 6] = [
    "-Zunstable-options",
    "-Cpanic=immediate-abort",
    "-Zlocation-detail=none",
    "-Cforce-unwind-tables=no",
    "-Clink-arg=--icf=all",
    // Debian's musl calls helpers that only gcc's library has.
    "-Clink-arg=-lgcc",
];

fn steers_a_build(variable: &str) -> bool {
    const PREFIXES: [&str; 9] = [
        "RUSTFLAGS",
        "RUSTC_WORKSPACE_WRAPPER",
        "CLIPPY_",
        "CARGO_BUILD_TARGET",
        "CARGO_CFG_",
        "CARGO_FEATURE_",
        "CARGO_INCREMENTAL",
        "CARGO_PROFILE_",
        "CARGO_TARGET_",
    ];
    PREFIXES.iter().any(|prefix| variable.starts_with(prefix))
}

/// The cache of cross libraries, kernels and guests, outside any checkout.
pub fn lab_folder() -> PathBuf {
    let variable = |name| env::var_os(name).filter(|value| !value.is_empty());
    if let Some(folder) = variable("STACKWIRE_LAB") {
        return folder.into();
    }
    let home = || env::home_dir().unwrap_or_default().join(".cache");
    let caches = variable("XDG_CACHE_HOME").map_or_else(home, PathBuf::from);
    caches.join("stackwire-lab")
}

/// The prepared folder's name in the lab. The library's source fits one compiler only.
pub fn prepared_name() -> String {
    format!("cross/{}", rust_version())
}

pub fn rust_version() -> String {
    let line = ask_rustc("--version");
    line.split(' ').nth(1).unwrap_or_default().to_owned()
}

pub fn sysroot() -> PathBuf {
    ask_rustc("--print=sysroot").into()
}

fn ask_rustc(question: &str) -> String {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let answer = Command::new(rustc).arg(question).output();
    let answer = answer.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&answer).trim().to_owned()
}
