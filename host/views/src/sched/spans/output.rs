//! `spans` for people.

use std::io::{self, Write};

use stackwire_profile::Profile;
use stackwire_profile::spans::{Faults, SpanEnd};
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, counted, duration};

use super::activity::Cause;
use super::json::Figures;
use super::{Difference, Kind, Report, Slow};
use crate::query::moment::Clock;
use crate::query::names::shorten;
use crate::sched::roots::Path;
use crate::sched::totals::histogram;
use crate::sched::{Folding, Story, text};
use crate::style::fitted;

const MAX_ROWS: usize = 20;
const MAX_HISTOGRAMS: usize = 2;
const MAX_DIFFERENCES: usize = 3;

pub const TITLES: [&str; 7] = ["count", "median", "90%", "99%", "max", "deadline", "missed"];

impl<'a> Report<'a> {
    /// For each name, what stands below the [`TITLES`].
    pub fn table(&self) -> impl ExactSizeIterator<Item = (&'a str, [String; 7])> {
        self.kinds.iter().map(|kind| {
            let it = Figures::of(kind);
            let [median, high, higher, max, deadline] =
                [it.p50_ns, it.p90_ns, it.p99_ns, it.max_ns, it.deadline_ns]
                    .map(|ns| ns.map_or("-".into(), duration));
            let missed = it.deadline_ns.map_or("-".into(), |_| count(it.missed));
            (kind.name, [count(it.count), median, high, higher, max, deadline, missed])
        })
    }

    /// That of the slowest span that it explains.
    pub fn story(&self) -> Option<Story<'a>> {
        let (slow, folding) = (self.slowest.first()?, Folding::default());
        let mut sentences = vec![format!("The median is {}.", duration(slow.usual_ns))];
        sentences.extend(slow.activities.states.map(|_| format!("Its time{}.", states(slow))));
        for (rank, difference) in slow.differences.iter().enumerate() {
            sentences.push(in_words(slow.profile, difference, slow.is_alone, folding) + ".");
            let wait = difference.wait.as_ref().filter(|_| rank == 0);
            sentences.extend(wait.into_iter().flat_map(|wait| text::notes(slow.profile, wait)));
        }
        let (largest, mut paths) = (slow.differences.first(), slow.roots.clone());
        let stack = largest.and_then(|it| it.stack);
        let is_alike = |one: &Path, other: &Path| one.duration_ns == other.duration_ns;
        match largest.map(|it| it.wait.as_ref().and_then(|wait| wait.roots.first())) {
            Some(Some(root)) => paths.sort_by_key(|path| !is_alike(path, root)),
            // More work is its own cause, whatever the rest of the span has waited for.
            Some(None) => paths.clear(),
            None => {}
        }
        Some(Story { sentences, stack, paths })
    }
}

pub fn write_text(
    out: &mut impl Write,
    report: &Report,
    clock: Clock,
    folding: Folding,
) -> io::Result<()> {
    let (profile, style) = (report.profile, folding.style);
    let row = |name: &str, cells: [String; 7]| {
        format!("{:29}{}", fitted(name, 29), cells.map(|cell| format!(" {cell:>9}")).concat())
    };
    writeln!(out, "{}", style.bold(row("span", TITLES.map(String::from))))?;
    for (name, cells) in report.table().take(MAX_ROWS) {
        writeln!(out, "{}", row(name, cells))?;
    }
    if let more @ 1.. = report.kinds.len().saturating_sub(MAX_ROWS) {
        writeln!(out, "and {more} more, which --span picks by name")?;
    }
    let notes = report.kinds.iter().take(MAX_ROWS).flat_map(endings);
    notes
        .chain(
            profile
                .metadata
                .patched
                .iter()
                .filter(|it| it.times_calls())
                .map(|it| it.cost_in_words()),
        )
        .chain(faults(profile.slices.faults))
        .try_for_each(|line| writeln!(out, "{}", style.dim(line)))?;
    for (slow, rank) in report.slowest.iter().zip(1..) {
        let (span, thread) = (&slow.span, &profile.threads[slow.span.thread as usize]);
        let name = fitted(profile.slices.name(span), 40);
        let took = if span.ending == SpanEnd::Left { "took at least" } else { "took" };
        let heading = style.bold(format!(
            "{rank}. {name}#{} {took} {}",
            slow.number,
            duration(span.length())
        ));
        let over = slow.deadline.and_then(|limit| span.length().checked_sub(limit));
        let over = over.map_or(String::new(), |over| format!(", {} too long", duration(over)));
        writeln!(out, "\n{heading}{over}. The median is {}.", duration(slow.usual_ns))?;
        let at = clock.show(profile, span.from_ns);
        writeln!(
            out,
            "   At {at}, in {} ({}){}",
            printable(&thread.comm),
            thread.tid,
            states(slow)
        )?;
        for difference in slow.differences.iter().take(MAX_DIFFERENCES) {
            write_difference(out, slow.profile, difference, slow.is_alone, folding)?;
        }
    }
    for kind in report.kinds.iter().filter(|kind| kind.lengths.len() > 4).take(MAX_HISTOGRAMS) {
        writeln!(out, "\n{}", style.bold(format!("Length of {}", fitted(kind.name, 60))))?;
        text::write_buckets(out, histogram(&kind.lengths))?;
    }
    if !report.instants.is_empty() {
        writeln!(out, "\n{}", style.bold(counted(report.instants.len() as u64, "instant")))?;
    }
    report.instants.iter().take(MAX_ROWS).try_for_each(|it| {
        writeln!(
            out,
            "  {}  {}",
            clock.show(profile, it.offset_ns),
            fitted(&it.text, style.room(32))
        )
    })
}

