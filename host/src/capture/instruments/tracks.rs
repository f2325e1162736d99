//! Numbers that are read at an interval.

use anyhow::Result;
use stackwire_profile::Metadata;

use super::{Instrument, Stage, track_names};
use crate::board::facts::Facts;
use crate::board::tracks::{self, Wish};
use crate::plan::{self, Planned, Settings};

pub struct Tracks;

/// Without those that ask for another instrument.
fn wishes(settings: &Settings) -> Vec<Wish> {
    let is_anothers = |wish: &Wish| track_names().any(|name| wish.is(name));
    settings.tracks.iter().filter(|wish| !is_anothers(wish)).cloned().collect()
}

impl Instrument for Tracks {
    fn is_wanted(&self, settings: &Settings) -> bool {
        !wishes(settings).is_empty()
    }

    fn survey(&self, stage: &mut Stage, facts: &mut Facts) -> Result<()> {
        let others = Vec::from_iter(track_names());
        facts.tracks = tracks::find(stage.device, &wishes(stage.settings), &others)?;
        Ok(())
    }

    fn prepare(&self, stage: &mut Stage, facts: &Facts, planned: &mut Planned) -> Result<()> {
        if !facts.tracks.is_empty() {
            let (reading, recipes) = plan::tracks::lay_out(&facts.tracks, stage.settings)?;
            (planned.extras.tracks, planned.tracks) = (Some(reading), Some(recipes));
        }
        Ok(())
    }

    fn describe(&self, _: &Settings, planned: &Planned, metadata: &mut Metadata) {
        metadata.tracks = planned.tracks.clone();
    }
}
