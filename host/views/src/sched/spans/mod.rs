//! How long spans took, and what the slowest did that a usual one does not.

mod activity;
mod json;
mod lateness;
mod output;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use stackwire_profile::glob::glob;
use stackwire_profile::spans::{Span, SpanEnd};
use stackwire_profile::{Instant, Origin, Profile};

pub use json::json;
pub use lateness::{Extra, Late};
pub use output::{TITLES, write_text};

use super::Focus;
use super::explain::{Explained, Stack};
use super::roots::{Doing, Path};
use crate::query::filter::{Scope, some_of};
use crate::query::weights::Shares;
use activity::{Activities, Cause, Timesheets};

/// So many spans of a name stand for the usual one.
const USUAL_SPANS: usize = 2000;
/// The most that taking a sample adds to a span.
const SAMPLE_COST_NS: u64 = 100_000;
/// A difference must be this share of the excess, and of the span's length.
const LEAST_SHARES: (u64, u64) = (10, 50);

#[derive(Default)]
pub struct Options {
    /// Each is a name or a pattern, and a time.
    pub deadlines: Vec<(String, u64)>,
    /// Names or patterns. None means all.
    pub names: Vec<String>,
    pub limit: usize,
}

/// What explains the spans of some time: its samples, and what the scheduler did.
pub struct Evidence<'a, 'f> {
    pub profile: &'a Profile,
    pub focus: Option<&'f Focus<'a>>,
    pub window: RangeInclusive<u64>,
}

impl Evidence<'_, '_> {
    fn covers(&self, span: &Span) -> bool {
        self.window.contains(&span.from_ns) && self.window.contains(&span.to_ns)
    }
}

pub struct Report<'a> {
    profile: &'a Profile,
    /// The one with the most time comes first.
    kinds: Vec<Kind<'a>>,
    slowest: Vec<Slow<'a>>,
    instants: Vec<&'a Instant>,
}

/// The spans of one name.
struct Kind<'a> {
    name: &'a str,
    /// Shortest first.
    lengths: Vec<u64>,
    deadline: Option<u64>,
    /// How many of them have that ending.
    jumped: u64,
    left: u64,
    /// For a timed function: in how many places it is inlined, if that is known.
    inlined_copies: Option<Option<u32>>,
}

struct Slow<'a> {
    /// That of its evidence.
    profile: &'a Profile,
    span: Span,
    /// Among those of its name, from 1.
    number: usize,
    usual_ns: u64,
    /// No other has its name, so its differences are all that it did.
    is_alone: bool,
    deadline: Option<u64>,
    activities: Activities<'a>,
    /// The largest first.
    differences: Vec<Difference<'a>>,
    /// What all its time is owed to. Empty without `--sched`.
    roots: Vec<Path<'a>>,
}

struct Difference<'a> {
    cause: Cause,
    function: Option<String>,
    extra_ns: u64,
    usual_ns: u64,
    stack: Option<Stack>,
    /// The longest such wait.
    wait: Option<Explained<'a>>,
}

/// The spans that a scope keeps, each with its number among all of its name, from 1.
pub fn numbered<'a>(
    profile: &'a Profile,
    scope: &Scope,
) -> impl Iterator<Item = (&'a Span, usize)> {
    let mut counts = vec![0; profile.slices.names.len()];
    profile.slices.spans.iter().filter_map(move |span| {
        counts[span.name as usize] += 1;
        scope.keeps_span(span).then_some((span, counts[span.name as usize]))
    })
}

impl Kind<'_> {
    fn missed(&self) -> usize {
        self.deadline
            .map_or(0, |limit| self.lengths.len() - self.lengths.partition_point(|&it| it <= limit))
    }
}

impl Options {
    /// Refuses a name that no span has.
    pub fn check(&self, profile: &Profile) -> Result<()> {
        let names = &profile.slices.names;
        for pattern in self.names.iter().chain(self.deadlines.iter().map(|it| &it.0)) {
            ensure!(
                names.iter().any(|name| fits(pattern, name)),
                "this recording has no span `{pattern}`. It has: {}",
                some_of(names.iter().map(|name| &**name))
            );
        }
        Ok(())
    }

