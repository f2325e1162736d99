//! A comparison for scripts.

use serde::Serialize;
use stackwire_profile::Warning;

use super::gates::{Gate, Verdict};
use super::{Comparison, EventChange};
use crate::json::Function;

#[derive(Serialize)]
struct Report<'a> {
    #[serde(flatten)]
    names: Sides<&'a str>,
    runs: Sides<u64>,
    noise_from: &'static str,
    verdict: Option<Verdict>,
    gates: &'a [Gate],
    events: Vec<Event<'a>>,
    warnings: Vec<&'a Warning>,
}

#[derive(Serialize)]
struct Sides<T> {
    old: T,
    new: T,
}

#[derive(Serialize)]
struct Event<'a> {
    event: &'a str,
    unit: &'a str,
    total: Change,
    functions: Vec<FunctionChange<'a>>,
}

#[derive(Serialize)]
struct FunctionChange<'a> {
    #[serde(flatten)]
    function: Function<'a>,
    #[serde(rename = "self")]
    own: Change,
    total: Change,
}

#[derive(Serialize)]
struct Change {
    #[serde(flatten)]
    values: Sides<f64>,
    change: f64,
    change_percent: Option<f64>,
    noise: f64,
    significant: bool,
}

pub fn json(comparison: &Comparison, rows: usize) -> impl Serialize {
    Report {
        names: Sides { old: &comparison.old_name, new: &comparison.new_name },
        runs: Sides { old: comparison.runs[0], new: comparison.runs[1] },
        noise_from: if comparison.is_sampling_only { "sampling" } else { "runs" },
        verdict: comparison.verdict(),
        gates: &comparison.gates,
        events: comparison.events.iter().map(|it| event(it, rows)).collect(),
        warnings: comparison.defects.iter().chain(&comparison.warnings).collect(),
    }
}

fn event(event: &EventChange, rows: usize) -> Event<'_> {
    let functions = event.functions.iter().take(rows).map(|changed| FunctionChange {
        function: (&changed.function).into(),
        own: change(changed.own),
        total: change(changed.total),
    });
    let (total, functions) = (change(event.total), functions.collect());
    Event { event: &event.name, unit: &event.unit, total, functions }
}

fn change(change: super::Change) -> Change {
    Change {
        values: Sides { old: change.old, new: change.new },
        change: change.delta(),
        change_percent: Some(change.percent()).filter(|percent| percent.is_finite()),
        noise: change.noise,
        significant: change.is_significant(),
    }
}
