//! The report for scripts.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use stackwire_profile::{Unit, Warning};

use super::Section;
use crate::json::{self, Function, Share, Shares, Thread};
use crate::query::branches::{self, Row, Toward};
use crate::query::functions::call_costs;
use crate::query::health;
use crate::query::selection::Cost;
use crate::query::sources::{SourceText, Sources};
use crate::query::tree::CallTree;
use crate::sched::startup;
use crate::text::leaks::{self, Leak};

#[derive(Serialize)]
struct Report<'a> {
    samples: u64,
    events: Vec<Event<'a>>,
    warnings: Vec<Warning>,
    #[serde(skip_serializing_if = "Option::is_none")]
    processes: Option<Vec<startup::Row<'a>>>,
}

#[derive(Serialize)]
struct Event<'a> {
    event: &'a str,
    unit: &'static str,
    samples: u64,
    weight: u64,
    threads: Vec<Total<Thread<'a>>>,
    functions: Vec<Ranked<'a>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    by_core_kind: BTreeMap<&'a str, Share>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tree: Option<Vec<Branch<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callers: Option<Vec<Branch<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    callees: Option<Vec<Branch<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lines: Option<Vec<Line<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    groups: Option<Vec<Group<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    leaks: Option<Vec<Leak<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    estimated: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    processes: Option<Vec<leaks::Process<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    over_time: Option<Vec<Phase<'a>>>,
}

/// A thread or a function, with its cost.
#[derive(Serialize)]
struct Total<T> {
    #[serde(flatten)]
    of: T,
    total: Share,
}

#[derive(Serialize)]
struct Ranked<'a> {
    #[serde(flatten)]
    function: Total<Function<'a>>,
    #[serde(rename = "self")]
    own: Share,
    callers: Vec<Total<Function<'a>>>,
    callees: Vec<Total<Function<'a>>>,
}

/// Trees are flat, because JSON parsers refuse the nesting that a deep stack would need.
#[derive(Serialize)]
struct Branch<'a> {
    #[serde(flatten)]
    function: Total<Function<'a>>,
    depth: usize,
}

#[derive(Serialize)]
struct Line<'a> {
    function: Cow<'a, str>,
    module: &'a str,
    file: Option<&'a str>,
    line: Option<u32>,
    local_file: Option<String>,
    text: Option<String>,
    #[serde(flatten)]
    shares: Shares,
}

#[derive(Serialize)]
struct Group<'a> {
    #[serde(flatten)]
    thread: Thread<'a>,
    cpu: Option<u16>,
    module: Option<&'a str>,
    file: Option<&'a str>,
    function: Option<Cow<'a, str>>,
    #[serde(flatten)]
    shares: Shares,
}

#[derive(Serialize)]
struct Phase<'a> {
    offset_ns: u64,
    duration_ns: u64,
    total: Share,
    path: Vec<Cow<'a, str>>,
    hottest: Option<Cow<'a, str>>,
}

pub fn write_json(out: &mut impl Write, report: &super::Report) -> io::Result<()> {
    let selection = report.selection;
    let report = Report {
        samples: selection.sample_count(),
        events: report.sections.iter().map(event).collect(),
        warnings: health::for_scripts(selection.profile, &selection.figures(), &selection.window),
        processes: selection.profile.metadata.boot.then(|| startup::rows(selection)),
    };
    json::write_line(out, &report)
}

