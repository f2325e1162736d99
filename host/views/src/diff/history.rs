//! Several measurements in order, so that a drift shows which no two of them would.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use stackwire_profile::Unit;
use stackwire_profile::glob::glob;
use stackwire_profile::text::printable;

use super::{Counters, Run};
use crate::query::functions::function_costs;
use crate::query::names::shorten;
use crate::query::tree::CallTree;
use crate::style::{BARS, Style};

/// A slope is a trend once it is so many of its own standard errors.
const ERRORS: f64 = 3.0;

/// None where a measurement lacks the event.
type Values = Vec<Option<f64>>;

#[derive(Default)]
struct Event {
    unit: Unit,
    totals: Values,
    /// Their self costs.
    functions: BTreeMap<String, Values>,
}

#[derive(Default)]
pub struct History {
    names: Vec<String>,
    events: BTreeMap<String, Event>,
}

/// `diff --history` for scripts.
#[derive(Serialize)]
pub struct Report<'a> {
    files: &'a [String],
    events: Vec<EventRows<'a>>,
}

#[derive(Serialize)]
struct EventRows<'a> {
    event: &'a str,
    unit: &'static str,
    total: Row<'a>,
    /// Those that moved most come first.
    functions: Vec<Row<'a>>,
}

#[derive(Serialize)]
struct Row<'a> {
    /// None for the total.
    function: Option<&'a str>,
    values: Values,
    drift_percent: Option<f64>,
    steady: bool,
    #[serde(skip)]
    rise: f64,
}

/// The line that fits best.
struct Drift {
    start: f64,
    rise: f64,
    is_steady: bool,
}

impl Drift {
    fn of(values: &Values) -> Self {
        let points =
            Vec::from_iter(values.iter().zip(0..).filter_map(|(y, x)| Some((f64::from(x), (*y)?))));
        let count = points.len() as f64;
        let sum = |of: &dyn Fn(f64, f64) -> f64| points.iter().map(|&(x, y)| of(x, y)).sum::<f64>();
        let (mean_x, mean_y) = (sum(&|x, _| x) / count, sum(&|_, y| y) / count);
        let spread = sum(&|x, _| (x - mean_x).powi(2)).max(f64::MIN_POSITIVE);
        let slope = sum(&|x, y| (x - mean_x) * (y - mean_y)) / spread;
        let misfit = sum(&|x, y| (y - mean_y - slope * (x - mean_x)).powi(2)) / (count - 2.0);
        let is_steady = count > 3.0 && slope.abs() > ERRORS * (misfit / spread).sqrt();
        Self { start: mean_y - slope * mean_x, rise: slope * (values.len() - 1) as f64, is_steady }
    }

    fn percent(&self) -> Option<f64> {
        (self.start > 0.0).then(|| 100.0 * self.rise / self.start)
    }
}

impl History {
    fn event(&mut self, name: &str, unit: Unit, total: f64) -> &mut Event {
        let event = self.events.entry(name.into()).or_default();
        event.totals.resize(self.names.len() - 1, None);
        event.totals.push(Some(total));
        event.unit = unit;
        event
    }

    /// Only its sums are kept, so that a hundred recordings need the memory of one.
    pub fn add_recording(&mut self, Run { name, selection }: &Run) {
        self.names.push(name.clone());
        for series in &selection.series {
            let tree = CallTree::across_builds(selection.profile, series);
            let event = self.event(&series.name, series.unit, tree.total().weight as f64);
            for cost in function_costs(&tree).into_iter().filter(|cost| cost.own.weight > 0) {
                let values = event
                    .functions
                    .entry(tree.functions[cost.function].name.to_string())
                    .or_default();
                values.resize(event.totals.len(), None);
                *values[event.totals.len() - 1].get_or_insert(0.0) += cost.own.weight as f64;
            }
        }
    }

    pub fn add_counters(&mut self, name: String, counters: &Counters, wanted: &[String]) {
        self.names.push(name);
        for (name, unit, mean) in counters.means() {
            if wanted.is_empty() || wanted.iter().any(|pattern| glob(pattern, name)) {
                self.event(name, if unit == "ns" { Unit::Nanoseconds } else { Unit::Count }, mean);
            }
        }
    }

