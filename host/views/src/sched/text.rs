//! `sched` for people.

use std::io::{self, Write};

use stackwire_profile::text::printable;
use stackwire_profile::units::{count, counted, duration};
use stackwire_profile::{Context, End, LossCause, Profile, StackId};

use super::Report;
use super::explain::{Actor, Explained, Stack};
use super::history::{Ending, Task};
use super::totals::{self, ORDINARY, Totals};
use super::worst::Choice;
use crate::query::frames::function_name;
use crate::query::moment::Clock;
use crate::query::schedule::ThreadState;
use crate::style::{Style, fitted};

const WIDTH: usize = 100;
const BAR: u64 = 40;
const MAX_ROWS: usize = 15;
const MAX_HISTOGRAMS: usize = 3;
const MAX_ACTORS: usize = 3;
const MAX_KERNEL_FRAMES: usize = 5;
/// The kernel's frames on the way to any of these tracepoints.
const PLUMBING: &str = "perf_trace_ __traceiter_ __schedule schedule preempt_schedule try_to_wake_up \
    ttwu_ wake_up_ default_wake_function";

pub fn write_text(
    out: &mut impl Write,
    report: &Report,
    clock: Clock,
    style: Style,
) -> io::Result<()> {
    let profile = report.focus.profile;
    write_threads(out, report, style)?;
    let has_waited = |of: &&Totals| report.worst.iter().any(|wait| wait.task.tid == of.task.tid);
    let charted = report.threads.iter().filter(has_waited).filter(|of| of.latencies.len() > 4);
    for totals in charted.take(MAX_HISTOGRAMS) {
        write_histogram(out, totals, style)?;
    }
    write_interrupts(out, report, style)?;
    write_marks(out, report, clock, style)?;
    let which = match report.choice {
        Choice::Every => "",
        Choice::Suspicious => " (--all adds ordinary sleeps)",
        Choice::SuspiciousOfRealTime => " of real-time threads (--all adds the rest, and sleeps)",
    };
    let none = if report.worst.is_empty() { ": none" } else { "" };
    writeln!(out, "\n{}{which}{none}", style.bold("Worst waits"))?;
    for (wait, number) in report.worst.iter().zip(1..) {
        let heading = format!("{number}. {}", headline(wait));
        let at = clock.show(profile, wait.wait.from);
        writeln!(out, "\n{} at {at}, on CPU {}", style.bold(heading), wait.wait.cpu)?;
        write_wait(out, profile, wait, style)?;
    }
    Ok(())
}

fn write_threads(out: &mut impl Write, report: &Report, style: Style) -> io::Result<()> {
    let row = |name: &str, cells: [String; 9]| {
        let widths = [7, 8, 9, 9, 9, 8, 9, 9, 9];
        let cells = cells.iter().zip(widths).map(|(cell, width)| format!(" {cell:>width$}"));
        format!("{:15}{}", fitted(name, 15), cells.collect::<String>())
    };
    let titles =
        ["tid", "priority", "running", "runnable", "blocked", "wake-ups", "median", "99%", "max"];
    writeln!(out, "{}", style.bold(format!("{:>101}", "wake-up latency")))?;
    writeln!(out, "{}", style.bold(row("thread", titles.map(String::from))))?;
    let shown = if report.focus.everything { usize::MAX } else { MAX_ROWS };
    for totals in report.threads.iter().take(shown) {
        let [running, runnable, blocked] = totals.time.map(duration);
        let [median, high, max] =
            [500, 990, 1000].map(|rank| totals.latency(rank).map_or("-".into(), duration));
        let (tid, wakeups) = (totals.task.tid.to_string(), count(totals.latencies.len() as u64));
        let cells = [
            tid,
            priority(totals.priority),
            running,
            runnable,
            blocked,
            wakeups,
            median,
            high,
            max,
        ];
        writeln!(out, "{}", row(&totals.task.name(), cells))?;
    }
    if let more @ 1.. = report.threads.len().saturating_sub(shown) {
        writeln!(out, "and {more} more, which --all shows")?;
    }
    Ok(())
}

fn write_histogram(out: &mut impl Write, totals: &Totals, style: Style) -> io::Result<()> {
    writeln!(out, "\n{}", style.bold(format!("Wake-up latency of {}", name(totals.task))))?;
    let buckets = totals.histogram();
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
    let marks = profile.marks.iter().filter(|mark| window.contains(&mark.offset_ns));
    let gaps = profile.health.gaps.iter().filter(|gap| {
        gap.cause != LossCause::Evicted
            && gap.to_ns >= *window.start()
            && gap.from_ns <= *window.end()
    });
    let gaps = gaps.map(|gap| {
        let length = duration(gap.to_ns.saturating_sub(gap.from_ns));
        let lost = format!("{} lost in the {}", counted(gap.samples, "event"), gap.cause.name());
        (gap.from_ns, format!("Gap of {length}, not counted as a wait: {lost}"))
    });
    let mut lines: Vec<_> =
        marks.map(|mark| (mark.offset_ns, mark.text.clone())).chain(gaps).collect();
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

fn write_wait(
    out: &mut impl Write,
    profile: &Profile,
    wait: &Explained,
    style: Style,
) -> io::Result<()> {
    write_stack(out, profile, wait.stack, style)?;
    if wait.stack.is_none() {
        writeln!(out, "      no stack: it left its CPU before the recording began, or is new")?;
    }
    if let Some(inversion) = inversion(wait) {
        writeln!(out, "   {}", style.paint("1;31", inversion))?;
    }
    sentences(wait).into_iter().try_for_each(|(sentence, stack)| {
        writeln!(out, "   {sentence}")?;
        write_stack(out, profile, stack, style)
    })
}

fn write_stack(
    out: &mut impl Write,
    profile: &Profile,
    stack: Option<Stack>,
    style: Style,
) -> io::Result<()> {
    let Some(stack) = stack else { return Ok(()) };
    let kernel = wrapped("kernel:", kernel_chain(profile, stack.kernel));
    let label = match stack.source {
        "nearby-sample" => "near",
        "switch-out" => "until",
        _ => "in",
    };
    wrapped(label, user_chain(profile, stack)).iter().try_for_each(|of| writeln!(out, "{of}"))?;
    kernel.iter().try_for_each(|line| writeln!(out, "{}", style.dim(line)))
}

fn wrapped(label: &str, chain: Vec<String>) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for name in chain {
        match lines.last_mut() {
            None => lines.push(format!("      {label} {name}")),
            Some(line) if line.chars().count() + name.chars().count() + 3 <= WIDTH => {
                *line += &format!(" ← {name}")
            }
            Some(_) => lines.push(format!("         ← {name}")),
        }
    }
    lines
}

