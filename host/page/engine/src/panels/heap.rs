//! What `report --leaks` shows: what each function holds at the end of the range.

use anyhow::Result;
use serde_json::json;
use stackwire_profile::units::{count, size};
use stackwire_views::query::frames::function_name;
use stackwire_views::query::heap::{Gone, Site, Trend};
use stackwire_views::query::names::shorten;
use stackwire_views::style::bars;
use stackwire_views::text::leaks;

use super::moment;
use crate::Engine;
use crate::functions::{NAME_WIDTH, key};
use crate::table::{Button, Row, Table, cell};

const ROWS: usize = 10;

impl Engine<'_> {
    pub(super) fn heap(&self) -> Result<Option<Table>> {
        let (contents, profile) = (self.contents, &self.contents.profile);
        let Some(selection) = contents.select_held(self.picked.filter.clone())? else {
            return Ok(None);
        };
        let (Some(heap), Some(series)) = (&selection.heap, selection.series.first()) else {
            return Ok(None);
        };
        let (sites, index) =
            (heap.sites(), contents.measures.iter().position(|it| it.name == series.name));
        let row = |site: &Site| {
            let names =
                [&site.function].into_iter().chain(&site.callers).map(|it| shorten(it, NAME_WIDTH));
            let module = profile.frames(&site.sample).find(|it| function_name(it) == site.function);
            let mut change = json!({"series": index, "chosen": module.map(|it| key(&site.function, it.module.name())), "line": null, "zoom": [], "zoomUp": []});
            // What was freed on the way out shows in the graph only at an earlier moment.
            if let Some((Gone::FreedAtExit, _)) = site.gone {
                change["range"] = json!([
                    self.view.range.unwrap_or(contents.window)[0],
                    heap.peak_of(&site.function)
                ]);
            }
            // A trend is judged by the blocks that came and went, which a summed page lacks.
            let is_judged = contents.step_ns.is_none();
            let cells = vec![
                cell("figure", size(site.held.weight)),
                cell("figure", leaks::touched_in_words(site)),
                cell("figure", count(site.held.samples)),
                cell(
                    "code figure",
                    if is_judged { bars(site.levels.map(|it| it as f64)) } else { "-".into() },
                ),
                cell(
                    if is_judged && site.trend == Trend::Growing {
                        "figure growing"
                    } else {
                        "figure"
                    },
                    if is_judged { site.trend.name() } else { "-" },
                ),
                cell("link code name", Vec::from_iter(names).join(" ← ")),
                cell("quiet wraps", Vec::from_iter(leaks::remarks(site)).join(" ")),
            ];
            Row { cells, change, ..Row::default() }
        };
        let ([from, to], start) = (self.view.range.unwrap_or(contents.window), contents.window[0]);
        let when = if to < profile.duration_ns {
            format!(" at {}", moment(to, 1000))
        } else {
            " at the end".into()
        };
        let mut title = format!(
            "{} held{}",
            size(series.total().weight),
            leaks::beyond_the_total(&sites).unwrap_or(when)
        );
        if from > 0 && (self.view.range.is_some() || contents.limits.at.is_none()) {
            title += &format!(", of what was allocated from {} on", moment(from, 1000));
        }
        let mut table = Table::of(&self.view, "heap", ROWS, sites.iter(), row);
        table.buttons.extend(
            (from > start)
                .then(|| Button("Count earlier blocks too".into(), json!({"range": [start, to]}))),
        );
        let titles =
            ["held", "touched", "samples", "over time", "trend"].map(|it| cell("figure", it));
        Ok(Some(Table {
            title,
            notes: leaks::caveats(&selection, series),
            head: titles.into_iter().chain([cell("name", "function"), cell("", "")]).collect(),
            ..table
        }))
    }
}
