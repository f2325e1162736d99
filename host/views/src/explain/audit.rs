//! What real-time threads did after their start-up that they should not.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use stackwire_profile::audit::{AuditedCall, Concern};
use stackwire_profile::names::{AUDITED_CALLS, FAULTS};
use stackwire_profile::schedule::Task;
use stackwire_profile::units::{counted, duration};
use stackwire_profile::{LossCause, Profile, StackId, WarningCode};

use super::{Case, Finding, Kind, Occasion, who};
use crate::query::own_code::own_frames;
use crate::sched::Stack;
use crate::sched::rhythm::{Rhythm, is_real_time};

struct Offence {
    kind: Kind,
    /// As in "called `malloc`".
    what: String,
    time: Range<u64>,
    stack: Option<Stack>,
}

pub(super) fn add(case: &mut Case) {
    let (profile, Some(audit), Some(focus)) =
        (case.profile, &case.profile.metadata.audit, case.focus)
    else {
        return;
    };
    let mut tasks = focus.chosen_tasks();
    tasks.retain(|task| {
        task.has_user_stacks && task.intervals.iter().any(|it| is_real_time(it.priority))
    });
    let mut holes =
        Vec::from_iter(audit.unwatched.iter().map(|what| format!("It could not watch {what}.")));
    let mut recorded = recorded(profile, &tasks);
    for &task in &tasks {
        let (rhythm, mut offences) =
            (Rhythm::of(focus, task), recorded.remove(&task.tid).unwrap_or_default());
        let steady = steady_time(task, &rhythm);
        holes.extend(steady.is_empty().then(|| {
            format!(
                "{} never came to a second round, so all that it did counts as start-up.",
                who(task)
            )
        }));
        // A block inside a call or a fault is part of that.
        let known = Vec::from_iter(offences.iter().map(|it| it.time.clone()));
        let is_inside = |at: u64| {
            known.get(known.partition_point(|it| it.end < at)).is_some_and(|it| it.start <= at)
        };
        offences.extend(rhythm.blocks.iter().filter(|it| !is_inside(it.from_ns)).map(|wait| {
            Offence {
                kind: Kind::RtBlockingCall,
                what: "blocked outside its periodic wait".into(),
                time: wait.from_ns..wait.to_ns,
                stack: focus.stack_of(task, wait),
            }
        }));
        let is_urgent = |at: u64| {
            task.between(at, at + 1)
                .iter()
                .any(|it| is_real_time(it.priority.max(it.first_priority)))
        };
        offences.retain(|it| steady.contains(&it.time.start) && is_urgent(it.time.start));
        add_findings(case, task, offences);
    }
    if tasks.is_empty() {
        holes.push("No thread of the job had a real-time priority.".into());
    }
    let warnings = profile
        .health
        .warnings
        .iter()
        .filter(|it| matches!(it.code, WarningCode::CallsLetGo | WarningCode::CallsMissed));
    holes.extend(warnings.filter_map(|it| it.message.lines().next()).map(String::from));
    if profile.gaps.iter().any(|gap| gap.cause != LossCause::Heap) {
        holes.push(
            "Some events were lost or not kept. A larger --memory helps against a loss.".into(),
        );
    }
    if !holes.is_empty() {
        let finding = Finding::new(
            Kind::AuditIncomplete,
            "The audit is not complete, so it does not pass.".into(),
            case.reader("info", &[]),
        );
        case.findings.push(Finding { evidence: holes, ..finding });
    }
}

/// A thread's start-up lasts until its first rest, unless it was running before. Its shutdown follows its last.
fn steady_time(task: &Task, Rhythm { rests, .. }: &Rhythm) -> Range<u64> {
    let is_new = task.parent.is_some()
        || !task.intervals.first().is_some_and(|it| is_real_time(it.first_priority));
    let first = rests.iter().find(|it| is_real_time(it.priority)).map_or(u64::MAX, |it| it.from_ns);
    let last = rests.last().map_or(0, |it| it.to_ns);
    (if is_new { first } else { 0 })..(if task.has_exited { last } else { u64::MAX })
}

