//! What every view reads: a recording as a few [tables](Profile), with the stacks and names that they refer to.
//!
//! Text in here comes from a board. It is valid UTF-8 and nothing more, so each view escapes it.

#![cfg_attr(not(test), deny(clippy::print_stdout, clippy::print_stderr))]
// The page's engine reads no file, so it leaves the format's helpers unused.
#![cfg_attr(not(unix), allow(dead_code))]

pub mod audit;
mod clock;
mod counted;
pub mod deadlocks;
mod event;
#[cfg(any(test, feature = "examples"))]
pub mod examples;
mod excerpt;
#[cfg(unix)]
mod forget;
pub mod glob;
mod health;
mod lasting;
pub mod listing;
mod metadata;
pub mod names;
pub mod patched;
pub mod recording;
pub mod signature;
mod stacks;
#[cfg(unix)]
pub mod syscalls;
mod tables;
pub mod text;
mod tracepoint;
pub mod units;
mod warning;

use serde::{Deserialize, Serialize};

pub use clock::{ClockOffset, WallClock};
pub use counted::{Counted, Counts};
pub use event::{Event, Fields, Role, Unit};
pub use excerpt::{Detail, Excerpt, Need, Rows, Stretch};
pub use health::{Cost, Health};
pub use metadata::{Machine, Metadata};
pub use stacks::{
    End, Frame, Location, LocationId, Module, ModuleId, StackId, Stacks, Symbol, Via,
};
pub use stackwire_stream::Arch;
pub use tables::*;
pub use tracepoint::{Field, Format};
pub use warning::{Figures, Warning, WarningCode};

#[derive(Default, Serialize, Deserialize)]
pub struct Profile {
    pub format_version: u32,
    #[serde(with = "recording::metadata_as_stored")]
    pub metadata: Metadata,
    pub duration_ns: u64,

    pub samples: Vec<Sample>,
    /// None if the samples are all of the recording's, one by one.
    pub excerpt: Option<Excerpt>,
    pub slices: Slices,
    /// Each is a counter: one quantity over time.
    pub tracks: Vec<Track>,
    pub instants: Vec<Instant>,
    pub allocations: Vec<allocations::Allocation>,
    /// What children have touched of the blocks that are in a relative's ledger.
    pub inherited_allocations: Vec<allocations::Allocation>,
    pub heap_processes: Vec<allocations::Process>,
    pub crashes: Vec<crashes::Crash>,
    pub xruns: Vec<Xrun>,
    pub gaps: Gaps,
    #[cfg(unix)]
    #[serde(skip)]
    pub clues: Clues,

    /// Those of the instants that are events, even if one has none.
    pub origins: Vec<&'static Origin>,
    pub threads: Vec<Thread>,
    /// With those that gave no sample.
    pub threads_begun: u64,
    /// What their processes were called: by the first thread, and by the program's file.
    pub process_names: std::collections::BTreeSet<(u32, String)>,
    #[serde(skip)]
    pub stacks: Stacks,
    /// The tracepoint data of all samples, back to back.
    pub payloads: Vec<u8>,
    pub calls: blocking::Calls,
    /// Only in a recording of `stacks`, which has one sample for each thread.
    #[serde(skip)]
    pub inspection: Option<recording::inspection::Inspection>,
    pub job: Job,
    pub clock: WallClock,
    pub health: Health,
}

/// The processes and threads that the user chose, or the command. Others may have been recorded too.
#[derive(Default, Serialize, Deserialize)]
pub struct Job {
    pub pids: Vec<u32>,
    pub tids: Vec<u32>,
}

impl Job {
    pub fn add(&mut self, pids: Vec<u32>, tids: Vec<u32>) {
        for (known, new) in [(&mut self.pids, pids), (&mut self.tids, tids)] {
            known.retain(|id| !new.contains(id));
            known.extend(new);
        }
    }

    pub fn includes(&self, thread: &Thread) -> bool {
        self.pids.contains(&thread.pid) || self.tids.contains(&thread.tid)
    }
}

/// A thread under one name. A renamed thread has an entry for each name.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub comm: String,
}

impl Thread {
    /// The kernel gives none for the last switch of a thread that has exited.
    pub fn has_id(&self) -> bool {
        self.tid != u32::MAX
    }
}

impl Profile {
    /// Puts every table in order, once its rows are in.
    pub fn sort(&mut self) {
        self.sort_samples();
        self.slices.spans.sort_by_key(|span| (span.from_ns, std::cmp::Reverse(span.to_ns)));
        self.tracks.sort_by_key(|track| track.pid);
        self.instants.sort_by_key(|instant| instant.offset_ns);
        self.xruns.sort_by_key(|xrun| xrun.offset_ns);
        self.allocations.sort_by_key(|allocation| allocation.sample.offset_ns);
        self.gaps.sort_by_key(|gap| gap.from_ns);
        self.clock.readings.sort_by_key(|reading| reading.0);
    }

    pub fn sort_samples(&mut self) {
        if !self.samples.is_sorted_by_key(|sample| sample.offset_ns) {
            self.samples.sort_by_key(|sample| sample.offset_ns);
        }
    }

    pub fn thread(&self, sample: &Sample) -> &Thread {
        &self.threads[sample.thread as usize]
    }

    pub fn event(&self, sample: &Sample) -> &Event {
        &self.metadata.events[usize::from(sample.event)]
    }

    pub fn payload(&self, sample: &Sample) -> &[u8] {
        &self.payloads[sample.payload_start..][..usize::from(sample.payload_len)]
    }

    pub fn fields(&self, sample: &Sample) -> Fields {
        self.event(sample).fields(self.payload(sample))
    }

    /// A sample's frames, leaf first: the kernel's, then the user's.
    pub fn frames(&self, sample: &Sample) -> impl Iterator<Item = Frame<'_>> {
        self.stacks.frames(sample.kernel_stack).chain(self.stacks.frames(sample.user_stack))
    }
}
