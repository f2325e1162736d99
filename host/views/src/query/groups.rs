//! Costs by module, thread, CPU or file, or by several of those at once.

use std::borrow::Cow;

use stackwire_profile::{Frame, Profile};

use crate::query::frames::function_name;
use crate::query::selection::{Owner, Series, Weighted};
use crate::query::tally::{Costs, tally};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Trait {
    Module,
    Thread,
    /// Threads of one name count as one.
    Comm,
    Cpu,
    File,
    Function,
}

/// Only what was asked for is filled in.
#[derive(Clone, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Group<'a> {
    pub comm: Option<&'a str>,
    /// Of the process and the thread.
    pub ids: Option<(u32, u32)>,
    pub cpu: Option<u16>,
    pub module: Option<&'a str>,
    pub file: Option<&'a str>,
    pub function: Option<Cow<'a, str>>,
}

/// In the order of their traits.
pub fn group_costs<'a>(
    profile: &'a Profile,
    series: &Series,
    traits: &[Trait],
) -> Vec<(Group<'a>, Costs)> {
    let has = |wanted| traits.contains(&wanted);
    let of_sample = |weighted: &Weighted| {
        let owner = Owner::of(&weighted.sample);
        let comm = (has(Trait::Thread) || has(Trait::Comm)).then(|| owner.name(profile));
        let ids = owner.ids(profile).filter(|_| has(Trait::Thread));
        (comm, ids, has(Trait::Cpu).then_some(weighted.sample.cpu))
    };
    let of_frame = |frame: Frame<'a>| Group {
        module: has(Trait::Module).then(|| frame.module.name()),
        file: frame.symbol.file.as_deref().filter(|_| has(Trait::File)),
        function: has(Trait::Function).then(|| function_name(&frame)),
        ..Group::default()
    };
    let mut groups = std::collections::BTreeMap::<Group, Costs>::new();
    for ((comm, ids, cpu), frame, costs) in
        tally(profile, series, of_sample, of_frame, |all| 0..all.len())
    {
        // Samples without frames join those whose frames lack the trait.
        let sum = groups.entry(Group { comm, ids, cpu, ..frame.unwrap_or_default() }).or_default();
        sum.own += costs.own;
        sum.total += costs.total;
    }
    groups.into_iter().collect()
}
