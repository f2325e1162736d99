//! The page faults that `--audit` records. A fault's stack comes with its end, so that copying it is
//! no part of its time.

use anyhow::Result;
use stackwire_profile::Event;
use stackwire_profile::names::FAULTS;
use stackwire_protocol::attr::kind;

use super::{Planner, Usage};
use crate::board::spec::{Rate, Spec, software};

pub(super) fn add(planner: &mut Planner) -> Result<()> {
    planner.chosen.retain(|(spec, _)| !FAULTS.contains(&spec.name.as_str()));
    for (name, config) in FAULTS.into_iter().zip([
        software::PAGE_FAULTS,
        software::MINOR_FAULTS,
        software::MAJOR_FAULTS,
    ]) {
        let spec = Spec { rate: Some(Rate::Period(1)), ..Spec::new(name, kind::SOFTWARE, config) };
        planner
            .add(spec, Usage { stacks: config != software::PAGE_FAULTS, whole_system: false })?;
    }
    Ok(())
}

/// They are opened for the whole system, like all that goes with `--sched`.
pub(super) fn faults(events: &[Event]) -> Vec<u16> {
    let faults = (0..).zip(events).filter(|it| FAULTS.contains(&it.1.name.as_str()));
    faults.map(|it| it.0).collect()
}
