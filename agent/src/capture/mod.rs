//! Sampling, on a thread of its own: kernel ring, [`drain`], [`parse`], [`stream`], [`spool`].

mod alarms;
mod attach;
mod blocked;
#[cfg(feature = "extras")]
mod calls;
mod drain;
mod errands;
#[cfg(feature = "extras")]
mod feeds;
mod generators;
#[cfg(feature = "extras")]
mod known;
mod packaging;
mod parcel;
pub mod parse;
#[cfg(feature = "extras")]
pub mod ptrace;
/// Only the larger agent has one.
#[cfg(not(feature = "extras"))]
#[path = "no_recorder.rs"]
mod recorder;
#[cfg(feature = "extras")]
mod recorder;
mod snapshots;
mod spool;
mod stacks;
mod stream;
mod survey;
mod tracking;
mod urgency;

use std::fs::File;
use std::sync::{Arc, OnceLock};

use stackwire_protocol::message::{Failure, Job, Plan};

use crate::failure::{Error, Result};
use crate::probe::SavedCpus;
use crate::{command, probe, sys};
use drain::Drain;

pub struct Capture {
    /// Closing it tells the thread to finish.
    running: File,
    thread: sys::Thread,
    _cpus: Option<SavedCpus>,
    #[cfg(feature = "extras")]
    _uprobes: Option<crate::extras::uprobes::Held>,
}

/// Moves the link's writer and this thread, which serves files. New threads follow this one.
/// It gets its CPUs back afterwards, since a later command would inherit them.
fn move_with_the_writer(cpu: u32) -> nix::Result<SavedCpus> {
    let saved = SavedCpus::new()?;
    probe::move_to(cpu)?;
    crate::outbox::writer().map_or(Ok(()), |writer| probe::pin(writer, cpu))?;
    Ok(saved)
}

impl Capture {
    /// Also gives the size that each CPU's ring got.
    pub fn start(job: Job, plan: Plan, command: Option<u32>) -> Result<(Self, u32)> {
        #[cfg(feature = "extras")]
        let _uprobes = match &crate::extras::wanted().uprobes {
            Some(probes) if cfg!(target_arch = "arm") => {
                Some(crate::extras::uprobes::hold(probes, &job, &plan, command)?)
            }
            _ => None,
        };
        let (stop, running) = command::pipe()?;
        let _cpus = plan.cpu.map(move_with_the_writer).transpose()?;
        let verdict = Arc::new(OnceLock::<std::result::Result<u32, Failure>>::new());
        let report = verdict.clone();
        let thread = sys::Thread::spawn(1 << 20, move || {
            sys::set_thread_nice(0, plan.nice);
            #[cfg(feature = "extras")]
            if crate::extras::wanted().ptrace {
                match ptrace::Sampler::start(&job, plan, command) {
                    Ok(sampler) => {
                        sampler.run_until_closed(stop, Box::new(move || _ = report.set(Ok(0))))
                    }
                    Err(error) => drop(report.set(Err(error.0))),
                }
                return;
            }
            match Drain::start(&job, plan, command) {
                Ok(drain) => {
                    let _ = report.set(Ok(drain.ring_bytes()));
                    drain.run_until_closed(&stop);
                }
                Err(error) => drop(report.set(Err(error.0))),
            }
        })?;
        let ring_bytes = verdict.wait().clone().map_err(Error)?;
        Ok((
            Self {
                running,
                thread,
                _cpus,
                #[cfg(feature = "extras")]
                _uprobes,
            },
            ring_bytes,
        ))
    }

    /// Returns once the last chunk is in the outbox and the events are closed.
    pub fn stop(self) {
        drop(self.running);
        self.thread.join();
    }
}
