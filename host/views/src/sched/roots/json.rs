//! A path in JSON. docs/scheduling.md describes it.

use serde::Serialize;
use stackwire_profile::Profile;

use super::{Link, Path};
use crate::json::Thread;
use crate::sched::json::{Stack, thread};

#[derive(Serialize)]
pub struct Json<'a> {
    pub duration_ns: u64,
    pub ending: &'static str,
    pub doubt: Option<String>,
    pub chain: Vec<JsonLink<'a>>,
}

#[derive(Serialize)]
pub struct JsonLink<'a> {
    #[serde(flatten)]
    thread: Thread<'static>,
    handler: Option<String>,
    state: &'static str,
    duration_ns: u64,
    #[serde(flatten)]
    stack: Stack<'a>,
}

impl Path<'_> {
    pub fn json<'a>(&self, profile: &'a Profile) -> Json<'a> {
        let link = |link: &Link| JsonLink {
            thread: link.task.map(thread).unwrap_or_default(),
            handler: link.task.is_none().then(|| link.name.clone()),
            state: link.doing.name(),
            duration_ns: link.duration_ns,
            stack: Stack::new(profile, link.stack),
        };
        Json {
            duration_ns: self.duration_ns,
            ending: self.ending.name(),
            doubt: self.doubt.clone(),
            chain: self.links.iter().map(link).collect(),
        }
    }
}