    fn rows<'a>(&self, name: &'a str, event: &'a Event, limit: usize) -> EventRows<'a> {
        let row = |function, values: &Values| {
            let value = |run| {
                event
                    .totals
                    .get(run)
                    .copied()
                    .flatten()
                    .map(|_| values.get(run).copied().flatten().unwrap_or(0.0))
            };
            let values = Vec::from_iter((0..self.names.len()).map(value));
            let drift = Drift::of(&values);
            Row {
                function,
                values,
                drift_percent: drift.percent(),
                steady: drift.is_steady,
                rise: drift.rise,
            }
        };
        let mut functions = Vec::from_iter(
            event.functions.iter().map(|(name, values)| row(Some(name.as_str()), values)),
        );
        functions.sort_by(|a, b| b.rise.abs().total_cmp(&a.rise.abs()));
        functions.truncate(limit);
        EventRows {
            event: name,
            unit: event.unit.name(),
            total: row(None, &event.totals),
            functions,
        }
    }

    pub fn report(&self, limit: usize) -> Report<'_> {
        let events = self.events.iter().map(|(name, event)| self.rows(name, event, limit));
        Report { files: &self.names, events: events.collect() }
    }

    pub fn write_text(&self, out: &mut impl Write, limit: usize, style: Style) -> io::Result<()> {
        let [first, last] =
            [self.names.first(), self.names.last()].map(|it| printable(it.map_or("", |it| it)));
        writeln!(out, "{} measurements, from {first} to {last}", self.names.len())?;
        let width = self.names.len().max(4);
        let line = |[first, last, drift, plot, name]: [&str; 5]| {
            format!(
                "{first:>11} {last:>11} {drift:>9}  {plot:width$}  {}",
                shorten(name, style.room(37 + width))
            )
        };
        writeln!(
            out,
            "\n{}",
            style.bold(line(["First", "Last", "Drift", "Plot", "Event or function"]))
        )?;
        for (name, event) in &self.events {
            let EventRows { total, functions, .. } = self.rows(name, event, limit);
            for Row { function, values, drift_percent, steady, .. } in
                [total].into_iter().chain(functions)
            {
                let amount = |it: Option<&Option<f64>>| {
                    it.copied()
                        .flatten()
                        .map_or("-".into(), |it| event.unit.amount(it.round() as u64))
                };
                let percent = drift_percent.map_or("new".into(), |it| format!("{it:+.1}%"));
                let percent = percent + if steady { "*" } else { " " };
                let name =
                    function.map_or(printable(name).into(), |it| format!("  {}", printable(it)));
                let line = line([
                    &amount(values.first()),
                    &amount(values.last()),
                    &percent,
                    &plot(&values),
                    &name,
                ]);
                writeln!(
                    out,
                    "{}",
                    if function.is_none() && !event.functions.is_empty() {
                        style.bold(line)
                    } else {
                        line
                    }
                )?;
            }
        }
        writeln!(out, "\n{}", style.dim("Drift is along the line that fits best. * marks one that the scatter does not explain."))
    }
}

/// From the least to the most, so that a small drift still shows.
fn plot(values: &Values) -> String {
    let (low, high) = values
        .iter()
        .flatten()
        .fold((f64::MAX, f64::MIN), |(low, high), &it| (low.min(it), high.max(it)));
    values
        .iter()
        .map(|it| it.map_or(' ', |it| BARS[((it - low) / (high - low) * 7.0).round() as usize]))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slow_drift_is_steady_and_scatter_is_not() {
        let drift = |values: [f64; 6]| Drift::of(&values.map(Some).into());
        let slow = drift([1000.0, 1005.0, 1007.0, 1013.0, 1015.0, 1020.0]);
        assert!(slow.is_steady && (slow.percent().unwrap() - 1.94).abs() < 0.01);
        assert!(!drift([1000.0, 1030.0, 990.0, 1020.0, 985.0, 1020.0]).is_steady);
    }
}
