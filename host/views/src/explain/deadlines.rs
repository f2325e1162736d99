//! What came too late: sound, spans, and the rounds of a periodic thread.

use std::cmp::Reverse;

use anyhow::Result;
use rustc_hash::FxHashMap;
use stackwire_profile::glob::glob;
use stackwire_profile::schedule::Interval;
use stackwire_profile::spans::Span;
use stackwire_profile::units::{count, counted, duration};

use super::{Case, Finding, Kind, NAME_WIDTH, Occasion, who};
use crate::query::names::shorten;
use crate::sched::rhythm::{Rhythm, is_real_time};
use crate::sched::roots::{Ending, Path};
use crate::sched::spans::{self, Evidence, Extra, Late, Report};

/// The causes of so many of the worst cases are looked for.
const EXAMINED: usize = 32;
/// Without a deadline, a span is late only among so many of its name, and by this much at least.
const USUAL_SPANS: usize = 10;
const LEAST_DELAY_NS: u64 = 2_000_000;
/// Caches and lazy binding make the first ones slow in any program.
const WARM_UP: usize = 2;

pub(super) fn add(case: &mut Case) -> Result<()> {
    add_xruns(case);
    add_spans(case)?;
    if case.options.deadlines.is_empty() {
        join_nested(case);
    }
    add_rounds(case);
    Ok(())
}

fn add_xruns(case: &mut Case) {
    let (profile, mut xruns) = (case.profile, case.profile.xruns());
    xruns.retain(|it| case.scope.window.contains(&it.offset_ns));
    let total = xruns.len() as u64;
    xruns.sort_by_key(|it| Reverse(it.offset_ns.saturating_sub(it.since_ns)));
    let cases = xruns.iter().take(EXAMINED).map(|xrun| {
        let (thread, time) =
            (&profile.threads[xrun.thread as usize], (xrun.since_ns, xrun.offset_ns));
        let paths = case.paths(thread.tid, time);
        let what = xrun.is_capture.map_or("xrun", |it| if it { "overrun" } else { "underrun" });
        let late = time.1.saturating_sub(time.0);
        let title = format!(
            "The sound device had {}: `{}` ({}) left it alone for {}.",
            counted(total, what),
            thread.comm,
            thread.tid,
            duration(late)
        );
        let next = match paths.is_empty() {
            true => case.reader("sched", &[]),
            false => case.reader_of("sched", thread.tid, time),
        };
        let finding = Finding {
            worst_ns: Some(late),
            offset_ns: Some(time.1),
            occasions: Occasion::stretch(thread.tid, time),
            weight: late,
            ..Finding::new(Kind::Xrun, title, next)
        };
        // Its ordinary wait for the device is part of that time, and no cause.
        let is_rest =
            |path: &Path| path.ending == Ending::Device && path.duration_ns < late / 2 + late / 4;
        let path = paths.into_iter().find(|it| !is_rest(it));
        (thread.comm.clone(), case.with_path(finding, path))
    });
    let cases = Vec::from_iter(cases);
    case.explained.extend(xruns.iter().map(|it| profile.threads[it.thread as usize].tid));
    case.add_grouped(cases, |it| note_share(it, total));
}

fn note_share(finding: &mut Finding, total: u64) {
    let examined = total.min(EXAMINED as u64);
    let of = if examined < total { " worst" } else { "" };
    let share = format!("{} of the {examined}{of} had this cause.", count(finding.count));
    finding.evidence.extend((finding.count < total).then_some(share));
}

fn add_spans(case: &mut Case) -> Result<()> {
    let (profile, mut by_name) = (case.profile, FxHashMap::<u32, Vec<_>>::default());
    let (scope, deadlines) = (case.scope.clone(), &case.options.deadlines);
    let evidence = [Evidence { profile, focus: case.focus, window: 0..=u64::MAX }];
    spans::Options { deadlines: deadlines.clone(), ..Default::default() }.check(profile)?;
    for (span, number) in spans::numbered(profile, &scope) {
        by_name.entry(span.name).or_default().push((span, number));
    }
    let mut by_name = Vec::from_iter(by_name);
    by_name.sort_unstable_by_key(|it| it.0);
    for (name, mut all) in by_name {
        let lengths = Vec::from_iter(all.iter().map(|it| it.0.length()));
        let name = &*profile.slices.names[name as usize];
        let deadline =
            deadlines.iter().rfind(|it| it.0 == name || glob(&it.0, name)).map(|it| it.1);
        let Some(limit) = deadline.or_else(|| unusual(&lengths).filter(|_| deadlines.is_empty()))
        else {
            continue;
        };
        let skipped = if deadline.is_some() { 0 } else { WARM_UP };
        all.retain(|&(span, number)| span.length() > limit && number > skipped);
        let missed = all.len() as u64;
        if missed == 0 {
            continue;
        }
        let options = spans::Options {
            deadlines: Vec::new(),
            names: vec![name.into()],
            limit: EXAMINED + skipped,
        };
        let report = Report::new(profile, &scope, &evidence, &options)?;
        let late = report.late().filter(|it| {
            it.span.length() > limit && it.number > skipped && profile.slices.name(&it.span) == name
        });
        let how = match deadline {
            Some(limit) => format!("missed the deadline of {}", duration(limit)),
            None => "took far longer than the rest".into(),
        };
        let start =
            format!("{} of {} `{name}` spans {how}", count(missed), count(lengths.len() as u64));
        let cases = Vec::from_iter(
            late.take(EXAMINED).map(|late| (name.into(), of_span(case, &start, late))),
        );
        let first = case.findings.len();
        case.add_grouped(cases, |it| note_share(it, missed));
        // Those whose causes were not looked for go with the worst.
        all.sort_by_key(|it| Reverse(it.0.length()));
        let rest =
            all.into_iter().skip(EXAMINED).map(|(span, number)| Occasion::Span(*span, number));
        if let Some(worst) = case.findings.get_mut(first) {
            worst.occasions.extend(rest);
        }
    }
    Ok(())
}

