//! What the host has asked of the larger agent.

use std::sync::OnceLock;

use stackwire_protocol::extras::Extras;

static WANTED: OnceLock<Extras> = OnceLock::new();

pub fn wanted() -> &'static Extras {
    WANTED.get_or_init(Extras::default)
}

/// Only the first call counts.
pub fn set(extras: Extras) {
    let _ = WANTED.set(extras);
}
