//! What `annotate` shows: a function's source and instructions.

use serde_json::json;
use stackwire_profile::names::file_name;
use stackwire_profile::text::printable;
use stackwire_profile::units::count;
use stackwire_views::explain::quoted;
use stackwire_views::query::annotation::{Annotation, SourceLine};
use stackwire_views::query::selection::Cost;
use stackwire_views::query::tally::Costs;
use stackwire_views::query::tree::Kind;

use crate::Engine;
use crate::functions::key;
use crate::quotes::{NEAR_ROWS, Reader, WHOLE_ROWS};
use crate::table::{Button, Row, Table, cell, share};

struct Entry<'e> {
    costs: Costs,
    label: String,
    text: &'e str,
    class: &'static str,
    /// It is of the view's line.
    is_picked: bool,
}

impl Engine<'_> {
    pub(super) fn code(&self) -> Table {
        let Some(subject) = self.subject() else { return Table::default() };
        let (contents, function) = (self.contents, self.functions.get(subject.function));
        let mut table = Table { title: self.functions.short(subject.function), ..Table::default() };
        if !matches!(function.kind, Kind::User | Kind::Kernel) || subject.total == Cost::default() {
            return table;
        }
        let mut code = Reader {
            listings: &contents.listings,
            symbols: &contents.listings.symbols,
            has_missed: false,
        };
        let annotation = Annotation::new(
            &contents.profile,
            &self.picked.series,
            function,
            &mut code,
            &mut &contents.quotes,
        );
        let (has_lines, has_code) = (
            annotation.lines.iter().any(|it| it.place.is_some()),
            !annotation.instructions.is_empty(),
        );
        let with_instructions = has_code && (self.view.instructions || !has_lines);
        let absence = annotation
            .why_no_instructions
            .iter()
            .map(|why| format!("there are no instructions: {why}."));
        table.notes.extend(
            annotation
                .source_warnings
                .iter()
                .cloned()
                .chain(absence)
                .map(|it| format!("Note: {}", printable(&it))),
        );
        let entries = self.entries(&annotation, with_instructions);
        let lacks_text = entries.iter().any(|it| it.text.is_empty() && it.costs.total.weight > 0);
        if code.has_missed && (with_instructions || !has_code)
            || lacks_text && table.notes.is_empty() && has_lines
        {
            let command = quoted(["stackwire", "annotate", &function.name].into_iter());
            table.notes.push(format!(
                "The page does not carry all of this function's code. `{command}` shows it."
            ));
        }
        let label = if with_instructions { "Hide instructions" } else { "Show instructions" };
        table.buttons.extend(
            (has_lines && has_code)
                .then(|| Button(label.into(), json!({"instructions": !with_instructions}))),
        );
        self.add_rows(&mut table, &entries);
        table
    }

    fn entries<'e>(&self, annotation: &'e Annotation, with_instructions: bool) -> Vec<Entry<'e>> {
        let is_picked = |line: &SourceLine| {
            line.place
                .as_ref()
                .zip(self.view.line)
                .is_some_and(|(it, picked)| it.1 == picked.1 && key(&it.0, "") == picked.0)
        };
        let source = |line: &'e SourceLine| Entry {
            costs: line.costs,
            label: line
                .place
                .as_ref()
                .map_or("no line".into(), |(file, number)| format!("{}:{number}", file_name(file))),
            text: line.text.as_deref().unwrap_or_default(),
            class: "",
            is_picked: is_picked(line),
        };
        if !with_instructions {
            return annotation.lines.iter().map(source).collect();
        }
        let (mut entries, mut last) = (Vec::new(), None);
        for row in &annotation.instructions {
            let line = row.line.map(|it| &annotation.lines[it]).filter(|it| it.place.is_some());
            if let Some(line) = line.filter(|_| std::mem::replace(&mut last, row.line) != row.line)
            {
                entries.push(Entry { costs: Costs::default(), class: "between", ..source(line) });
            }
            let label = format!("{:x}", row.address);
            entries.push(Entry {
                costs: row.costs,
                label,
                text: &row.text,
                class: "instruction",
                is_picked: line.is_some_and(is_picked),
            });
        }
        entries
    }

    fn add_rows(&self, table: &mut Table, entries: &[Entry]) {
        let is_unfolded = self.view.more.contains_key("code");
        let is_shown = |&(index, entry): &(usize, &Entry)| {
            let mut near = entries[index.saturating_sub(NEAR_ROWS)..]
                .iter()
                .take(NEAR_ROWS.min(index) + NEAR_ROWS + 1);
            entries.len() <= WHOLE_ROWS
                || entry.is_picked
                || near.any(|it| it.costs.total.weight > 0)
                || is_unfolded && !entry.text.is_empty()
        };
        let current = entries
            .iter()
            .enumerate()
            .max_by_key(|(index, it)| (it.is_picked, it.costs.total.weight, !index));
        let cost =
            |cost: Cost| if cost.weight > 0 { share(cost, self.total()) } else { cell("", "") };
        let row = |costs: Costs, label: &str, text: &str, class| Row {
            cells: vec![
                cost(costs.own),
                cost(costs.total),
                cell("code quiet", label),
                cell("code wraps source", text),
            ],
            class,
            ..Row::default()
        };
        let gap = |rows: usize| {
            (rows > 0).then(|| {
                row(
                    Costs::default(),
                    "…",
                    &format!("{} without samples", count(rows as u64)),
                    "quiet",
                )
            })
        };
        let (mut next, mut quoted) = (0, entries.iter().filter(|it| !it.text.is_empty()).count());
        for (index, entry) in entries.iter().enumerate().filter(is_shown) {
            table.rows.extend(gap(index - std::mem::replace(&mut next, index + 1)));
            let is_current = current.is_some_and(|it| it.0 == index);
            table.rows.push(Row {
                is_current,
                ..row(entry.costs, &entry.label, entry.text, entry.class)
            });
            quoted -= usize::from(!entry.text.is_empty());
        }
        table.rows.extend(gap(entries.len() - next));
        table.buttons.extend(Button::more("code", quoted));
    }
}
