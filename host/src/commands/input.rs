//! The arguments of every command that makes or reads a recording.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::profile::Profile;
use crate::symbols::Finder;

pub const DEFAULT_FILE: &str = "stackwire.rec";

#[derive(clap::Args)]
pub struct Input {
    /// The recording
    #[arg(default_value = DEFAULT_FILE)]
    pub file: PathBuf,
    /// Read and show wall-clock times by the clock of the machine that recorded, not the board's
    #[arg(long)]
    host_clock: bool,
    #[command(flatten)]
    pub symbols: SymbolArgs,
}

#[derive(clap::Args)]
pub struct SymbolArgs {
    /// A copy of the board's root file system, to take binaries and debug files from
    #[arg(long, value_name = "DIR")]
    sysroot: Vec<PathBuf>,
    /// An unstripped binary, debug file, vmlinux or .ko, or a folder to search for them
    #[arg(long, value_name = "PATH")]
    symbols: Vec<PathBuf>,
}

impl Input {
    pub fn open(&self) -> Result<Profile> {
        let mut profile = self.symbols.open(&self.file)?;
        if self.host_clock {
            let offset = profile.origin.clock_offset.take();
            let offset = offset.context("this recording does not know the host's clock")?;
            profile.clock = profile.clock.of_host(offset);
        }
        Ok(profile)
    }
}

impl SymbolArgs {
    pub fn open(&self, file: &Path) -> Result<Profile> {
        crate::resolve::open(file, self.finder(&[])?)
    }

    /// Files that are pushed to the board need not be fetched back.
    pub fn finder(&self, pushed: &[PathBuf]) -> Result<Finder> {
        Ok(Finder::new(&self.symbols, &self.sysroot)?.also_trying(pushed))
    }
}
