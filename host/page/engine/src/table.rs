//! What the page draws of a panel.

use serde::Serialize;
use serde_json::{Value, json};
use stackwire_profile::text::printable;
use stackwire_profile::units::count;
use stackwire_views::query::selection::Cost;

use crate::view::View;

#[derive(Default, Serialize)]
pub struct Table {
    pub title: String,
    /// Sentences, with code in backticks.
    pub notes: Vec<String>,
    pub head: Vec<Cell>,
    pub rows: Vec<Row>,
    pub buttons: Vec<Button>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Row {
    pub cells: Vec<Cell>,
    /// What a click on its cell of the class `link` does to the view.
    pub change: Value,
    pub is_current: bool,
    pub class: &'static str,
}

/// Its classes and its text.
#[derive(Serialize)]
pub struct Cell(pub &'static str, pub String);

/// Its text, and what it does to the view.
#[derive(Serialize)]
pub struct Button(pub String, pub Value);

pub fn cell(class: &'static str, text: impl AsRef<str>) -> Cell {
    Cell(class, printable(text.as_ref()).into())
}

pub fn percent(part: Cost, whole: Cost) -> String {
    format!("{:.2}%", part.percent_of(whole))
}

pub fn share(part: Cost, whole: Cost) -> Cell {
    Cell("share", percent(part, whole))
}

impl Button {
    pub fn more(list: &str, left: usize) -> Option<Self> {
        (left > 0).then(|| {
            Self(format!("Show more ({} left)", count(left as u64)), json!({"expand": list}))
        })
    }
}

impl Table {
    /// The `first` rows of a list, or more if the reader has asked, and the way to the rest.
    pub fn of<T>(
        view: &View,
        list: &str,
        first: usize,
        all: impl ExactSizeIterator<Item = T>,
        row: impl FnMut(T) -> Row,
    ) -> Self {
        let limit = view.limit(list, first);
        let buttons = Button::more(list, all.len().saturating_sub(limit)).into_iter().collect();
        Self { rows: all.take(limit).map(row).collect(), buttons, ..Self::default() }
    }

    pub fn or_say(mut self, note: &str) -> Self {
        self.notes.extend(self.rows.is_empty().then(|| note.into()));
        self
    }
}
