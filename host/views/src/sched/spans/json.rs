//! `spans --json`. docs/deadlines.md describes it.

use serde::Serialize;
use stackwire_profile::spans::Faults;
use stackwire_profile::{Profile, Warning};

use super::Kind;
use crate::json::{StateTimes, Thread, Time};
use crate::query::health;
use crate::sched::json::{Stack, Wait, wait};
use crate::sched::totals::{Bucket, histogram, percentile};

#[derive(Serialize)]
struct Report<'a> {
    spans: Vec<Figures<'a>>,
    slowest: Vec<Slow<'a>>,
    instants: Vec<Place<'a>>,
    faults: Faults,
    #[serde(skip_serializing_if = "Option::is_none")]
    probe_cost_ns: Option<u32>,
    warnings: Vec<Warning>,
}

/// Of the spans of one name. The text's table shows these too.
#[derive(Serialize)]
pub(super) struct Figures<'a> {
    name: &'a str,
    pub count: u64,
    total_ns: u64,
    pub p50_ns: Option<u64>,
    pub p90_ns: Option<u64>,
    pub p99_ns: Option<u64>,
    pub max_ns: Option<u64>,
    pub deadline_ns: Option<u64>,
    pub missed: u64,
    ended_at_jump: u64,
    left_without_return: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    inlined_copies: Option<Option<u32>>,
    histogram: Vec<Bucket>,
}

/// Where and when a span began, or an instant was marked.
#[derive(Serialize)]
struct Place<'a> {
    name: &'a str,
    #[serde(flatten)]
    thread: Thread<'a>,
    #[serde(flatten)]
    time: Time,
}

#[derive(Serialize)]
struct Slow<'a> {
    #[serde(flatten)]
    place: Place<'a>,
    number: usize,
    duration_ns: u64,
    /// Only scheduler events tell these.
    #[serde(flatten)]
    states: Option<States>,
    differences: Vec<Difference<'a>>,
    roots: Vec<crate::sched::roots::Json<'a>>,
}

#[derive(Serialize)]
struct States {
    #[serde(flatten)]
    times: StateTimes,
    interrupts_ns: Option<u64>,
}

#[derive(Serialize)]
struct Difference<'a> {
    cause: &'static str,
    function: Option<&'a str>,
    extra_ns: u64,
    usual_ns: u64,
    wait: Option<Wait<'a>>,
    #[serde(flatten)]
    stack: Stack<'a>,
}

pub fn json<'a>(report: &'a super::Report) -> impl Serialize + use<'a> {
    let profile = report.profile;
    Report {
        spans: report.kinds.iter().map(Figures::of).collect(),
        slowest: report.slowest.iter().map(slow).collect(),
        instants: report
            .instants
            .iter()
            .filter_map(|it| Some(place(profile, &it.text, it.thread?, it.offset_ns)))
            .collect(),
        faults: profile.slices.faults,
        probe_cost_ns: profile.metadata.patched.as_ref().map(|it| it.cost_ns),
        warnings: health::for_scripts(
            profile,
            &[stackwire_profile::Figures::Spans],
            &(0..=u64::MAX),
        ),
    }
}

impl<'a> Figures<'a> {
    pub fn of(kind: &Kind<'a>) -> Self {
        Self {
            name: kind.name,
            count: kind.lengths.len() as u64,
            total_ns: kind.lengths.iter().sum(),
            p50_ns: percentile(&kind.lengths, 500),
            p90_ns: percentile(&kind.lengths, 900),
            p99_ns: percentile(&kind.lengths, 990),
            max_ns: kind.lengths.last().copied(),
            deadline_ns: kind.deadline,
            missed: kind.missed() as u64,
            ended_at_jump: kind.jumped,
            left_without_return: kind.left,
            inlined_copies: kind.inlined_copies,
            histogram: histogram(&kind.lengths),
        }
    }
}

fn place<'a>(profile: &'a Profile, name: &'a str, thread: u32, offset_ns: u64) -> Place<'a> {
    Place {
        name,
        thread: (&profile.threads[thread as usize]).into(),
        time: Time::at(profile, offset_ns),
    }
}

fn slow<'a>(slow: &'a super::Slow) -> Slow<'a> {
    let profile = slow.profile;
    let differences = slow.differences.iter().map(|it| Difference {
        cause: it.cause.name(),
        function: it.function.as_deref(),
        extra_ns: it.extra_ns,
        usual_ns: it.usual_ns,
        wait: it.wait.as_ref().map(|explained| wait(profile, explained)),
        stack: Stack::new(profile, it.stack),
    });
    let interrupts_ns = profile.metadata.irq.then_some(slow.activities.interrupts_ns);
    Slow {
        place: place(profile, profile.slices.name(&slow.span), slow.span.thread, slow.span.from_ns),
        number: slow.number,
        duration_ns: slow.span.length(),
        states: slow.activities.states.map(|time| States { times: time.into(), interrupts_ns }),
        differences: differences.collect(),
        roots: slow.roots.iter().map(|path| path.json(profile)).collect(),
    }
}
