//! The output of `report --leaks`.

use std::borrow::Cow;
use std::io::{Result, Write};

use serde::Serialize;
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, size};
use stackwire_profile::{Profile, Unit};

use crate::json::Stack;
use crate::query::heap::{Site, Trend};
use crate::query::names::shorten;
use crate::sched::Folding;
use crate::style::{Style, bars};

/// So many of the first get their stacks.
const STACKS: usize = 5;

/// What to say beside figures in this unit.
pub fn caveat(profile: &Profile, unit: Unit) -> Option<String> {
    let interval = profile.metadata.heap_interval.filter(|&it| it > 1 && unit == Unit::Bytes)?;
    Some(format!(
        "These are estimates, from a sample for each {}. 400 samples are good to 5%, and 25 to 20%.",
        size(interval.into())
    ))
}

/// A site in JSON.
#[derive(Serialize)]
pub struct Leak<'a> {
    function: Cow<'a, str>,
    bytes: u64,
    samples: u64,
    trend: &'static str,
    levels: Vec<u64>,
    #[serde(flatten)]
    stack: Stack<'a>,
}

impl<'a> Leak<'a> {
    pub fn new(profile: &'a Profile, site: Site<'a>) -> Self {
        Self {
            function: site.function,
            bytes: site.held.weight,
            samples: site.held.samples,
            trend: site.trend.name(),
            levels: site.levels.into(),
            stack: Stack::new(profile.frames(&site.sample), site.sample.end),
        }
    }
}

pub fn write_text(
    out: &mut impl Write,
    profile: &Profile,
    sites: &[Site],
    style: Style,
) -> Result<()> {
    writeln!(out, "\n{}", style.bold("      Held  Samples  Over time   Trend     Function"))?;
    for (rank, site) in sites.iter().enumerate() {
        let trend = format!("{:8}", site.trend.name());
        writeln!(
            out,
            "{:>10} {:>8}  {}  {}  {}",
            size(site.held.weight),
            count(site.held.samples),
            bars(site.levels.map(|bytes| bytes as f64)),
            if site.trend == Trend::Growing { style.paint("1;31", trend) } else { trend },
            shorten(&printable(&site.function), style.room(43))
        )?;
        if rank < STACKS {
            let lines = Folding { all_frames: false, style }.lines_of(profile, &site.sample);
            lines.iter().try_for_each(|line| writeln!(out, "{line}"))?;
        }
    }
    Ok(())
}
