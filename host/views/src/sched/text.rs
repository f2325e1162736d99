//! `sched` for people.

use std::io::{self, Write};

use stackwire_profile::Origin;
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, counted, duration};
use stackwire_profile::{Context, Gap, LossCause, Profile};

use super::Report;
use super::chains::Lateness;
use super::explain::{Actor, Explained, Stack};
use super::roots::Path;
use super::stacks::Folding;
use super::totals::{self, ORDINARY, Totals};
use super::worst::Choice;
use crate::query::moment::Clock;
use crate::query::schedule::Repeats;
use crate::style::{Style, fitted};
use stackwire_profile::ThreadState;
use stackwire_profile::schedule::{Interval, Task};

const BAR: u64 = 40;
const MAX_ROWS: usize = 15;
const MAX_HISTOGRAMS: usize = 3;
const MAX_ACTORS: usize = 3;
/// A root is told if it has one part in so many of the wait, or is the largest.
const ROOT_PART: u64 = 10;
const FRAMES_IN_A_NOTE: usize = 5;

pub fn write_text(
    out: &mut impl Write,
    report: &Report,
    clock: Clock,
    folding: Folding,
) -> io::Result<()> {
    let (profile, style) = (report.focus.profile, folding.style);
    write_latencies(out, report, style)?;
    write_marks(out, report, clock, style)?;
    let which = match report.choice {
        Choice::Every => "",
        Choice::Suspicious => " (--all adds ordinary sleeps)",
        Choice::SuspiciousOfRealTime => " of real-time threads (--all adds the rest, and sleeps)",
    };
    let none = if report.groups.is_empty() { ": none" } else { "" };
    writeln!(out, "\n{}{which}{none}", style.bold("Worst waits"))?;
    for ((wait, Repeats { count: times, total_ns }), number) in report.groups.iter().zip(1..) {
        let heading = format!("{number}. {}", headline(wait));
        let at = format!("at {}, on CPU {}", clock.show(profile, wait.wait.from_ns), wait.wait.cpu);
        let fits = heading.chars().count() + at.len() < style.columns;
        writeln!(out, "\n{}{}{at}", style.bold(heading), if fits { " " } else { "\n   " })?;
        if *times > 1 {
            let (times, total) = (count(*times), duration(*total_ns));
            writeln!(out, "   The worst of {times} such waits, which took {total} in all.")?;
        }
        write_wait(out, profile, wait, folding)?;
    }
    let has_waited = |of: &&Totals| report.groups.iter().any(|it| it.0.task.tid == of.task.tid);
    let charted = report.threads.iter().filter(has_waited).filter(|of| of.latencies.len() > 4);
    for totals in charted.take(MAX_HISTOGRAMS) {
        write_histogram(out, totals, style)?;
    }
    write_interrupts(out, report, style)
}

pub const LATENCY_TITLES: [&str; 9] =
    ["tid", "priority", "running", "runnable", "blocked", "wake-ups", "median", "99%", "max"];

pub fn latency_cells(totals: &Totals) -> [String; 9] {
    let [running, runnable, blocked] = totals.time.map(duration);
    let [median, high, max] =
        [500, 990, 1000].map(|rank| totals.latency(rank).map_or("-".into(), duration));
    let (tid, wakeups) = (totals.task.tid.to_string(), count(totals.latencies.len() as u64));
    [tid, priority(totals.priority), running, runnable, blocked, wakeups, median, high, max]
}

/// The table of threads.
pub fn write_latencies(out: &mut impl Write, report: &Report, style: Style) -> io::Result<()> {
    let row = |name: &str, cells: [String; 9]| {
        let widths = [7, 8, 9, 9, 9, 8, 8, 8, 9];
        let cells = cells.iter().zip(widths).map(|(cell, width)| format!(" {cell:>width$}"));
        format!("{:15}{}", fitted(name, 15), cells.collect::<String>())
    };
    writeln!(out, "{}", style.bold(format!("{:>99}", "wake-up latency")))?;
    writeln!(out, "{}", style.bold(row("thread", LATENCY_TITLES.map(String::from))))?;
    let shown = if report.focus.everything { usize::MAX } else { MAX_ROWS };
    for totals in report.threads.iter().take(shown) {
        writeln!(out, "{}", row(&totals.task.name(), latency_cells(totals)))?;
    }
    if let more @ 1.. = report.threads.len().saturating_sub(shown) {
        writeln!(out, "and {more} more, which --all shows")?;
    }
    Ok(())
}

fn write_histogram(out: &mut impl Write, totals: &Totals, style: Style) -> io::Result<()> {
    writeln!(out, "\n{}", style.bold(format!("Wake-up latency of {}", name(totals.task))))?;
    write_buckets(out, totals::histogram(&totals.latencies))
}

