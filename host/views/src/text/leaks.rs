//! The output of `report --leaks`, and what is said beside every figure of the heap.

use std::borrow::Cow;
use std::io::{Result, Write};

use serde::Serialize;
use stackwire_profile::allocations::{LIVE, NONE_SAMPLED, Unseen, describe_unseen};
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, size};
use stackwire_profile::{Profile, Unit};

use crate::json::Stack;
use crate::query::heap::{Account, Gone, Heap, Site, Trend};
use crate::query::names::shorten;
use crate::query::selection::{Selection, Series};
use crate::sched::Folding;
use crate::style::{Style, bars};
use crate::text::report::Options;

/// Unless `-n` says otherwise, so many rows are shown. The first few get their stacks, as all do that grow.
const ROWS: usize = 20;
const STACKS: usize = 5;
const TITLES: &str = "      Held      Touched  Samples  Over time   Trend     ";

/// None unless figures in this unit are estimates.
pub fn interval(profile: &Profile, unit: Unit) -> Option<u32> {
    profile.metadata.heap_interval.filter(|&it| it > 1 && unit == Unit::Bytes)
}

/// None unless the series is of the heap.
pub fn accounts<'a>(selection: &Selection<'a>, series: &Series) -> Option<Vec<Account<'a>>> {
    Some(selection.heap.as_ref().filter(|_| series.unit == Unit::Bytes)?.accounts())
}

/// The lines that go below the heading of a series.
pub fn caveats(selection: &Selection, series: &Series) -> Vec<String> {
    let mut lines = Vec::from_iter(interval(selection.profile, series.unit).map(|interval| {
        format!(
            "These are estimates, from a sample for each {}. 400 samples are good to 5%, and 25 to 20%.",
            size(interval.into())
        )
    }));
    let accounts = accounts(selection, series).unwrap_or_default();
    let live = selection.heap.as_ref().filter(|_| series.name == LIVE);
    let gone = live.map(Heap::left_out).unwrap_or_default();
    if let Some((largest, _)) = gone.iter().max_by_key(|it| it.1) {
        let processes = match gone.len() {
            1 => "a process".into(),
            many => format!("{} processes", count(many as u64)),
        };
        lines.push(format!(
            "Left out: {} that was given back when {processes} exited. -p {largest} shows the largest.",
            size(gone.values().sum())
        ));
    }
    let unseen = describe_unseen(accounts.iter().map(|account| account.process));
    lines.extend(unseen.iter().map(|line| printable(line).into()));
    lines
}

/// An account in JSON.
#[derive(Serialize)]
pub struct Process<'a> {
    pid: u32,
    comm: &'a str,
    from_ns: u64,
    to_ns: Option<u64>,
    ended_by: Option<&'static str>,
    allocated: Option<u64>,
    held: Option<u64>,
    counted: bool,
    unseen: Option<Unseen>,
}

impl<'a> From<Account<'a>> for Process<'a> {
    fn from(Account { process, held_bytes, is_counted }: Account<'a>) -> Self {
        let to_ns = Some(process.until_ns).filter(|&it| it != u64::MAX);
        let is_known = !matches!(process.unseen, Some(Unseen::NoLibrary | Unseen::OwnAllocator));
        Self {
            pid: process.pid,
            comm: &process.name,
            from_ns: process.from_ns,
            to_ns,
            ended_by: to_ns.map(|_| if process.has_exited { "exit" } else { "exec" }),
            allocated: is_known.then_some(process.allocated_bytes),
            held: is_known.then_some(held_bytes),
            counted: is_counted,
            unseen: process.unseen,
        }
    }
}

/// A site in JSON.
#[derive(Serialize)]
pub struct Leak<'a> {
    function: Cow<'a, str>,
    callers: Vec<Cow<'a, str>>,
    bytes: u64,
    touched: Option<u64>,
    unmeasured: u64,
    samples: u64,
    trend: &'static str,
    grows_by_touch: bool,
    freed_at_exit: bool,
    exited_processes: usize,
    thread_stacks: bool,
    levels: Vec<u64>,
    #[serde(flatten)]
    stack: Stack<'a>,
}

/// None if no more is known than that it may be nothing.
fn touched(site: &Site) -> Option<u64> {
    (site.touched > 0 || site.unmeasured == 0).then_some(site.touched)
}

