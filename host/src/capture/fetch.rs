//! Fetching what a finished recording lacks, and adding the better stacks to it.

use std::path::Path;

use anyhow::Result;
use rustc_hash::FxHashSet;
use stackwire_protocol::message::Request;

use super::remote::BoardFiles;
use super::{Device, Recorded, kernel};
use crate::interrupt::Graceful;
use crate::profile::{End, Location, LocationId, Profile};
use crate::recording::KernelInfo;
use crate::symbols::{Finder, Kallsyms};
use crate::{resolve, terminal};

/// What a recording is without.
pub struct Lack {
    /// Stacks that end for want of a binary.
    pub stacks: usize,
    /// In rising order.
    pub kernel_addresses: Vec<u64>,
}

impl Lack {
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

/// On a slow link, fetching waits until the capture has ended. `finder` is None if it is not wanted.
pub fn after_capture(
    device: &Device,
    mut recorded: Recorded,
    file: &Path,
    finder: Option<Finder>,
) -> Recorded {
    let lack = Lack::of(&recorded.profile);
    if device.agent.traits().bytes_per_second.is_none() || lack.is_nothing() || !file.is_file() {
        return recorded;
    }
    let mut is_done = false;
    if let Some(finder) = finder.filter(|_| recorded.ending.is_ok()) {
        if lack.stacks > 0 {
            terminal::say(
                "The recording is safe. Ctrl-C stops the fetching, which can be resumed.",
            );
        }
        let finished = complete(device, file, finder, &lack, true).and_then(|fetched| {
            recorded.profile = fetched.profile;
            fetched.is_finished
        });
        is_done = finished
            .inspect_err(|error| terminal::warn(format_args!("{error:#}")))
            .unwrap_or(false);
    }
    if !is_done {
        say_how_to_resume(device, file);
    }
    recorded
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
    lack: &Lack,
    is_own: bool,
) -> Result<Fetched> {
    let (agent, interrupt) = (&device.agent, Graceful::begin());
    let remote =
        BoardFiles { agent, may_fetch: true, saw_them_mapped: is_own, interrupt: Some(&interrupt) };
    let mut name_kernel = |info: &KernelInfo| -> Result<Kallsyms> {
        kernel::symbols_around(device, info, &lack.kernel_addresses)
    };
    let profile = resolve::improve(file, finder, Box::new(remote), &mut name_kernel)?;
    let is_finished = agent.call(Request::WallClock).map(|_| !interrupt.is_requested());
    Ok(Fetched { profile, is_finished })
}
