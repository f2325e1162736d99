//! Making the rings, and pointing every event at its CPU's.
//!
//! The rings belong to idle events on the draining thread itself, so they outlive any thread that
//! we watch. Each CPU has one for samples and one for mappings, forks and exits: the kernel counts
//! losses by ring, and this way a count of lost samples is exact.

use std::fs::File;

use nix::errno::Errno;
use rustc_hash::FxHashMap;
use stackwire_protocol::attr::{Attr, flag};
use stackwire_protocol::message::{Job, Plan, Step};

use crate::events::{self, Subject};
use crate::failure::{Error, Result};
use crate::procfs;
use crate::ring::{Ring, page_size};
use crate::sys::{self, Control};

const READ_ID: u64 = 1 << 2;
/// The kernel's largest record must fit.
const MIN_SAMPLE_RING: u32 = 64 << 10;
const MAX_TRACKING_RING: u32 = 256 << 10;
/// After the first pass, only threads started by one not yet attached can be missing.
const MAX_PASSES: usize = 5;

pub struct CpuRing {
    pub ring: Ring,
    pub cpu: u32,
    pub holds_samples: bool,
    /// The time of the last record read.
    pub time: u64,
    /// It has been too full for a record at some point.
    pub may_hide_loss: bool,
}

#[derive(Default)]
pub struct Attachment {
    /// The sample rings come first.
    pub rings: Vec<CpuRing>,
    pub ring_bytes: u32,
    /// From the kernel's id of an event to its index in the plan.
    pub event_of: FxHashMap<u64, u16>,
    /// A thread may have both inherited an event and had it opened, and so be sampled twice.
    pub may_overlap: bool,
    /// Each with whether it is for us to enable, and whether it samples.
    opened: Vec<(File, bool, bool)>,
}

impl Attachment {
    pub fn open(job: &Job, plan: &Plan, command: Option<u32>) -> Result<Self> {
        let mut this = Self { ring_bytes: plan.ring_bytes, ..Self::default() };
        while let Err(error) = this.map_rings(job, plan) {
            let is_too_large =
                error.0.step == Step::Ring && (error.is(Errno::EPERM) || error.is(Errno::ENOMEM));
            if !is_too_large || this.ring_bytes <= MIN_SAMPLE_RING {
                return Err(error);
            }
            this.ring_bytes /= 2;
        }
        let tracked = tracked(job, plan);
        let (mut tracking, mut sampling) = (Vec::new(), Vec::new());
        for pass in 0..MAX_PASSES {
            let before = sampling.len();
            for subject in newcomers(events::subjects(&tracked, command), &mut tracking) {
                this.add(subject, &plan.tracker, None, None)?;
            }
            for subject in newcomers(events::subjects(job, command), &mut sampling) {
                this.add_events(subject, plan, false)?;
                this.may_overlap |= pass > 0;
            }
            if sampling.len() == before {
                break;
            }
        }
        this.add_events(Subject::System, plan, true)?;
        Ok(this)
    }

    fn map_rings(&mut self, job: &Job, plan: &Plan) -> Result<()> {
        self.rings.clear();
        let tracking_bytes = (self.ring_bytes / 4).min(MAX_TRACKING_RING).max(page_size() as u32);
        // A new mapping wakes us at once, to open its file while its process is still there.
        for (cpus, bytes, watermark, holds_samples) in [
            (&job.cpus, self.ring_bytes, self.ring_bytes / 4, true),
            (&plan.online_cpus, tracking_bytes, 1, false),
        ] {
            // Once enabled, an owner reports our own renaming, which puts a record in its ring.
            let unwanted = flag::MMAP | flag::MMAP2 | flag::TASK;
            let flags = plan.tracker.flags & !unwanted
                | flag::WATERMARK
                | if holds_samples { flag::DISABLED } else { 0 };
            let attr = Attr { flags, wakeup_watermark: watermark, ..plan.tracker };
            for &cpu in cpus {
                let owner = sys::perf_event_open(&attr, 0, cpu as i32)
                    .map_err(|errno| Error::from(errno).during(Step::Tracker))?;
                let ring = Ring::map(owner, bytes as usize)
                    .map_err(|errno| Error::from(errno).during(Step::Ring))?;
                self.rings.push(CpuRing {
                    ring,
                    cpu,
                    holds_samples,
                    time: 0,
                    may_hide_loss: false,
                });
            }
        }
        Ok(())
    }

    fn add_events(&mut self, subject: Subject, plan: &Plan, whole_system: bool) -> Result<()> {
        for (index, event) in plan.events.iter().enumerate() {
            if event.whole_system == whole_system {
                self.add(subject, &event.attr, Some(index as u16), event.filter.as_deref())?;
            }
        }
        Ok(())
    }

    /// Opens the plan's event `index`, or the tracker, on each CPU that has a ring for it.
    fn add(
        &mut self,
        subject: Subject,
        attr: &Attr,
        index: Option<u16>,
        filter: Option<&str>,
    ) -> Result<()> {
        let attr = Attr { read_format: READ_ID, ..*attr };
        let step = index.map_or(Step::Tracker, Step::Event);
        for ring in self.rings.iter().filter(|ring| ring.holds_samples == index.is_some()) {
            let Some(event) =
                subject.open(&attr, ring.cpu as i32).map_err(|error| error.during(step))?
            else {
                break;
            };
            sys::control(&event, Control::WriteToRingOf(&ring.ring.owner))
                .map_err(|errno| Error::from(errno).during(step))?;
            if let Some(index) = index {
                events::set_filter(&event, filter, index)?;
                let [_, id] = events::read(&event)?;
                self.event_of.insert(id, index);
            }
            self.opened.push((event, !matches!(subject, Subject::Command(_)), index.is_some()));
        }
        Ok(())
    }

    /// Enables either the sampling events or the trackers.
    pub fn enable(&self, sampling: bool) {
        for (event, ..) in self.opened.iter().filter(|opened| opened.1 && opened.2 == sampling) {
            let _ = sys::control(event, Control::Enable);
        }
    }

    pub fn disable(&self) {
        for (event, ..) in self.opened.iter().rev() {
            let _ = sys::control(event, Control::Disable);
        }
    }
}

/// Whose mappings matter: any thread of a process can map what another one runs.
pub fn tracked(job: &Job, plan: &Plan) -> Job {
    let processes = job.pids.iter().chain(&job.tids).filter_map(|&id| procfs::process_of(id));
    let whole_system = job.whole_system || plan.events.iter().any(|event| event.whole_system);
    Job { whole_system, pids: processes.collect(), ..Job::default() }
}

/// Those of `subjects` that are not in `seen`, which gains them.
fn newcomers(mut subjects: Vec<Subject>, seen: &mut Vec<Subject>) -> Vec<Subject> {
    subjects.retain(|subject| {
        let is_new = !seen.contains(subject);
        if is_new {
            seen.push(*subject);
        }
        is_new
    });
    subjects
}
