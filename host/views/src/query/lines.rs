//! Self cost by source line.

use std::borrow::Cow;
use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use stackwire_profile::{LocationId, Profile};

use crate::query::frames::function_name;
use crate::query::selection::{Cost, Series, Weighted};

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Line<'a> {
    pub function: Cow<'a, str>,
    pub module: &'a str,
    /// The file as the compiler named it, and the line's number.
    pub place: Option<(&'a str, u32)>,
}

impl<'a> Line<'a> {
    pub fn at(profile: &'a Profile, location: LocationId) -> Option<Self> {
        let frame = profile.stacks.frames_at(location).next()?;
        let place = frame.symbol.file.as_deref().zip(frame.symbol.line);
        Some(Self { function: function_name(&frame), module: frame.module.name(), place })
    }
}

/// Where a sample was taken. A thread that waits is charged to its own code, not the scheduler's.
pub fn leaf(profile: &Profile, weighted: &Weighted) -> Option<LocationId> {
    let mut stacks = [weighted.sample.kernel_stack, weighted.sample.user_stack];
    if weighted.state.is_some() {
        stacks.reverse();
    }
    stacks.into_iter().find_map(|stack| Some(profile.stacks.pop(stack)?.1))
}

/// The costliest line first. Code without line numbers gets one entry for each function.
pub fn line_costs<'a>(profile: &'a Profile, series: &Series) -> Vec<(Line<'a>, Cost)> {
    let mut by_location = FxHashMap::<LocationId, Cost>::default();
    for weighted in &series.samples {
        if let Some(location) = leaf(profile, weighted) {
            *by_location.entry(location).or_default() += weighted.cost();
        }
    }
    let mut by_line = FxHashMap::<Line, Cost>::default();
    for (location, cost) in by_location {
        if let Some(line) = Line::at(profile, location) {
            *by_line.entry(line).or_default() += cost;
        }
    }
    let mut lines: Vec<_> = by_line.into_iter().collect();
    lines.sort_by(|a, b| (Reverse(a.1.weight), &a.0).cmp(&(Reverse(b.1.weight), &b.0)));
    lines
}
