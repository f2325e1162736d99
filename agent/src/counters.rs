//! Events that only count.

use std::fs::File;

use stackwire_protocol::attr::Attr;
use stackwire_protocol::message::{Count, EventPlan, Job, Step};

use crate::events::{self, Subject};
use crate::failure::Result;
use crate::sys::{self, Control};

const READ_TIME_ENABLED_AND_RUNNING: u64 = 0b11;

#[derive(Default)]
pub struct Counters(Vec<Vec<File>>);

impl Counters {
    pub fn start(job: &Job, command: Option<u32>, plans: &[EventPlan]) -> Result<Self> {
        let subjects = events::subjects(job, command);
        let mut cpus: Vec<_> = job.cpus.iter().map(|&cpu| cpu as i32).collect();
        if cpus.is_empty() {
            cpus.push(-1);
        }
        let mut counters = Vec::new();
        for (index, plan) in plans.iter().enumerate() {
            let attr = Attr { read_format: READ_TIME_ENABLED_AND_RUNNING, ..plan.attr };
            let mut opened = Vec::new();
            for subject in &subjects {
                for &cpu in &cpus {
                    opened.extend(
                        subject
                            .open(&attr, cpu)
                            .map_err(|error| error.during(Step::Event(index as u16)))?,
                    );
                }
            }
            for event in &opened {
                events::set_filter(event, plan.filter.as_deref(), index as u16)?;
            }
            counters.push(opened);
        }
        if !matches!(subjects[..], [Subject::Command(_)]) {
            counters.iter().flatten().try_for_each(|event| sys::control(event, Control::Enable))?;
        }
        Ok(Self(counters))
    }

    pub fn finish(self) -> Vec<Count> {
        let sum = |opened: &Vec<File>| {
            let mut total = Count::default();
            for [value, enabled, running] in
                opened.iter().filter_map(|event| events::read(event).ok())
            {
                total.value += value;
                total.enabled_ns += enabled;
                total.running_ns += running;
            }
            total
        };
        self.0.iter().map(sum).collect()
    }
}
