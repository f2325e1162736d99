//! One screen of `stackwire top`: the hottest functions of the last few seconds.

use std::cmp::Reverse;

use stackwire_profile::Profile;
use stackwire_profile::units::{self, counted};

use crate::query::functions::function_costs;
use crate::query::selection::{Series, Weighted};
use crate::query::tree::CallTree;
use crate::style::{Style, fitted};
use crate::text::report::{Sort, function_table};

pub struct Screen {
    pub columns: usize,
    pub rows: usize,
    pub sort: Sort,
    pub style: Style,
}

impl Screen {
    /// The lines that show the samples between two offsets. Events share the rows equally.
    pub fn draw(&self, profile: &Profile, from_ns: u64, to_ns: u64) -> Vec<String> {
        let recent = &profile.samples
            [profile.samples.partition_point(|sample| sample.offset_ns < from_ns)..];
        let events =
            profile.metadata.events.iter().zip(0..).filter(|(event, _)| !event.role.is_helper());
        let rows = (self.rows / events.clone().count().max(1)).saturating_sub(3).max(1);
        let mut lines = Vec::new();
        for (event, index) in events {
            let samples =
                recent.iter().filter(|sample| sample.event == index).map(Weighted::new).collect();
            let series =
                Series { name: event.name.clone(), unit: event.unit, sampled: true, samples };
            let tree = CallTree::new(profile, &series);
            let mut costs = function_costs(&tree);
            if self.sort == Sort::Total {
                costs.sort_by_key(|cost| Reverse(cost.total.weight));
            }
            costs.truncate(rows);
            let heading = format!(
                "{}: {} in the last {}, {} lost in all",
                series.name,
                counted(tree.total().samples, "sample"),
                units::duration(to_ns.saturating_sub(from_ns)),
                units::count(profile.gaps.lost())
            );
            lines.push(fitted(&heading, self.columns));
            lines.extend(function_table(
                &tree,
                &costs,
                Style { columns: self.columns, ..self.style },
            ));
            lines.push(String::new());
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use stackwire_profile::examples::Builder;

    use super::*;

    #[test]
    fn screen_forgets_old_samples_and_fits_its_terminal() {
        let mut builder = Builder::new();
        builder
            .add("main;early", 50)
            .add(&format!("main;{}", "long".repeat(40)), 6)
            .add("main;a", 3)
            .add("main;b", 1);
        let screen = Screen { columns: 60, rows: 5, sort: Sort::Own, style: Style::default() };
        let expected = [
            "cpu-clock: 10 samples in the last 10.0 ms, 0 lost in all",
            "   Self    Total    Samples  Module  Function",
            " 60.00%   60.00%          6  app     longlonglonglonglonglo…",
            " 30.00%   30.00%          3  app     a",
            "",
        ];
        assert_eq!(screen.draw(&builder.finish(), 50_000_000, 60_000_000), expected);
    }
}
