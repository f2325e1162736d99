//! A capture that outlives its link.

use anyhow::{Result, ensure};
use stackwire_profile::Metadata;

use super::rules::Misuse;
use super::{Instrument, Stage};
use crate::board::facts::Facts;
use crate::plan::{Planned, Settings};

pub struct Detached;

impl Instrument for Detached {
    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.is_detached
    }

    fn imply(&self, settings: &mut Settings) {
        settings.sched |= settings.next_boot;
        settings.is_live = false;
    }

    fn check(&self, settings: &Settings) -> Result<()> {
        let refusal = "a spool holds raw stacks. Leave out --stacks lean.";
        ensure!(settings.lean != Some(true), Misuse(refusal.into()));
        Ok(())
    }

    /// Neither the link's speed nor its processes matter.
    fn survey(&self, _: &mut Stage, facts: &mut Facts) -> Result<()> {
        facts.basics.slow_link = None;
        (facts.processes.ssh_server, facts.processes.carrier) = (None, None);
        Ok(())
    }

    fn describe(&self, settings: &Settings, _: &Planned, metadata: &mut Metadata) {
        metadata.boot = settings.next_boot;
        metadata.clock_offset.take_if(|_| settings.next_boot);
    }
}
