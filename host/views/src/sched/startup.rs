//! Which processes a boot spent its time in, and what they waited for.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;
use stackwire_profile::text::printable;
use stackwire_profile::units::duration;

use super::explain::{Stack, commonest};
use super::roots::{Path, Walk};
use super::{Focus, Story};
use crate::json::StateTimes;
use crate::query::names::bare;
use crate::query::schedule::{Caption, Episode, Process};
use crate::query::selection::Selection;
use crate::style::{Style, fitted};
use stackwire_profile::schedule::Task;
use stackwire_profile::{Profile, ThreadState};

const MOST: usize = 15;
/// In JSON for each process, and in the whole text.
const MOST_ROOTS: usize = 5;
/// Of the longest life.
const LEAST_SHARE: u64 = 20;

pub fn life(task: &Task) -> Option<(u64, u64)> {
    Some((task.intervals.first()?.from_ns, task.intervals.last()?.to_ns))
}

fn time(task: &Task) -> [u64; 3] {
    let mut time = [0; 3];
    task.intervals.iter().for_each(|it| time[it.state as usize] += it.length());
    time
}

/// A boot waits for what ends. A daemon counts only for its work.
fn weight(task: &Task) -> u64 {
    let [running, runnable, blocked] = time(task);
    running + runnable + if task.has_exited { blocked } else { 0 }
}

/// A boot's processes, as indexes into the history's tasks: all, or only those that took long. Each
/// comes after its parent, as the list of its ancestors and itself.
pub fn lineages(focus: &Focus, is_of_all: bool) -> Vec<Vec<usize>> {
    let tasks = &focus.history.tasks;
    let is_process =
        |task: &Task| task.pid == Some(task.tid) && task.has_user_stacks && task.parent.is_some();
    let mut listed = focus.tasks.clone();
    listed
        .retain(|&it| focus.profile.metadata.boot && is_process(&tasks[it]) && !is_ours(tasks, it));
    listed.retain(|&it| focus.intervals(&tasks[it]).next().is_some());
    if !is_of_all {
        listed.sort_by_cached_key(|&it| Reverse(weight(&tasks[it])));
        let least = listed.first().map_or(0, |&it| weight(&tasks[it]) / LEAST_SHARE);
        listed.retain(|&it| weight(&tasks[it]) >= least);
        listed.truncate(MOST);
        listed.sort_unstable();
    }
    let lineage = |task: usize| {
        let all =
            std::iter::successors(Some(task), |&it| tasks[it].parent.filter(|&parent| parent < it));
        let mut lineage = Vec::from_iter(all.filter(|it| listed.binary_search(it).is_ok()));
        lineage.reverse();
        lineage
    };
    let mut lineages = Vec::from_iter(listed.iter().map(|&task| lineage(task)));
    lineages.sort();
    lineages
}

pub fn story<'a>(focus: &Focus<'a>, task: &'a Task) -> Story<'a> {
    let ((mostly, paths), [running, runnable, blocked]) =
        (mostly(focus, task), time(task).map(duration));
    let sentences = vec![
        match task.has_exited {
            true => format!("It mostly {}.", printable(&mostly)),
            false => format!(
                "It outlived the recording. When it was not blocked, it mostly {}.",
                printable(&mostly)
            ),
        },
        format!(
            "It ran for {running}, waited for a CPU for {runnable}, and was blocked for {blocked}."
        ),
    ];
    let samples = task.cpu_samples.iter().map(|&index| &focus.profile.samples[index]);
    Story { sentences, stack: commonest(focus.profile, samples), paths }
}

pub(super) fn processes(focus: &Focus) -> Vec<Process> {
    let tasks = &focus.history.tasks;
    let process = |lineage: Vec<usize>| {
        let task = &tasks[*lineage.last()?];
        let (from_ns, to_ns) = life(task)?;
        let life = Episode {
            from_ns,
            to_ns,
            of: Caption { thread: Some(*task.names.last()?), text: task.name() },
        };
        let (mostly, paths) = mostly(focus, task);
        let roots = paths.iter().take(MOST_ROOTS).map(|path| path.json(focus.profile));
        Some(Process {
            pid: task.tid,
            life,
            depth: lineage.len() - 1,
            time: time(task),
            mostly,
            root: paths.first().and_then(|path| root_in_words(focus.profile, path)),
            roots: serde_json::to_value(Vec::from_iter(roots)).ok()?,
        })
    };
    lineages(focus, false).into_iter().filter_map(process).collect()
}

fn is_ours(tasks: &[Task], task: usize) -> bool {
    let mut lineage =
        std::iter::successors(Some(task), |&it| tasks[it].parent.filter(|&parent| parent < it));
    lineage.any(|it| tasks[it].comm.starts_with(b"stackwire-"))
}

