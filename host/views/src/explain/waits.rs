//! Waits that are long by themselves, in threads that have no other finding.

use stackwire_profile::units::{count, duration};
use stackwire_profile::{Profile, ThreadState, names};

use super::{Case, Finding, Kind, Occasion, who};
use crate::sched::notable::Notable;
use crate::sched::rhythm::is_real_time;
use crate::sched::roots::{Doing, Path};

const MILLISECOND: u64 = 1_000_000;
/// The roots of so many kinds of wait are looked for.
const EXAMINED: usize = 64;
/// What carries a recording to the host.
const CARRIERS: [&str; 3] = ["dropbear", "sshd", "sshd-session"];

/// Whether recording was itself in the way.
pub(super) fn is_our_doing(path: &Path) -> bool {
    let is_rival = path.links.iter().rev().nth(1).is_some_and(|it| it.doing == Doing::Runnable);
    let name = path.root().name.as_str();
    is_rival && (name == names::AGENT || CARRIERS.contains(&name))
}

pub(super) fn inversion(path: &Path) -> Option<String> {
    path.links.windows(2).find_map(|pair| {
        let (own, holders) = (pair[0].interval?.priority, pair[1].interval?.priority);
        let [waiter, holder] = [pair[0].task?, pair[1].task?].map(who);
        (pair[0].doing == Doing::Locked && is_real_time(own) && holders > own).then(|| {
            format!("Priority inversion: {waiter} waited for a lock that {holder} held at a lower priority.")
        })
    })
}

/// Waits that have one root become one finding: that of the first victim.
pub(super) fn join_victims<'a>(profile: &Profile, findings: Vec<Finding<'a>>) -> Vec<Finding<'a>> {
    let root = |finding: &Finding| {
        let root = finding.path.as_ref().filter(|_| finding.kind == Kind::Wait)?.root();
        Some((root.task?.tid, root.stack?.function(profile)?.into_owned()))
    };
    let mut joined: Vec<(_, Finding)> = Vec::new();
    for (root, finding) in findings.into_iter().map(|it| (root(&it), it)) {
        match joined.iter_mut().find(|it| root.is_some() && it.0 == root) {
            Some((_, first)) => {
                first.evidence.push(format!("For the same reason, {}", finding.title))
            }
            None => joined.push((root, finding)),
        }
    }
    joined.into_iter().map(|it| it.1).collect()
}

pub(super) fn add(case: &mut Case) {
    let Some(focus) = case.focus else { return };
    let (length, mut notable) = (case.profile.duration_ns, focus.notable_waits());
    notable.retain(|it| {
        it.task.has_user_stacks && !case.explained.contains(&it.task.tid) && is_long(it, length)
    });
    let mut cases = Vec::new();
    for Notable { task, wait, repeats, is_for_lock, throttling } in
        notable.into_iter().take(EXAMINED)
    {
        let (time, is_queued) = ((wait.from_ns, wait.to_ns), wait.state == ThreadState::Runnable);
        let path = case.root(task, time);
        // A job's own threads take turns on its CPUs, and that is its work.
        let is_sharing = |path: &Path| {
            is_queued
                && !is_real_time(wait.priority)
                && path.root().task.is_some_and(|it| it.is_of_job)
                && path.root().interval.is_none_or(|it| it.priority >= wait.priority)
        };
        if throttling.is_none()
            && path.as_ref().is_some_and(|it| is_our_doing(it) || is_sharing(it))
        {
            continue;
        }
        let what = match throttling {
            Some(_) => "was throttled",
            None if is_for_lock => "waited for a lock",
            None if is_queued => "waited for a CPU",
            None => "waited for a device",
        };
        let title = match repeats.count {
            1 => format!("{} {what} for {}.", who(task), duration(wait.length())),
            times => format!(
                "{} {what} {} times, for {} in all and {} at most.",
                who(task),
                count(times),
                duration(repeats.total_ns),
                duration(wait.length())
            ),
        };
        let next = match is_for_lock {
            true => case.reader("sched", &["--locks"]),
            false => case.reader_of("sched", task.tid, time),
        };
        let kind = if throttling.is_some() { Kind::Throttling } else { Kind::Wait };
        let finding = Finding {
            count: repeats.count,
            worst_ns: Some(wait.length()),
            offset_ns: Some(wait.from_ns),
            occasions: Occasion::stretch(task.tid, time),
            weight: repeats.total_ns,
            ..Finding::new(kind, title, next)
        };
        let finding = case.with_path(finding, path);
        let cause = throttling.map(|why| format!("The cause: {why}.")).or(finding.cause.clone());
        cases.push((what.into(), Finding { cause, ..finding }));
    }
    case.add_grouped(cases, |_| {});
}

fn is_long(
    Notable { wait, repeats, is_for_lock, throttling, .. }: &Notable,
    recording_ns: u64,
) -> bool {
    let is_large_share = repeats.total_ns >= (recording_ns / 5).max(100 * MILLISECOND);
    match wait.state {
        _ if throttling.is_some() => repeats.total_ns >= 10 * MILLISECOND,
        ThreadState::Runnable => {
            is_large_share || is_real_time(wait.priority) && wait.length() >= 10 * MILLISECOND
        }
        _ if *is_for_lock => is_large_share || wait.length() >= 50 * MILLISECOND,
        _ => wait.is_uninterruptible && is_large_share,
    }
}
