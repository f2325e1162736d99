//! The page's engine. The page tells it what the reader has picked, and asks what to draw.
//!
//! Every figure comes from the queries that the commands use, and leaves here as text.

mod columns;
pub mod contents;
pub mod evidence;
mod exports;
mod flame;
mod functions;
pub mod item;
mod panels;
pub mod quotes;
mod table;
mod timeline;
mod view;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use stackwire_views::query::filter::Filter;
use stackwire_views::query::functions::{FunctionCost, function_costs};
use stackwire_views::query::health::whole_stacks;
use stackwire_views::query::selection::Series;
use stackwire_views::sched::Focus;

use contents::Contents;
use evidence::{Evidence, Witness};
use functions::Functions;
use item::Lane;
use timeline::Timeline;
use view::View;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
enum Question {
    /// What does not depend on the view.
    Header,
    /// Each of these two gives the whole new view. The second starts from the first view.
    Change(Map<String, Value>),
    Restore(Map<String, Value>),
    /// The names of functions from this number on, and which of all a search has found.
    Names(usize),
    Matches(Option<Vec<usize>>),
    Panel(String),
    /// For so many pixels.
    Flame(f64),
    /// One of those that were drawn last.
    Block(usize),
    Timeline(f64),
    /// A row, a place in it, and the row's width.
    Point(usize, f64, f64),
    /// The next thing in a row, or the one before.
    Step(usize, bool),
}

pub struct Engine<'a> {
    contents: &'a Contents,
    witness: Witness<'a>,
    functions: Functions<'a>,
    timeline: Timeline<'a>,
    view: View,
    picked: Picked<'a>,
    /// That of the view's item.
    evidence: Option<Evidence>,
    blocks: Vec<flame::Drawn>,
}

/// What the view's filters keep. The tree of the functions is weighed with its series.
struct Picked<'a> {
    filter: Filter,
    focus: Option<Focus<'a>>,
    series: Series,
    costs: Vec<FunctionCost>,
    /// How many stacks are whole, and how many there are.
    stacks: (u64, u64),
}

impl<'a> Picked<'a> {
    fn new(
        contents: &'a Contents,
        witness: &Witness<'a>,
        view: &View,
        functions: &mut Functions,
    ) -> Result<Self> {
        let filter = contents.filter(view.range, view.lane.and_then(Lane::tid));
        let focus =
            witness.focus.as_ref().map(|it| it.moved(&filter, view.everyone)).transpose()?;
        let mut series = contents.series(view.series, &filter, focus.as_ref(), view.everyone)?;
        if let Some(lane) = view.lane.filter(|lane| lane.tid().is_none()) {
            series.samples.retain(|it| Lane::of(&contents.profile, it.owner()) == lane);
        }
        functions.weigh(&series);
        let stacks = whole_stacks(series.samples.iter().map(|it| &it.sample));
        Ok(Self { filter, focus, stacks, costs: function_costs(functions.tree()), series })
    }
}

impl<'a> Engine<'a> {
    pub fn new(contents: &'a Contents) -> Result<Self> {
        let (witness, view) = (Witness::new(contents)?, View::first(contents));
        let mut functions = Functions::new(&contents.profile);
        let picked = Picked::new(contents, &witness, &view, &mut functions)?;
        let timeline = Timeline::new(contents, &witness)?;
        Ok(Self {
            contents,
            witness,
            functions,
            timeline,
            view,
            picked,
            evidence: None,
            blocks: Vec::new(),
        })
    }

    /// Both are JSON.
    pub fn answer(&mut self, question: &str) -> Result<String> {
        match serde_json::from_str(question)? {
            Question::Header => Ok(self.contents.header.clone()),
            Question::Change(changes) => self.show(self.view.with(changes)?),
            Question::Restore(changes) => {
                let first = View::first(self.contents);
                self.show(first.with(changes).unwrap_or(first))
            }
            Question::Names(first) => json(self.functions.names(first)),
            Question::Matches(found) => json(self.functions.set_matches(found)),
            Question::Panel(name) => json(self.panel(&name)?),
            Question::Flame(pixels) => json(self.flame(pixels)),
            Question::Block(index) => json(self.block(index).context("there is no such block")?),
            Question::Timeline(pixels) => json(self.picture(pixels)),
            Question::Point(row, x, pixels) => json(self.point(row, x, pixels)),
            Question::Step(row, is_forwards) => json(self.step(row, is_forwards)),
        }
    }

    fn show(&mut self, mut view: View) -> Result<String> {
        self.follow_requests(&mut view)?;
        view.keep_within(self.contents, &self.timeline);
        if view.filters() != self.view.filters() {
            self.picked = Picked::new(self.contents, &self.witness, &view, &mut self.functions)?;
        }
        self.view = view;
        json(&self.view)
    }
}

fn json(answer: impl Serialize) -> Result<String> {
    Ok(serde_json::to_string(&answer)?)
}