pub fn touched_in_words(site: &Site) -> String {
    let at_least = if site.unmeasured > 0 { "≥ " } else { "" };
    touched(site).map_or("?".into(), |bytes| format!("{at_least}{}", size(bytes)))
}

impl<'a> Leak<'a> {
    pub fn new(profile: &'a Profile, site: Site<'a>) -> Self {
        Self {
            touched: touched(&site),
            function: site.function,
            callers: site.callers,
            bytes: site.held.weight,
            unmeasured: site.unmeasured,
            samples: site.held.samples,
            trend: site.trend.name(),
            grows_by_touch: site.grows_by_touch,
            freed_at_exit: matches!(site.gone, Some((Gone::FreedAtExit, _))),
            exited_processes: match site.gone {
                Some((Gone::WithProcesses(count, _), _)) => count,
                _ => 0,
            },
            thread_stacks: site.is_of_threads,
            levels: site.levels.into(),
            stack: Stack::new(profile.frames(&site.sample), site.sample.end),
        }
    }
}

/// What the heading must add to its total, so that the rows below do not contradict it.
pub fn beyond_the_total(sites: &[Site]) -> Option<String> {
    let bytes: u64 = sites.iter().filter_map(|site| Some(site.gone?.1)).sum();
    (bytes > 0).then(|| format!(" at the end, and {} more that grew until an exit", size(bytes)))
}

pub fn remarks(site: &Site) -> impl Iterator<Item = String> {
    let gone = site.gone.map(|(gone, _)| match gone {
        Gone::FreedAtExit => "It was freed only as the program exited.".into(),
        Gone::WithProcesses(1, pid) => format!("It grew in process {pid}, until that exited."),
        Gone::WithProcesses(many, pid) => format!(
            "It grew in each of {} processes, until they exited. This is the largest, {pid}.",
            count(many as u64)
        ),
    });
    let threads = site
        .is_of_threads
        .then_some("These are the stacks of threads that still run, or were never joined.");
    let touch = site.grows_by_touch.then_some("What grows is the part that is touched.");
    threads.into_iter().chain(touch).map(String::from).chain(gone)
}

pub fn write_text(
    out: &mut impl Write,
    profile: &Profile,
    sites: &[Site],
    options: &Options,
    style: Style,
) -> Result<()> {
    let (sites, rest) = sites.split_at(sites.len().min(options.rows(ROWS)));
    if profile.allocations.is_empty() {
        return writeln!(out, "\n{NONE_SAMPLED}");
    } else if sites.is_empty() {
        return writeln!(out, "\nNone of the sampled allocations is still held.");
    }
    writeln!(out, "\n{}", style.bold(format!("{TITLES}Function")))?;
    for (rank, site) in sites.iter().enumerate() {
        let trend = format!("{:8}", site.trend.name());
        let names = Vec::from_iter([&site.function].into_iter().chain(&site.callers));
        let room = style.room(TITLES.len()) / names.len();
        let names =
            Vec::from_iter(names.iter().map(|it| shorten(&printable(it), room).to_string()));
        writeln!(
            out,
            "{:>10} {:>12} {:>8}  {}  {}  {}",
            size(site.held.weight),
            touched_in_words(site),
            count(site.held.samples),
            bars(site.levels.map(|bytes| bytes as f64)),
            if site.trend == Trend::Growing { style.paint("1;31", trend) } else { trend },
            names.join(" ← ")
        )?;
        remarks(site).try_for_each(|remark| writeln!(out, "      {remark}"))?;
        if rank < STACKS || site.trend == Trend::Growing || options.limit.is_some() {
            let lines = Folding { all_frames: false, style }.lines_of(profile, &site.sample);
            lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        }
    }
    if !rest.is_empty() {
        writeln!(
            out,
            "{}",
            style.dim(format!("{:>10}  {} more; -n 0 shows all", "...", rest.len()))
        )?;
    }
    if sites.iter().any(|site| site.unmeasured > 0) {
        let note = "? and ≥: the pages of some blocks were not looked at, as when their process ends at once.";
        writeln!(out, "\n{}", style.dim(note))?;
    }
    Ok(())
}
