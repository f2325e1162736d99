//! Instruments: each says what it needs, and gets its source ready on the board.
//!
//! [`rules`] holds any combination of them against each other, before a board is reached.

mod audit;
mod calls;
mod census;
mod crashes;
mod detached;
mod flight;
pub mod heap;
mod log;
pub mod marks;
mod model;
mod ptrace;
pub mod rules;
mod samples;
mod sched;
mod tracks;

use anyhow::Result;
use stackwire_profile::Metadata;
use stackwire_protocol::message::{Failure, Job};
use stackwire_resolve::symbols::Finder;

use super::JobArgs;
use crate::board::Device;
use crate::board::facts::Facts;
use crate::plan::{Planned, Settings};

/// One that implies others comes after any that implies it. Tracks come before those that ask for
/// the job, so that a wrong track is refused before files are pushed or probes are made. The events for
/// crashes follow the sampler's, and come before any that are not opened.
const INSTRUMENTS: &[&dyn Instrument] = &[
    &flight::Flight,
    &audit::Auditor,
    &detached::Detached,
    &ptrace::Ptrace,
    &crashes::Crashes,
    &sched::Sched,
    &census::Census,
    &marks::Marks,
    &tracks::Tracks,
    &samples::Samples,
    &heap::Heap,
    &calls::Calls,
    &log::Log,
    &model::Model,
];

pub fn wanted(settings: &Settings) -> impl Iterator<Item = &'static dyn Instrument> {
    INSTRUMENTS.iter().copied().filter(|instrument| instrument.is_wanted(settings))
}

/// What `--tracks` takes besides tracks of numbers.
pub fn track_names() -> impl Iterator<Item = &'static str> {
    INSTRUMENTS.iter().filter_map(|instrument| instrument.track_name())
}

/// The methods are called in this order, and all but the first only if it is wanted.
pub trait Instrument: Sync {
    fn is_wanted(&self, settings: &Settings) -> bool;

    /// The name that asks for it in `--tracks`, if one does.
    fn track_name(&self) -> Option<&'static str> {
        None
    }

    /// Turns on the instruments that it builds on.
    fn imply(&self, _settings: &mut Settings) {}

    fn needs(&self, _settings: &Settings) -> Needs {
        Needs::LARGER_AGENT
    }

    /// Refuses the settings that it cannot work with.
    fn check(&self, _settings: &Settings) -> Result<()> {
        Ok(())
    }

    /// Adds the facts that the plan needs for it.
    fn survey(&self, _stage: &mut Stage, _facts: &mut Facts) -> Result<()> {
        Ok(())
    }

    /// Adds its source to the plan, and gets the board ready for that.
    fn prepare(&self, _stage: &mut Stage, _facts: &Facts, _planned: &mut Planned) -> Result<()> {
        Ok(())
    }

    /// Adds what its tracker has to know.
    fn describe(&self, _settings: &Settings, _planned: &Planned, _metadata: &mut Metadata) {}

    /// Says why the capture did not start, if it knows.
    fn explain(&self, _device: &Device, _failure: &Failure) -> Result<Option<String>> {
        Ok(None)
    }
}

#[derive(Clone, Copy, Default)]
pub struct Needs {
    pub larger_agent: bool,
    /// It takes perf events. This goes on from "the ptrace sampler", and says why.
    pub perf_events: Option<&'static str>,
}

impl Needs {
    const LARGER_AGENT: Self = Self { larger_agent: true, perf_events: None };
}

/// What an instrument has at hand while a capture is set up.
pub struct Stage<'a> {
    pub device: &'a Device,
    pub args: &'a JobArgs,
    pub settings: &'a Settings,
    pub finder: &'a mut Finder,
    pub job: Option<Job>,
}

impl Stage<'_> {
    /// Pushing its files can take long, so that waits until the job is first asked for.
    pub fn job(&mut self) -> Result<Job> {
        let job = self.job.take().map_or_else(|| self.args.prepare(self.device), Ok)?;
        Ok(self.job.insert(job).clone())
    }
}
