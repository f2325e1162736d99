//! The list of sources. Each is a [`Source`](crate::capture::source::Source), with a function `open`.

mod blocked;
mod calls;
mod census;
mod courier;
mod heap;
mod job;
mod log;
mod marks;
mod overruns;
pub mod patches;
mod perf;
pub mod ptrace;
mod stacks;
mod tracks;
mod trigger;
mod xruns;

use crate::capture::source::{Opened, Setup};
use crate::capture::stream::Sources;
use crate::failure::Result;

type Open = fn(&mut Setup) -> Opened;

/// They take their turns in this order, and a sample passes them in this order.
const ALL: &[Open] = &[
    extra(ptrace::open),
    // It takes its last reading while the scheduler's events are still recorded.
    extra(census::open),
    perf::open,
    extra(trigger::open),
    extra(xruns::open),
    extra(tracks::open),
    extra(marks::open),
    extra(heap::open),
    extra(log::open),
    extra(patches::open),
    extra(overruns::open),
    // Those after it see only the samples that are wanted.
    extra(job::open),
    stacks::open,
    blocked::open,
    // It writes the samples itself, so it is the last.
    extra(calls::open),
];

/// The small agent has no code for such a source.
const fn extra(open: Open) -> Open {
    if cfg!(feature = "extras") { open } else { |_| Ok(None) }
}

pub fn open(setup: &mut Setup) -> Result<Sources> {
    let mut sources = Vec::new();
    for open in ALL {
        if let source @ Some(_) = open(setup)? {
            sources.push(source);
        }
    }
    Ok(sources)
}
