//! Trackers turn records into rows. Each follows one source, and knows nothing of the others.

mod blocking;
mod calls;
mod clues;
mod crashes;
mod heap;
mod log;
mod long_stacks;
mod marks;
mod spans;
mod tracks;
mod xruns;

use stackwire_profile::recording::Resolved;
use stackwire_profile::{Metadata, Profile, Warning, WarningCode};
use stackwire_stream::kind::Kind;
use stackwire_stream::record::Sample;

use crate::timeline::{OwnedSample, Tasks, Threads};
use crate::walker::Walker;

/// It gives a tracker, unless the recording can have nothing for it.
type Start = fn(&Metadata) -> Option<Box<dyn Tracker>>;

const TRACKERS: &[Start] = &[
    long_stacks::start,
    tracks::start,
    marks::start,
    calls::start,
    heap::start,
    blocking::start,
    log::start,
    crashes::start,
    clues::start,
    xruns::start,
];

pub fn start_all(metadata: &Metadata) -> Vec<Box<dyn Tracker>> {
    TRACKERS.iter().filter_map(|start| start(metadata)).collect()
}

/// It is told of everything in time order.
pub trait Tracker {
    fn follow(&mut self, _news: News, _scene: &mut Scene) {}

    /// Comes before a sample is unwound. It may put its registers right, or take it as its own.
    fn takes(&mut self, _sample: &mut OwnedSample, _scene: &mut Scene) -> bool {
        false
    }

    /// Comes once it is sure that a sample will be a row.
    fn keeps(&mut self, _sample: &OwnedSample, _scene: &mut Scene) {}

    /// Comes just before a sample becomes a row. It may change its period and its payload.
    fn sample(&mut self, _sample: &mut Sample, _stacks: &Resolved, _scene: &mut Scene) {}

    /// The stream has ended. Warnings that are given by now are stored in the recording.
    fn conclude(&mut self, _profile: &mut Profile) {}

    /// Adds the rows that it has kept back. The samples are still in the order in which they came.
    fn finish(self: Box<Self>, _profile: &mut Profile) {}
}

#[derive(Clone, Copy)]
pub enum News<'a> {
    Note {
        kind: Kind,
        tid: u32,
        bytes: &'a [u8],
    },
    ThreadBegan {
        tid: u32,
        creator: u32,
    },
    ThreadEnded(u32),
    ProcessBegan {
        pid: u32,
        parent_tid: u32,
        parent: u32,
    },
    ProcessNamed(u32),
    /// The profile's job has more processes or threads now.
    JobNamed,
    /// Its last thread has exited, or else it has started another program.
    ProgramEnded {
        pid: u32,
        has_exited: bool,
    },
    /// The count is 0 if it is not known.
    Lost {
        what: Lost,
        since_ns: u64,
        count: u64,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Lost {
    Everything,
    /// Hits of tracepoints and probes may be among them.
    Samples,
    Notes(Kind),
}

impl Lost {
    pub fn covers(self, what: Self) -> bool {
        self == what || self == Self::Everything
    }
}

/// The recording as it stands at one record.
pub struct Scene<'a, 'w> {
    /// The record's offset, which is 0 before the capture began.
    pub now: u64,
    /// The same, by the board's clock.
    pub time: u64,
    pub has_begun: bool,
    /// All but its stacks, which are the walker's until the end.
    pub profile: &'a mut Profile,
    pub tasks: &'a Tasks,
    pub walker: &'a Walker<'w>,
    pub threads: &'a mut Threads,
    pub names: &'a mut Names,
}

pub use crashes::add_surroundings;
pub use spans::Names;

impl Scene<'_, '_> {
    /// Its index among the profile's threads, under the name that it has now.
    pub fn thread(&mut self, pid: u32, tid: u32) -> u32 {
        let known = self.profile.threads.len();
        let index = self.threads.index(self.tasks, (pid, tid), &mut self.profile.threads);
        if self.profile.threads.len() > known {
            let program = self.tasks.program(pid).map(|it| self.walker.binaries.file_name(it));
            let names = program.into_iter().chain(self.tasks.name(pid).map(|name| &**name));
            self.profile.process_names.extend(names.map(|name| (pid, name.into())));
        }
        index
    }
}

fn warn(profile: &mut Profile, code: WarningCode, message: impl Into<String>) {
    profile.health.add_warning(Warning::new(code, message));
}
