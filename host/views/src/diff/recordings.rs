//! Two recordings, compared in total and for each function.
//!
//! A timer or a counter fires at fixed steps, so a total is short by less than one period for each
//! thread on each CPU. Which function a sample lands in is chance, so that error is binomial.

use std::collections::BTreeMap;

use anyhow::Result;
use rustc_hash::FxHashSet;
use stackwire_profile::{Unit, Warning, WarningCode};

use super::{
    Change, Comparison, EventChange, FunctionChange, ensure_same_arch, ensure_same_events,
};
use crate::query::functions::function_costs;
use crate::query::health;
use crate::query::selection::{Cost, Selection, Series};
use crate::query::tree::{CallTree, Function, Kind};

/// Wide, because hundreds of functions are judged at once.
const DEVIATIONS: f64 = 3.0;

/// Fails if the two cannot be compared.
pub fn compare_recordings(names: [&str; 2], [old, new]: [&Selection; 2]) -> Result<Comparison> {
    ensure_same_arch(old.profile.metadata.arch.name(), new.profile.metadata.arch.name())?;
    let [old_events, new_events] =
        [old, new].map(|side| side.series.iter().map(|series| series.name.as_str()).collect());
    ensure_same_events(old_events, new_events)?;

    let mut comparison = Comparison {
        old_name: names[0].into(),
        new_name: names[1].into(),
        ..Comparison::default()
    };
    for (name, side) in names.into_iter().zip([old, new]) {
        let mut defects = health::defects(side.profile);
        // Each of these makes a run look cheaper than it was.
        let is_short = |warning: &&Warning| {
            matches!(warning.code, WarningCode::CommandFailed | WarningCode::Throttled)
        };
        defects.extend(side.profile.health.warnings.iter().filter(is_short).cloned());
        if side.sample_count() == 0 {
            defects.push(Warning::new(WarningCode::NoSamples, "there are no samples to compare."));
        }
        let named =
            |Warning { code, message }| Warning { code, message: format!("{name}: {message}") };
        comparison.defects.extend(defects.into_iter().map(named));
    }
    let [a, b] = [old, new].map(|side| &side.profile.metadata);
    if (&a.board, &a.kernel) != (&b.board, &b.kernel) {
        let message = "the two ran on different boards or kernels, which may explain a change.";
        comparison.warnings.push(Warning::new(WarningCode::DifferentSystems, message));
    }
    for after in &new.series {
        if let Some(before) = old.series.iter().find(|series| series.name == after.name) {
            comparison.events.push(compare_series([(old, before), (new, after)]));
        }
    }
    Ok(comparison)
}

fn compare_series(sides: [(&Selection, &Series); 2]) -> EventChange {
    let trees = sides.map(|(selection, series)| CallTree::across_builds(selection.profile, series));
    let wholes = trees.each_ref().map(CallTree::total);
    let variance: f64 =
        (0..2).map(|side| streams(sides[side].1) * period(wholes[side]).powi(2)).sum();
    let [old, new] = wholes.map(|whole| whole.weight as f64);
    let total = Change { old, new, noise: variance.sqrt() };

    // For each function: how to show it, and its self and total cost on each side.
    let mut costs = BTreeMap::<(&str, Kind), (&Function, [Cost; 2], [Cost; 2])>::new();
    for (side, tree) in trees.iter().enumerate() {
        for cost in function_costs(tree) {
            let function = &tree.functions[cost.function];
            let blank = (function, Default::default(), Default::default());
            let entry = costs.entry((&function.name, function.kind)).or_insert(blank);
            (entry.0, entry.1[side], entry.2[side]) = (function, cost.own, cost.total);
        }
    }
    let functions = costs.into_values().map(|(function, own, all)| FunctionChange {
        function: function.clone(),
        own: part_change(own, wholes, total),
        total: part_change(all, wholes, total),
    });
    let mut functions: Vec<_> = functions.collect();
    let rank = |FunctionChange { own, total: all, .. }: &FunctionChange| {
        let explains_total = own.delta() * total.delta() > 0.0;
        let surely = own.delta().abs() - own.noise / DEVIATIONS;
        (own.is_significant(), explains_total, own.delta() != 0.0, surely, all.delta().abs())
    };
    functions.sort_by(|a, b| rank(b).partial_cmp(&rank(a)).unwrap_or(std::cmp::Ordering::Equal));

    let series = sides[1].1;
    let unit = match series.unit {
        Unit::Nanoseconds => "nanoseconds",
        Unit::Count => "count",
    };
    let name = series.name.clone();
    EventChange { name, unit: unit.into(), total, gated: true, functions, trees: Some(trees) }
}

/// The change in a part of the samples, such as those in one function.
pub fn part_change(parts: [Cost; 2], wholes: [Cost; 2], total: Change) -> Change {
    let variance = |side: usize| {
        // A part without samples could still have had one.
        let (hits, all) = (parts[side].samples.max(1) as f64, wholes[side].samples.max(1) as f64);
        hits * (1.0 - hits / all) * period(wholes[side]).powi(2)
    };
    let noise = (DEVIATIONS * (variance(0) + variance(1)).sqrt()).max(total.noise);
    Change { old: parts[0].weight as f64, new: parts[1].weight as f64, noise }
}

/// The mean period. It is 0 where every event was recorded, so that nothing is left to chance.
fn period(whole: Cost) -> f64 {
    if whole.weight == whole.samples { 0.0 } else { whole.weight as f64 / whole.samples as f64 }
}

fn streams(series: &Series) -> f64 {
    let streams =
        series.samples.iter().map(|weighted| (weighted.sample.thread, weighted.sample.cpu));
    streams.collect::<FxHashSet<_>>().len() as f64
}