/// With the paths of its blocks, if it spent most of its life in those.
fn mostly<'a>(focus: &Focus<'a>, task: &'a Task) -> (String, Vec<Path<'a>>) {
    let (profile, [running, runnable, blocked]) = (focus.profile, time(task));
    let place = |stack: Option<Stack>| Some(format!(" in {}", bare(&stack?.function(profile)?)));
    if runnable > running && (runnable > blocked || !task.has_exited) {
        return ("waited for a CPU".into(), Vec::new());
    } else if running >= blocked || !task.has_exited {
        let samples = task.cpu_samples.iter().map(|&index| &profile.samples[index]);
        let place = place(commonest(profile, samples)).unwrap_or_default();
        return (format!("ran{place}"), Vec::new());
    }
    let mut walk = Walk::new(focus);
    let blocks = task.intervals.iter().filter(|it| it.state == ThreadState::Blocked);
    blocks.for_each(|wait| walk.add(task, wait.from_ns, wait.to_ns));
    let paths = walk.paths(0);
    let mut reasons = FxHashMap::<String, u64>::default();
    let mut names = FxHashMap::default();
    for path in &paths {
        let reason = match (path.links.get(1).and_then(|it| it.task), path.links[0].stack) {
            (Some(by), _) => format!("waited for {}", super::text::name(by)),
            (None, stack) => {
                let name = names.entry(stack.map(|it| it.kernel));
                name.or_insert_with(|| sleep_in_words(profile, stack)).clone()
            }
        };
        *reasons.entry(reason).or_default() += path.duration_ns;
    }
    let most = reasons.into_iter().max_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0)));
    (most.unwrap_or_default().0, paths)
}

fn sleep_in_words(profile: &Profile, stack: Option<Stack>) -> String {
    let folding = super::Folding { all_frames: false, style: Style::default() };
    let kernel = stack.map(|it| folding.kernel_chain(profile, it));
    let name = kernel.into_iter().flatten().find(|name| !name.contains("schedule"));
    name.map_or("slept".into(), |name| format!("slept in {name}"))
}

/// The largest root, unless that is the process itself.
fn root_in_words(profile: &Profile, path: &Path) -> Option<String> {
    path.links.get(1)?.task?;
    let doubt = if path.doubt.is_some() { "perhaps " } else { "" };
    Some(format!("{}: {doubt}{}", duration(path.duration_ns), path.root_in_words(profile)))
}

/// A process, for the text and for JSON.
#[derive(Serialize)]
pub struct Row<'a> {
    pid: u32,
    comm: &'a str,
    depth: usize,
    offset_ns: u64,
    duration_ns: u64,
    #[serde(flatten)]
    times: StateTimes,
    mostly: &'a str,
    #[serde(skip)]
    root: Option<&'a str>,
    roots: &'a serde_json::Value,
}

pub fn rows<'a>(selection: &'a Selection) -> Vec<Row<'a>> {
    let row = |Process { pid, life, depth, time, mostly, root, roots }: &'a Process| Row {
        pid: *pid,
        comm: &life.text,
        depth: *depth,
        offset_ns: life.from_ns,
        duration_ns: life.length(),
        times: (*time).into(),
        mostly,
        root: root.as_deref(),
        roots,
    };
    selection.schedule.processes.iter().map(row).collect()
}

pub fn write_text(out: &mut impl Write, selection: &Selection, style: Style) -> io::Result<()> {
    if selection.schedule.processes.is_empty() {
        return Ok(());
    }
    let row = |[name, start, length, running, mostly]: [&str; 5]| {
        format!(
            "{:28} {start:>9} {length:>9} {running:>9}  {}",
            fitted(name, 28),
            fitted(mostly, style.room(60))
        )
    };
    writeln!(out, "{}", style.bold(row(["Start-up", "began", "lasted", "running", "mostly"])))?;
    let mut told = Vec::new();
    for Row { pid, comm, depth, offset_ns, duration_ns, times, mostly, root, .. } in rows(selection)
    {
        let name = format!("{}{comm} ({pid})", "  ".repeat(depth));
        let [start, length, running] = [offset_ns, duration_ns, times.running_ns].map(duration);
        writeln!(out, "{}", row([&name, &start, &length, &running, mostly]))?;
        // A script and the scripts that run it have one root.
        if let Some(root) = root.filter(|root| told.len() < MOST_ROOTS && !told.contains(root)) {
            let indent = "  ".repeat(depth + 1);
            writeln!(out, "{indent}→ {}", fitted(root, style.room(indent.len() + 2)))?;
            told.push(root);
        }
    }
    writeln!(out)
}
