//! The arguments of every command that makes or reads a recording.

use std::cell::Cell;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::time::{Duration, UNIX_EPOCH};

use anyhow::{Context, Result, bail, ensure};
pub use stackwire_profile::names::DEFAULT_FILE;
use stackwire_profile::{Detail, Need, Profile, units};
use stackwire_resolve::core_file::Core;
use stackwire_resolve::symbols::code::Code;
use stackwire_resolve::symbols::{Finder, build_trees};
use stackwire_resolve::{Asking, Index, Opened};
use stackwire_views::query::filter::{Filter, Scope};
use stackwire_views::query::sources::{SourcePaths, Sources};

use super::config;
use crate::terminal::{self, Progress};

/// A reader holds at most so many times the samples of the least huge recording: about 8 GB.
const MOST_HELD: u64 = 40;

#[derive(clap::Args)]
pub struct Input {
    /// The recording
    #[arg(default_value = DEFAULT_FILE)]
    file: PathBuf,
    /// As in perf: the recording
    #[arg(short, long, value_name = "FILE", conflicts_with = "file")]
    input: Option<PathBuf>,
    /// Read and show wall-clock times by the clock of the machine that recorded, not the board's
    #[arg(long)]
    host_clock: bool,
    #[command(flatten)]
    symbols: SymbolArgs,
    /// As in perf: the same as --symbols
    #[arg(short = 'k', long, value_name = "FILE", hide = true)]
    vmlinux: Vec<PathBuf>,
}

#[derive(Clone, clap::Args)]
pub struct SymbolArgs {
    /// A copy of the board's root file system, to take binaries and debug files from
    #[arg(long, visible_alias = "symfs", value_name = "DIR")]
    sysroot: Vec<PathBuf>,
    /// An unstripped binary, debug file, vmlinux or .ko, or a folder to search for them
    #[arg(long, value_name = "PATH")]
    symbols: Vec<PathBuf>,
}

impl Input {
    pub fn file(&self) -> &Path {
        self.input.as_ref().unwrap_or(&self.file)
    }

    pub fn open(&self, filter: &Filter, detail: Detail) -> Result<Profile> {
        Ok(self.open_with_code(filter, detail)?.0)
    }

    /// With each sample that the filter keeps, but a huge recording in that `detail`.
    pub fn open_unless_huge(&self, filter: &Filter, detail: Detail) -> Result<Profile> {
        Ok(self.opened(&|outline| need_unless_huge(outline, filter, detail))?.profile)
    }

    pub fn open_window(&self, window: RangeInclusive<u64>) -> Result<Profile> {
        Ok(self.opened(&|_| Need { window: window.clone(), detail: Detail::Each })?.profile)
    }

    pub fn symbols(&self) -> SymbolArgs {
        SymbolArgs {
            sysroot: self.symbols.sysroot.clone(),
            symbols: [&self.symbols.symbols[..], &self.vmlinux].concat(),
        }
    }

    /// Of a large recording, it reads only what the filter keeps, in that detail. The binaries are
    /// not read until their code is asked for.
    pub fn open_with_code(&self, filter: &Filter, detail: Detail) -> Result<(Profile, Code)> {
        self.open_in(filter, |_| detail)
    }

    /// In the detail that the recording's outline calls for.
    pub fn open_in(
        &self,
        filter: &Filter,
        detail: impl Fn(&Profile) -> Detail,
    ) -> Result<(Profile, Code)> {
        self.symbols().with_code(self.opened(&|outline| filter.need(outline, detail(outline)))?)
    }

    /// Gives `visit` all samples that the filter keeps, in order, and of a large recording a part at a time.
    pub fn in_parts(
        &self,
        filter: &Filter,
        mut visit: impl FnMut(&Profile, &Scope) -> Result<()>,
    ) -> Result<Profile> {
        let Opened { profile: outline, mut index, .. } = self.opened(&|_| Need::TOTALS)?;
        let Some(parts) = index.as_ref().and_then(Index::parts) else {
            return visit(&outline, &filter.scope(&outline)?).map(|()| outline);
        };
        let (first, last) = filter.scope(&outline)?.window.into_inner();
        let parts = parts.iter().map(|part| first.max(*part.start())..=last.min(*part.end()));
        for window in parts.filter(|window| !window.is_empty()) {
            let need = Need { window: window.clone(), detail: Detail::Each };
            let again = index.and_then(|index| {
                index.read(&|outline| {
                    self.set_clock(outline);
                    need.clone()
                })
            });
            let part = again.map_or_else(|| self.opened(&|_| need.clone()), Ok)?;
            let mut scope = filter.scope(&part.profile)?;
            scope.window = window;
            visit(&part.profile, &scope)?;
            index = part.index;
        }
        Ok(outline)
    }

    fn opened(&self, need: &dyn Fn(&Profile) -> Need) -> Result<Opened> {
        let has_clock = Cell::new(false);
        let opened = opened(self.file(), self.symbols().finder(&[])?, &|outline| {
            has_clock.set(self.set_clock(outline));
            need(outline)
        })?;
        ensure!(has_clock.get(), "this recording does not know the host's clock");
        Ok(opened)
    }

    /// Says whether it knows the clock that was asked for.
    fn set_clock(&self, profile: &mut Profile) -> bool {
        let offset = profile.metadata.clock_offset.take_if(|_| self.host_clock);
        offset.inspect(|&offset| profile.clock = profile.clock.of_host(offset)).is_some()
            || !self.host_clock
    }

