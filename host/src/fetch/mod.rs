//! Fetching what a finished recording lacks, and adding the better stacks to it.

mod pace;
mod remote;
mod strip;

use std::path::Path;

use anyhow::{Context, Result};
use rustc_hash::FxHashSet;
use stackwire_protocol::message::{Request, Source};
use stackwire_stream::elf;
use stackwire_stream::record::MappedFile;

pub use pace::{Pace, PutOff, Signals};
pub use remote::BoardFiles;
use stackwire_profile::crashes::Crash;
use stackwire_profile::recording::KernelInfo;
use stackwire_profile::{End, Location, LocationId, Profile};
use stackwire_resolve::symbols::{Finder, Found, Identity, Wanted, hex};

use crate::board::{Device, kernel, script};
use crate::interrupt::Graceful;
use crate::terminal;

/// What a recording is without.
pub struct Missing {
    /// Stacks that end for want of a binary.
    pub stacks: usize,
    /// Whether generated code, or the kernel's own call chains, have frames that a file could name.
    pub names: bool,
    /// In rising order.
    pub kernel_addresses: Vec<u64>,
}

impl Missing {
    pub fn of(profile: &Profile) -> Self {
        let stacks = &profile.stacks;
        let kernel_stacks: FxHashSet<_> =
            profile.samples.iter().map(|sample| sample.kernel_stack).collect();
        let locations = kernel_stacks.into_iter().flat_map(|stack| stacks.walk(stack));
        let is_unnamed =
            |&id: &LocationId| stacks.symbols(id).iter().all(|of| of.function.is_none());
        let unnamed = locations.filter(is_unnamed).map(|id| stacks.location(id));
        // A return address is named after the call before it, unless it starts a symbol of its own.
        let around = |at: &Location| [at.inside(), at.address];
        let mut kernel_addresses: Vec<_> = unnamed.flat_map(around).collect();
        kernel_addresses.sort_unstable();
        kernel_addresses.dedup();
        let of_crashes = profile.crashes.iter().flat_map(Crash::threads);
        let cut_short = profile
            .samples
            .iter()
            .chain(of_crashes)
            .filter(|sample| sample.end == End::MissingBinary);
        let chains = profile.samples.iter().filter(|sample| sample.end == End::CallChain);
        let chains: FxHashSet<_> = chains.map(|sample| sample.user_stack).collect();
        let is_in_file =
            |id| stacks.modules()[stacks.location(id).module.0 as usize].path.starts_with('/');
        let names = chains
            .into_iter()
            .flat_map(|stack| stacks.walk(stack))
            .any(|id| is_unnamed(&id) && is_in_file(id))
            || stackwire_resolve::generated::has_unfetched_names(profile);
        Self { stacks: cut_short.map(|it| it.count as usize).sum(), names, kernel_addresses }
    }

    pub fn is_nothing(&self) -> bool {
        self.stacks == 0 && !self.names && self.kernel_addresses.is_empty()
    }
}

pub fn say_how_to_resume(device: &Device, file: &Path) {
    terminal::say(format_args!(
        "`stackwire fetch {} {}` gets the binaries and kernel names that are still missing.",
        device.agent.name,
        file.display()
    ));
}

/// Adds the places where the host has the board's own files.
pub fn add_roots(device: &Device, finder: &mut Finder) {
    if device.is_this_machine {
        finder.add_own_root();
    }
    device.agent.sysroot().into_iter().for_each(|root| finder.add_sysroot(root));
}

/// Later commands do not know which emulated guest a recording came from, and `annotate` needs its binaries.
pub fn cache_from_guest(device: &Device, profile: &Profile) {
    let Some(root) = device.agent.sysroot() else { return };
    for path in profile.stacks.modules().iter().filter_map(|module| module.path.strip_prefix('/')) {
        stackwire_resolve::symbols::code::cache_pushed(&root.join(path));
    }
}

pub struct Fetched {
    pub profile: Profile,
    /// False after Ctrl-C, and an error if the link failed. What came before is kept.
    pub is_finished: Result<bool>,
}

/// Resolves again with the host's own files, now that the recording has their hashes.
pub fn complete_from_host(device: &Device, file: &Path, finder: Finder) -> Result<Profile> {
    let (agent, signals) = (&device.agent, Signals::default());
    let pace = Pace::Never(&signals).into();
    let remote = BoardFiles { agent, pace, saw_them_mapped: true, spool: None, interrupt: None };
    improve(device, file, finder, remote, &[])
}

fn improve(
    device: &Device,
    file: &Path,
    mut finder: Finder,
    remote: BoardFiles,
    kernel_addresses: &[u64],
) -> Result<Profile> {
    add_roots(device, &mut finder);
    let mut name_kernel =
        |info: &KernelInfo| kernel::symbols_around(device, info, kernel_addresses);
    let is_own = remote.saw_them_mapped;
    let opened = stackwire_resolve::improve(
        file,
        finder,
        Box::new(remote),
        is_own,
        &mut name_kernel,
        &terminal::reading(file),
    )?;
    terminal::tell(opened.warnings_about_symbols());
    Ok(opened.profile)
}

/// Who made a recording.
#[derive(Clone, Copy, PartialEq)]
pub enum Maker<'a> {
    ThisAgent,
    Another,
    /// A detached one, with its spool in this folder.
    Detached(&'a str),
}

/// A program or a library on the board, with the best symbols that the host has for it.
pub fn binary(device: &Device, finder: &mut Finder, path: &str) -> Result<Found> {
    let size = script::run(device, "wc -c <\"$1\"", &[path])?.ok().and_then(|it| it.parse().ok());
    let size = size.with_context(|| format!("cannot read {path} on the board"))?;
    let read =
        |offset, len| device.agent.read_part(Source::Path(path.into()), offset, len).ok()?.ok();
    let layout = elf::layout(&|offset, len| read(offset, len).unwrap_or_default());
    let build_id = layout.as_ref().map(|it| hex(&it.build_id)).filter(|id| !id.is_empty());
    let (file, agent, pace) =
        (MappedFile { id: 0, size, layout }, &device.agent, Pace::AtOnce.into());
    let wanted = Wanted { path, identity: build_id.map(Identity::BuildId), file: Some(&file) };
    let mut remote =
        BoardFiles { agent, pace, saw_them_mapped: false, spool: None, interrupt: None };
    Ok(finder.find(&wanted, Some(&mut remote)))
}

pub fn complete(
    device: &Device,
    file: &Path,
    finder: Finder,
    missing: &Missing,
    maker: Maker,
) -> Result<Fetched> {
    let (agent, interrupt) = (&device.agent, Graceful::begin());
    let pace = Pace::AtOnce.into();
    let spool = if let Maker::Detached(folder) = maker { Some(folder) } else { None };
    let saw_them_mapped = maker == Maker::ThisAgent;
    let remote = BoardFiles { agent, pace, saw_them_mapped, spool, interrupt: Some(&interrupt) };
    let profile = improve(device, file, finder, remote, &missing.kernel_addresses)?;
    let is_finished = match interrupt.is_requested() {
        true => Ok(false),
        false => agent.call(Request::WallClock).map(|_| true),
    };
    Ok(Fetched { profile, is_finished })
}