    fn wants(&self, name: &str) -> bool {
        self.names.is_empty() || self.names.iter().any(|it| fits(it, name))
    }

    /// The spans that count, each with its number, the slowest first.
    fn ranked(&self, profile: &Profile, scope: &Scope) -> Vec<(Span, usize)> {
        let is_named = Vec::from_iter(profile.slices.names.iter().map(|name| self.wants(name)));
        let named = numbered(profile, scope).filter(|(span, _)| is_named[span.name as usize]);
        let mut kept = Vec::from_iter(named.map(|(span, number)| (*span, number)));
        kept.sort_by_key(|(span, _)| Reverse(span.length()));
        kept
    }

    fn first<'r, T>(&self, ranked: &'r [T]) -> impl Iterator<Item = &'r T> {
        ranked.iter().take(if self.limit == 0 { usize::MAX } else { self.limit })
    }

    /// The spans that a report explains.
    pub fn slowest(&self, profile: &Profile, scope: &Scope) -> Vec<Span> {
        self.first(&self.ranked(profile, scope)).map(|it| it.0).collect()
    }
}

fn fits(pattern: &str, name: &str) -> bool {
    pattern == name || glob(pattern, name)
}

impl<'a> Report<'a> {
    /// Each of the [slowest](Options::slowest) must lie within some of the `evidence`.
    pub fn new(
        profile: &'a Profile,
        scope: &Scope,
        evidence: &[Evidence<'a, '_>],
        options: &Options,
    ) -> Result<Self> {
        options.check(profile)?;
        Ok(Self::explaining(profile, scope, evidence, options, |_| true))
    }

    /// It explains only spans that are `wanted`.
    pub fn explaining(
        profile: &'a Profile,
        scope: &Scope,
        evidence: &[Evidence<'a, '_>],
        options: &Options,
        wanted: impl Fn(&Span) -> bool,
    ) -> Self {
        let mut kept = options.ranked(profile, scope);
        let mut by_name = FxHashMap::<u32, Vec<Span>>::default();
        kept.iter().for_each(|(span, _)| by_name.entry(span.name).or_default().push(*span));
        by_name.values_mut().for_each(|spans| spans.sort_by_key(Span::length));
        let deadline =
            |name: &str| options.deadlines.iter().rfind(|it| fits(&it.0, name)).map(|it| it.1);
        let kind = |spans: &Vec<Span>| {
            let name = profile.slices.name(&spans[0]);
            let ended = |ending| spans.iter().filter(|it| it.ending == ending).count() as u64;
            Kind {
                name,
                lengths: spans.iter().map(Span::length).collect(),
                deadline: deadline(name),
                jumped: ended(SpanEnd::Jumped),
                left: ended(SpanEnd::Left),
                inlined_copies: profile.metadata.inlined_copies(name),
            }
        };
        let mut kinds = Vec::from_iter(by_name.values().map(kind));
        kinds.sort_by_cached_key(|kind| (Reverse(kind.lengths.iter().sum::<u64>()), kind.name));

        let timesheets = evidence.iter().map(|it| Timesheets::new(it.profile, it.focus));
        let (timesheets, mut usuals) = (Vec::from_iter(timesheets), FxHashMap::default());
        let slow = |&(span, number): &(Span, usize)| {
            let which = evidence.iter().position(|it| it.covers(&span))?;
            let (evidence, timesheets) = (&evidence[which], &timesheets[which]);
            let alike = &by_name[&span.name];
            let usual = usuals
                .entry((which, span.name))
                .or_insert_with(|| timesheets.mean(&usual_ones(alike, evidence)));
            let (usual_ns, activities) =
                (alike[(alike.len() - 1) / 2].length(), timesheets.of(&span, usual));
            let is_alone = alike.len() == 1;
            let excess = span.length().saturating_sub(if is_alone { 0 } else { usual_ns });
            let least = (span.length().saturating_sub(usual_ns) / LEAST_SHARES.0)
                .max(span.length() / LEAST_SHARES.1);
            let roots = timesheets.roots(&span);
            let differences =
                differences(&roots, least, excess, [&activities, usual], evidence.focus);
            Some(Slow {
                profile: evidence.profile,
                span,
                number,
                usual_ns,
                is_alone,
                deadline: deadline(profile.slices.name(&span)),
                activities,
                differences,
                roots,
            })
        };
        kept.retain(|(span, _)| wanted(span));
        let slowest = options.first(&kept).filter_map(slow).collect();
        let instants = profile.instants_of(Origin::MARK);
        Self {
            profile,
            kinds,
            slowest,
            instants: instants
                .filter(|it| options.wants(&it.text) && scope.has_moment_of(it))
                .collect(),
        }
    }
}

