//! `sched --json`. docs/scheduling.md describes it.

use serde_json::{Value, json};
use stackwire_profile::Profile;

use super::Report;
use super::chains::Lateness;
use super::explain::{Actor, Explained, Stack};
use super::history::Ending;
use super::totals::{self, Totals};
use crate::query::frames::JsonFrame;

pub fn json(report: &Report) -> Value {
    let profile = report.focus.profile;
    let interrupts = totals::of_interrupts(report.focus).into_iter();
    let interrupts = interrupts.map(|((context, name), total, longest)| {
        json!({"context": context.name(), "name": name, "total_ns": total, "max_ns": longest})
    });
    let gaps = profile.gaps.in_events().map(|gap| {
        json!({
            "offset_ns": gap.from_ns,
            "time_ns": profile.clock.unix_ns(gap.from_ns),
            "duration_ns": gap.to_ns.saturating_sub(gap.from_ns),
            "cause": gap.cause.name(),
            "cpu": gap.cpu,
        })
    });
    let worst = report.waits.iter().take(report.limit);
    let worst = worst.map(|&(task, of)| wait(profile, &Explained::new(report.focus, task, of)));
    let groups = report.groups.iter().map(|(worst, repeats)| {
        json!({"count": repeats.count, "total_ns": repeats.total_ns, "worst": wait(profile, worst)})
    });
    json!({
        "threads": report.threads.iter().map(thread).collect::<Value>(),
        "worst": worst.collect::<Value>(),
        "groups": groups.collect::<Value>(),
        "interrupts": interrupts.collect::<Value>(),
        "gaps": gaps.collect::<Value>(),
        "triggers": crate::query::moment::triggers(profile),
    })
}

fn thread(totals: &Totals) -> Value {
    let [running, runnable, blocked] = totals.time;
    json!({
        "pid": totals.task.pid,
        "tid": totals.task.tid,
        "comm": totals.task.name(),
        "priority": totals.priority,
        "running_ns": running,
        "runnable_ns": runnable,
        "blocked_ns": blocked,
        "wakeups": totals.latencies.len(),
        "preemptions": totals.preemptions,
        "latency": {
            "p50_ns": totals.latency(500),
            "p90_ns": totals.latency(900),
            "p99_ns": totals.latency(990),
            "p999_ns": totals.latency(999),
            "max_ns": totals.latency(1000),
            "histogram": totals::histogram(&totals.latencies),
        },
    })
}

pub(super) fn wait(profile: &Profile, explained: &Explained) -> Value {
    let Explained { task, wait, .. } = explained;
    let waker = explained.waker.as_ref().map(|waker| {
        let mut value = actor(profile, &waker.actor);
        value["meanwhile"] = json!(waker.meanwhile.map(|([running, runnable, blocked], stack)| {
            let time =
                json!({"running_ns": running, "runnable_ns": runnable, "blocked_ns": blocked});
            with_stack(profile, time, stack)
        }));
        value
    });
    let ran_instead = explained.ran_instead.iter().map(|(other, time)| {
        let mut value = actor(profile, other);
        value["duration_ns"] = json!(time);
        value
    });
    let mut value = json!({
        "kind": wait.state.name(),
        "offset_ns": wait.from,
        "time_ns": profile.clock.unix_ns(wait.from),
        "duration_ns": wait.length(),
        "unfinished": wait.ending == Ending::Unfinished,
        "pid": task.pid,
        "tid": task.tid,
        "comm": task.name(),
        "priority": wait.priority,
        "cpu": wait.cpu,
        "priority_inversion": explained.is_inversion,
        "waker": waker,
        "ran_instead": ran_instead.collect::<Value>(),
        "idle_ns": explained.idle_ns,
    });
    if let Some(chain) = explained.chain {
        let links = chain.timed(wait).into_iter().map(|(link, length)| {
            let name = Some(&*link.name).filter(|name| !name.is_empty());
            json!({"kind": link.step.name(), "name": name, "offset_ns": link.from, "duration_ns": length})
        });
        value["chain"] = links.collect();
    }
    if let Some((why, late)) = &explained.lateness {
        let place =
            if let Lateness::InterruptsOff(Some(at)) = why { Some(Stack::of(at)) } else { None };
        value["late_timer"] =
            with_stack(profile, json!({"cause": why.name(), "duration_ns": late}), place);
    }
    with_stack(profile, value, explained.stack)
}

fn actor(profile: &Profile, actor: &Actor) -> Value {
    let value = json!({
        "context": actor.context.name(),
        "pid": actor.task.and_then(|task| task.pid),
        "tid": actor.task.map(|task| task.tid),
        "comm": actor.task.map(|task| task.name()),
        "handler": actor.handler,
        "priority": actor.priority,
        "cpu": actor.cpu,
    });
    with_stack(profile, value, actor.stack)
}

pub(super) fn with_stack(profile: &Profile, mut value: Value, stack: Option<Stack>) -> Value {
    let frames = stack.into_iter().flat_map(|stack| stack.frames(profile)).map(JsonFrame::from);
    value["frames"] = json!(frames.collect::<Vec<_>>());
    value["stack_source"] = json!(stack.map(|stack| stack.source));
    value["end"] = json!(stack.map_or("not-recorded", |stack| stack.end.name()));
    value
}
