//! Programs that have stopped for good: crashes and deadlocks.

use stackwire_profile::crashes::Sequel;
use stackwire_profile::names::DEFAULT_FILE;
use stackwire_profile::units::counted;

use super::{Case, Finding, Kind, quoted, who};
use crate::sched::Stack;
use crate::{crash, stacks};

pub(super) fn add(case: &mut Case) {
    let profile = case.profile;
    let crashes = crash::crashes(profile).map(|crash| {
        let thread = profile.thread(&crash.sample);
        let verb = if crash.sequel == Sequel::Exited { "may have crashed" } else { "crashed" };
        let title = format!(
            "`{}` ({}) {verb} with {}.",
            thread.comm,
            thread.pid,
            crash::signal_name(crash.signal)
        );
        let finding = Finding::new(Kind::Crash, title, case.reader("crash", &[]));
        let (stack, offset_ns) = (Some(Stack::of(&crash.sample)), Some(crash.sample.offset_ns));
        (thread.comm.clone(), Finding { stack, offset_ns, weight: 1, ..finding })
    });
    case.add_grouped(crashes.collect(), |it| {
        it.evidence.extend(
            (it.count > 1).then(|| format!("It crashed there {}.", counted(it.count, "time"))),
        )
    });
    for report in stacks::Report::new(profile, &mut |_, _| None).iter() {
        for cycle in &report.deadlocks {
            let (names, evidence, sample) = report.deadlock_in_short(cycle);
            let finding = Finding::new(
                Kind::Deadlock,
                deadlock_title(&names),
                quoted(
                    ["stackwire", "stacks", case.options.file.as_deref().unwrap_or(DEFAULT_FILE)]
                        .into_iter(),
                ),
            );
            case.findings.push(Finding { evidence, stack: sample.map(Stack::of), ..finding });
        }
    }
    let Some(focus) = case.focus else { return };
    for cycle in focus.deadlocks() {
        let Some(&(task, wait)) = cycle.first() else { continue };
        let title = deadlock_title(&Vec::from_iter(cycle.iter().map(|it| who(it.0))));
        let since = cycle.iter().map(|it| it.1.from_ns).max().unwrap_or(0);
        let (stack, path) = (focus.stack_of(task, wait), case.root(task, (since, wait.to_ns)));
        case.explained.extend(cycle.iter().map(|it| it.0.tid));
        let finding = Finding::new(Kind::Deadlock, title, case.reader("sched", &[]));
        case.findings.push(Finding { stack, path, offset_ns: Some(since), ..finding });
    }
}

fn deadlock_title(threads: &[String]) -> String {
    format!(
        "A deadlock has stopped {}: {}.",
        counted(threads.len() as u64, "thread"),
        threads.join(", ")
    )
}
