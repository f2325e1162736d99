//! What `spans` and `sched` show: how long things took, and the worst of them.

use std::cmp::Reverse;

use anyhow::Result;
use serde_json::json;
use stackwire_profile::spans::Span;
use stackwire_profile::units::{count, duration};
use stackwire_views::query::names::shorten;
use stackwire_views::sched::{LATENCY_TITLES, Stack, latency_cells, spans, totals};

use super::moment;
use crate::Engine;
use crate::functions::NAME_WIDTH;
use crate::item::{Item, Kind, Lane};
use crate::table::{Cell, Row, Table, cell};

const ROWS: usize = 10;
const NONE: &str = "None in this selection.";

fn figures<const N: usize>(
    name: &str,
    class: &'static str,
    figures: [impl AsRef<str>; N],
) -> Vec<Cell> {
    [cell(class, name)].into_iter().chain(figures.map(|it| cell("figure", it))).collect()
}

impl Engine<'_> {
    fn item_row(&self, item: Item, cells: Vec<Cell>) -> Row {
        Row {
            cells,
            change: json!({"goTo": item}),
            is_current: self.view.item == Some(item),
            class: "",
        }
    }

    pub(super) fn spans(&self) -> Result<Option<Table>> {
        let (contents, profile) = (self.contents, &self.contents.profile);
        if profile.slices.spans.is_empty() {
            return Ok(None);
        } else if contents.lacks_spans {
            return Ok(Some(
                Table::default()
                    .or_say("The page has only the longest spans. `stackwire spans` counts all."),
            ));
        }
        let options =
            spans::Options { deadlines: contents.deadlines.clone(), names: Vec::new(), limit: 1 };
        let report = spans::Report::explaining(
            profile,
            &self.picked.filter.scope(profile)?,
            &[],
            &options,
            |_| false,
        );
        let row =
            |(name, cells)| Row { cells: figures(name, "code name", cells), ..Row::default() };
        let table = Table::of(&self.view, "spans", ROWS, report.table(), row);
        Ok(Some(Table { head: figures("span", "name", spans::TITLES), ..table }.or_say(NONE)))
    }

    pub(super) fn slowest(&self) -> Result<Option<Table>> {
        let (profile, scope) =
            (&self.contents.profile, self.picked.filter.scope(&self.contents.profile)?);
        let mut kept = Vec::from_iter(self.contents.spans().filter(|it| scope.keeps_span(it.0)));
        kept.sort_by_key(|(span, _)| Reverse(span.length()));
        let row = |(span, number): (&Span, u64)| {
            let thread = &profile.threads[span.thread as usize];
            let place =
                format!("at {} in {} ({})", moment(span.from_ns, 1000), thread.comm, thread.tid);
            let cells = vec![
                cell("link wraps", self.witness.span_title(span, number)),
                cell("quiet wraps", place),
            ];
            self.item_row(Item(Kind::Span, span.name, number), cells)
        };
        Ok((!profile.slices.spans.is_empty())
            .then(|| Table::of(&self.view, "slowest", ROWS, kept.into_iter(), row)))
    }

    pub(super) fn threads(&self) -> Option<Table> {
        let threads = totals::of_threads(self.picked.focus.as_ref()?);
        let table = Table::of(&self.view, "threads", ROWS, threads.iter(), |it| Row {
            cells: figures(&it.task.name(), "link code name", latency_cells(it)),
            change: json!({"lane": Lane::of_tid(it.task.tid)}),
            ..Row::default()
        });
        let notes =
            vec!["The last three columns are the time from a wake-up until the thread ran.".into()];
        Some(Table { head: figures("thread", "name", LATENCY_TITLES), notes, ..table })
    }

    pub(super) fn waits(&self) -> Option<Table> {
        let (profile, focus) = (&self.contents.profile, self.picked.focus.as_ref()?);
        let table = Table::of(
            &self.view,
            "waits",
            ROWS,
            focus.worst_waits().into_iter(),
            |(task, wait, repeats)| {
                let function =
                    wait.departure(profile).and_then(|it| Stack::of(it).function(profile));
                let mut place = format!("at {}", moment(wait.from_ns, 1000));
                place.extend(function.map(|it| format!(" in {}", shorten(&it, NAME_WIDTH))));
                if repeats.count > 1 {
                    place += &format!(
                        " · the worst of {}, {} in all",
                        count(repeats.count),
                        duration(repeats.total_ns)
                    );
                }
                let cells =
                    vec![cell("link wraps", focus.heading(task, wait)), cell("quiet wraps", place)];
                self.item_row(Item::of_interval(profile, task, wait), cells)
            },
        );
        Some(table.or_say(NONE))
    }
}
