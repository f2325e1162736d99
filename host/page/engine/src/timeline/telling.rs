//! The caption and the evidence of each kind of item.

use std::cmp::Reverse;

use stackwire_profile::Instant;
use stackwire_profile::spans::Span;
use stackwire_profile::text::printable;
use stackwire_profile::units::{counted, duration, size};
use stackwire_views::export::gap_in_words;
use stackwire_views::query::selection::{Owner, Weighted};
use stackwire_views::query::tracks::{excerpts, quantity};
use stackwire_views::sched::{Stack, Story, startup};

use crate::Engine;
use crate::evidence::Evidence;
use crate::item::{Item, Kind, Lane};
use crate::panels::moment;

/// Instants come in bursts, so one is told with so many on either side.
const NEIGHBOURS: usize = 6;

impl Engine<'_> {
    fn span(&self, name: u32, number: u64) -> Option<&Span> {
        self.contents.spans().find(|it| it.1 == number && it.0.name == name).map(|it| it.0)
    }

    fn sample(&self, series: u32, index: u64) -> Option<&Weighted> {
        self.timeline
            .series
            .as_ref()
            .filter(|it| it.0 == series as usize)?
            .1
            .samples
            .get(usize::try_from(index).ok()?)
    }

    /// What each function holds then, the most first.
    fn held(&self, time: u64) -> Vec<(&str, u64)> {
        let mut held = Vec::from_iter(self.timeline.heap.iter().map(|(name, blocks)| {
            (
                &**name,
                blocks
                    .iter()
                    .filter(|it| it.is_held_at(time))
                    .map(|it| it.sample.period)
                    .sum::<u64>(),
            )
        }));
        held.retain(|it| it.1 > 0);
        held.sort_by_key(|it| Reverse(it.1));
        held
    }

    /// Only its title, its time and its thread. None if the page has no such item.
    pub(super) fn caption(&self, Item(kind, first, second): Item) -> Option<Evidence> {
        let (profile, at) = (&self.contents.profile, |time| moment(time, 1000));
        let (task, index) =
            (|| profile.history()?.tasks.get(first as usize), usize::try_from(second).ok());
        let lane = |thread| Some(Lane::of(profile, Owner::Thread(thread)));
        let (title, time, lane) = match kind {
            Kind::Finding | Kind::Occasion => return None,
            Kind::Span => {
                let span = self.span(first, second)?;
                (
                    self.witness.span_title(span, second),
                    [span.from_ns, span.to_ns],
                    lane(span.thread),
                )
            }
            Kind::Interval => {
                let (task, interval) = (task()?, task()?.intervals.get(index?)?);
                let title = format!(
                    "{} at {}, on CPU {}",
                    self.witness.focus.as_ref()?.heading(task, interval),
                    at(interval.from_ns),
                    interval.cpu
                );
                (title, [interval.from_ns, interval.to_ns], Some(Lane::of_tid(task.tid)))
            }
            Kind::Process => {
                let (task, (from, to)) = (task()?, startup::life(task()?)?);
                (
                    format!(
                        "{} ({}) began at {} and lasted {}",
                        task.name(),
                        task.tid,
                        at(from),
                        duration(to - from)
                    ),
                    [from, to],
                    Some(Lane::of_tid(task.tid)),
                )
            }
            Kind::Sample => {
                let (it, series) = (self.sample(first, second)?, &self.timeline.series.as_ref()?.1);
                let (time, lane) = (it.sample.offset_ns, Lane::of(profile, it.owner()));
                let what = it.state.map_or_else(
                    || counted(it.cost().samples, "sample"),
                    |state| state.name().into(),
                );
                let when = if self.contents.step_ns.is_some() { "near" } else { "at" };
                let title = format!(
                    "{} {when} {}: {what}, {} of {}",
                    self.timeline.label(lane)?,
                    at(time),
                    series.amount(it.sample.period),
                    series.name
                );
                (title, [time; 2], Some(lane))
            }
            Kind::Instant => {
                let it = profile.instants.get(first as usize)?;
                (
                    format!("{}  {}", at(it.offset_ns), it.caption()),
                    [it.offset_ns; 2],
                    it.thread.and_then(lane),
                )
            }
            Kind::Gap => {
                let (gap, end) =
                    profile.gaps.get(first as usize).map(|it| (it, it.to_ns.max(it.from_ns)))?;
                (
                    format!(
                        "{}, for {} from {}",
                        gap_in_words(gap).1,
                        duration(end - gap.from_ns),
                        at(gap.from_ns)
                    ),
                    [gap.from_ns, end],
                    None,
                )
            }
            Kind::Reading => {
                let track = profile.tracks.get(first as usize)?;
                let (point, next) = (track.points.get(index?)?, track.points.get(index? + 1));
                let time = match track.holds_until_ns {
                    Some(end) => {
                        [point.offset_ns, next.map_or(end, |it| it.offset_ns).max(point.offset_ns)]
                    }
                    None => [
                        if track.is_averaged { point.from_ns } else { point.offset_ns },
                        point.offset_ns,
                    ],
                };
                let when = if time[0] < time[1] {
                    format!("from {} to {}", at(time[0]), at(time[1]))
                } else {
                    format!("read at {}", at(time[0]))
                };
                (
                    format!("{}: {}, {when}", track.name, quantity(point.value, &track.unit)),
                    time,
                    None,
                )
            }
            Kind::Heap => {
                let bytes = self.held(second).iter().map(|it| it.1).sum();
                let [start, end] = self.contents.held().map(|_| self.contents.window)?;
                (
                    format!("The heap held {} at {}", size(bytes), at(second)),
                    [start, second.clamp(start, end.max(start))],
                    None,
                )
            }
        };
        Some(Evidence::new(title, Some(time), lane))
    }

    pub(crate) fn evidence_of(&self, item @ Item(kind, first, second): Item) -> Option<Evidence> {
        let (contents, witness, profile) = (self.contents, &self.witness, &self.contents.profile);
        if let Some((_, known)) = contents.evidence.iter().find(|it| it.0 == item) {
            return Some(known.clone());
        }
        let (mut evidence, sources) = (self.caption(item)?, &mut &contents.quotes);
        let task = || profile.history()?.tasks.get(first as usize);
        let told = |sentences| Story { sentences, ..Story::default() };
        let story = match kind {
            Kind::Span => return Some(witness.span(self.span(first, second)?, second, sources)),
            Kind::Interval => {
                witness.focus.as_ref()?.story(task()?, &task()?.intervals[second as usize])
            }
            Kind::Process => startup::story(witness.focus.as_ref()?, task()?),
            Kind::Sample => Story {
                stack: Some(Stack::of(&self.sample(first, second)?.sample)),
                ..Story::default()
            },
            Kind::Instant => {
                let (earlier, later) = profile.instants.split_at(first as usize);
                let is_alike = |it: &&Instant| it.origin == later[0].origin;
                let mut near =
                    Vec::from_iter(earlier.iter().rev().filter(is_alike).take(NEIGHBOURS));
                near.reverse();
                near.extend(later.iter().filter(is_alike).take(NEIGHBOURS + 1));
                let lines = near
                    .iter()
                    .map(|it| format!("{}  {}", moment(it.offset_ns, 1000), it.caption()));
                told(lines.filter(|_| near.len() > 1).collect())
            }
            Kind::Reading => {
                let ([start, end], track) = (contents.window, &profile.tracks[first as usize]);
                let spread = excerpts(profile, &(start..=end))
                    .into_iter()
                    .find(|it| std::ptr::eq(it.track, track))?
                    .spread()?;
                let [min, mean, max] =
                    [spread.min, spread.mean, spread.max].map(|it| quantity(it, &track.unit));
                told(vec![format!(
                    "Over the whole page, it is {min} at least, {mean} on average, and {max} at most."
                )])
            }
            Kind::Heap => {
                evidence.series = contents.held().map(|it| it.name.clone());
                told(
                    self.held(second)
                        .iter()
                        .map(|(name, bytes)| format!("{} by {}", size(*bytes), printable(name)))
                        .collect(),
                )
            }
            Kind::Gap | Kind::Finding | Kind::Occasion => Story::default(),
        };
        Some(witness.tell(evidence, story, sources))
    }
}
