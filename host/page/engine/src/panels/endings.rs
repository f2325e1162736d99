//! Stacks that are not whole: where they stop, why, and the fix.

use std::cmp::Reverse;

use rustc_hash::FxHashMap;
use stackwire_profile::End;
use stackwire_profile::text::printable;
use stackwire_views::query::health::advice;
use stackwire_views::query::selection::Cost;
use stackwire_views::query::tree::Kind;

use crate::Engine;
use crate::table::{Row, Table, cell, share};

const CAUSES_BESIDE_A_BLOCK: usize = 3;

impl Engine<'_> {
    /// Each with the module of the last frame if that is to blame, and its samples. The commonest is first.
    fn counted_endings(&self) -> Vec<((End, Option<&str>), u64)> {
        let (stacks, mut by_stack) =
            (&self.contents.profile.stacks, FxHashMap::<_, u64>::default());
        let samples = self.picked.series.samples.iter().map(|it| &it.sample);
        for sample in samples.filter(|it| it.end.has_user_stack() && it.end != End::Complete) {
            // Where a dump happens to run out is no fault of that module.
            let stack = (!matches!(sample.end, End::Truncated | End::CallChain))
                .then_some(sample.user_stack);
            *by_stack.entry((sample.end, stack)).or_default() += u64::from(sample.count);
        }
        let mut by_module = FxHashMap::<_, u64>::default();
        for ((end, stack), samples) in by_stack {
            let last = stack.and_then(|stack| stacks.walk(stack).last());
            *by_module
                .entry((end, last.map(|it| stacks.module(stacks.location(it).module).name())))
                .or_default() += samples;
        }
        let mut endings = Vec::from_iter(by_module);
        endings.sort_unstable_by_key(|&(ending, samples)| (Reverse(samples), ending));
        endings
    }

    fn is_marker_of(&self, function: usize, end: End) -> bool {
        self.functions.get(function).name == end.marker()
    }

    /// Nothing, unless it is the root of stacks that are not whole.
    pub(crate) fn causes_of(&self, function: usize) -> Vec<String> {
        if self.functions.get(function).kind != Kind::Marker {
            return Vec::new();
        }
        let endings =
            self.counted_endings().into_iter().filter(|it| self.is_marker_of(function, it.0.0));
        let causes = endings.map(|((end, module), _)| {
            let place = module.map_or("Why".into(), |module| format!("In {}", printable(module)));
            format!("{place}: {}", advice(&self.contents.profile, end))
        });
        causes.take(CAUSES_BESIDE_A_BLOCK).collect()
    }

    pub(super) fn endings(&self) -> Option<Table> {
        let endings = Some(self.counted_endings()).filter(|it| !it.is_empty())?;
        let stacks = self.picked.stacks.1;
        let (counted, chosen) =
            (|samples| Cost { samples, weight: samples }, self.functions.find(self.view.chosen));
        let rows = endings.into_iter().map(|((end, module), samples)| Row {
            cells: vec![
                share(counted(samples), counted(stacks)),
                cell(
                    "reason wraps",
                    module
                        .map_or(end.name().into(), |module| format!("{} in {module}", end.name())),
                ),
                cell("prose wraps quiet", advice(&self.contents.profile, end)),
            ],
            is_current: chosen.is_some_and(|function| self.is_marker_of(function, end)),
            ..Row::default()
        });
        Some(Table { rows: rows.collect(), ..Table::default() })
    }
}
