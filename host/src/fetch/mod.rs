//! Fetching what a finished recording lacks, and adding the better stacks to it.

mod remote;
mod strip;

use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashSet;
use stackwire_protocol::message::Request;

pub use remote::BoardFiles;
use stackwire_profile::recording::KernelInfo;
use stackwire_profile::{End, Location, LocationId, Profile};
use stackwire_resolve::symbols::{Finder, Kallsyms};

use crate::board::{Device, kernel};
use crate::interrupt::Graceful;
use crate::terminal;

/// What a recording is without.
pub struct Missing {
    /// Stacks that end for want of a binary.
    pub stacks: usize,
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
        let around =
            |at: &Location| [at.address.wrapping_sub(at.is_return_address.into()), at.address];
        let mut kernel_addresses: Vec<_> = unnamed.flat_map(around).collect();
        kernel_addresses.sort_unstable();
        kernel_addresses.dedup();
        let cut_short = profile.samples.iter().filter(|sample| sample.end == End::MissingBinary);
        Self { stacks: cut_short.count(), kernel_addresses }
    }

    pub fn is_nothing(&self) -> bool {
        self.stacks == 0 && self.kernel_addresses.is_empty()
    }
}

pub fn say_how_to_resume(device: &Device, file: &Path) {
    terminal::say(format_args!(
        "`stackwire fetch {} {}` gets the binaries and kernel names that are still missing.",
        device.agent.name,
        file.display()
    ));
}

pub struct Fetched {
    pub profile: Profile,
    /// False after Ctrl-C, and an error if the link failed. What came before is kept.
    pub is_finished: Result<bool>,
}

/// `is_own` if this very agent made the recording.
pub fn complete(
    device: &Device,
    file: &Path,
    finder: Finder,
    missing: &Missing,
    is_own: bool,
) -> Result<Fetched> {
    let (agent, interrupt) = (&device.agent, Graceful::begin());
    let remote =
        BoardFiles { agent, may_fetch: true, saw_them_mapped: is_own, interrupt: Some(&interrupt) };
    let mut name_kernel = |info: &KernelInfo| -> Result<Kallsyms> {
        kernel::symbols_around(device, info, &missing.kernel_addresses)
    };
    let opened = stackwire_resolve::improve(file, finder, Box::new(remote), &mut name_kernel)?;
    opened.new_warnings.iter().for_each(|warning| terminal::warn(&warning.message));
    let profile = opened.profile;
    let is_finished = agent.call(Request::WallClock).map(|_| !interrupt.is_requested());
    Ok(Fetched { profile, is_finished })
}
