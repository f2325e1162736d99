//! The line of JSON that starts the page's data.

use std::collections::BTreeMap;

use serde::Serialize;

use super::facts::{StackEnd, Wait};
use super::listings::{Listing, Spot};
use super::{episodes, tracks};

/// The position of a column among those that follow the header.
#[derive(Serialize)]
pub struct Column(pub usize);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Header {
    pub start: u64,
    pub end: u64,
    pub tick: u64,
    pub system: String,
    pub lost: u64,
    pub warnings: Vec<String>,
    pub facts: Vec<(&'static str, String)>,
    pub series: Vec<PackedSeries>,
    pub whole_rows: usize,
    pub near_rows: usize,
    pub lanes: Vec<Lane>,
    pub spans: Spans,
    pub notes: Vec<Note>,
    pub waits: Vec<Wait>,
    pub episodes: Vec<episodes::Row>,
    pub tracks: Vec<tracks::Plot>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct PackedSeries {
    pub name: String,
    pub unit: &'static str,
    pub sampled: bool,
    /// A name, a module, a kind, and a shorter name if one is needed.
    pub functions: Vec<(String, String, u8, Option<String>)>,
    pub node_function: Column,
    pub node_rise: Column,
    pub site_node: Column,
    pub site_line: Column,
    pub site_ending: Column,
    pub site_spots: Column,
    pub endings: Vec<StackEnd>,
    pub listings: BTreeMap<usize, Listing>,
    pub spots: Vec<Spot>,
    pub spot_set_lengths: Column,
    pub spot_sets: Column,
    pub site: Column,
    pub lane: Column,
    pub time: Column,
    pub weight: Column,
    pub lines: Lines,
}

#[derive(Serialize)]
pub struct Lines {
    /// A function, an index into the files, a line's number, and its text if it is quoted.
    pub rows: Vec<(usize, usize, u32, Option<String>)>,
    pub files: Vec<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Lane {
    pub name: String,
    pub tid: Option<u32>,
    pub is_of_job: bool,
}

/// The stretches in which threads ran or waited.
#[derive(Serialize)]
pub struct Spans {
    pub lane: Column,
    pub state: Column,
    pub from: Column,
    pub length: Column,
}

#[derive(Serialize)]
pub struct Note {
    pub kind: String,
    pub from: u64,
    pub to: u64,
    pub text: String,
}
