//! Where the CPU's time went in the user's own code. That is no fault.

use anyhow::Result;
use stackwire_profile::Unit;
use stackwire_profile::units::share;

use super::{Case, Finding, Kind, NAME_WIDTH, quoted};
use crate::query::filter::Filter;
use crate::query::job::Job;
use crate::query::names::{shorten, tag};
use crate::query::own_code::own_costs;
use crate::query::selection::Selection;
use crate::sched::Stack;

const MOST_FUNCTIONS: usize = 3;
/// A function needs so many samples, and one part in so many of all.
const LEAST: (u64, u64) = (5, 10);

pub(super) fn add(case: &mut Case) -> Result<()> {
    let (profile, job) = (case.profile, Job::of(case.profile));
    let is_timed = |event: &stackwire_profile::Event| {
        event.frequency.is_some() || event.unit == Unit::Nanoseconds
    };
    let Some((_, event)) = profile.metadata.shown_events().find(|it| is_timed(it.1)) else {
        return Ok(());
    };
    let selection = Selection::new(
        profile,
        &Filter { event: vec![event.name.clone()], ..case.options.filter.clone() },
    )?;
    let Some(mut series) = selection.series.into_iter().next() else { return Ok(()) };
    series.samples.retain(|it| job.among(std::slice::from_ref(&it.sample)).next().is_some());
    let (samples, weight) = series
        .samples
        .iter()
        .fold((0, 0), |sum, it| (sum.0 + u64::from(it.sample.count), sum.1 + it.cost().weight));
    let costs = own_costs(profile, &series).into_iter().take(MOST_FUNCTIONS);
    for own in costs.filter(|it| it.cost.samples >= LEAST.0 && it.cost.weight >= weight / LEAST.1) {
        let stacks = series.samples.iter().map(|it| Stack::of(&it.sample));
        let is_there = |stack: &Stack| {
            stack.function(profile).is_some_and(|it| it == own.function)
                && own.hottest.is_none_or(|(_, line)| {
                    stack.frames(profile).any(|it| it.symbol.line == Some(line))
                })
        };
        let short = shorten(&own.function, NAME_WIDTH);
        let title = format!(
            "`{}` takes {} of the CPU time, with the libraries that it calls.",
            short,
            share(own.cost.weight, weight)
        );
        // Code without a name cannot be annotated.
        let typed = if short == own.function { short } else { tag(&own.function) };
        let next = match own.function.starts_with('[') {
            true => case.reader("report", &[]),
            false => quoted(
                ["stackwire", "annotate", &typed].into_iter().chain(case.options.file.as_deref()),
            ),
        };
        let finding = Finding::new(Kind::HotCode, title, next);
        case.findings.push(Finding {
            stack: { stacks }.find(is_there),
            count: own.cost.samples,
            weight: own.cost.weight,
            ..finding
        });
    }
    let busy_ns = event
        .frequency
        .map_or(weight, |hertz| samples.saturating_mul(1_000_000_000) / hertz.max(1));
    let is_open =
        case.unknowns.is_empty() && case.findings.iter().all(|it| it.kind == Kind::HotCode);
    if is_open && case.focus.is_none() && busy_ns < profile.duration_ns / 2 {
        case.cannot_tell("what the job waited for, which it did most of the time", "--sched");
    }
    Ok(())
}
