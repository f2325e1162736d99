//! The page's tables and its toolbar, for the view's filters.

mod code;
mod endings;
mod functions;
mod heap;
mod waits;

use anyhow::{Result, bail};
use serde::Serialize;
use serde_json::{Value, json};
use stackwire_profile::units::{count, counted, duration, share};
use stackwire_views::query::selection::Cost;

use crate::Engine;
use crate::evidence::Evidence;
use crate::table::{Button, Table, percent};

#[derive(Serialize)]
#[serde(untagged)]
pub enum Panel<'e> {
    Words(Value),
    Evidence(Option<&'e Evidence>),
    /// None if the recording has nothing of that kind.
    Table(Option<Table>),
}

impl Engine<'_> {
    pub(crate) fn panel(&self, name: &str) -> Result<Panel<'_>> {
        Ok(Panel::Table(match name {
            "toolbar" => return Ok(Panel::Words(self.toolbar())),
            "command" => return Ok(Panel::Words(self.window_command().into())),
            "evidence" => return Ok(Panel::Evidence(self.evidence.as_ref())),
            "functions" => Some(self.function_table()),
            "callers" => Some(self.calls("callers", true)),
            "callees" => Some(self.calls("callees", false)),
            "lines" => Some(self.lines()),
            "code" => Some(self.code()),
            "endings" => self.endings(),
            "spans" => self.spans()?,
            "slowest" => self.slowest()?,
            "threads" => self.threads(),
            "waits" => self.waits(),
            "heap" => self.heap()?,
            _ => bail!("there is no panel `{name}`"),
        }))
    }

    /// For the range, or what the timeline is zoomed in on, or else the first hundredth.
    fn window_command(&self) -> String {
        let [start, end] = self.contents.window;
        let first = self.contents.snapped([start, start + end.saturating_sub(start) / 100]);
        self.contents.window_command(self.view.range.or(self.view.shown).unwrap_or(first))
    }

    fn total(&self) -> Cost {
        self.functions.tree().total()
    }

    fn toolbar(&self) -> Value {
        let (view, series, total) = (&self.view, &self.picked.series, self.total());
        let range = view.range.map(|[from, to]| {
            Button(
                format!("{} from {} ×", duration(to - from), moment(from, (to - from) / 100)),
                json!({"range": null}),
            )
        });
        let lane = view.lane.and_then(|lane| self.timeline.label(lane));
        let lane = lane.map(|label| Button(format!("{label} ×"), json!({"lane": null})));
        let all = self.contents.measures.get(view.series).map_or(0, |it| it.samples);
        let samples = match total.samples < all {
            true => format!("{} of {}", count(total.samples), counted(all, "sample")),
            false => counted(total.samples, "sample"),
        };
        let amount =
            (total.weight != total.samples || !series.sampled).then(|| series.amount(total.weight));
        let (whole, stacks) = self.picked.stacks;
        json!({
            "filters": Vec::from_iter(range.into_iter().chain(lane)),
            "selected": Vec::from_iter(series.sampled.then_some(samples).into_iter().chain(amount)).join(" · "),
            "whole": if stacks > 0 { share(whole, stacks) } else { "–".into() },
            "broken": (whole < stacks).then(|| format!("{} not whole: why, and the fix", counted(stacks - whole, "stack"))),
            "matched": self.functions.matched_cost().map(|cost| format!("{} matched", percent(cost, total))),
            "toMatch": self.way_to_match(),
        })
    }
}

/// In seconds, with as many decimals as tell steps of that length apart.
pub fn moment(offset_ns: u64, step_ns: u64) -> String {
    format!(
        "{:.*} s",
        9usize.saturating_sub(step_ns.max(1).ilog10() as usize),
        offset_ns as f64 / 1e9
    )
}
