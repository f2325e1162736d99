//! Cost by source line. A line that makes a call has that call's cost in its total.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::ops::Range;

use rustc_hash::FxHashMap;
use stackwire_profile::{Frame, LocationId, Profile};

use crate::query::frames::function_name;
use crate::query::selection::{Cost, Series, Weighted};
use crate::query::tally::{Costs, tally};

#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Line<'a> {
    pub function: Cow<'a, str>,
    pub module: &'a str,
    /// The file as the compiler named it, and the line's number.
    pub place: Option<(&'a str, u32)>,
}

impl<'a> Line<'a> {
    pub fn of(frame: Frame<'a>) -> Self {
        let place = frame.symbol.file.as_deref().zip(frame.symbol.line);
        Self { function: function_name(&frame), module: frame.module.name(), place }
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

/// Each line that samples were taken in, with their cost. The costliest comes first.
pub fn own_line_costs<'a>(profile: &'a Profile, series: &Series) -> Vec<(Line<'a>, Cost)> {
    let mut at_location = vec![Cost::default(); profile.stacks.locations().len()];
    for weighted in &series.samples {
        leaf(profile, weighted).inspect(|it| at_location[it.0 as usize] += weighted.cost());
    }
    let mut lines = FxHashMap::<Line, Cost>::default();
    for (cost, id) in at_location.into_iter().zip(0..).filter(|it| it.0 != Cost::default()) {
        let innermost = profile.stacks.frames_at(LocationId(id)).next();
        innermost.inspect(|&frame| *lines.entry(Line::of(frame)).or_default() += cost);
    }
    let mut lines = Vec::from_iter(lines);
    lines.sort_unstable_by(|a, b| (Reverse(a.1.weight), &a.0).cmp(&(Reverse(b.1.weight), &b.0)));
    lines
}

/// By self cost. Code without line numbers gets one entry for each function.
///
/// `counted` is given the lines of a stack, leaf first, and says which of them count.
pub fn line_costs<'a>(
    profile: &'a Profile,
    series: &Series,
    counted: impl Fn(&[&Line]) -> Range<usize>,
) -> Vec<(Line<'a>, Costs)> {
    let lines = tally(profile, series, |_| (), Line::of, counted).into_iter();
    let mut lines: Vec<_> = lines.filter_map(|((), line, costs)| Some((line?, costs))).collect();
    lines.sort_by(|a, b| (Reverse(a.1.own.weight), &a.0).cmp(&(Reverse(b.1.own.weight), &b.0)));
    lines
}
