//! What the reader has picked. The page keeps it in its address.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::Engine;
use crate::contents::Contents;
use crate::evidence::Evidence;
use crate::item::{Item, Kind, Lane};
use crate::timeline::Timeline;

/// The timeline shows at least this much.
const SHORTEST_SHOWN_NS: u64 = 1000;

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct View {
    pub series: usize,
    pub range: Option<[u64; 2]>,
    pub lane: Option<Lane>,
    /// Whether threads outside the job count too.
    pub everyone: bool,
    /// The part of the recording that the timeline is zoomed in on. It filters nothing.
    pub shown: Option<[u64; 2]>,
    /// What the evidence is about.
    pub item: Option<Item>,
    pub query: String,
    pub inverted: bool,
    /// The steps from the root to the block that fills the graph, and the same in the inverted graph.
    pub zoom: Vec<u64>,
    pub zoom_up: Vec<u64>,
    /// The key of the function that every panel is about, and that of one of its lines.
    pub chosen: Option<u64>,
    pub line: Option<(u64, u32)>,
    pub instructions: bool,
    /// The column that orders the functions, and whether the order is reversed.
    pub sort: (usize, bool),
    /// By list, how often more of it was asked for.
    pub more: BTreeMap<String, u32>,
    /// These four are requests, which change the fields above. The first also moves the timeline and sets the filters.
    #[serde(skip_serializing)]
    go_to: Option<Item>,
    #[serde(skip_serializing)]
    pick: Option<Item>,
    #[serde(skip_serializing)]
    expand: Option<String>,
    #[serde(skip_serializing)]
    collapse: Option<String>,
}

impl View {
    pub fn first(contents: &Contents) -> Self {
        Self { item: contents.first_item, ..Self::default() }
    }

    pub fn with(&self, changes: Map<String, Value>) -> Result<Self> {
        let mut all: Map<_, _> = serde_json::from_str(&serde_json::to_string(self)?)?;
        all.extend(changes);
        Ok(serde_json::from_str(&serde_json::to_string(&all)?)?)
    }

    /// What decides which samples count.
    pub fn filters(&self) -> impl PartialEq + use<> {
        (self.series, self.range, self.lane, self.everyone)
    }

    /// How many rows a list shows, if it starts with `first`.
    pub fn limit(&self, list: &str, first: usize) -> usize {
        first.saturating_mul(4usize.saturating_pow(self.more.get(list).copied().unwrap_or(0)))
    }

    pub fn keep_within(&mut self, contents: &Contents, timeline: &Timeline) {
        let [start, end] = contents.window;
        self.range = self.range.map(|range| contents.snapped(range)).filter(|[from, to]| from < to);
        self.lane = self.lane.filter(|&lane| timeline.label(lane).is_some());
        self.shown = self.shown.filter(|[from, to]| from < to).and_then(|[from, to]| {
            let length = (to - from).max(contents.step_ns.unwrap_or(0)).max(SHORTEST_SHOWN_NS);
            let last = end.checked_sub(length).filter(|&last| last > start)?;
            Some([from.clamp(start, last), from.clamp(start, last) + length])
        });
    }
}

impl Engine<'_> {
    /// It also fetches the evidence of the view's item.
    pub(crate) fn follow_requests(&mut self, view: &mut View) -> Result<()> {
        if let Some(list) = view.expand.take() {
            *view.more.entry(list).or_default() += 1;
        }
        view.collapse.take().inspect(|list| _ = view.more.remove(list));
        // A function that is picked in a table must not lie outside the graph's zoom.
        let keeps_zoom = (&view.zoom, &view.zoom_up) == (&self.view.zoom, &self.view.zoom_up);
        if keeps_zoom
            && view.chosen != self.view.chosen
            && view.chosen.is_some_and(|it| !self.has_drawn(it))
        {
            (view.zoom, view.zoom_up) = Default::default();
        }
        view.series = if view.series < self.contents.measures.len() { view.series } else { 0 };
        self.timeline.show_series(self.contents, view.series)?;
        let (go_to, pick) = (view.go_to.take(), view.pick.take());
        view.item = go_to.or(pick).or(view.item);
        if view.item != self.view.item || self.evidence.is_none() {
            self.evidence = view.item.and_then(|item| self.evidence_of(item));
        }
        let Some((evidence, item)) = self.evidence.as_ref().zip(view.item) else {
            view.item = None;
            return Ok(());
        };
        if go_to.is_none() && !(pick.is_some() && matches!(item.0, Kind::Span | Kind::Heap)) {
            return Ok(());
        }
        self.filter_to(evidence, view);
        if go_to.is_some() {
            view.shown = evidence.time.filter(|_| evidence.series.is_none()).map(|[from, to]| {
                let [start, end] = self.contents.window;
                let margin =
                    if from < to { (to - from) / 4 } else { end.saturating_sub(start) / 100 };
                [from.saturating_sub(margin), to + margin]
            });
        }
        self.timeline.show_series(self.contents, view.series)
    }

    /// Makes every panel about its time, its thread and its function.
    fn filter_to(&self, evidence: &Evidence, view: &mut View) {
        let tids = Vec::from_iter(evidence.boxes().map(|it| it.0));
        // The job's threads are all counted anyway. One outside it must be picked to be seen.
        let is_alone = tids.iter().all(|it| Some(it) == tids.last());
        let root = tids
            .last()
            .filter(|&&root| is_alone || !(view.everyone || self.timeline.is_of_job(root)));
        view.lane = root.copied().filter(|&lane| self.timeline.label(lane).is_some());
        view.range = evidence.time.filter(|[from, to]| from < to);
        (view.zoom, view.zoom_up) = Default::default();
        (view.chosen, view.line) =
            evidence.quote.as_ref().map(|quote| quote.keys()).unwrap_or_default();
        let (measures, current) =
            (&self.contents.measures, self.contents.measures.get(view.series));
        let series =
            measures.iter().position(|it| match (&evidence.series, evidence.is_root_running) {
                (Some(name), _) => it.name == *name,
                // CPU samples cannot show a sleep, nor waits show work.
                (_, Some(false)) => it.off_cpu && current.is_some_and(|it| !it.wall),
                (_, Some(true)) => {
                    !it.weighing().is_by_time() && current.is_some_and(|it| it.off_cpu)
                }
                _ => false,
            });
        view.series = series.unwrap_or(view.series);
    }
}
