//! The arguments of every command that makes or reads a recording.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use stackwire_profile::{Profile, WarningCode};
use stackwire_resolve::Opened;
use stackwire_resolve::symbols::Finder;

use crate::terminal::{self, Progress};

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
            let offset = profile.metadata.clock_offset.take();
            let offset = offset.context("this recording does not know the host's clock")?;
            profile.clock = profile.clock.of_host(offset);
        }
        Ok(profile)
    }
}

impl SymbolArgs {
    pub fn open(&self, file: &Path) -> Result<Profile> {
        open(file, self.finder(&[])?)
    }

    /// Files that are pushed to the board need not be fetched back.
    pub fn finder(&self, pushed: &[PathBuf]) -> Result<Finder> {
        let mut finder = Finder::new(&self.symbols, &self.sysroot)?;
        finder.hides_tables = crate::test_settings::hides_tables();
        Ok(finder.also_trying(pushed).showing_waits(Progress::busy))
    }
}

pub fn open(file: &Path, finder: Finder) -> Result<Profile> {
    let Opened { profile, new_warnings } = stackwire_resolve::open(file, finder)?;
    // Damage is among the defects, which each reader reports in its own way.
    let news = new_warnings.iter().filter(|warning| warning.code != WarningCode::DamagedRecording);
    news.for_each(|warning| terminal::warn(&warning.message));
    Ok(profile)
}
