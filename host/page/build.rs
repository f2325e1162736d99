//! Leaves the engine in `OUT_DIR`, deflated, for the page to embed.

#[allow(dead_code, reason = "it also describes the agents")]
#[path = "../build/shared.rs"]
mod agents;
#[path = "build/engine.rs"]
mod engine;

use std::fs::File;
use std::path::PathBuf;
use std::process::ExitCode;
use std::{env, io};

use flate2::Compression;
use flate2::read::ZlibEncoder;

const SOURCES: [&str; 5] =
    ["host/page/engine", "host/views", "host/profile", "agent/stream", "Cargo.lock"];

fn main() -> ExitCode {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets OUT_DIR"));
    // Cargo runs this in the package's folder.
    let workspace = env::current_dir().unwrap_or_default().join("../..");
    println!("cargo::rerun-if-env-changed=STACKWIRE_AGENTS");
    let built = match env::var_os("STACKWIRE_AGENTS").filter(|folder| !folder.is_empty()) {
        Some(folder) => Ok(workspace.join(folder).join(engine::FILE)).inspect(|file| {
            println!("cargo::rerun-if-changed={}", file.display());
        }),
        None => {
            SOURCES.iter().for_each(|source| println!("cargo::rerun-if-changed=../../{source}"));
            // In the target folder itself, so that every profile shares one build.
            engine::build(&workspace, out.ancestors().nth(4).unwrap_or(&out))
        }
    };
    let copy = |file: PathBuf| {
        let deflated = File::open(&file).map(|it| ZlibEncoder::new(it, Compression::best()));
        let copied = deflated
            .and_then(|mut it| io::copy(&mut it, &mut File::create(out.join("engine.zlib"))?));
        copied.map_err(|error| format!("cannot copy {}: {error}", file.display()))
    };
    built.and_then(copy).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        },
        |_| ExitCode::SUCCESS,
    )
}
