//! Which counters `stat` opens for its events, and where.

use anyhow::Result;
use stackwire_protocol::attr::flag;
use stackwire_protocol::message::{EventPlan, Job};

use crate::board::facts::Basics;
use crate::board::spec::Spec;

pub struct Counter {
    /// Its place among the events. Without one, it only times the job on its kind of core.
    pub event: Option<usize>,
    /// Its place among the board's kinds of core, if it is for one of them.
    pub kind: Option<usize>,
    pub plan: EventPlan,
}

/// Gives `-C` perf's meaning: everything on those CPUs, unless processes or threads are named.
pub fn aim(basics: &Basics, mut job: Job, names_cpus: bool) -> Result<Job> {
    if !job.pids.is_empty() || !job.tids.is_empty() {
        job.cpus = basics.present_cpus.clone();
    } else if names_cpus {
        super::check_online(basics, job.cpus.iter())?;
        job.whole_system = true;
    }
    Ok(job)
}

/// Each of `events` is the parts of one.
pub fn counters(basics: &Basics, job: &Job, events: &[&[Spec]]) -> Vec<Counter> {
    let mut counters = Vec::new();
    for (index, parts) in events.iter().enumerate() {
        counters.extend(parts.iter().flat_map(|spec| place(basics, job, spec, Some(index))));
    }
    if !job.whole_system && counters.iter().any(|counter| counter.kind.is_some()) {
        let timer = Spec::task_clock().excluding(flag::EXCLUDE_KERNEL);
        counters.extend(place(basics, job, &timer, None));
    }
    counters
}

fn place(basics: &Basics, job: &Job, spec: &Spec, event: Option<usize>) -> Vec<Counter> {
    let counter = |kind, cpus| {
        let mut attr = spec.attr;
        // As in perf, even a thread that was named counts with those that it starts.
        attr.flags |= if job.whole_system || spec.is_uncore { 0 } else { flag::INHERIT };
        let (filter, whole_system) = (spec.filter.clone(), spec.is_uncore);
        Counter { event, kind, plan: EventPlan { attr, filter, whole_system, cpus } }
    };
    let among = |kind, cpus: &[u32]| {
        let usable = cpus.iter().copied().filter(|cpu| job.cpus.contains(cpu) && spec.is_on(*cpu));
        Some(Vec::from_iter(usable)).filter(|cpus| !cpus.is_empty()).map(|cpus| counter(kind, cpus))
    };
    if spec.is_uncore {
        vec![counter(None, spec.cpus.clone())]
    } else if !basics.core_kinds.is_empty() && (spec.uses_pmu() || spec.is_clock()) {
        // The kernel picks the PMU by the CPU. Without one, it would take the first that it has.
        let kinds = basics.core_kinds.iter().enumerate();
        kinds.filter_map(|(kind, (_, cpus))| among(Some(kind), cpus)).collect()
    } else if job.whole_system {
        Vec::from_iter(among(None, &job.cpus))
    } else {
        vec![counter(None, Vec::new())]
    }
}