    /// Those of the recording's target in stackwire.toml, and of any build tree.
    pub fn more_sources(&self, profile: &Profile) -> SourcePaths {
        let target = config::of_recording(&profile.metadata).unwrap_or_default();
        let trees = self.symbols.symbols.iter().chain(&target.symbols);
        let mut sources = target.sources.clone();
        sources.source_dir.extend(trees.flat_map(|folder| build_trees::source_folders(folder)));
        sources
    }

    /// They know when the recording was made, by this machine's clock.
    pub fn sources(&self, mut paths: SourcePaths, profile: &Profile) -> Sources {
        let written = self.file().metadata().and_then(|file| file.modified()).ok();
        let ended = profile.metadata.clock_offset.and_then(|offset| {
            let unix_ns =
                profile.clock.unix_ns(profile.duration_ns)?.checked_sub(offset.board_ahead_ns)?;
            Some(UNIX_EPOCH + Duration::from_nanos(unix_ns.try_into().ok()?))
        });
        paths.add(self.more_sources(profile));
        Sources::new(paths).recorded_at(written.into_iter().chain(ended).min())
    }
}

impl SymbolArgs {
    pub fn is_given(&self) -> bool {
        !(self.sysroot.is_empty() && self.symbols.is_empty())
    }

    /// With each sample, but a huge recording with the sums that the filter needs.
    pub fn open(&self, file: &Path, filter: &Filter) -> Result<Profile> {
        let sums = Detail::Sums { parts: 1, by_cpu: true };
        Ok(opened(file, self.finder(&[])?, &|it| need_unless_huge(it, filter, sums))?.profile)
    }

    pub fn open_with_code(&self, file: &Path, need: Asking) -> Result<(Profile, Code)> {
        self.with_code(opened(file, self.finder(&[])?, need)?)
    }

    fn with_code(&self, Opened { profile, origins, .. }: Opened) -> Result<(Profile, Code)> {
        let mut symbols = self.clone();
        if let Some(target) = config::of_recording(&profile.metadata) {
            symbols.symbols.extend(target.symbols);
            symbols.sysroot.extend(target.sysroot);
        }
        // A recording has its names, so a place that is gone costs only code.
        symbols.symbols.retain(|path| path.exists());
        symbols.sysroot.retain(|path| path.exists());
        let mut finder = symbols.finder(&[])?;
        if profile.metadata.target == "local" {
            finder.add_own_root();
        }
        Ok((profile, Code::new(origins, finder)))
    }

    /// With an `output`, it also makes a recording of the core file.
    pub fn open_core(&self, file: &Path, output: Option<&Path>) -> Result<(Profile, Code)> {
        let [finder, mut for_code] = [self.finder(&[])?, self.finder(&[])?];
        let core = Core::read(file)
            .with_context(|| format!("cannot read the core file {}", file.display()))?;
        if core.is_of_this_machine() {
            for_code.add_own_root();
        }
        let opened = core.resolve(finder, output)?;
        terminal::tell(opened.warnings_about_symbols());
        Ok((opened.profile, Code::new(opened.origins, for_code)))
    }

    /// Files that are pushed to the board need not be fetched back.
    pub fn finder(&self, pushed: &[PathBuf]) -> Result<Finder> {
        let finder = Finder::new(&self.symbols, &self.sysroot)?;
        Ok(finder.also_trying(pushed).showing_waits(Progress::busy))
    }
}

/// With the stacks that it holds, and only the sums of its samples if it is large.
pub fn as_stored(file: &Path) -> Result<Opened> {
    stackwire_resolve::open(file, Finder::new(&[], &[])?, &|_| Need::SUMS, &terminal::reading(file))
}

/// `profile` is the recording's. Readers make the index if this cannot.
pub fn add_index(file: &Path, profile: &Profile) {
    if profile.excerpt.is_some() && profile.health.finished && file.is_file() {
        let added = stackwire_resolve::add_index(file, &terminal::reading(file));
        added.unwrap_or_else(|error| terminal::warn(format_args!("{error:#}")));
    }
}

fn need_unless_huge(outline: &Profile, filter: &Filter, detail: Detail) -> Need {
    if stackwire_resolve::is_huge(outline) { filter.need(outline, detail) } else { Need::EACH }
}

/// About how many samples a need would hold at once, if those are too many.
fn excess(outline: &Profile, Need { window, detail }: &Need) -> Option<u64> {
    // No window helps with the heap's ledger.
    (*detail == Detail::Each && outline.metadata.heap_interval.is_none()).then_some(())?;
    let length = outline.duration_ns.min(*window.end()).saturating_sub(*window.start());
    let share = length as f64 / outline.duration_ns as f64;
    let samples = (outline.sample_count() as f64 * share) as u64;
    (outline.excerpt.is_some() && samples > MOST_HELD * stackwire_resolve::huge_samples())
        .then_some(samples)
}

fn opened(file: &Path, finder: Finder, need: Asking) -> Result<Opened> {
    let too_many = Cell::new(None);
    let bounded = |outline: &mut Profile| {
        let need = need(outline);
        too_many.set(excess(outline, &need));
        if too_many.get().is_some() { Need::TOTALS } else { need }
    };
    let opened = stackwire_resolve::open(file, finder, &bounded, &terminal::reading(file))?;
    if let Some(samples) = too_many.get() {
        bail!(
            "this would hold {} samples in memory, and the limit is {}. Choose a part of the \
             recording's {} with --from and --to, or with --at.",
            units::count(samples),
            units::count(MOST_HELD * stackwire_resolve::huge_samples()),
            units::duration(opened.profile.duration_ns)
        );
    }
    terminal::tell(opened.warnings_about_symbols());
    Ok(opened)
}
