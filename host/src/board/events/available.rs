//! The events that a board really has.

use anyhow::Result;
use stackwire_protocol::attr::flag;
use stackwire_protocol::message::{Activity, Request};

use super::Tracefs;
use crate::board::{Device, abilities};
use crate::terminal;

/// Each event's name, and its family.
pub fn available(device: &Device) -> Result<Vec<(String, &'static str)>> {
    let modes = if abilities::find(device)?.kernel { 0 } else { flag::EXCLUDE_KERNEL };
    let mut found = Vec::new();
    for (family, specs) in super::catalogue(device)? {
        // What a PMU names in sysfs, it has.
        if family == "pmu" {
            found.extend(specs.into_iter().map(|spec| (spec.name, family)));
            continue;
        }
        let trials = specs.iter().map(|spec| Request::Probe {
            attr: spec.excluding(modes).attr,
            activity: Activity::None,
        });
        let opened =
            specs.iter().zip(device.agent.call_all(trials)?).filter(|(_, reply)| reply.is_ok());
        found.extend(opened.map(|(spec, _)| (spec.name.clone(), family)));
    }
    match Tracefs::try_open(device)? {
        Ok(tracefs) => found.extend(tracefs.names()?.into_iter().map(|name| (name, "tracepoint"))),
        Err(why) => terminal::warn(why),
    }
    Ok(found)
}
