//! `--trigger-xrun`: the entries and exits of `ioctl`, in which the agent finds ALSA's xruns.
//!
//! ALSA's own tracepoint needs `CONFIG_SND_PCM_XRUN_DEBUG`, and `syscalls:*` skips 32-bit programs
//! on a 64-bit kernel. The kernel cannot filter on a call's arguments, so the agent does that.

use anyhow::{Context, Result};
use stackwire_profile::Role;
use stackwire_profile::syscalls::Abi;
use stackwire_protocol::flight::SoundCalls;

use super::{Planner, Usage, trace};
use crate::board::spec::Spec;

pub(super) fn add(planner: &mut Planner) -> Result<SoundCalls> {
    let [entry, exit] = trace::raw_calls(planner.facts)
        .context("--trigger-xrun cannot watch sound devices here. Try --trigger-wait")?;
    let first = planner.chosen.len() as u16;
    let calls = layout(&entry, &exit, first)
        .context("this kernel's system-call events have unknown fields")?;
    let abis = [false, true].map(|narrow| Abi::new(planner.facts.basics.arch, narrow));
    let ioctls = abis.iter().flat_map(|abi| abi.calls()).filter(|call| call.1 == "ioctl");
    let ioctls = trace::ranges(ioctls.map(|call| call.0).collect());
    // The program that serves the device is often a server, and not the job.
    let usage = Usage { stacks: false, whole_system: true };
    for spec in [entry, exit] {
        planner.add_as(Role::SoundCall, trace::only(&spec, &ioctls), usage)?;
    }
    Ok(calls)
}

fn layout(entry: &Spec, exit: &Spec, first: u16) -> Option<SoundCalls> {
    let at = |spec: &Spec, name| Some(spec.format.as_ref()?.field(name)?.fixed_offset()? as u16);
    // The call's number is one word, and the arguments follow it.
    let arguments = at(entry, "args")?;
    let word = arguments.checked_sub(at(entry, "id")?)?;
    Some(SoundCalls {
        entry: first,
        exit: first + 1,
        arguments: [0, 1, 2].map(|index| arguments + index * word),
        result: at(exit, "ret")?,
    })
}
