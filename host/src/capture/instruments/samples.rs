//! Samples of perf events.

use anyhow::Result;
use stackwire_profile::Metadata;

use super::{Instrument, Needs, Stage};
use crate::board::events::may_need_a_group;
use crate::board::facts::Facts;
use crate::capture::neighbours;
use crate::plan::{Planned, Settings};

pub struct Samples;

impl Instrument for Samples {
    fn is_wanted(&self, settings: &Settings) -> bool {
        !settings.ptrace
    }

    fn needs(&self, settings: &Settings) -> Needs {
        let has_groups = settings.events.iter().any(|(list, _)| may_need_a_group(list));
        Needs { larger_agent: has_groups || settings.trace.is_some(), perf_events: None }
    }

    fn prepare(&self, stage: &mut Stage, _: &Facts, planned: &mut Planned) -> Result<()> {
        neighbours::check(stage.device, &stage.job()?, planned.stack_size)
    }

    fn describe(&self, settings: &Settings, _: &Planned, metadata: &mut Metadata) {
        metadata.traced_calls = settings.trace.as_ref().map(|trace| trace.patterns.clone());
    }
}
