//! The events of a job while they are open, and what they have counted once they are closed.

use std::fs::File;
use std::sync::{Mutex, OnceLock};

use nix::errno::Errno;
use stackwire_protocol::attr::{Attr, flag};
use stackwire_protocol::message::{Count, EventPlan, Step};

use crate::events::Subject;
use crate::failure::{Error, Result, lock};
use crate::sys::{self, Control};

const READ_TIMES_AND_ID: u64 = 0b111;

static TOTALS: Mutex<Vec<Count>> = Mutex::new(Vec::new());

/// It gets the event's place in the plan, and its CPU.
type Opener = fn(Subject, &Attr, Option<u16>, i32) -> Result<Option<File>>;

static OPENER: OnceLock<Opener> = OnceLock::new();

/// Without one, no event is in a group.
pub fn open_with(opener: Opener) {
    let _ = OPENER.set(opener);
}

/// By event, of all that were closed since the last call.
pub fn take_totals() -> Vec<Count> {
    std::mem::take(&mut lock(&TOTALS))
}

/// For a sampler that opens no event.
pub fn add_total(count: Count) {
    lock(&TOTALS).push(count);
}

pub struct Event {
    pub file: File,
    /// Its place in the plan. The tracker has none.
    pub index: Option<u16>,
    pub subject: Subject,
    pub cpu: i32,
    /// What it counts may be counted by another as well.
    pub may_overlap: bool,
    starts_at_exec: bool,
}

impl Event {
    /// It starts disabled. None if its thread has exited, or its CPU is offline or not for it.
    pub fn open(
        subject: Subject,
        plan: &EventPlan,
        index: Option<u16>,
        cpu: i32,
    ) -> Result<Option<Self>> {
        if !plan.cpus.is_empty() && !plan.cpus.contains(&(cpu as u32)) {
            return Ok(None);
        }
        let attr = Attr { read_format: plan.attr.read_format | READ_TIMES_AND_ID, ..plan.attr };
        let opened = match OPENER.get() {
            Some(open) => open(subject, &attr, index, cpu),
            None => subject.open(&attr, cpu, sys::NO_GROUP),
        };
        let file = match opened {
            Ok(Some(file)) => file,
            Err(error) if !(error.is(Errno::ENODEV) && crate::hotplug::is_offline(cpu)) => {
                return Err(error.during(index.map_or(Step::Tracker, Step::Event)));
            }
            _ => return Ok(None),
        };
        if let Some(filter) = &plan.filter {
            let filter = std::ffi::CString::new(filter.as_str()).unwrap_or_default();
            sys::control(&file, Control::Filter(&filter)).map_err(|errno| {
                Error::from(errno).during(index.map_or(Step::Other, Step::Filter))
            })?;
        }
        let starts_at_exec =
            matches!(subject, Subject::Command(_)) && attr.flags & flag::DISABLED == 0;
        Ok(Some(Self { file, index, subject, cpu, may_overlap: false, starts_at_exec }))
    }

    /// A command's events are enabled by its `exec`, unless the plan has them wait for a delay.
    pub fn enable(&self) {
        if !self.starts_at_exec {
            let _ = sys::control(&self.file, Control::Enable);
        }
    }

    /// Its count, the times for which it was enabled and ran, and the kernel's id for it.
    pub fn read(&self) -> [u64; 4] {
        let mut words = [[0; 8]; 64];
        let len = nix::unistd::read(&self.file, words.as_flattened_mut()).unwrap_or(0);
        // A group's leader starts with the group's size, and has its own count after the times.
        [if len > 32 { 3 } else { 0 }, 1, 2, if len > 32 { 4 } else { 3 }]
            .map(|at| u64::from_ne_bytes(words[at]))
    }

    /// A thread's events outlast their CPU's going offline, and the CPU's own do not.
    pub fn dies_with(&self, cpu: u32) -> bool {
        self.subject == Subject::System && self.cpu == cpu as i32
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        let (Some(index), false) = (self.index, self.may_overlap) else { return };
        let ([value, enabled, running, _], mut totals) = (self.read(), lock(&TOTALS));
        while totals.len() <= index.into() {
            totals.push(Count::default());
        }
        let total = &mut totals[usize::from(index)];
        total.value += value;
        total.enabled_ns += enabled;
        total.running_ns += running;
    }
}
