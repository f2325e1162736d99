//! A comparison for scripts.

use serde_json::{Value, json};

use super::gates::Verdict;
use super::{Change, Comparison, EventChange};
use crate::query::tree::Kind;

pub fn json(comparison: &Comparison, rows: usize) -> Value {
    let gates = comparison.gates.iter().map(|gate| {
        json!({
            "event": gate.event,
            "function": gate.function,
            "limit_percent": gate.limit_percent,
            "verdict": gate.verdict.name(),
            "message": gate.message,
        })
    });
    json!({
        "old": comparison.old_name,
        "new": comparison.new_name,
        "runs": {"old": comparison.runs[0], "new": comparison.runs[1]},
        "noise_from": if comparison.is_sampling_only { "sampling" } else { "runs" },
        "verdict": comparison.verdict().map(Verdict::name),
        "gates": gates.collect::<Value>(),
        "events": comparison.events.iter().map(|e| event(e, rows)).collect::<Value>(),
        "warnings": comparison.defects.iter().chain(&comparison.warnings).collect::<Vec<_>>(),
    })
}

fn event(event: &EventChange, rows: usize) -> Value {
    let functions = event.functions.iter().take(rows).map(|changed| {
        json!({
            "function": changed.function.name,
            "module": Some(&changed.function.module).filter(|module| !module.is_empty()),
            "kernel": changed.function.kind == Kind::Kernel,
            "self": change(changed.own),
            "total": change(changed.total),
        })
    });
    json!({
        "event": event.name,
        "unit": event.unit,
        "total": change(event.total),
        "functions": functions.collect::<Value>(),
    })
}

fn change(change: Change) -> Value {
    json!({
        "old": change.old,
        "new": change.new,
        "change": change.delta(),
        "change_percent": Some(change.percent()).filter(|percent| percent.is_finite()),
        "noise": change.noise,
        "significant": change.is_significant(),
    })
}
