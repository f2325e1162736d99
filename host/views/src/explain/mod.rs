//! The few things in a recording that matter, the weightiest first.
//!
//! Each rule is a file that adds findings to a [`Case`]. A finding needs evidence that a healthy program
//! does not give, and all of their thresholds are in docs/explain.md.

mod audit;
mod deadlines;
mod hot_code;
mod output;
mod resources;
mod stops;
mod waits;

use std::cmp::Reverse;

use anyhow::Result;
use stackwire_profile::schedule::Task;
use stackwire_profile::spans::Span;
use stackwire_profile::text::printable;
use stackwire_profile::{Profile, Slice};

pub use output::{json, write_markdown, write_text};

use crate::query::filter::{Filter, Scope};
use crate::sched::rhythm::is_real_time;
use crate::sched::roots::{self, Path};
use crate::sched::{Focus, Stack};

/// Of a function in a sentence.
const NAME_WIDTH: usize = 100;

/// The weightiest comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Crash,
    Deadlock,
    Xrun,
    Deadline,
    RtAllocation,
    RtLock,
    RtBlockingCall,
    RtPageFault,
    AuditIncomplete,
    Leak,
    Throttling,
    Wait,
    HotCode,
}

impl Kind {
    pub const ALL: [(Self, &str); 13] = [
        (Self::Crash, "crash"),
        (Self::Deadlock, "deadlock"),
        (Self::Xrun, "xrun"),
        (Self::Deadline, "deadline"),
        (Self::RtAllocation, "rt-allocation"),
        (Self::RtLock, "rt-lock"),
        (Self::RtBlockingCall, "rt-blocking-call"),
        (Self::RtPageFault, "rt-page-fault"),
        (Self::AuditIncomplete, "audit-incomplete"),
        (Self::Leak, "leak"),
        (Self::Throttling, "throttling"),
        (Self::Wait, "wait"),
        (Self::HotCode, "hot-code"),
    ];

    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    pub fn is_of_audit(self) -> bool {
        (Self::RtAllocation..=Self::AuditIncomplete).contains(&self)
    }

    /// The flag of `record` without which a recording cannot show it, if this one lacks that.
    pub fn missing_flag(self, profile: &Profile) -> Option<&'static str> {
        let metadata = &profile.metadata;
        match self {
            Self::Deadlock if metadata.is_inspection => None,
            Self::Deadlock | Self::Wait => (!metadata.sched).then_some("--sched"),
            Self::Deadline => {
                (!metadata.sched && profile.slices.spans.is_empty()).then_some("--marks")
            }
            Self::Leak => metadata.heap_interval.is_none().then_some("--heap"),
            _ => (self.is_of_audit() && metadata.audit.is_none()).then_some("--audit"),
        }
    }
}

pub struct Finding<'a> {
    pub kind: Kind,
    /// One sentence. Like the next two, it may hold the board's text.
    pub title: String,
    /// The root cause, as a sentence.
    pub cause: Option<String>,
    pub evidence: Vec<String>,
    /// Of the root cause.
    pub stack: Option<Stack>,
    pub path: Option<Path<'a>>,
    /// How often it happened, the longest time that it took, and when that was.
    pub count: u64,
    pub worst_ns: Option<u64>,
    pub offset_ns: Option<u64>,
    /// Each time that a thread was late or waited, as far as that is known. The worst comes first.
    pub occasions: Vec<Occasion>,
    /// The command that shows more.
    pub next: String,
    /// Among those of its kind.
    weight: u64,
}

#[derive(Clone, Copy)]
pub enum Occasion {
    /// With its number among those of its name, from 1.
    Span(Span, usize),
    /// Some time of the thread with that tid.
    Stretch(Slice<u32>),
}

impl Occasion {
    fn stretch(tid: u32, (from_ns, to_ns): (u64, u64)) -> Vec<Self> {
        vec![Self::Stretch(Slice { from_ns: from_ns.min(to_ns), to_ns, of: tid })]
    }
}

impl Finding<'_> {
    fn has_urgent_victim(&self) -> bool {
        let wait = self.path.as_ref().and_then(|it| it.links[0].interval);
        wait.is_some_and(|it| is_real_time(it.priority))
    }

    fn new(kind: Kind, title: String, next: String) -> Self {
        let (cause, evidence, stack, path, worst_ns, offset_ns) = Default::default();
        Self {
            kind,
            title,
            cause,
            evidence,
            stack,
            path,
            count: 1,
            worst_ns,
            offset_ns,
            occasions: Vec::new(),
            next,
            weight: 0,
        }
    }
}

#[derive(Default)]
pub struct Options {
    /// The threads and the time to look at.
    pub filter: Filter,
    /// Each is the name or pattern of spans, and a time.
    pub deadlines: Vec<(String, u64)>,
    /// The recording, as the suggested commands are to name it. None for the default one.
    pub file: Option<String>,
}

pub struct Explanation<'a> {
    pub profile: &'a Profile,
    pub findings: Vec<Finding<'a>>,
    /// What the recording cannot tell, each with the command that could.
    pub unknowns: Vec<(String, String)>,
}

/// What the rules share.
struct Case<'a, 'f> {
    profile: &'a Profile,
    options: &'f Options,
    scope: Scope,
    /// The job's threads. None without the scheduler's events.
    focus: Option<&'f Focus<'a>>,
    findings: Vec<Finding<'a>>,
    unknowns: Vec<(String, String)>,
    /// The threads whose lateness has a finding already.
    explained: Vec<u32>,
}

