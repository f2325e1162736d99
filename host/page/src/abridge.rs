//! Cuts a profile down to what its page needs, and a large one to what fits. It says what it leaves out.

use std::cmp::Reverse;
use std::mem::take;

use anyhow::Result;
use rustc_hash::FxHashSet;
use stackwire_engine::contents::Contents;
use stackwire_profile::units::{count, counted, duration};
use stackwire_profile::{
    Detail, Excerpt, LocationId, Point, Profile, Sample, ThreadState, Track, names,
};
use stackwire_views::query::filter::{Filter, Scope};
use stackwire_views::query::tracks::excerpts;
use stackwire_views::sched::{self, Focus, Weighing};

use crate::merging::{merge_threads, stand_ins};
use crate::summing::Summing;
use crate::{Page, deflated};

/// With more than this, like samples are summed. The scheduler's events are smaller, and lose more by that.
const MOST_SAMPLES: usize = 200_000;
const MOST_WITH_HISTORY: usize = 400_000;
/// Or up to ten times as many.
const STEPS_WHEN_READ: u64 = 300;
const MOST_SPANS: usize = 100_000;
const MOST_INSTANTS: usize = 30_000;
const MOST_POINTS: usize = 100_000;
/// However much the other tables take, sums get this.
const LEAST_ROW_BYTES: usize = 300_000;

/// What a page needs of a recording. Where its window has over `most` samples, sums will do, unless a
/// finding could rest on single ones.
pub fn detail(outline: &Profile, filter: &Filter, weighing: Weighing, most: u64) -> Detail {
    let Ok(scope) = filter.scope(outline) else { return Detail::Each };
    let (metadata, length) = (
        &outline.metadata,
        outline.duration_ns.min(*scope.window.end()).saturating_sub(*scope.window.start()),
    );
    let has_more =
        metadata.sched || metadata.heap_interval.is_some() || !outline.slices.spans.is_empty();
    let samples = outline.sample_count() as f64 * length as f64 / outline.duration_ns as f64;
    if samples > most as f64 && !has_more && !weighing.is_by_time() {
        Detail::Steps(step_when_read(length))
    } else {
        Detail::Each
    }
}

/// A power of ten, so that every longer round step is a multiple of it.
fn step_when_read(length: u64) -> u64 {
    10u64.pow((length / STEPS_WHEN_READ).max(1000).ilog10())
}

pub struct Plan {
    /// The export's, of all events.
    scope: Scope,
    /// The export's own.
    chosen: Scope,
    /// The history and the heap's verdicts rest on samples that the filters leave out.
    needs_all_samples: bool,
    is_summed: bool,
    /// That of the sums which were read, or 0.
    least_step_ns: u64,
    lacks_spans: bool,
}

impl Plan {
    pub fn new(contents: &Contents, page: &Page) -> Result<Self> {
        let (profile, filter) = (&contents.profile, contents.filter(None, None));
        let (scope, chosen) = (
            filter.scope(profile)?,
            Filter { event: page.filter.event.clone(), ..filter }.scope(profile)?,
        );
        let needs_all_samples = profile.history().is_some() || contents.held().is_some();
        let waits = profile.slices.sampled_waits.iter().map(|it| &it.1);
        let samples = profile
            .samples
            .iter()
            .chain(waits)
            .filter(|it| needs_all_samples || scope.keeps(it))
            .count();
        let most = if profile.history().is_some() { MOST_WITH_HISTORY } else { MOST_SAMPLES };
        let was_summed = profile.excerpt.as_ref().is_some_and(|it| it.stretch.is_none());
        let length = profile.duration_ns.min(contents.window[1]).saturating_sub(contents.window[0]);
        let lacks_spans =
            profile.slices.spans.iter().filter(|it| scope.keeps_span(it)).count() > MOST_SPANS;
        Ok(Self {
            scope,
            chosen,
            needs_all_samples,
            least_step_ns: if was_summed { step_when_read(length) } else { 0 },
            is_summed: was_summed || samples + 2 * profile.allocations.len() > most,
            lacks_spans,
        })
    }

    /// Whether the engine will be unable to explain a span.
    pub fn is_coarse(&self) -> bool {
        self.is_summed || self.lacks_spans
    }

