//! `sched --json`. docs/scheduling.md describes it.

use serde::Serialize;
use stackwire_profile::{End, Profile};

use super::chains::Lateness;
use super::explain::{self, Explained};
use super::locks::{self, Locks};
use super::totals::{self, Bucket, Totals};
use crate::json::{self, StateTimes, Thread, Time, Trigger};
use stackwire_profile::schedule::{IntervalEnd, Task};

#[derive(Serialize)]
struct Report<'a> {
    threads: Vec<ThreadTotals>,
    worst: Vec<Wait<'a>>,
    groups: Vec<Group<'a>>,
    interrupts: Vec<Interrupt<'a>>,
    gaps: Vec<Gap>,
    triggers: Vec<Trigger<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    deadlocks: Vec<Vec<u32>>,
    #[serde(flatten)]
    locks: Option<locks::Json<'a>>,
}

#[derive(Serialize)]
struct ThreadTotals {
    #[serde(flatten)]
    thread: Thread<'static>,
    priority: i32,
    #[serde(flatten)]
    times: StateTimes,
    wakeups: usize,
    preemptions: u64,
    latency: Latency,
}

#[derive(Serialize)]
struct Latency {
    p50_ns: Option<u64>,
    p90_ns: Option<u64>,
    p99_ns: Option<u64>,
    p999_ns: Option<u64>,
    max_ns: Option<u64>,
    histogram: Vec<Bucket>,
}

#[derive(Serialize)]
struct Group<'a> {
    count: u64,
    total_ns: u64,
    worst: Wait<'a>,
}

#[derive(Serialize)]
struct Interrupt<'a> {
    context: &'static str,
    name: &'a str,
    total_ns: u64,
    max_ns: u64,
}

#[derive(Serialize)]
struct Gap {
    #[serde(flatten)]
    time: Time,
    duration_ns: u64,
    cause: &'static str,
    cpu: Option<u16>,
}

#[derive(Serialize)]
pub(super) struct Wait<'a> {
    kind: &'static str,
    #[serde(flatten)]
    time: Time,
    duration_ns: u64,
    unfinished: bool,
    #[serde(flatten)]
    thread: Thread<'static>,
    priority: i32,
    cpu: u16,
    priority_inversion: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    lock: Option<&'static str>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    began_earlier: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    throttling: Option<Throttled>,
    waker: Option<Waker<'a>>,
    ran_instead: Vec<RanInstead<'a>>,
    idle_ns: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    chain: Option<Vec<Link>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    late_timer: Option<LateTimer<'a>>,
    roots: Vec<super::roots::Json<'a>>,
    #[serde(flatten)]
    stack: Stack<'a>,
}

#[derive(Serialize)]
struct Actor<'a> {
    context: &'static str,
    #[serde(flatten)]
    thread: Thread<'static>,
    handler: Option<&'a str>,
    priority: Option<i32>,
    cpu: u16,
    #[serde(flatten)]
    stack: Stack<'a>,
}

#[derive(Serialize)]
struct Waker<'a> {
    #[serde(flatten)]
    actor: Actor<'a>,
    meanwhile: Option<Meanwhile<'a>>,
}

#[derive(Serialize)]
struct Meanwhile<'a> {
    #[serde(flatten)]
    times: StateTimes,
    #[serde(flatten)]
    stack: Stack<'a>,
}

#[derive(Serialize)]
struct RanInstead<'a> {
    #[serde(flatten)]
    actor: Actor<'a>,
    duration_ns: u64,
}

#[derive(Serialize)]
struct Link {
    kind: &'static str,
    name: Option<String>,
    offset_ns: u64,
    duration_ns: u64,
}

#[derive(Serialize)]
struct Throttled {
    cause: &'static str,
    duration_ns: u64,
}

#[derive(Serialize)]
struct LateTimer<'a> {
    cause: &'static str,
    duration_ns: u64,
    #[serde(flatten)]
    stack: Stack<'a>,
}

/// A stack that may be missing, or come from another moment.
#[derive(Serialize)]
pub(super) struct Stack<'a> {
    #[serde(flatten)]
    stack: json::Stack<'a>,
    stack_source: Option<&'static str>,
}

impl<'a> Stack<'a> {
    pub fn new(profile: &'a Profile, stack: Option<explain::Stack>) -> Self {
        let frames = stack.into_iter().flat_map(|stack| stack.frames(profile));
        let end = stack.map_or(End::NotRecorded, |stack| stack.end);
        Self {
            stack: json::Stack::new(frames, end),
            stack_source: stack.map(|stack| stack.source.name()),
        }
    }
}

