//! The events that a recording holds.

use serde::{Deserialize, Serialize};

/// A tracepoint's decoded fields, by name.
pub type Fields = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Event {
    /// In perf's spelling, such as `cpu-clock` or `sched:sched_switch`.
    pub name: String,
    pub unit: Unit,
    /// Samples a second, if the event was sampled by frequency.
    pub frequency: Option<u64>,
}

/// What a sample's period counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Unit {
    Nanoseconds,
    #[default]
    Count,
}

impl Event {
    pub fn fields(&self, _payload: &[u8]) -> Fields {
        Fields::new()
    }
}
