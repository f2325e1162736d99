//! Groups of events, and counters that are read at a clock's samples where they cannot sample.

use anyhow::{Result, ensure};
use stackwire_profile::WarningCode;
use stackwire_protocol::attr::kind;

use super::Planner;
use crate::board::facts::Pmu;
use crate::board::refusal;
use crate::board::spec::{self, Group, Spec};

/// What the user asked for, with a group of its own for what this PMU can only count.
pub(super) fn arrange(planner: &mut Planner) -> Result<Vec<Spec>> {
    let (facts, mut specs) = (planner.facts, planner.facts.requested.clone());
    let is_unread = |spec: &Spec| spec.uses_pmu() && spec.attr.kind <= kind::RAW && !is_read(spec);
    if facts.pmu == Some(Pmu::CountsOnly) && specs.iter().any(|it| is_unread(it) && !it.is_cycles())
    {
        let (counters, mut others): (Vec<_>, Vec<_>) = specs.into_iter().partition(is_unread);
        others.retain(|spec| !spec.is_same(&Spec::cpu_clock()));
        let group = Some(Group { number: usize::MAX, is_read: true });
        let grouped = [Spec::cpu_clock()].into_iter().chain(counters);
        specs = grouped.map(|spec| Spec { group, ..spec }).chain(others).collect();
    }
    for group in
        specs.chunk_by(|a, b| a.group == b.group).filter(|it| is_read(&it[0]) && it.len() > 1)
    {
        let basics = &facts.basics;
        let may_watch = basics.is_root || basics.perf_event_paranoid.is_some_and(|level| level < 1);
        // The kernel reads no group at the samples of an event that children inherit.
        ensure!(
            may_watch,
            refusal::privilege(basics, &format!("read `{}` at each sample", group[1].name), 0)
        );
        let names = Vec::from_iter(group[1..].iter().map(|spec| format!("`{}`", spec.name)));
        let message = format!(
            "the figures for {} are estimates: each `{}` sample is charged with all that its CPU has \
             counted since the last.",
            names.join(", "),
            group[0].name
        );
        planner.warn(WarningCode::Estimated, message);
    }
    Ok(specs)
}

pub(super) fn is_read(spec: &Spec) -> bool {
    spec.group.is_some_and(|group| group.is_read)
}

/// Whether it only counts, beside a leader that is among `chosen`.
pub(super) fn is_only_read(planner: &Planner, spec: &Spec) -> bool {
    let leader = planner.chosen.iter().find(|(other, _)| other.group == spec.group);
    is_read(spec) && leader.is_some_and(|(leader, _)| !leader.is_same(spec))
}

pub(super) fn leaders(planner: &Planner) -> Vec<(u16, u16)> {
    spec::leaders(planner.chosen.iter().map(|(spec, _)| (Some(spec), ())))
}