fn event<'a>(section: &'a Section) -> Event<'a> {
    let (profile, options, tree) = (section.selection.profile, section.options, &section.tree);
    let (unit, share) = (section.series.unit, |cost| Share::new(cost, tree.total()));
    let thread = |(owner, cost)| Total { of: Thread::of_owner(profile, owner), total: share(cost) };
    let around = |wanted: &Option<String>, toward| {
        Some(branches(tree, &section.around(wanted.as_ref()?, toward)))
    };
    let from_roots = || branches::from_roots(tree, options.limits(usize::MAX));
    let leak = |site| Leak::new(profile, site);
    Event {
        event: &section.series.name,
        unit: unit.name(),
        samples: tree.total().samples,
        weight: tree.total().weight,
        threads: section.owners().into_iter().map(thread).collect(),
        functions: functions(section),
        by_core_kind: section.core_kinds().into_iter().map(|it| (it.0, share(it.1))).collect(),
        tree: options.tree.then(|| branches(tree, &from_roots())),
        callers: around(&options.callers, Toward::Callers),
        callees: around(&options.callees, Toward::Callees),
        lines: options.lines.then(|| lines(section)),
        groups: (!options.traits.is_empty()).then(|| groups(section)),
        leaks: options.leaks.then(|| {
            section.leaks().into_iter().take(options.rows(usize::MAX)).map(leak).collect()
        }),
        estimated: (unit == Unit::Bytes).then(|| leaks::interval(profile, unit).is_some()),
        processes: leaks::accounts(section.selection, section.series)
            .map(|all| all.into_iter().map(Into::into).collect()),
        over_time: options.over_time.then(|| phases(section)),
    }
}

fn function(tree: &CallTree, function: usize, total: Cost) -> Total<Function<'_>> {
    Total { of: (&tree.functions[function]).into(), total: Share::new(total, tree.total()) }
}

fn functions<'a>(section: &'a Section) -> Vec<Ranked<'a>> {
    let tree = &section.tree;
    let mut calls = vec![(Vec::new(), Vec::new()); tree.functions.len()];
    for ((caller, callee), total) in call_costs(tree) {
        calls[callee].0.push((caller, total));
        calls[caller].1.push((callee, total));
    }
    let list = |calls: &[(usize, Cost)]| {
        calls.iter().map(|&(other, total)| function(tree, other, total)).collect()
    };
    let ranked = section.functions().into_iter().take(section.options.rows(usize::MAX));
    let entries = ranked.map(|costs| Ranked {
        function: function(tree, costs.function, costs.total),
        own: Share::new(costs.own, tree.total()),
        callers: list(&calls[costs.function].0),
        callees: list(&calls[costs.function].1),
    });
    entries.collect()
}

fn branches<'a>(tree: &'a CallTree, rows: &[Row]) -> Vec<Branch<'a>> {
    let branch =
        |row: &Row| Branch { function: function(tree, row.function, row.cost), depth: row.depth };
    rows.iter().map(branch).collect()
}

fn groups<'a>(section: &Section<'a>) -> Vec<Group<'a>> {
    let groups = section.groups().into_iter().take(section.options.rows(usize::MAX));
    let entries = groups.map(|(group, costs)| Group {
        thread: Thread::new(group.comm, group.ids),
        cpu: group.cpu,
        module: group.module,
        file: group.file,
        function: group.function,
        shares: Shares::new(costs, section.tree.total()),
    });
    entries.collect()
}

fn phases<'a>(section: &Section<'a>) -> Vec<Phase<'a>> {
    let entries = section.phases().into_iter().map(|phase| Phase {
        offset_ns: phase.time.start,
        duration_ns: phase.time.end - phase.time.start,
        total: Share::new(phase.cost, section.tree.total()),
        path: phase.path,
        hottest: phase.hottest.map(|hottest| hottest.0),
    });
    entries.collect()
}

fn lines<'a>(section: &Section<'a>) -> Vec<Line<'a>> {
    let mut sources = Sources::new(section.options.sources.clone());
    let lines = section.lines().into_iter().take(section.options.rows(usize::MAX));
    let entries = lines.map(|(line, costs)| {
        let (file, number) = line.place.unzip();
        Line {
            function: line.function,
            module: line.module,
            file,
            line: number,
            local_file: file.and_then(|file| sources.path(file)),
            text: line.place.and_then(|(file, number)| sources.text(file, number)),
            shares: Shares::new(costs, section.tree.total()),
        }
    });
    entries.collect()
}
