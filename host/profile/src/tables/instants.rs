//! Things that happened at one moment, and have a text but no stack.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Instant {
    pub offset_ns: u64,
    pub origin: &'static Origin,
    /// An index into the profile's threads.
    pub thread: Option<u32>,
    pub text: Arc<str>,
    /// What else is known of it, by name.
    #[serde(deserialize_with = "crate::lasting::fields")]
    pub fields: Vec<(crate::lasting::Name, Arc<str>)>,
}

/// Where instants come from. It is all that a view knows of their source.
#[derive(Debug, PartialEq, Eq, Serialize)]
pub struct Origin {
    /// Of its row on a timeline.
    pub title: &'static str,
    /// With a name, its instants are among the events that `script` prints and `-e` chooses.
    pub event: Option<&'static str>,
}

impl Origin {
    /// The flight recorder's.
    pub const TRIGGER: &Self = &Self { title: "Marks", event: None };
    /// What programs have written.
    pub const MARK: &Self = &Self { title: "Instants", event: None };
    /// One for each [`crate::Xrun`].
    pub const XRUN: &Self = &Self { title: "Xruns", event: Some("xrun") };
}

impl Instant {
    /// Its text, after its fields.
    pub fn caption(&self) -> String {
        let fields = self.fields.iter().map(|(_, value)| format!("{value}: "));
        fields.chain([self.text.to_string()]).collect()
    }
}

impl crate::Profile {
    /// For each origin of events, a sentence that says how many there are and what prints them.
    pub fn pointers_to_instants(&self) -> impl Iterator<Item = String> {
        self.origins.iter().map(|origin| {
            let lines = crate::units::counted(self.instants_of(origin).count() as u64, "line");
            let event = origin.event.unwrap_or_default();
            format!("{}: {lines}, which `stackwire script -e {event}` prints", origin.title)
        })
    }

    pub fn instants_of(&self, origin: &'static Origin) -> impl Iterator<Item = &Instant> + Clone {
        self.instants.iter().filter(move |instant| instant.origin == origin)
    }
}
