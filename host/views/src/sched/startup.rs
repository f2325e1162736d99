//! Which processes a boot spent its time in, and what they waited for.

use std::cmp::Reverse;
use std::io::{self, Write};

use rustc_hash::FxHashMap;
use serde::Serialize;
use stackwire_profile::units::duration;

use super::Focus;
use super::explain::{Stack, commonest, own_stack};
use crate::json::StateTimes;
use crate::query::names::bare;
use crate::query::schedule::{Caption, Episode, Process};
use crate::query::selection::Selection;
use crate::style::{Style, fitted};
use stackwire_profile::ThreadState;
use stackwire_profile::schedule::Task;

const MOST: usize = 15;
/// Of the longest life.
const LEAST_SHARE: u64 = 20;

fn life(task: &Task) -> Option<(u64, u64)> {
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

pub(super) fn processes(focus: &Focus) -> Vec<Process> {
    let tasks = &focus.history.tasks;
    let is_process =
        |task: &Task| task.pid == Some(task.tid) && task.has_user_stacks && task.parent.is_some();
    let mut listed = focus.tasks.clone();
    listed
        .retain(|&it| focus.profile.metadata.boot && is_process(&tasks[it]) && !is_ours(tasks, it));
    listed.retain(|&it| focus.intervals(&tasks[it]).next().is_some());
    listed.sort_by_cached_key(|&it| Reverse(weight(&tasks[it])));
    let least = listed.first().map_or(0, |&it| weight(&tasks[it]) / LEAST_SHARE);
    listed.retain(|&it| weight(&tasks[it]) >= least);
    listed.truncate(MOST);
    let lineage = |task: usize| {
        let all =
            std::iter::successors(Some(task), |&it| tasks[it].parent.filter(|&parent| parent < it));
        let mut lineage = Vec::from_iter(all.filter(|it| listed.contains(it)));
        lineage.reverse();
        lineage
    };
    let mut lineages = Vec::from_iter(listed.iter().map(|&task| lineage(task)));
    lineages.sort();
    let process = |lineage: Vec<usize>| {
        let task = &tasks[*lineage.last()?];
        let (from_ns, to_ns) = life(task)?;
        let life = Episode {
            from_ns,
            to_ns,
            of: Caption { thread: Some(*task.names.last()?), text: task.name() },
        };
        Some(Process {
            pid: task.tid,
            life,
            depth: lineage.len() - 1,
            time: time(task),
            mostly: mostly(focus, task),
        })
    };
    lineages.into_iter().filter_map(process).collect()
}

fn is_ours(tasks: &[Task], task: usize) -> bool {
    let mut lineage =
        std::iter::successors(Some(task), |&it| tasks[it].parent.filter(|&parent| parent < it));
    lineage.any(|it| tasks[it].comm.starts_with(b"stackwire-"))
}

fn mostly(focus: &Focus, task: &Task) -> String {
    let (profile, [running, runnable, blocked]) = (focus.profile, time(task));
    let place = |stack: Option<Stack>| Some(format!(" in {}", bare(&stack?.function(profile)?)));
    if runnable > running && (runnable > blocked || !task.has_exited) {
        return "waited for a CPU".into();
    } else if running >= blocked || !task.has_exited {
        let samples = task.cpu_samples.iter().map(|&index| &profile.samples[index]);
        return format!("ran{}", place(commonest(profile, samples)).unwrap_or_default());
    }
    let mut reasons = FxHashMap::<String, u64>::default();
    for wait in task.intervals.iter().filter(|it| it.state == ThreadState::Blocked) {
        let reason = match wait.wakeup.and_then(|wakeup| wakeup.by) {
            Some(by) => format!("waited for {}", super::text::name(&focus.history.tasks[by])),
            None => {
                let folding = super::Folding { all_frames: false, style: Style::default() };
                let kernel =
                    own_stack(profile, task, wait).map(|it| folding.kernel_chain(profile, it));
                let name = kernel.into_iter().flatten().find(|name| !name.contains("schedule"));
                name.map_or("slept".into(), |name| format!("slept in {name}"))
            }
        };
        *reasons.entry(reason).or_default() += wait.length();
    }
    reasons.into_iter().max_by(|a, b| (a.1, &a.0).cmp(&(b.1, &b.0))).unwrap_or_default().0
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
}

pub fn rows<'a>(selection: &'a Selection) -> Vec<Row<'a>> {
    let row = |Process { pid, life, depth, time, mostly }: &'a Process| Row {
        pid: *pid,
        comm: &life.text,
        depth: *depth,
        offset_ns: life.from_ns,
        duration_ns: life.length(),
        times: (*time).into(),
        mostly,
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
    for Row { pid, comm, depth, offset_ns, duration_ns, times, mostly } in rows(selection) {
        let name = format!("{}{comm} ({pid})", "  ".repeat(depth));
        let [start, length, running] = [offset_ns, duration_ns, times.running_ns].map(duration);
        writeln!(out, "{}", row([&name, &start, &length, &running, mostly]))?;
    }
    writeln!(out)
}
