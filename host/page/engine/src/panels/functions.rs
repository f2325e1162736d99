//! What `report` shows: functions, their callers and callees, and the hottest lines.

use std::cmp::Reverse;

use serde_json::json;
use stackwire_profile::names::file_name;
use stackwire_profile::text::printable;
use stackwire_views::query::functions::{FunctionCost, calls_of};
use stackwire_views::query::lines::{Line, own_line_costs};
use stackwire_views::query::names::{shorten, shortened};
use stackwire_views::query::selection::Cost;
use stackwire_views::query::sources::SourceText;
use stackwire_views::query::tree::{Function, Kind};

use crate::Engine;
use crate::functions::{NAME_WIDTH, key};
use crate::table::{Row, Table, cell, percent, share};

const FUNCTION_ROWS: usize = 50;
const CALL_ROWS: usize = 25;
const LINE_ROWS: usize = 25;

impl Engine<'_> {
    /// The function that the panels are about: the chosen one, or else the hottest that the search finds.
    pub(super) fn subject(&self) -> Option<FunctionCost> {
        let mut costs = self.picked.costs.iter().copied();
        if self.view.chosen.is_none() {
            return costs.find(|it| self.functions.is_match(it.function) != Some(false));
        }
        let function = self.functions.find(self.view.chosen)?;
        let (own, total) = Default::default();
        Some(costs.find(|it| it.function == function).unwrap_or(FunctionCost {
            function,
            own,
            total,
        }))
    }

    fn function_row(&self, function: usize, costs: &[Cost]) -> Row {
        let Function { name, module, .. } = self.functions.get(function);
        let names = [cell("link code", name), cell("module quiet", module)];
        let cells = costs.iter().map(|&cost| share(cost, self.total())).chain(names).collect();
        Row {
            cells,
            change: json!({"chosen": self.functions.key(function), "line": null}),
            ..Row::default()
        }
    }

    pub(super) fn function_table(&self) -> Table {
        let (mut listed, subject) = (self.picked.costs.clone(), self.subject());
        listed.retain(|it| self.functions.is_match(it.function) != Some(false));
        let function = |it: &FunctionCost| self.functions.get(it.function);
        match self.view.sort.0 {
            1 => listed.sort_by_key(|it| Reverse(it.total.weight)),
            2 => listed.sort_by_key(function),
            3 => listed.sort_by_key(|it| &function(it).module),
            _ => {}
        }
        if self.view.sort.1 {
            listed.reverse();
        }
        let row = |it: &FunctionCost| Row {
            is_current: subject.is_some_and(|subject| subject.function == it.function),
            ..self.function_row(it.function, &[it.own, it.total])
        };
        let mut table = Table::of(&self.view, "functions", FUNCTION_ROWS, listed.iter(), row);
        // So that the panels agree.
        table.rows.extend(
            subject.filter(|_| !table.rows.iter().any(|it| it.is_current)).as_ref().map(row),
        );
        with_short_names(table, 2)
    }

    pub(super) fn calls(&self, list: &str, is_of_callers: bool) -> Table {
        let Some(subject) = self.subject() else {
            return Table {
                title: if self.view.chosen.is_some() {
                    "The chosen function has no samples here"
                } else {
                    "No function"
                }
                .into(),
                ..Table::default()
            };
        };
        let calls = calls_of(self.functions.tree(), subject.function, is_of_callers);
        let table = Table::of(&self.view, list, CALL_ROWS, calls.into_iter(), |(other, cost)| {
            self.function_row(other, &[cost])
        });
        let mut table = with_short_names(table, 1);
        if !is_of_callers {
            return table.or_say("Nothing");
        }
        let [own, total] = [subject.own, subject.total].map(|it| {
            format!("{} ({})", self.picked.series.amount(it.weight), percent(it, self.total()))
        });
        table.title = printable(&self.functions.get(subject.function).name).into();
        table.notes = [format!("{own} in itself, {total} with all that it calls")]
            .into_iter()
            .chain(self.causes_of(subject.function))
            .collect();
        table
    }

    pub(super) fn lines(&self) -> Table {
        let (contents, chosen) =
            (self.contents, self.functions.find(self.view.chosen).map(|it| self.functions.get(it)));
        let mut lines = own_line_costs(&contents.profile, &self.picked.series);
        lines.retain(|(line, _)| {
            line.place.is_some()
                && chosen.is_none_or(|it| it.name == line.function && it.module == line.module)
        });
        let row = |(Line { function, module, place }, cost): (Line, Cost)| {
            let (file, number) = place.unwrap_or_default();
            let line = (key(file, ""), number);
            Row {
                cells: vec![
                    share(cost, self.total()),
                    cell("link code place", format!("{}:{number}", file_name(file))),
                    cell("code place quiet", shorten(&function, NAME_WIDTH)),
                    cell(
                        "code wraps source",
                        (&contents.quotes).text(file, number).unwrap_or_default(),
                    ),
                ],
                change: json!({"chosen": key(&function, module), "line": line}),
                is_current: self.view.line == Some(line),
                class: "",
            }
        };
        let mut table = Table::of(&self.view, "lines", LINE_ROWS, lines.into_iter(), row);
        if !table.rows.is_empty() {
            table.notes.extend(chosen.map(|it| format!("In {}.", shorten(&it.name, NAME_WIDTH))));
            let has_text = table.rows.iter().any(|row| !row.cells[3].1.is_empty());
            table.notes.extend(
                (!has_text).then(|| "Export with `--source-dir` to see their text.".into()),
            );
        }
        table.or_say(&self.why_no_lines())
    }

    /// Advice only where it is sure to be true.
    fn why_no_lines(&self) -> String {
        let Some(subject) = self.subject().filter(|it| it.total.weight > 0) else {
            return "No samples here.".into();
        };
        let (Function { module, kind, .. }, short) =
            (self.functions.get(subject.function), self.functions.short(subject.function));
        let stacks = &self.contents.profile.stacks;
        let mut frames = stacks.nodes().iter().flat_map(|node| stacks.frames_at(node.1));
        match kind {
            _ if subject.own.weight == 0 => format!("No sample was taken in {short} itself."),
            Kind::Kernel => {
                "Lines of the kernel take its vmlinux: export with `--symbols vmlinux`.".into()
            }
            Kind::User
                if frames.any(|it| it.symbol.line.is_some() && it.module.name() == module) =>
            {
                format!("{short} has no line numbers.")
            }
            Kind::User => format!(
                "{} has no line numbers: export with its debug file in `--symbols`.",
                printable(module)
            ),
            _ => "These samples have no source lines.".into(),
        }
    }
}

/// Those in that column still differ from each other.
fn with_short_names(mut table: Table, column: usize) -> Table {
    let short =
        shortened(&Vec::from_iter(table.rows.iter().map(|row| &*row.cells[column].1)), NAME_WIDTH);
    table.rows.iter_mut().zip(short).for_each(|(row, short)| row.cells[column].1 = short);
    table
}