fn kernel_chain(profile: &Profile, stack: StackId) -> Vec<String> {
    let names = profile.stacks.frames(stack).map(|frame| function_name(&frame));
    let names = names.skip_while(|name| PLUMBING.split(' ').any(|start| name.starts_with(start)));
    names.take(MAX_KERNEL_FRAMES).map(|name| fitted(&name, WIDTH)).collect()
}

fn user_chain(profile: &Profile, stack: Stack) -> Vec<String> {
    let names = profile.stacks.frames(stack.user).map(|frame| {
        let name = fitted(&function_name(&frame), WIDTH);
        match frame.symbol.file.as_deref().zip(frame.symbol.line) {
            Some((file, line)) => {
                format!("{name} ({}:{line})", printable(file.rsplit('/').next().unwrap_or(file)))
            }
            None => name,
        }
    });
    let is_short = stack.end.has_user_stack() && stack.end != End::Complete;
    names.chain(is_short.then(|| format!("[incomplete: {}]", stack.end.name()))).collect()
}

/// As `chrt` and `nice` take it.
fn priority(kernels: i32) -> String {
    match kernels {
        ..0 => "deadline".into(),
        0..ORDINARY => format!("RT {}", ORDINARY - 1 - kernels),
        _ => format!("nice {}", kernels - 120),
    }
}

fn name(task: &Task) -> String {
    format!("{} ({})", printable(&task.name()), task.tid)
}

fn who(actor: &Actor) -> String {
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

fn headline(Explained { task, wait, .. }: &Explained) -> String {
    let what = match wait.state {
        ThreadState::Blocked => "was blocked for",
        _ if wait.wakeup.is_some() => "was woken, and waited for a CPU for",
        _ => "was preempted for",
    };
    let bound = if wait.ending == Ending::Unfinished { " at least" } else { "" };
    let (comm, priority) = (printable(&task.name()).into_owned(), priority(wait.priority));
    format!("{comm} ({}, {priority}) {what}{bound} {}", task.tid, duration(wait.length()))
}

fn inversion(wait: &Explained) -> Option<String> {
    let holder = who(&wait.waker.as_ref().filter(|_| wait.is_inversion)?.actor);
    Some(format!("Priority inversion: it waited for a lock that {holder} held."))
}

/// Each with the stack that it is about.
fn sentences(wait: &Explained) -> Vec<(String, Option<Stack>)> {
    let mut sentences = Vec::new();
    if let Some(waker) = &wait.waker {
        let actor = &waker.actor;
        sentences.push((format!("Woken by {} on CPU {}", who(actor), actor.cpu), actor.stack));
        if let Some((time, stack)) = waker.meanwhile {
            let states = ["ran for", "was runnable for", "was blocked for"].into_iter().zip(time);
            let states = states.filter(|&(_, time)| time > wait.wait.length() / 100);
            let states: Vec<_> =
                states.map(|(verb, of)| format!("{verb} {}", duration(of))).collect();
            if !states.is_empty() {
                sentences.push((format!("Until then, the waker {}", states.join(" and ")), stack));
            }
        }
    }
    let is_notable = |time: u64| time > wait.wait.length() / 20;
    let waker =
        wait.waker.as_ref().filter(|of| of.meanwhile.is_some()).and_then(|of| of.actor.task);
    for (actor, time) in wait.ran_instead.iter().filter(|of| is_notable(of.1)).take(MAX_ACTORS) {
        let is_waker = actor.task.zip(waker).is_some_and(|(one, other)| one.tid == other.tid);
        let sentence = format!("CPU {} ran {} for {}", actor.cpu, who(actor), duration(*time));
        sentences.push((sentence, actor.stack.filter(|_| !is_waker)));
    }
    if is_notable(wait.idle_ns) {
        sentences.push((format!("Its CPU was idle for {}", duration(wait.idle_ns)), None));
    }
    sentences
}

/// The same for a timeline, with each stack cut short.
pub fn notes(profile: &Profile, wait: &Explained) -> Vec<String> {
    let sentences = sentences(wait).into_iter().map(|(sentence, stack)| {
        let mut chain = stack.map(|stack| user_chain(profile, stack)).unwrap_or_default();
        if chain.is_empty() {
            chain = stack.map(|stack| kernel_chain(profile, stack.kernel)).unwrap_or_default();
        }
        chain.truncate(MAX_KERNEL_FRAMES);
        if chain.is_empty() { sentence } else { format!("{sentence}, in {}", chain.join(" ← ")) }
    });
    inversion(wait).into_iter().chain(sentences).collect()
}
