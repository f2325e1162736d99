//! A selection in the formats of other tools. Each holds every sample of every series.

pub mod folded;
pub mod svg;

use crate::profile::Profile;

/// The recorded command, or else where the recording was made.
pub fn title(profile: &Profile) -> String {
    let origin = &profile.origin;
    let choices = [origin.command.join(" "), origin.hostname.clone(), origin.target.clone()];
    choices.into_iter().find(|title| !title.is_empty()).unwrap_or_else(|| "Profile".into())
}