/// Spans that are late within other late ones, for the same reason, are no finding of their own.
fn join_nested(case: &mut Case) {
    let profile = case.profile;
    let root = |it: &Finding| it.stack.and_then(|stack| stack.function(profile));
    let first_span = |it: &Finding| match it.occasions.first()? {
        Occasion::Span(span, _) => Some(*span),
        Occasion::Stretch(_) => None,
    };
    let holds = |outer: &Finding, inner: &Span| {
        outer.occasions.iter().any(|it| {
            matches!(it, Occasion::Span(it, _) if it.name != inner.name && it.thread == inner.thread && it.from_ns <= inner.from_ns && inner.to_ns <= it.to_ns)
        })
    };
    for index in (0..case.findings.len()).rev() {
        let inner = &case.findings[index];
        let Some(span) = first_span(inner) else { continue };
        let is_outer =
            |it: &Finding| it.count >= inner.count && root(it) == root(inner) && holds(it, &span);
        if let Some(outer) = case.findings.iter().position(is_outer) {
            let words = format!("The delay was within `{}`.", profile.slices.name(&span));
            case.findings[outer].evidence.push(words);
            case.findings.remove(index);
        }
    }
}

/// The length from which a span stands out among these.
fn unusual(lengths: &[u64]) -> Option<u64> {
    let mut sorted = Some(lengths.to_vec()).filter(|it| it.len() >= USUAL_SPANS)?;
    sorted.sort_unstable();
    let [low, high] = [1, 3].map(|quarter| sorted[sorted.len() * quarter / 4]);
    // Where lengths vary widely, a long one is no surprise.
    (high / 3 <= low || high < LEAST_DELAY_NS / 4).then(|| (3 * high).max(high + LEAST_DELAY_NS))
}

fn of_span<'a>(
    case: &mut Case<'a, '_>,
    start: &str,
    Late { span, number, usual_ns, extra }: Late<'a>,
) -> Finding<'a> {
    let (name, length) = (case.profile.slices.name(&span), span.length());
    let title = format!(
        "{start}. Number {number} took {}, and a usual one {}.",
        duration(length),
        duration(usual_ns)
    );
    let during = format!("{name}#{number}");
    let next = case.reader("spans", &["--span", name]);
    let finding = Finding {
        worst_ns: Some(length),
        offset_ns: Some(span.from_ns),
        occasions: vec![Occasion::Span(span, number)],
        weight: length.saturating_sub(usual_ns).max(1),
        ..Finding::new(Kind::Deadline, title, next)
    };
    let tid = case.profile.threads[span.thread as usize].tid;
    case.explained.push(tid);
    let cause = match extra {
        Extra::Wait(task, wait) => {
            return case.with_path(
                finding,
                case.root(task, (wait.from_ns.max(span.from_ns), wait.to_ns.min(span.to_ns))),
            );
        }
        Extra::Work(function, stack) => {
            let place = function
                .map(|it| format!(" in `{}`", shorten(&it, NAME_WIDTH)))
                .unwrap_or_default();
            let mut paths = case.paths(tid, (span.from_ns, span.to_ns)).into_iter();
            let mut path = paths.find(|it| it.links.len() == 1 && it.ending == Ending::Work);
            path.iter_mut().for_each(|it| it.links[0].stack = stack);
            let next = case.reader("report", &["--during", &during]);
            return Finding {
                cause: Some(format!("The cause: more work than usual{place}.")),
                stack,
                path,
                next,
                ..finding
            };
        }
        Extra::Interrupts => "The cause: interrupts took its CPU.",
        // They are all too long, so the cause is whatever most of this one went to.
        Extra::Nothing => match case.paths(tid, (span.from_ns, span.to_ns)).into_iter().next() {
            None => "It did nothing that a usual one does not.",
            path => return case.with_path(finding, path),
        },
        Extra::Unseen => {
            case.cannot_tell("what the late spans waited for", "--marks --sched");
            "It was not on a CPU for that time."
        }
    };
    Finding { cause: Some(cause.into()), ..finding }
}

