//! Finding the tracks that a board has, and those that the user means.

mod defined;
pub mod offer;
mod sensors;
mod system;
mod wish;

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use stackwire_boards::{TRACK_GROUPS, Track, TrackSource};
use stackwire_profile::glob::glob;

pub use wish::{Wish, parse_wishes};

use crate::board::{Device, events};
use crate::terminal;
use offer::Offer;

/// The groups that it has tracks for, and how to find them.
type Finder = (&'static [&'static str], fn(&Device) -> Result<Vec<Offer>>);

/// Each question costs a console a round trip, so only what may be wanted is looked for.
const FINDERS: [Finder; 10] = [
    (&["cpu"], system::load),
    (&["cpu", "pressure"], |device| system::pressure(device, "cpu")),
    (&["freq"], sensors::frequencies),
    (&["temp", "power"], sensors::heat_and_power),
    (&["memory"], system::memory),
    (&["memory", "pressure"], |device| system::pressure(device, "memory")),
    (&["io"], system::disks),
    (&["io", "pressure"], |device| system::pressure(device, "io")),
    (&["net"], system::networks),
    (&["irq"], system::interrupts),
];

struct Search<'a> {
    device: &'a Device,
    /// By finder.
    found: [Option<Vec<Offer>>; FINDERS.len()],
    defined: BTreeMap<String, Track>,
}

impl<'a> Search<'a> {
    fn new(device: &'a Device) -> Self {
        let own = device.basics.board.iter().flat_map(|board| board.tracks.clone());
        let defined = Track::common().into_iter().chain(own).collect();
        Self { device, found: <_>::default(), defined }
    }

    /// No register is in any group.
    fn group(&mut self, group: &str) -> Result<Vec<Offer>> {
        if group == "pmu" {
            return Ok(self.usable(|source| matches!(source, TrackSource::Events { .. })));
        }
        let mut offers = Vec::new();
        for ((groups, find), found) in FINDERS.iter().zip(&mut self.found) {
            if group == "all" || groups.contains(&group) {
                if found.is_none() {
                    *found = Some(find(self.device)?);
                }
                let fits = |it: &&Offer| ["all", "pressure", it.group].contains(&group);
                offers.extend(found.iter().flatten().filter(fits).cloned());
            }
        }
        Ok(offers)
    }

    /// The defined tracks of some kinds, as far as this board has them.
    fn usable(&self, is_wanted: fn(&TrackSource) -> bool) -> Vec<Offer> {
        let wanted = self.defined.iter().filter(|(_, track)| is_wanted(&track.source));
        let offers = wanted.map(|(name, track)| defined::offers(self.device, name, track));
        offers.flat_map(Result::unwrap_or_default).collect()
    }

    fn named(&mut self, name: &str, others: &[&str]) -> Result<Vec<Offer>> {
        let (device, target) = (self.device, &self.device.agent.name);
        if let Some(track) = self.defined.get(name) {
            return defined::offers(device, name, track)
                .with_context(|| format!("cannot record the track `{name}`"));
        }
        if TRACK_GROUPS.contains(&name) {
            let offers = self.group(name)?;
            if offers.is_empty() {
                terminal::warn(format_args!("this board has no `{name}` track: {}", lack(name)));
            }
            return Ok(offers);
        }
        let mut all = self.group("all")?;
        if name.contains(['.', '*', '?']) && !all.iter().any(|it| glob(name, &it.recipe.name)) {
            all.extend(self.group("pmu")?);
        }
        let (fitting, rest): (Vec<_>, Vec<_>) =
            all.into_iter().partition(|offer| glob(name, &offer.recipe.name));
        if !fitting.is_empty() {
            return Ok(fitting);
        }
        if name.contains(['/', ':']) || events::lookup(device, name).is_ok() {
            let source = TrackSource::Events { event: name.into(), per: None };
            let track = Track { source, is_total: true, scale: 1.0, unit: None };
            return defined::offers(device, name, &track)
                .with_context(|| format!("cannot record the track `{name}`"));
        }
        let names =
            rest.into_iter().map(|offer| offer.recipe.name).chain(self.defined.keys().cloned());
        let groups = [&TRACK_GROUPS, others].concat();
        let nearest = events::nearest(name, names.chain(groups.iter().map(|&it| it.into())));
        bail!(
            "the board has no track or event `{name}`.{}\nThe groups are {}. \
             `stackwire list {target} track` shows each track, and NAME=PATH reads a file.",
            nearest.map(|it| format!(" Did you mean `{it}`?")).unwrap_or_default(),
            groups.join(", ")
        )
    }
}

fn lack(group: &str) -> &'static str {
    match group {
        "freq" => "its kernel has no cpufreq driver.",
        "temp" => "it has no thermal zone, and no such hwmon or IIO sensor.",
        "power" => "it has no such hwmon or IIO sensor.",
        "io" => "it has no disk.",
        "pressure" => "that takes Linux 4.20, with CONFIG_PSI and perhaps psi=1.",
        "pmu" => "it has no PMU, or this user may not watch the whole system. Try --sudo.",
        _ => "its /proc lacks that file.",
    }
}

/// `others` are the further names that `--tracks` takes.
pub fn find(device: &Device, wishes: &[Wish], others: &[&str]) -> Result<Vec<Offer>> {
    let (mut search, mut offers) = (Search::new(device), Vec::<Offer>::new());
    for wish in wishes {
        let found = match wish {
            Wish::Named(name) => search.named(name, others)?,
            Wish::File(name, track) => defined::offers(device, name, track)?,
        };
        for offer in found {
            let name = &offer.recipe.name;
            let namesake = offers.iter().find(|other| other.recipe.name == *name);
            ensure!(namesake.is_none_or(|it| *it == offer), "two tracks are called `{name}`");
            if namesake.is_none() {
                offers.push(offer);
            }
        }
    }
    Ok(offers)
}

pub fn available(device: &Device) -> Result<Vec<String>> {
    let mut search = Search::new(device);
    let offers = [search.group("all")?, search.usable(|_| true)].concat();
    Ok(offers.into_iter().map(|offer| offer.recipe.name).collect())
}