pub(super) fn write_buckets(out: &mut impl Write, buckets: Vec<totals::Bucket>) -> io::Result<()> {
    let most = buckets.iter().map(|bucket| bucket.count).max().unwrap_or(1);
    for bucket in buckets {
        let bar = "█".repeat((bucket.count * BAR).div_ceil(most) as usize);
        let line =
            format!("  under {:>9} {:>8} {bar}", duration(bucket.to_ns), count(bucket.count));
        writeln!(out, "{}", line.trim_end())?;
    }
    Ok(())
}

fn write_interrupts(out: &mut impl Write, report: &Report, style: Style) -> io::Result<()> {
    let interrupts = totals::of_interrupts(report.focus);
    if !interrupts.is_empty() {
        let titles = format!("{:32} {:>9} {:>9}", "Interrupts", "total", "longest");
        writeln!(out, "\n{}", style.bold(titles))?;
    }
    interrupts.into_iter().take(MAX_ROWS).try_for_each(|((_, name), total, longest)| {
        writeln!(out, "  {:30} {:>9} {:>9}", fitted(name, 30), duration(total), duration(longest))
    })
}

fn write_marks(
    out: &mut impl Write,
    report: &Report,
    clock: Clock,
    style: Style,
) -> io::Result<()> {
    let (profile, window) = (report.focus.profile, &report.focus.scope.window);
    let marks =
        profile.instants_of(Origin::TRIGGER).filter(|mark| window.contains(&mark.offset_ns));
    let gaps = profile.gaps.in_events().filter(|gap| {
        gap.cause != LossCause::Evicted
            && gap.to_ns >= *window.start()
            && gap.from_ns <= *window.end()
    });
    let gaps = [LossCause::Ring, LossCause::Link].into_iter().filter_map(|cause| {
        let length = |gap: &&Gap| gap.to_ns.saturating_sub(gap.from_ns);
        let gaps: Vec<_> = gaps.clone().filter(|gap| gap.cause == cause).collect();
        let longest = gaps.iter().copied().max_by_key(length)?;
        let which = match gaps.len() {
            1 => "Gap of".into(),
            many => format!("Longest of {} gaps,", count(many as u64)),
        };
        let lost =
            counted(gaps.iter().fold(0, |sum, gap| gap.samples.saturating_add(sum)), "event");
        let (length, cause) = (duration(length(&longest)), cause.name());
        Some((
            longest.from_ns,
            format!("{which} {length}, not counted as a wait: {lost} lost in the {cause}"),
        ))
    });
    let mut lines: Vec<_> =
        marks.map(|mark| (mark.offset_ns, mark.text.to_string())).chain(gaps).collect();
    lines.sort();
    if !lines.is_empty() {
        writeln!(out, "\n{}", style.bold("Marks"))?;
    }
    for (time, text) in lines.iter().take(MAX_ROWS) {
        writeln!(out, "  {}  {}", clock.show(profile, *time), printable(text))?;
    }
    if let more @ 1.. = lines.len().saturating_sub(MAX_ROWS) {
        writeln!(out, "  and {more} more")?;
    }
    Ok(())
}

pub(super) fn write_wait(
    out: &mut impl Write,
    profile: &Profile,
    wait: &Explained,
    folding: Folding,
) -> io::Result<()> {
    let stack = |stack: Option<Stack>| stack.into_iter().flat_map(|it| folding.lines(profile, it));
    let mut lines: Vec<_> = stack(wait.stack).collect();
    if wait.stack.is_none() {
        lines.push("      no stack: it left its CPU before the recording began, or is new".into());
    }
    lines.extend(inversion(wait).map(|text| format!("   {}", folding.style.paint("1;31", text))));
    for (sentence, of) in sentences(wait) {
        lines.extend([format!("   {sentence}")].into_iter().chain(stack(of)));
    }
    for path in told_roots(wait) {
        let time = duration(path.duration_ns);
        lines.push(format!("   {}", folding.style.bold(format!("The chain behind {time} of it:"))));
        lines.extend(path.lines_from(1, profile, folding));
    }
    lines.iter().try_for_each(|line| writeln!(out, "{line}"))
}

/// The main paths of a block that lead to another thread. A wait for a CPU ends at what ran instead.
fn told_roots<'w>(wait: &'w Explained) -> impl Iterator<Item = &'w Path<'w>> {
    let all: u64 = wait.roots.iter().map(|path| path.duration_ns).sum();
    let leads_on = |path: &&Path| path.links.get(1).is_some_and(|it| it.task.is_some());
    let paths = wait.roots.iter().filter(|_| wait.wait.state == ThreadState::Blocked);
    let largest = wait.roots.first().map_or(0, |path| path.duration_ns);
    let least = (all / ROOT_PART).min(largest);
    paths.filter(move |path| path.duration_ns >= least).filter(leads_on).take(MAX_ACTORS)
}

/// As `chrt` and `nice` take it.
fn priority(kernels: i32) -> String {
    match kernels {
        ..0 => "deadline".into(),
        0..ORDINARY => format!("RT {}", ORDINARY - 1 - kernels),
        _ => format!("nice {}", kernels - 120),
    }
}

pub(super) fn name(task: &Task) -> String {
    format!("{} ({})", printable(&task.name()), task.tid)
}

