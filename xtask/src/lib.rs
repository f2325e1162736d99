//! The project's chores, and the QEMU lab that the tests and benchmarks share.

#[path = "../../host/build/shared.rs"]
pub mod agents;
pub mod bench;
pub mod check;
pub mod cross;
pub mod demo;
pub mod dist;
#[path = "../../host/page/build/engine.rs"]
mod engine;
pub mod lab;
pub mod packages;
pub mod run;
pub mod viewers;

use stackwire_emulator::Cache;
use std::path::{Path, PathBuf};

/// The checkout.
pub fn workspace() -> &'static Path {
    let xtask = Path::new(env!("CARGO_MANIFEST_DIR"));
    xtask.parent().expect("xtask is in the workspace")
}

/// Cargo's target folder.
pub fn target_folder() -> PathBuf {
    workspace().join(std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

/// Where kernels, guests and other slow builds are kept between runs.
pub fn cache() -> Cache {
    Cache::new(agents::lab_folder())
}

/// Builds the `stackwire` command with a cargo profile, `dev` or `release`, and returns its path.
pub fn build_host(profile: &str) -> anyhow::Result<PathBuf> {
    use run::Run;
    cross::build_agents()?;
    let arguments = ["build", "--locked", "--package=stackwire", "--profile"];
    run::cargo().args(arguments).arg(profile).run()?;
    let folder = if profile == "dev" { "debug" } else { profile };
    Ok(target_folder().join(folder).join("stackwire"))
}