/// Taking a sample lengthens a span, so the middle ones alone would have no samples.
/// A span that has no others is compared with nothing.
fn usual_ones(sorted: &[Span], evidence: &Evidence) -> Vec<Span> {
    let median = sorted[(sorted.len() - 1) / 2].length();
    let end = sorted.partition_point(|it| it.length() <= median + median / 4 + SAMPLE_COST_NS);
    let usual = &sorted[..end.min(sorted.len() - sorted.len().div_ceil(1000))];
    let usual = Vec::from_iter(usual.iter().filter(|it| evidence.covers(it)));
    usual.iter().map(|it| **it).step_by(usual.len().div_ceil(USUAL_SPANS).max(1)).collect()
}

/// Those above `least`. They add up to no more than the `excess`.
fn differences<'a>(
    roots: &[Path<'a>],
    least: u64,
    excess: u64,
    [own, usual]: [&Activities<'a>; 2],
    focus: Option<&Focus<'a>>,
) -> Vec<Difference<'a>> {
    let differences = own.all.iter().filter_map(|(key @ (cause, function), activity)| {
        let usual_ns = match key {
            // Without a sample of its own, its work can only be compared as a whole.
            (Cause::Work, None) => usual.total(Cause::Work),
            _ => usual.all.get(key).map_or(0, |it| it.ns),
        };
        let chance = if usual_ns > 0 { own.chance_ns } else { 0 };
        let extra_ns =
            activity.ns.checked_sub(usual_ns).filter(|&extra| extra > least.max(chance))?;
        let wait = focus.zip(activity.longest_wait).map(|(focus, (task, wait))| {
            let is_of_it = |path: &&Path| match (cause, &path.links[0]) {
                (Cause::Preemption, own) => matches!(own.doing, Doing::Runnable | Doing::Throttled),
                (_, own) => {
                    let place = own.stack.and_then(|it| it.function(focus.profile));
                    let is_lock = own.doing == Doing::Locked;
                    own.is_blocked()
                        && is_lock == (*cause == Cause::Lock)
                        && place.as_deref() == function.as_deref()
                }
            };
            Explained::with_roots(
                focus,
                task,
                wait,
                roots.iter().filter(is_of_it).cloned().collect(),
            )
        });
        // Where a thread was preempted is chance. What matters is what took its place.
        let rival = wait.as_ref().filter(|_| *cause == Cause::Preemption).and_then(|it| {
            let own = it.ran_instead.first()?.0.stack?.own_functions(focus?.profile);
            own.into_iter().next().map(String::from)
        });
        let function = rival.or(function.clone());
        Some(Difference {
            cause: *cause,
            function,
            extra_ns,
            usual_ns,
            stack: activity.stack,
            wait,
        })
    });
    let mut differences = Vec::from_iter(differences);
    // Time that only moved from one function to another, or was saved elsewhere, is not extra.
    for alike in differences.chunk_by_mut(|one, other| one.cause == other.cause) {
        let cause = alike[0].cause;
        shrink(alike, own.total(cause).saturating_sub(usual.total(cause)));
    }
    differences.retain(|difference| difference.extra_ns > least);
    shrink(&mut differences, excess);
    differences.retain(|difference| difference.extra_ns > least);
    differences.sort_by_key(|difference| Reverse(difference.extra_ns));
    differences
}

/// In proportion, until they add up to no more than `most`.
fn shrink(differences: &mut [Difference], most: u64) {
    let sum = differences.iter().map(|it| it.extra_ns).fold(0, u64::saturating_add);
    let mut shares = Shares::new(most.min(sum), sum);
    differences.iter_mut().for_each(|it| it.extra_ns = shares.take(it.extra_ns));
}