    /// Takes the samples out, and returns them deflated. With the other tables they are to take `room` bytes.
    pub fn carry_out(self, contents: &mut Contents, room: usize) -> Result<(Vec<u8>, Vec<String>)> {
        let has_history = contents.profile.history().is_some();
        let mut omissions = Vec::new();
        if self.is_summed {
            self.weigh_waits_beforehand(contents)?;
            contents.profile.samples.retain(|it| self.chosen.keeps(it));
            contents
                .profile
                .allocations
                .retain(|it| self.scope.is_during(it.sample.thread, it.sample.offset_ns));
            contents.limits.during.clear();
        } else if !self.needs_all_samples {
            contents.profile.samples.retain(|it| self.scope.keeps(it));
            contents.profile.slices.sampled_waits.retain(|it| self.scope.keeps(&it.1));
        }
        omissions.extend(self.cut_spans(contents));
        omissions.extend(self.cut_instants(&mut contents.profile));
        omissions.extend(cut_tracks(contents));
        omissions.extend(self.is_summed.then(|| merge_threads(contents)).flatten());
        let stand_ins = self.is_summed.then(|| stand_ins(contents));
        drop_the_unused(&mut contents.profile, has_history && !self.is_summed, stand_ins);
        let profile = &mut contents.profile;
        let (samples, waits, payloads) = (
            take(&mut profile.samples),
            take(&mut profile.slices.sampled_waits),
            take(&mut profile.payloads),
        );
        if !self.is_summed {
            return Ok((deflated(&Contents::pack_rows(&samples, &waits, &payloads)?)?, omissions));
        }
        let (allocations, inherited) =
            (take(&mut profile.allocations), take(&mut profile.inherited_allocations));
        let room = room.saturating_sub(deflated(&contents.pack()?)?.len()).max(LEAST_ROW_BYTES);
        let (step, rows) = Summing::new(contents, &samples, &waits, has_history)
            .within(room, self.least_step_ns)?;
        let last = contents.window[1];
        let lasting = allocations.iter().filter(|it| {
            it.is_kept || it.is_held_at(last) || it.from_ns.next_multiple_of(step) < it.until_ns
        });
        let blocks = FxHashSet::from_iter(lasting.map(|it| it.block));
        contents.profile.allocations =
            allocations.into_iter().filter(|it| blocks.contains(&it.block)).collect();
        (contents.profile.inherited_allocations, contents.step_ns) = (inherited, Some(step));
        let history = has_history.then(|| "The scheduler's single runs and waits are left out, but for the findings' evidence. --off-cpu and --wall export their sums.".into());
        let summed = format!(
            "Like samples are summed within steps of {}, so a range keeps to whole steps.",
            duration(step)
        );
        Ok((
            rows,
            [summed]
                .into_iter()
                .chain(history)
                .chain(contents.held().map(|_| "The heap has no trends.".into()))
                .chain(omissions)
                .collect(),
        ))
    }

    /// The history will be gone, so only the weighing by time that was asked for stays.
    fn weigh_waits_beforehand(&self, contents: &mut Contents) -> Result<()> {
        let (profile, filter) = (&contents.profile, contents.filter(None, None));
        let weighing =
            contents.measures.first().map(|it| it.weighing()).filter(|it| it.is_by_time());
        let focus = Focus::of(profile, &filter, false)?;
        let series = weighing
            .map(|it| sched::weigh(profile, &filter, it, focus.as_ref()))
            .transpose()?
            .into_iter()
            .flat_map(|it| it.series);
        let waits = Vec::from_iter(
            series
                .flat_map(|it| it.samples)
                .map(|it| (it.state.unwrap_or(ThreadState::Running), it.sample)),
        );
        drop(focus);
        contents.profile.slices.sampled_waits = waits;
        let mut index = 0..;
        contents.measures.retain(|it| index.next() == Some(0) || !it.weighing().is_by_time());
        contents.profile.excerpt = Some(Excerpt::default());
        Ok(())
    }

