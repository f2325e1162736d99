//! How the page's engine is compiled. The page's build script and xtask share this.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::agents::{WASM, ask_rustc, lab_folder, plain_cargo, rust_version};

/// Its name in `STACKWIRE_AGENTS`.
pub const FILE: &str = "engine.wasm";

/// It is smaller with Rust's library rebuilt from the source that `cargo xtask setup` fetches. Else it
/// takes rustup's target.
fn cargo(workspace: &Path, target_folder: &Path) -> Result<Command, String> {
    let mut cargo = plain_cargo(workspace);
    cargo.args([
        "rustc",
        "--crate-type=cdylib",
        "--package=stackwire-engine",
        "--locked",
        "--profile=engine",
        "--target",
        WASM,
    ]);
    cargo.arg("--target-dir").arg(target_folder.join("engine"));
    let library = lab_folder().join(format!("cross/{}/library", rust_version()));
    if library.is_dir() {
        cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", library);
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "-Zunstable-options\x1f-Cpanic=immediate-abort");
        cargo.args(["-Zbuild-std=std,panic_abort", "-Zbuild-std-features=optimize_for_size"]);
    } else if Path::new(&ask_rustc("--print=sysroot")).join("lib/rustlib").join(WASM).is_dir() {
        cargo.env("CARGO_ENCODED_RUSTFLAGS", "");
    } else {
        return Err(format!(
            "stackwire's web page carries an engine in WebAssembly, which this Rust cannot build yet. Run\n\n    \
             rustup target add {WASM}\n\nand try again. Or, in a checkout, run `cargo xtask setup` once."
        ));
    }
    Ok(cargo)
}

/// Returns the file that it has built.
pub fn build(workspace: &Path, target_folder: &Path) -> Result<PathBuf, String> {
    let built = cargo(workspace, target_folder)?.output();
    let built = built.map_err(|error| format!("cannot run cargo: {error}"))?;
    if !built.status.success() {
        return Err(format!(
            "cannot build for {WASM}:\n{}",
            String::from_utf8_lossy(&built.stderr)
        ));
    }
    Ok(target_folder.join("engine").join(WASM).join("engine/stackwire_engine.wasm"))
}
