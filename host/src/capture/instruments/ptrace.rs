//! The ptrace sampler, in place of perf events.

use anyhow::Result;
use stackwire_profile::{Event, Role};
use stackwire_protocol::message::{Failure, TimeSpent};

use super::rules::Misuse;
use super::{Instrument, Stage};
use crate::board::facts::Facts;
use crate::board::{Device, tracing_rights};
use crate::plan::{Planned, Settings, Stacks};

pub struct Ptrace;

impl Instrument for Ptrace {
    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.ptrace
    }

    fn check(&self, settings: &Settings) -> Result<()> {
        objection(settings).map_or(Ok(()), |why| Err(Misuse(why).into()))
    }

    fn prepare(&self, _: &mut Stage, _: &Facts, planned: &mut Planned) -> Result<()> {
        planned.events.extend(waits(&planned.events[0]));
        (planned.extras.ptrace, planned.plan.ring_bytes) = (true, 0);
        Ok(())
    }

    fn explain(&self, device: &Device, failure: &Failure) -> Result<Option<String>> {
        tracing_rights::explain(device, failure)
    }
}

/// Why the sampler cannot do what was asked, and what to type.
pub fn objection(settings: &Settings) -> Option<String> {
    let is_time =
        |(name, filter): &(String, Option<String>)| name == "cpu-clock" && filter.is_none();
    let why =
        if let Some(why) = super::wanted(settings).find_map(|it| it.needs(settings).perf_events) {
            why
        } else if settings.follows {
            "cannot wait for processes. Leave out --follow"
        } else if settings.ring_bytes.is_some() {
            "has no rings. Leave out -m"
        } else if settings.whole_system || settings.cpus.is_some() {
            "follows processes, and not CPUs. In place of -a or -C, give -p NAME or a command"
        } else if !settings.events.iter().all(is_time) {
            "samples CPU time only. Leave out -e"
        } else if settings.stacks == Stacks::FramePointers {
            "always copies the stack. Leave out --call-graph fp"
        } else if settings.kprobe {
            "uses no probes. Leave out --kprobe"
        } else if settings.period.is_some() {
            "samples at a rate. Give -F in place of -c"
        } else {
            return None;
        };
    Some(format!("the ptrace sampler {why}."))
}

/// The events that follow the one for time on a CPU.
fn waits(running: &Event) -> [Event; 2] {
    const _: () = assert!(TimeSpent::Runnable as u16 == 1 && TimeSpent::Blocked as u16 == 2);
    [("runnable", Role::Runnable), ("blocked", Role::Blocked)].map(|(name, role)| Event {
        name: name.into(),
        role,
        frequency: None,
        ..running.clone()
    })
}