pub(super) fn who(actor: &Actor) -> String {
    match (actor.task, actor.priority, actor.handler, actor.context) {
        (Some(task), Some(of), ..) => {
            format!("{} ({}, {})", printable(&task.name()), task.tid, priority(of))
        }
        (Some(task), ..) => name(task),
        (_, _, Some(handler), _) => printable(handler).into(),
        (.., Context::Irq) => "an interrupt".into(),
        (.., Context::Softirq) => "a softirq".into(),
        (.., Context::Task) => "the idle loop".into(),
    }
}

pub fn headline(explained: &Explained) -> String {
    heading(explained.task, explained.wait, explained.throttling.is_some())
}

pub(super) fn heading(task: &Task, wait: &Interval, is_throttled: bool) -> String {
    let what = match wait.state {
        ThreadState::Running => "ran for",
        ThreadState::Blocked => "was blocked for",
        _ if wait.wakeup.is_some() => "was woken, and waited for a CPU for",
        _ if wait.switch.is_none() => "waited for a CPU for",
        _ if is_throttled => "was throttled for",
        _ => "was preempted for",
    };
    let is_open = wait.state != ThreadState::Running && wait.is_open_ended();
    let bound = if is_open { " at least" } else { "" };
    let (comm, priority) = (printable(&task.name()).into_owned(), priority(wait.priority));
    format!("{comm} ({}, {priority}) {what}{bound} {}", task.tid, duration(wait.length()))
}

fn inversion(wait: &Explained) -> Option<String> {
    let holder = who(&wait.waker.as_ref().filter(|_| wait.is_inversion)?.actor);
    Some(match wait.lock {
        Some(true) => format!("Priority inversion: it waited for a lock that {holder} held."),
        _ => format!("Priority inversion: it waited for {holder}, on a lock or a condition."),
    })
}

/// Each with the stack that it is about.
fn sentences(wait: &Explained) -> Vec<(String, Option<Stack>)> {
    let mut sentences = Vec::from_iter(wait.throttling.map(|(kind, time)| {
        (format!("Throttling held it back for {}: {}", duration(time), kind.reason()), None)
    }));
    sentences.extend(wait.holder.map(|it| (super::locks::holder_in_words(it), None)));
    if let Some(chain) = wait.chain {
        let (links, mut lines) =
            (chain.timed(wait.wait), vec!["From the interrupt on:".to_owned()]);
        let longest = links.iter().map(|link| link.1).max().unwrap_or(0);
        for (link, length) in links {
            let remark = if length == longest { "  ← the longest" } else { "" };
            lines.push(format!(
                "{:>12}  {}{remark}",
                duration(length),
                super::chains::words(&link)
            ));
        }
        sentences.extend(lines.into_iter().map(|line| (line, None)));
    }
    if let Some((why, late)) = &wait.lateness {
        let (why, place) = match why {
            Lateness::InterruptsOff(at) => {
                ("because interrupts were off. They came back on", Some(at))
            }
            Lateness::Tick => {
                ("because it waited for the tick: high-resolution timers are off", None)
            }
            Lateness::OtherHandlers => ("because other interrupts' handlers ran", None),
            Lateness::Idle => ("because its CPU was slow to wake from idle", None),
            Lateness::Unknown => ("for no cause that the kernel shows, such as firmware", None),
        };
        sentences.push((
            format!("The timer fired {} late, {why}", duration(*late)),
            place.map(Stack::of),
        ));
    }
    if let Some(waker) = &wait.waker {
        let actor = &waker.actor;
        sentences.push((format!("Woken by {} on CPU {}", who(actor), actor.cpu), actor.stack));
    }
    // What had the CPU during a block is chance, unless the block leads to no other thread.
    if told_roots(wait).next().is_some() {
        return sentences;
    }
    let is_notable = |time: u64| time > wait.wait.length() / 20;
    for (actor, time) in wait.ran_instead.iter().filter(|of| is_notable(of.1)).take(MAX_ACTORS) {
        let sentence = format!("CPU {} ran {} for {}", actor.cpu, who(actor), duration(*time));
        sentences.push((sentence, actor.stack));
    }
    if is_notable(wait.idle_ns) {
        sentences.push((format!("Its CPU was idle for {}", duration(wait.idle_ns)), None));
    }
    sentences
}

/// The same for the page, with each stack cut short.
pub fn notes(profile: &Profile, wait: &Explained) -> Vec<String> {
    let folding = Folding { all_frames: false, style: Style::default() };
    let sentences = sentences(wait).into_iter().map(|(sentence, stack)| {
        let mut chain = stack.map(|stack| folding.user_chain(profile, stack).0).unwrap_or_default();
        if chain.is_empty() {
            chain = stack.map(|stack| folding.kernel_chain(profile, stack)).unwrap_or_default();
        }
        chain.truncate(FRAMES_IN_A_NOTE);
        if chain.is_empty() { sentence } else { format!("{sentence}, in {}", chain.join(" ← ")) }
    });
    inversion(wait).into_iter().chain(sentences).collect()
}