pub fn json<'a>(report: &super::Report<'a>, locks: Option<&'a Locks>) -> impl Serialize + use<'a> {
    let profile = report.focus.profile;
    let interrupts = totals::of_interrupts(report.focus).into_iter();
    let interrupts = interrupts.map(|((context, name), total_ns, max_ns)| Interrupt {
        context: context.name(),
        name,
        total_ns,
        max_ns,
    });
    let gaps = profile.gaps.in_events().map(|gap| Gap {
        time: Time::at(profile, gap.from_ns),
        duration_ns: gap.to_ns.saturating_sub(gap.from_ns),
        cause: gap.cause.name(),
        cpu: gap.cpu,
    });
    let worst = report.waits.iter().take(report.limit);
    let worst = worst.map(|&(task, of)| wait(profile, &Explained::new(report.focus, task, of)));
    let groups = report.groups.iter().map(|(worst, repeats)| Group {
        count: repeats.count,
        total_ns: repeats.total_ns,
        worst: wait(profile, worst),
    });
    Report {
        threads: report.threads.iter().map(thread_totals).collect(),
        worst: worst.collect(),
        groups: groups.collect(),
        interrupts: interrupts.collect(),
        gaps: gaps.collect(),
        triggers: Trigger::all(profile),
        deadlocks: (locks::deadlocks(report.focus).iter())
            .map(|cycle| cycle.iter().map(|link| link.task.tid).collect())
            .collect(),
        locks: locks.map(|locks| locks::Json::new(profile, locks)),
    }
}

pub(super) fn thread(task: &Task) -> Thread<'static> {
    Thread { comm: Some(task.name().into()), pid: task.pid, tid: Some(task.tid) }
}

fn thread_totals(totals: &Totals) -> ThreadTotals {
    ThreadTotals {
        thread: thread(totals.task),
        priority: totals.priority,
        times: totals.time.into(),
        wakeups: totals.latencies.len(),
        preemptions: totals.preemptions,
        latency: Latency {
            p50_ns: totals.latency(500),
            p90_ns: totals.latency(900),
            p99_ns: totals.latency(990),
            p999_ns: totals.latency(999),
            max_ns: totals.latency(1000),
            histogram: totals::histogram(&totals.latencies),
        },
    }
}

pub(super) fn wait<'a>(profile: &'a Profile, explained: &Explained<'a>) -> Wait<'a> {
    let Explained { task, wait, .. } = explained;
    let waker = explained.waker.as_ref().map(|waker| Waker {
        actor: actor(profile, &waker.actor),
        meanwhile: (waker.meanwhile)
            .map(|(time, at)| Meanwhile { times: time.into(), stack: Stack::new(profile, at) }),
    });
    let ran_instead = (explained.ran_instead.iter())
        .map(|(other, time)| RanInstead { actor: actor(profile, other), duration_ns: *time });
    let chain = explained.chain.map(|chain| {
        let links = chain.timed(wait).into_iter().map(|(link, duration_ns)| Link {
            kind: link.step.name(),
            name: Some(link.name.to_string()).filter(|name| !name.is_empty()),
            offset_ns: link.from_ns,
            duration_ns,
        });
        links.collect()
    });
    let late_timer = explained.lateness.as_ref().map(|(why, late)| {
        let place = match why {
            Lateness::InterruptsOff(at) => Some(explain::Stack::of(at)),
            _ => None,
        };
        LateTimer { cause: why.name(), duration_ns: *late, stack: Stack::new(profile, place) }
    });
    Wait {
        kind: wait.state.name(),
        time: Time::at(profile, wait.from_ns),
        duration_ns: wait.length(),
        unfinished: wait.ending == IntervalEnd::Unfinished,
        thread: thread(task),
        priority: wait.priority,
        cpu: wait.cpu,
        priority_inversion: explained.is_inversion,
        lock: explained.lock.map(explain::certainty),
        began_earlier: wait.began_earlier(),
        throttling: (explained.throttling)
            .map(|(kind, duration_ns)| Throttled { cause: kind.name(), duration_ns }),
        waker,
        ran_instead: ran_instead.collect(),
        idle_ns: explained.idle_ns,
        chain,
        late_timer,
        roots: explained.roots.iter().map(|path| path.json(profile)).collect(),
        stack: Stack::new(profile, explained.stack),
    }
}

fn actor<'a>(profile: &'a Profile, actor: &explain::Actor<'a>) -> Actor<'a> {
    Actor {
        context: actor.context.name(),
        thread: actor.task.map(thread).unwrap_or_default(),
        handler: actor.handler,
        priority: actor.priority,
        cpu: actor.cpu,
        stack: Stack::new(profile, actor.stack),
    }
}