/// A periodic thread needs no marks: a round is late if it takes as long as two.
fn add_rounds(case: &mut Case) {
    let Some(focus) = case.focus.filter(|_| case.options.filter.during.is_empty()) else { return };
    for task in focus.chosen_tasks().into_iter().filter(|it| it.has_user_stacks) {
        let rhythm = Rhythm::of(focus, task);
        let Some(period) = rhythm.period().filter(|_| !case.explained.contains(&task.tid)) else {
            continue;
        };
        // An ordinary thread that others wake is a worker, and has no time to keep.
        let keeps_time = |rest: &&&Interval| {
            is_real_time(rest.priority) || rest.wakeup.is_some_and(|it| it.by.is_none())
        };
        if 2 * rhythm.rests.iter().filter(keeps_time).count() < rhythm.rests.len() {
            continue;
        }
        let is_whole = |&(from, to): &(u64, u64)| {
            !case.profile.gaps.iter().any(|it| it.from_ns < to && from < it.to_ns)
        };
        let rounds =
            rhythm.rests.windows(2).skip(WARM_UP).map(|pair| (pair[0].to_ns, pair[1].from_ns));
        let mut busy = Vec::from_iter(rounds.clone().map(|(from, to)| to - from));
        busy.sort_unstable();
        let usual = busy[busy.len() * 3 / 4];
        let mut late = Vec::from_iter(
            rounds
                .filter(|(from, to)| to - from > usual + period.max(LEAST_DELAY_NS))
                .filter(is_whole)
                .filter(|&(from, to)| {
                    from <= *case.scope.window.end() && to >= *case.scope.window.start()
                }),
        );
        late.sort_by_key(|(from, to)| Reverse(to - from));
        let paths =
            Vec::from_iter(late.iter().take(EXAMINED).map(|&time| (time, case.root(task, time))));
        let (ours, paths): (Vec<_>, Vec<_>) =
            paths.into_iter().partition(|it| it.1.as_ref().is_some_and(super::waits::is_our_doing));
        let total = (late.len() - ours.len()) as u64;
        let cases = paths.into_iter().map(|(time, path)| {
            let length = time.1 - time.0;
            let often = if total == 1 { "once".into() } else { counted(total, "time") };
            let [period, worst, usual] = [period, length, usual].map(duration);
            let title = format!(
                "{}, which runs about every {period}, was late {often}. \
                 One round took {worst}, and a usual one {usual}.",
                who(task)
            );
            let is_own =
                path.as_ref().is_some_and(|it| it.links.len() == 1 && it.ending == Ending::Work);
            let kind = match path.as_ref().map(|it| it.ending) {
                _ if is_own => Kind::Deadline,
                Some(Ending::Scheduler) => Kind::Throttling,
                _ => Kind::Wait,
            };
            let next = case.reader_of(if is_own { "report" } else { "sched" }, task.tid, time);
            let finding = Finding {
                worst_ns: Some(length),
                offset_ns: Some(time.0),
                occasions: Occasion::stretch(task.tid, time),
                weight: length,
                ..Finding::new(kind, title, next)
            };
            (String::new(), case.with_path(finding, path))
        });
        let cases = Vec::from_iter(cases);
        case.explained.extend((total > 0).then_some(task.tid));
        case.add_grouped(cases, |it| note_share(it, total));
    }
}

#[cfg(test)]
mod tests {
    use stackwire_profile::examples::Builder;
    use stackwire_profile::spans::{Marked, Span, SpanEnd};

    use crate::explain::{Kind, Options, explain};

    #[test]
    fn a_span_that_is_late_within_a_late_one_shares_its_finding() {
        let (mut builder, mut spans, mut now) = (Builder::new(), Vec::new(), 0);
        for frame in 0..30 {
            let (path, samples) =
                if frame == 20 { ("main;update;collect", 50) } else { ("main;update", 2) };
            builder.add(path, samples);
            let span = |name| Span {
                from_ns: now,
                to_ns: now + samples * 1_000_000 - 1,
                of: Marked { name, thread: 0, ending: SpanEnd::Seen },
            };
            spans.extend([span(0), Span { to_ns: span(1).to_ns - 1, ..span(1) }]);
            now += samples * 1_000_000;
        }
        let mut profile = builder.finish();
        (profile.slices.spans, profile.slices.names) =
            (spans, vec!["frame".into(), "update".into()]);
        let mut findings = explain(&profile, &Options::default()).unwrap().findings;
        findings.retain(|it| it.kind == Kind::Deadline);
        let [only] = &findings[..] else { panic!("{} findings", findings.len()) };
        assert!(only.title.starts_with("1 of 30 `frame` spans"), "{}", only.title);
        assert_eq!(only.evidence, ["The delay was within `update`."]);
    }
}
