//! The report for scripts.

use std::io::{self, Write};

use serde_json::{Value, json};

use super::{Report, Section};
use crate::query::branches::{self, Row, Toward};
use crate::query::functions::call_costs;
use crate::query::health;
use crate::query::selection::Cost;
use crate::query::sources::Sources;
use crate::query::tree::{CallTree, Kind};

pub fn write_json(out: &mut impl Write, report: &Report) -> io::Result<()> {
    let events: Vec<_> = report.sections.iter().map(event).collect();
    let mut object = json!({
        "samples": report.selection.sample_count(),
        "events": events,
        "warnings": health::warnings(report.selection.profile),
    });
    if let Some(processes) = crate::sched::startup::json(report.selection) {
        object["processes"] = processes;
    }
    serde_json::to_writer(&mut *out, &object)?;
    writeln!(out)
}

fn event(section: &Section) -> Value {
    let (profile, options, tree) = (section.selection.profile, section.options, &section.tree);
    let threads = section.owners().into_iter().map(|(owner, total)| {
        let (pid, tid) = owner.ids(profile).unzip();
        json!({"pid": pid, "tid": tid, "comm": owner.name(profile), "total": cost(tree, total)})
    });
    let mut event = json!({
        "event": section.series.name,
        "unit": section.series.unit.name(),
        "samples": tree.total().samples,
        "weight": tree.total().weight,
        "threads": threads.collect::<Value>(),
        "functions": functions(section, options.rows(usize::MAX)),
    });
    for (kind, total) in section.core_kinds() {
        event["by_core_kind"][kind] = cost(tree, total);
    }
    if options.tree {
        event["tree"] = rows(tree, &branches::from_roots(tree, options.limits(usize::MAX)));
    }
    if let Some(wanted) = &options.callers {
        event["callers"] = rows(tree, &section.around(wanted, Toward::Callers));
    }
    if let Some(wanted) = &options.callees {
        event["callees"] = rows(tree, &section.around(wanted, Toward::Callees));
    }
    if options.lines {
        event["lines"] = lines(section);
    }
    if !options.traits().is_empty() {
        event["groups"] = groups(section);
    }
    if options.leaks {
        event["leaks"] = crate::text::leaks::json(profile, &section.leaks(usize::MAX));
    }
    if section.series.unit == stackwire_profile::Unit::Bytes {
        event["estimated"] =
            crate::text::leaks::caveat(profile, section.series.unit).is_some().into();
    }
    if options.over_time {
        event["over_time"] = phases(section);
    }
    event
}

fn cost(tree: &CallTree, cost: Cost) -> Value {
    cost.json(tree.total())
}

fn function(tree: &CallTree, function: usize, total: Cost) -> Value {
    let function = &tree.functions[function];
    json!({
        "function": function.name,
        "module": Some(&function.module).filter(|module| !module.is_empty()),
        "kernel": function.kind == Kind::Kernel,
        "total": cost(tree, total),
    })
}

fn functions(section: &Section, limit: usize) -> Value {
    let tree = &section.tree;
    let mut calls = vec![(Vec::new(), Vec::new()); tree.functions.len()];
    for ((caller, callee), total) in call_costs(tree) {
        calls[callee].0.push((caller, total));
        calls[caller].1.push((callee, total));
    }
    let list = |calls: &[(usize, Cost)]| -> Value {
        calls.iter().map(|&(other, total)| function(tree, other, total)).collect()
    };
    let entries = section.functions().into_iter().take(limit).map(|costs| {
        let mut entry = function(tree, costs.function, costs.total);
        entry["self"] = cost(tree, costs.own);
        entry["callers"] = list(&calls[costs.function].0);
        entry["callees"] = list(&calls[costs.function].1);
        entry
    });
    entries.collect()
}

/// Flat, because JSON parsers refuse the nesting that a deep stack would need.
fn rows(tree: &CallTree, rows: &[Row]) -> Value {
    let entries = rows.iter().map(|row| {
        let mut entry = function(tree, row.function, row.cost);
        entry["depth"] = row.depth.into();
        entry
    });
    entries.collect()
}

fn groups(section: &Section) -> Value {
    let groups = section.groups().into_iter().take(section.options.rows(usize::MAX));
    let entries = groups.map(|(group, costs)| {
        let (pid, tid) = group.ids.unzip();
        json!({
            "comm": group.comm,
            "pid": pid,
            "tid": tid,
            "cpu": group.cpu,
            "module": group.module,
            "file": group.file,
            "function": group.function,
            "self": cost(&section.tree, costs.own),
            "total": cost(&section.tree, costs.total),
        })
    });
    entries.collect()
}

fn phases(section: &Section) -> Value {
    let entries = section.phases().into_iter().map(|phase| {
        json!({
            "offset_ns": phase.time.start,
            "duration_ns": phase.time.end - phase.time.start,
            "total": cost(&section.tree, phase.cost),
            "path": phase.path,
            "hottest": phase.hottest.map(|hottest| hottest.0),
        })
    });
    entries.collect()
}

fn lines(section: &Section) -> Value {
    let mut sources = Sources::new(&section.options.sources);
    let lines = section.lines().into_iter().take(section.options.rows(usize::MAX));
    let entries = lines.map(|(line, costs)| {
        let (file, number) = line.place.unzip();
        json!({
            "function": line.function,
            "module": line.module,
            "file": file,
            "line": number,
            "local_file": file.and_then(|file| sources.path(file)),
            "text": line.place.and_then(|(file, number)| sources.text(file, number)),
            "self": cost(&section.tree, costs.own),
            "total": cost(&section.tree, costs.total),
        })
    });
    entries.collect()
}
