//! The list of extra requests, and of the moments at which they leave something to be done.
//!
//! The small agent can read none of these requests, and so does nothing at these moments.

mod descriptors;
mod fifo;
mod groups;
pub mod keeper;
pub mod launch;
mod switches;
mod uprobes;
pub mod wanted;

use std::sync::Mutex;

use stackwire_protocol::extras::{Counts, Extra};
use stackwire_protocol::message::{Answer, Job, Plan, System};

use crate::failure::{Result, lock};
use crate::job::Run;
use crate::scratch::Scratch;
use crate::sinks::store::{place, session, spool};
use crate::sources::patches;
pub use keeper::Awaited as Held;
use wanted::wanted;

#[cfg(feature = "extras")]
pub type Request = Extra;
#[cfg(not(feature = "extras"))]
pub type Request = stackwire_protocol::extras::NoExtra;

const ARE_BUILT_IN: bool = cfg!(feature = "extras");
/// Only there does the kernel need help with that.
const TAKES_PROBES_OUT: bool = ARE_BUILT_IN && cfg!(target_arch = "arm");

static LAST_COUNTS: Mutex<Option<Counts>> = Mutex::new(None);

pub fn describe(system: System) -> System {
    System { has_extras: ARE_BUILT_IN, ..system }
}

pub fn answer(request: impl Into<Extra>, run: &Run, scratch: &Scratch) -> Result<Answer> {
    let path = |path: Vec<u8>| Answer::Bytes(path.into());
    match request.into() {
        Extra::Extend(extras) => {
            wanted::set(*extras);
            groups::install();
            wanted().spool.as_ref().map_or(Ok(()), spool::open).map(|()| Answer::Done)
        }
        Extra::Locate { program, cwd } => {
            let folder = cwd.map_or_else(|| scratch.folder(), |cwd| cwd.into_vec());
            launch::locate(&program, &folder).map(path)
        }
        Extra::Lend { library, ring_bytes } => {
            launch::lend(&library, ring_bytes, scratch).map(path)
        }
        Extra::MakeFifo { path } => fifo::make(&path, scratch).map(|()| Answer::Done),
        Extra::Tick => Ok(Answer::Number(crate::clock::tick())),
        Extra::ReadCounts => {
            let counts = run.counts().or_else(|| lock(&LAST_COUNTS).clone());
            Ok(Answer::Counts(counts.unwrap_or_default()))
        }
        Extra::Detach => spool::detach().map(Answer::Number),
        Extra::Owner { spool, end } => Ok(Answer::Number(spool::owner(&spool, end).into())),
        Extra::Descriptors { pid } => Ok(path(descriptors::of(pid))),
        Extra::SocketDiagnosis(question) => descriptors::diagnose(&question).map(path),
        Extra::ShowSwitches { attr, address } => {
            switches::show(&attr, address, run.command_pid()).map(|()| Answer::Done)
        }
        Extra::TimeMarker(plan) => patches::time_marker(&plan).map(Answer::Number),
        Extra::Inspect(path) => place::inspect(&path).map(Answer::Place),
    }
}

/// In the command's child.
pub fn before_exec() -> nix::Result<()> {
    if ARE_BUILT_IN { launch::enter() } else { Ok(()) }
}

pub fn before_capture(job: &Job, plan: &Plan, command: Option<u32>) -> Result<Option<Held>> {
    let probes = if TAKES_PROBES_OUT { wanted().uprobes.as_ref() } else { None };
    probes.map(|probes| uprobes::hold(probes, job, plan, command)).transpose()
}

pub fn before_end(run: &Run) {
    if ARE_BUILT_IN && let counts @ Some(_) = run.counts() {
        *lock(&LAST_COUNTS) = counts;
    }
    if ARE_BUILT_IN {
        switches::end();
    }
}

pub fn after_capture(probes: Option<Held>) {
    drop(probes);
    if ARE_BUILT_IN {
        fifo::close_all();
    }
}

pub fn is_detached() -> bool {
    ARE_BUILT_IN && spool::is_detached()
}

pub fn after_serving() {
    if ARE_BUILT_IN {
        spool::close();
    }
}

pub fn before_exit() {
    if ARE_BUILT_IN {
        session::hold();
    }
}

/// For an agent that a keeper has started. None if it has no such mode.
pub fn run_mode(mode: &[u8], argument: &[u8]) -> Option<Result<()>> {
    match mode {
        b"unprobe" if TAKES_PROBES_OUT => Some(uprobes::take_out(argument)),
        b"unpatch" if ARE_BUILT_IN && patches::ARE_POSSIBLE => {
            Some(patches::area::take_out(argument))
        }
        _ => None,
    }
}
