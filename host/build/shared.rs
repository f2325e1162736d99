//! What the host's build script and xtask agree on: the agents, and where xtask leaves them.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

/// One of the files that go to a board.
pub struct Agent {
    /// Its file name in `OUT_DIR` and in `STACKWIRE_AGENTS`.
    pub file: &'static str,
    pub target: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Plain,
    /// It also has what few runs need.
    Extras,
    HeapLibrary,
    /// It takes an agent from a console.
    Loader,
}

/// Soft-float, as some Cortex-A9s have no VFP and some kernels are built without it.
pub const ARM: &str = "armv7-unknown-linux-musleabi";
/// For ARMv5TE and ARMv6. It is larger and slower, and its atomics need the kernel's helper page.
pub const OLD_ARM: &str = "armv5te-unknown-linux-musleabi";
pub const AARCH64: &str = "aarch64-unknown-linux-musl";
pub const X86_64: &str = "x86_64-unknown-linux-musl";
/// For the page's engine.
pub const WASM: &str = "wasm32-unknown-unknown";

pub static AGENTS: [Agent; 11] = [
    Agent { file: "agent-armv7", target: ARM, kind: Kind::Plain },
    Agent { file: "agent-aarch64", target: AARCH64, kind: Kind::Plain },
    Agent { file: "agent-x86_64", target: X86_64, kind: Kind::Extras },
    Agent { file: "agent-armv7-extras", target: ARM, kind: Kind::Extras },
    Agent { file: "agent-aarch64-extras", target: AARCH64, kind: Kind::Extras },
    Agent { file: "agent-armv5", target: OLD_ARM, kind: Kind::Extras },
    Agent { file: "loader-armv7", target: ARM, kind: Kind::Loader },
    Agent { file: "loader-aarch64", target: AARCH64, kind: Kind::Loader },
    Agent { file: "heap-armv7", target: ARM, kind: Kind::HeapLibrary },
    Agent { file: "heap-aarch64", target: AARCH64, kind: Kind::HeapLibrary },
    Agent { file: "heap-x86_64", target: X86_64, kind: Kind::HeapLibrary },
];

impl Agent {
    /// `cargo SUBCOMMAND` in the target folder `out`. The caller adds `--target`.
    pub fn cargo(
        &self,
        subcommand: &str,
        workspace: &Path,
        out: &Path,
        flags: &[String],
    ) -> Command {
        let mut cargo = plain_cargo(workspace);
        let what: &[_] = match self.kind {
            Kind::Plain => &[subcommand, "--package=stackwire-agent", "--no-default-features"],
            Kind::Extras => &[subcommand, "--package=stackwire-agent"],
            Kind::Loader => &[subcommand, "--package=stackwire-agent", "--features=loader"],
            Kind::HeapLibrary if subcommand == "build" => {
                &["rustc", "--package=stackwire-heap", "--features=hooks", "--crate-type=cdylib"]
            }
            Kind::HeapLibrary => &[subcommand, "--package=stackwire-heap", "--features=hooks"],
        };
        cargo.args(what).args(["--locked", "--profile=agent", "--target-dir"]);
        cargo.arg(self.own_folder(out));
        let linking: &[_] = match self.kind {
            Kind::HeapLibrary => &[
                "-Ctarget-feature=-crt-static",
                "-Clink-self-contained=no",
                "-Clink-arg=-Bsymbolic",
                "-Clink-arg=--build-id",
                "-Clink-arg=--hash-style=both",
                "-Clink-arg=-soname=libstackwire-heap.so",
            ],
            _ => &["-Clink-self-contained=yes", "-Crelocation-model=static"],
        };
        let flags = linking.iter().copied().chain(flags.iter().map(String::as_str));
        let flags = Vec::from_iter(flags.chain(["-Clinker=rust-lld"]));
        cargo.env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"));
        cargo
    }

    /// Other flags in the same folder would build everything again each time.
    fn own_folder(&self, out: &Path) -> PathBuf {
        out.join(if self.kind == Kind::HeapLibrary { "heap" } else { self.target })
    }

    pub fn built_in(&self, out: &Path) -> PathBuf {
        let is_library = self.kind == Kind::HeapLibrary;
        let name = if is_library { "libstackwire_heap.so" } else { "stackwire-agent" };
        self.own_folder(out).join(self.target).join("agent").join(name)
    }
}

/// It inherits no flag from an outer build.
pub fn plain_cargo(workspace: &Path) -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    for (name, _) in env::vars_os().filter(|it| it.0.to_str().is_some_and(steers_a_build)) {
        cargo.env_remove(name);
    }
    cargo.current_dir(workspace);
    cargo
}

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

/// Where xtask leaves the agents of this checkout. A host must never get those of other sources.
pub fn agents_folder(workspace: &Path) -> io::Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    hash_tree(&workspace.join("agent"), &mut hasher)?;
    Ok(lab_folder().join(format!("agents/{:016x}", hasher.finish())))
}

fn hash_tree(path: &Path, hasher: &mut DefaultHasher) -> io::Result<()> {
    path.file_name().hash(hasher);
    if !path.is_dir() {
        return fs::read(path).map(|bytes| bytes.hash(hasher));
    }
    let children = fs::read_dir(path)?.map(|child| Ok(child?.path()));
    let mut children = children.collect::<io::Result<Vec<_>>>()?;
    children.sort();
    children.iter().try_for_each(|child| hash_tree(child, hasher))
}

pub fn rust_version() -> String {
    ask_rustc("--version").split(' ').nth(1).unwrap_or_default().to_owned()
}

pub fn ask_rustc(question: &str) -> String {
    let rustc = env::var_os("RUSTC").unwrap_or("rustc".into());
    let answer = Command::new(rustc).arg(question).output();
    let answer = answer.map(|output| output.stdout).unwrap_or_default();
    String::from_utf8_lossy(&answer).trim().to_owned()
}