fn states(Slow { activities, .. }: &Slow) -> String {
    let Some([running, runnable, blocked]) = activities.states else { return String::new() };
    let parts = [
        ("running", running.saturating_sub(activities.interrupts_ns)),
        ("runnable", runnable),
        ("blocked", blocked),
        ("interrupts", activities.interrupts_ns),
    ];
    let parts = parts
        .into_iter()
        .filter(|it| it.1 > 0)
        .map(|(state, ns)| format!("{state} {}", duration(ns)));
    format!(": {}", Vec::from_iter(parts).join(", "))
}

fn in_words(
    profile: &Profile,
    difference: &Difference,
    is_alone: bool,
    folding: Folding,
) -> String {
    let what = match difference.cause {
        Cause::Work => "work",
        Cause::Lock => "waiting for a lock",
        Cause::Blocked => "blocked",
        Cause::Preemption => "waiting for a CPU",
        Cause::Interrupts => "in interrupts",
        Cause::OffCpu if profile.metadata.sched => "off the CPU, while switches are missing",
        Cause::OffCpu => "off the CPU. Record with --sched to see why",
        Cause::Unknown => "work or waiting; the samples cannot tell. Record with --sched",
    };
    let queued = difference.wait.as_ref().filter(|_| difference.cause == Cause::Preemption);
    let rival = queued.and_then(|wait| wait.ran_instead.first()).map(|(actor, _)| {
        format!(" behind {}", actor.task.map_or_else(|| text::who(actor), text::name))
    });
    let rival = rival.unwrap_or_default();
    let room = folding.style.room(50 + rival.chars().count());
    let function = difference.function.as_deref().map(|it| shorten(&printable(it), room));
    let place = function.map_or(String::new(), |function| format!(" in {function}"));
    let (more, usual) = if is_alone { ("", "") } else { (" more", " than usual") };
    let more = folding.style.paint("1;31", format!("{}{more}", duration(difference.extra_ns)));
    format!("{more}{usual}: {what}{rival}{place}")
}

fn write_difference(
    out: &mut impl Write,
    profile: &Profile,
    difference: &Difference,
    is_alone: bool,
    folding: Folding,
) -> io::Result<()> {
    writeln!(out, "   {}", in_words(profile, difference, is_alone, folding))?;
    match &difference.wait {
        Some(wait) => text::write_wait(out, profile, wait, folding),
        None => difference
            .stack
            .iter()
            .flat_map(|&it| folding.lines(profile, it))
            .try_for_each(|it| writeln!(out, "{it}")),
    }
}

fn endings(kind: &Kind) -> impl Iterator<Item = String> {
    let all = [
        (
            kind.left,
            "did not return, as after an exception or longjmp. Each is timed until it was last seen.",
        ),
        (
            kind.jumped,
            "ended with a jump to code that is not followed. Each is timed up to the jump.",
        ),
    ];
    let name = fitted(kind.name, 40);
    let doubt = format!(
        "Any inlined calls of {name} are not counted. There was no debug information to tell."
    );
    let endings = all.into_iter().filter(|it| it.0 > 0);
    endings
        .map(move |(number, what)| format!("{} of {name} {what}", counted(number, "call")))
        .chain((kind.inlined_copies == Some(None)).then_some(doubt))
}

fn faults(faults: Faults) -> impl Iterator<Item = String> {
    let all = [
        (faults.unended, "span", "never ended"),
        (faults.unmatched_ends, "end", "had no span to end"),
        (faults.too_deep, "span", "nested too deeply"),
        (faults.cut, "span", "had a gap of the recording inside"),
        (faults.too_many_names, "mark", "had one name too many"),
    ];
    all.into_iter()
        .filter(|it| it.0 > 0)
        .map(|(number, noun, what)| format!("{} {what}.", counted(number, noun)))
}
