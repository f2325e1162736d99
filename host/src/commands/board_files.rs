//! `stackwire board-files`

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use stackwire_stream::Arch;

use super::Exit;
use crate::capture::HEAP_LIBRARY;
use crate::link::{Executable, heap_library};
use crate::terminal;

/// Write the agent and the heap library below a folder, for an image that is to ship them
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  stackwire board-files armv7l rootfs")]
pub struct Args {
    /// What `uname -m` prints on the board
    machine: String,
    /// The image's root
    root: PathBuf,
}

pub fn run(Args { machine, root }: Args) -> Result<Exit> {
    let agent = Executable::for_machine(&machine, true)?.0.to_vec();
    let arch = match machine.as_str() {
        "arm" | "armv7l" | "armv8l" => Some(Arch::Arm),
        "arm64" | "aarch64" => Some(Arch::Aarch64),
        machine => (machine == "x86_64").then_some(Arch::X86_64),
    };
    let library = arch.map(|arch| (format!("usr/lib/{HEAP_LIBRARY}"), heap_library(arch)));
    for (name, bytes) in [("usr/libexec/stackwire/agent".into(), agent)].into_iter().chain(library)
    {
        let path = root.join(name);
        fs::create_dir_all(path.parent().unwrap_or(&root))
            .and_then(|()| fs::write(&path, bytes))
            .and_then(|()| fs::set_permissions(&path, fs::Permissions::from_mode(0o755)))
            .with_context(|| format!("cannot write {}", path.display()))?;
        terminal::say(format_args!("Wrote {}", path.display()));
    }
    Ok(Exit::Done)
}