pub fn explain<'a>(profile: &'a Profile, options: &Options) -> Result<Explanation<'a>> {
    let (focus, scope) =
        (Focus::of(profile, &options.filter, false)?, options.filter.scope(profile)?);
    let (findings, unknowns, explained) = Default::default();
    let mut case =
        Case { profile, options, scope, focus: focus.as_ref(), findings, unknowns, explained };
    stops::add(&mut case);
    deadlines::add(&mut case)?;
    audit::add(&mut case);
    resources::add(&mut case)?;
    waits::add(&mut case);
    hot_code::add(&mut case)?;
    let Case { mut findings, unknowns, scope, .. } = case;
    findings.retain(|it| {
        it.offset_ns.is_none_or(|at| {
            at <= *scope.window.end() && at + it.worst_ns.unwrap_or(0) >= *scope.window.start()
        })
    });
    findings.sort_by_key(|it| (it.kind, !it.has_urgent_victim(), Reverse(it.weight)));
    let findings = waits::join_victims(profile, findings);
    Ok(Explanation { profile, findings, unknowns })
}

impl Explanation<'_> {
    pub fn has_faults(&self) -> bool {
        self.findings.iter().any(|it| it.kind != Kind::HotCode)
    }
}

impl<'a> Case<'a, '_> {
    /// As in `stackwire sched FILE --locks`.
    fn reader(&self, command: &str, flags: &[&str]) -> String {
        quoted(
            ["stackwire", command]
                .into_iter()
                .chain(self.options.file.as_deref())
                .chain(flags.iter().copied()),
        )
    }

    /// A reader of a thread's stretch of time.
    fn reader_of(&self, command: &str, tid: u32, (from, to): (u64, u64)) -> String {
        let [from, to] = [from, to].map(|ns| format!("{:.6}", ns as f64 / 1e9));
        self.reader(command, &["-t", &tid.to_string(), "--from", &from, "--to", &to])
    }

    /// The command that records the same job with one more flag.
    fn recorder(&self, flag: &str) -> String {
        let Profile { metadata, job, .. } = self.profile;
        let pids = Vec::from_iter(job.pids.iter().chain(&job.tids).map(u32::to_string)).join(",");
        let job = match &metadata.command[..] {
            [] if pids.is_empty() => vec!["-a"],
            [] => vec!["-p", &pids],
            words => ["--"].into_iter().chain(words.iter().map(|it| &**it)).collect(),
        };
        quoted(
            ["stackwire", "record", &metadata.target].into_iter().chain(flag.split(' ')).chain(job),
        )
    }

    fn cannot_tell(&mut self, what: &str, flag: &str) {
        let command = self.recorder(flag);
        if self.unknowns.iter().all(|it| it.1 != command) {
            self.unknowns.push((what.into(), command));
        }
    }

    /// What most of that time of a thread's is owed to.
    fn root(&self, task: &'a Task, (from, to): (u64, u64)) -> Option<Path<'a>> {
        roots::paths(self.focus?, task, from, to).into_iter().next()
    }

    /// All that it is owed to, the largest first, for a thread that is known by its tid.
    fn paths(&self, tid: u32, (from, to): (u64, u64)) -> Vec<Path<'a>> {
        let task = self.profile.history().and_then(|it| it.task_during(tid, from, to));
        self.focus
            .zip(task)
            .map(|(focus, task)| roots::paths(focus, task, from, to))
            .unwrap_or_default()
    }

    /// The same for a finding, which gets the root's stack and words.
    fn with_path(&self, finding: Finding<'a>, path: Option<Path<'a>>) -> Finding<'a> {
        let cause = path.as_ref().map(|path| path.cause(self.profile));
        let evidence = Vec::from_iter(path.as_ref().and_then(waits::inversion));
        let stack = path.as_ref().and_then(|it| it.root().stack);
        Finding { cause, evidence, stack, path, ..finding }
    }

    /// One finding for each cause: that of its worst case, with the count of all. `cases` come worst first.
    fn add_grouped(&mut self, cases: Vec<(String, Finding<'a>)>, retitle: impl Fn(&mut Finding)) {
        let mut groups: Vec<((String, Option<String>), Finding)> = Vec::new();
        for (subject, finding) in cases {
            let key =
                (subject, finding.stack.and_then(|it| it.function(self.profile)).map(String::from));
            match groups.iter_mut().find(|it| it.0 == key) {
                Some((_, first)) => {
                    (first.count, first.weight) = (first.count + 1, first.weight + finding.weight);
                    first.occasions.extend(finding.occasions);
                }
                None => groups.push((key, finding)),
            }
        }
        for (_, mut finding) in groups {
            retitle(&mut finding);
            self.findings.push(finding);
        }
    }
}

/// As a shell takes them.
pub fn quoted<'w>(words: impl Iterator<Item = &'w str>) -> String {
    let quote = |word| {
        let word = printable(word);
        let is_plain = !word.is_empty()
            && word.chars().all(|it| it.is_ascii_alphanumeric() || "-_./:@=,".contains(it));
        if is_plain {
            word.into()
        } else {
            shlex::try_quote(&word).unwrap_or_default().into_owned()
        }
    };
    Vec::from_iter(words.map(quote)).join(" ")
}

/// As in "`audio` (412)".
fn who(task: &Task) -> String {
    format!("`{}` ({})", task.name(), task.tid)
}
