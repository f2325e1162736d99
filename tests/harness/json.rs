//! The JSON that scripts rely on. A key that is renamed or dropped fails every test that reads it.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

#[derive(Debug, Deserialize)]
pub struct Info {
    pub format_version: u64,
    pub arch: String,
    pub kernel: String,
    pub duration_s: f64,
    pub events: Vec<String>,
    pub samples: u64,
    pub lost: u64,
    pub lost_by: BTreeMap<String, u64>,
    pub user_stacks: u64,
    pub complete_stacks: u64,
    pub wire_bytes: u64,
    pub finished: bool,
    pub warnings: Vec<Warning>,
    #[serde(flatten)]
    pub other: Map<String, Value>,
}

#[derive(Debug, Deserialize)]
pub struct Warning {
    pub code: String,
    pub message: String,
}

impl Info {
    pub fn whole_stacks(&self) -> f64 {
        self.complete_stacks as f64 / self.user_stacks as f64
    }

    pub fn warning(&self, code: &str) -> Option<&str> {
        let warning = self.warnings.iter().find(|warning| warning.code == code);
        warning.map(|warning| warning.message.as_str())
    }
}

#[derive(Debug, Deserialize)]
pub struct Sample {
    pub offset_ns: u64,
    pub time_ns: Option<i64>,
    pub pid: Option<i64>,
    pub tid: Option<i64>,
    pub comm: Option<String>,
    pub cpu: Option<u32>,
    pub event: String,
    pub period: Option<u64>,
    pub context: Option<String>,
    pub fields: Value,
    pub frames: Vec<Frame>,
    pub stack_source: Option<String>,
    pub end: String,
}

#[derive(Debug, Deserialize)]
pub struct Frame {
    pub function: Option<String>,
    pub module: Option<String>,
    pub address: String,
    pub file: Option<String>,
    pub line: Option<u32>,
    pub inlined: bool,
    pub kernel: bool,
    pub via: String,
}

impl Sample {
    /// The names of the user frames, leaf first, with `?` for one that has none.
    pub fn functions(&self) -> Vec<&str> {
        let user = self.frames.iter().filter(|frame| !frame.kernel);
        user.map(|frame| frame.function.as_deref().unwrap_or("?")).collect()
    }

    /// Whether these user frames follow one another, leaf first.
    pub fn has_chain(&self, chain: &[&str]) -> bool {
        let functions = self.functions();
        functions.windows(chain.len()).any(|window| window == chain)
    }

    /// The addresses of the real frames, and then the stack's end.
    pub fn addresses(&self) -> Vec<String> {
        let real = self.frames.iter().filter(|frame| !frame.inlined);
        real.map(|frame| frame.address.clone()).chain([self.end.clone()]).collect()
    }

    pub fn is_complete(&self) -> bool {
        self.end == "complete"
    }
}

#[track_caller]
pub fn json_lines<T: DeserializeOwned>(text: &str) -> Vec<T> {
    let parse = |line| serde_json::from_str(line).unwrap_or_else(|e| panic!("{e} in {line}"));
    text.lines().map(parse).collect()
}

/// The items of a JSON array.
#[track_caller]
pub fn items(array: &Value) -> &[Value] {
    array.as_array().unwrap_or_else(|| panic!("{array} is no array"))
}

/// The one among them whose `key` is `value`.
#[track_caller]
pub fn item<'a>(array: &'a Value, key: &str, value: &str) -> &'a Value {
    let found = items(array).iter().find(|item| item[key] == value);
    found.unwrap_or_else(|| {
        panic!(
            "no {key} is {value} among {:?}",
            Vec::from_iter(items(array).iter().map(|it| &it[key]))
        )
    })
}

#[track_caller]
pub fn assert_near(found: f64, truth: f64, share: f64) {
    assert!(
        (found - truth).abs() <= truth.abs() * share,
        "{found} is not within {share} of {truth}"
    );
}

#[track_caller]
pub fn figure(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn numbers(text: &str) -> Vec<f64> {
    text.split_whitespace().map(|word| word.parse().unwrap()).collect()
}

/// The samples and bytes that `function` has allocated itself.
pub fn own_cost(report: &Value, event: &str, function: &str) -> [f64; 2] {
    let cost =
        &item(&item(&report["events"], "event", event)["functions"], "function", function)["self"];
    [figure(&cost["samples"]), figure(&cost["weight"])]
}

pub fn points(tracks: &Value, name: &str) -> Vec<(f64, f64)> {
    items(&item(tracks, "name", name)["points"])
        .iter()
        .map(|it| (figure(&it[0]), figure(&it[1])))
        .collect()
}

/// The sum of a track that is a rate.
pub fn track_total(points: &[(f64, f64)]) -> f64 {
    let starts = [0.0].into_iter().chain(points.iter().map(|point| point.0));
    points.iter().zip(starts).map(|(point, start)| point.1 * (point.0 - start) / 1e9).sum()
}
