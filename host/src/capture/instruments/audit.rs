//! `--audit`: the scheduler's events, page faults, and [patches](super::calls) in the C library.

use anyhow::{Result, ensure};
use stackwire_profile::audit::Audit;
use stackwire_profile::names::AUDITED_CALLS;
use stackwire_profile::{Event, Metadata, Warning, WarningCode};

use super::{Instrument, Stage};
use crate::board::facts::Facts;
use crate::plan::{Planned, Settings};

pub struct Auditor;

impl Instrument for Auditor {
    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.audit
    }

    fn imply(&self, settings: &mut Settings) {
        settings.sched = true;
    }

    fn check(&self, settings: &Settings) -> Result<()> {
        ensure!(
            settings.stack_size() > 0,
            "--audit always copies the stack. Leave out --call-graph."
        );
        Ok(())
    }

    fn prepare(&self, _: &mut Stage, facts: &Facts, planned: &mut Planned) -> Result<()> {
        let warning = |what| {
            Warning::new(WarningCode::AuditIncomplete, format!("the audit cannot watch {what}."))
        };
        planned.warnings.extend(facts.unaudited.iter().map(warning));
        planned.audit = Some(Audit { unwatched: facts.unaudited.clone() });
        Ok(())
    }

    /// This event is not the kernel's, so it follows all that are.
    fn describe(&self, _: &Settings, planned: &Planned, metadata: &mut Metadata) {
        metadata.events.push(Event {
            name: AUDITED_CALLS.into(),
            has_stacks: true,
            ..Event::default()
        });
        metadata.audit = planned.audit.clone();
    }
}