/// By tid, the calls and the page faults, in the order in which they ended.
fn recorded(profile: &Profile, tasks: &[&Task]) -> FxHashMap<u32, Vec<Offence>> {
    let mut all = FxHashMap::from_iter(tasks.iter().map(|task| (task.tid, Vec::new())));
    let mut faults_begun = FxHashMap::default();
    for sample in &profile.samples {
        let (event, tid, end) =
            (profile.event(sample).name.as_str(), profile.thread(sample).tid, sample.offset_ns);
        let Some(own) = all.get_mut(&tid) else { continue };
        let call = || {
            let call = AuditedCall::from_bytes(profile.payload(sample))?;
            let function = profile.metadata.patched.as_ref()?.functions.get(&call.function)?;
            let (kind, remark) = match function.concern? {
                Concern::Allocation | Concern::Release => (Kind::RtAllocation, ""),
                Concern::Lock { .. } => (Kind::RtLock, " on a lock without priority inheritance"),
                Concern::MayBlock | Concern::Output => (Kind::RtBlockingCall, ", which can block,"),
            };
            Some((
                kind,
                format!("called `{}`{remark}", function.name),
                end.saturating_sub(call.duration_ns),
            ))
        };
        let found = match event {
            AUDITED_CALLS => call(),
            _ if event == FAULTS[0] => faults_begun.insert(tid, end).and(None),
            _ if FAULTS.contains(&event) => Some((
                Kind::RtPageFault,
                "had a page fault".into(),
                faults_begun.remove(&tid).unwrap_or(end),
            )),
            _ => None,
        };
        own.extend(found.map(|(kind, what, start)| Offence {
            kind,
            what,
            time: start..end,
            stack: Some(Stack::of(sample)),
        }));
    }
    all
}

/// One for each kind of offence in each line of the user's.
fn add_findings<'a>(case: &mut Case<'a, '_>, task: &Task, offences: Vec<Offence>) {
    let (profile, mut places, mut groups) =
        (case.profile, FxHashMap::default(), BTreeMap::<_, Vec<_>>::new());
    for offence in &offences {
        let stack = offence.stack.map_or(StackId::EMPTY, |it| it.user);
        let place = *places.entry(stack).or_insert_with(|| {
            let frames = Vec::from_iter(profile.stacks.frames(stack));
            let frame = frames.get(own_frames(&frames).first().copied().unwrap_or(0));
            frame.map(|it| (it.symbol.function.as_deref(), it.symbol.line))
        });
        groups.entry((offence.kind, &offence.what, place)).or_default().push(offence);
    }
    for ((kind, what, _), alike) in groups {
        let Some(worst) = alike.iter().max_by_key(|it| it.time.end - it.time.start) else {
            continue;
        };
        let (count, worst_ns) = (alike.len() as u64, worst.time.end - worst.time.start);
        let often = match count {
            1 => "once, for".into(),
            _ => format!("{}, for up to", counted(count, "time")),
        };
        let title =
            format!("The real-time thread {} {what} {often} {}.", who(task), duration(worst_ns));
        let next = match kind {
            Kind::RtPageFault => case.reader(
                "report",
                &["-t", &task.tid.to_string(), "-e", "minor-faults,major-faults"],
            ),
            _ if what.starts_with("blocked") => {
                case.reader("sched", &["-t", &task.tid.to_string()])
            }
            _ => case.reader("report", &["-t", &task.tid.to_string(), "-e", AUDITED_CALLS]),
        };
        let (weight, offset_ns) =
            (alike.iter().map(|it| it.time.end - it.time.start).sum(), Some(worst.time.start));
        case.findings.push(Finding {
            stack: worst.stack,
            count,
            worst_ns: Some(worst_ns),
            offset_ns,
            occasions: Occasion::stretch(task.tid, (worst.time.start, worst.time.end)),
            weight,
            ..Finding::new(kind, title, next)
        });
    }
}
