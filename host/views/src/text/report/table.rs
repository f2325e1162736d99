//! Rows of costs, with columns of names that keep to the screen.

use stackwire_profile::units;

use crate::query::functions::FunctionCost;
use crate::query::names::shortened;
use crate::query::selection::Cost;
use crate::query::tally::Costs;
use crate::query::tree::{CallTree, Kind};
use crate::style::Style;

/// Of any column but the last, which has what is left.
const WIDEST_COLUMN: usize = 24;

pub struct Table<'a> {
    pub titles: Vec<&'a str>,
    /// Each with a cell for each title, and the kind of its last.
    pub rows: Vec<(Costs, Vec<String>, Kind)>,
    pub whole: Cost,
    pub has_totals: bool,
}

impl Table<'_> {
    pub fn of_functions(tree: &CallTree, costs: &[FunctionCost]) -> Self {
        let rows = costs.iter().map(|&FunctionCost { function, own, total }| {
            let function = &tree.functions[function];
            (
                Costs { own, total },
                vec![function.module.clone(), function.name.clone()],
                function.kind,
            )
        });
        let titles = vec!["Module", "Function"];
        Self { titles, rows: rows.collect(), whole: tree.total(), has_totals: true }
    }

    /// The titles, and then the rows.
    pub fn lines(&self, style: Style) -> Vec<String> {
        let total = |cell: String| if self.has_totals { cell } else { String::new() };
        let mut title = format!("   Self{}    Samples", total("    Total".into()));
        let start = |(Costs { own, total: all }, ..): &(Costs, _, _)| {
            let all = total(format!("  {:6.2}%", all.percent_of(self.whole)));
            format!("{:6.2}%{all} {:>10}", own.percent_of(self.whole), units::count(own.samples))
        };
        let mut lines: Vec<_> = self.rows.iter().map(start).collect();
        for (column, name) in self.titles.iter().enumerate() {
            let cells: Vec<_> = self.rows.iter().map(|row| row.1[column].as_str()).collect();
            if column + 1 == self.titles.len() {
                let cells = shortened(&cells, style.room(title.len() + 2));
                for ((line, cell), row) in lines.iter_mut().zip(cells).zip(&self.rows) {
                    *line += &format!("  {}", painted(row.2, cell, style));
                }
                title += &format!("  {name}");
            } else {
                let cells = shortened(&cells, WIDEST_COLUMN.max(style.columns / 5));
                let width = cells.iter().map(|it| it.chars().count()).fold(name.len(), usize::max);
                for (line, cell) in lines.iter_mut().zip(cells) {
                    *line += &format!("  {}", style.dim(format!("{cell:width$}")));
                }
                title += &format!("  {name:width$}");
            }
        }
        lines.insert(0, style.bold(title));
        lines
    }
}

/// A title and a row for each function.
pub fn function_table(tree: &CallTree, costs: &[FunctionCost], style: Style) -> Vec<String> {
    Table::of_functions(tree, costs).lines(style)
}

pub fn painted(kind: Kind, name: String, style: Style) -> String {
    match kind {
        Kind::User => name,
        Kind::Kernel | Kind::State => style.paint("36", name),
        Kind::Marker => style.paint("33", name),
        Kind::Group => style.bold(name),
    }
}