    fn cut_spans(&self, contents: &mut Contents) -> Option<String> {
        let (slices, mut counts) = (&mut contents.profile.slices, Vec::new());
        counts.resize(slices.names.len(), 0);
        let mut all = Vec::from_iter(take(&mut slices.spans).into_iter().map(|span| {
            counts[span.name as usize] += 1;
            (span, counts[span.name as usize])
        }));
        if all.len() > MOST_SPANS {
            all.retain(|it| self.scope.keeps_span(&it.0));
            // The engine would count anew, and the window has one such span's time already.
            for name in &mut contents.limits.during {
                name.truncate(
                    name.rsplit_once('#')
                        .filter(|it| it.1.parse::<u32>().is_ok())
                        .map_or(name.len(), |it| it.0.len()),
                );
            }
        }
        let total = all.len() as u64;
        if self.lacks_spans {
            all.select_nth_unstable_by_key(MOST_SPANS, |it| Reverse(it.0.length()));
            all.truncate(MOST_SPANS);
            all.sort_by_key(|(span, number)| (span.from_ns, Reverse(span.to_ns), *number));
        }
        (slices.spans, contents.span_numbers) = all.into_iter().unzip();
        contents.lacks_spans = self.lacks_spans;
        self.lacks_spans.then(|| {
            format!(
                "Of {}, only the {} longest are here.",
                counted(total, "span"),
                count(MOST_SPANS as u64)
            )
        })
    }

    fn cut_instants(&self, profile: &mut Profile) -> Option<String> {
        profile.instants.retain(|it| self.scope.has_moment_of(it));
        let (total, end) =
            (profile.instants.len() as u64, profile.instants.get(MOST_INSTANTS)?.offset_ns);
        profile.instants.truncate(MOST_INSTANTS);
        Some(format!(
            "Of {} and log lines, only those of the first {} are here.",
            counted(total, "mark"),
            duration(end)
        ))
    }
}

fn cut_tracks(contents: &mut Contents) -> Option<String> {
    let ([start, end], profile) = (contents.window, &mut contents.profile);
    let mut parts = Vec::from_iter(
        excerpts(profile, &(start..=end))
            .into_iter()
            .map(|it| (profile.tracks.element_offset(it.track), it.points.to_vec())),
    );
    parts.sort_by_key(|it| it.0);
    let merged = parts.iter().map(|it| it.1.len()).sum::<usize>().div_ceil(MOST_POINTS).max(1);
    for (track, (_, points)) in profile.tracks.iter_mut().zip(parts) {
        let runs = points.chunk_by(|last, next| {
            last.offset_ns == next.from_ns || track.holds_until_ns.is_some()
        });
        track.points =
            runs.flat_map(|run| run.chunks(merged)).map(|points| mean(track, points)).collect();
    }
    (merged > 1).then(|| format!("Each point of a track stands for {merged} readings."))
}

/// A counter keeps the first of its values, since that one was true.
fn mean(track: &Track, points: &[Point]) -> Point {
    if points.len() == 1 || track.holds_until_ns.is_some() {
        return points[0];
    }
    let weight: f64 = points.iter().map(|it| it.weight).sum();
    let value = points.iter().map(|it| it.value * it.weight).sum::<f64>() / weight;
    Point { from_ns: points[0].from_ns, value, weight, ..points[points.len() - 1] }
}

/// What no query of the page reads stays out of it, such as the arguments and strings of traced calls.
fn drop_the_unused(profile: &mut Profile, keeps_history: bool, stand_ins: Option<Vec<LocationId>>) {
    let is_read =
        Vec::from_iter(profile.metadata.events.iter().map(|it| {
            keeps_history && [&names::SCHED[..], &names::IRQ].concat().contains(&&*it.name)
        }));
    profile.crashes.clear();
    if !keeps_history {
        profile.calls = Default::default();
    }
    let (mut stacks, mut inherited) =
        (take(&mut profile.stacks), take(&mut profile.inherited_allocations));
    let samples = profile.all_samples_mut().chain(inherited.iter_mut().map(|it| &mut it.sample));
    let samples = samples.map(|sample| {
        if !is_read[usize::from(sample.event)] {
            *sample = Sample { payload_start: 0, payload_len: 0, ..*sample };
        }
        sample
    });
    stacks.keep_merged(samples, |it| stand_ins.as_ref().map_or(it, |all| all[it.0 as usize]));
    (profile.stacks, profile.inherited_allocations) = (stacks, inherited);
}
