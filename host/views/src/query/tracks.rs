//! The tracks within a window, and their values as people read them.

use std::cmp::Reverse;
use std::ops::RangeInclusive;

use stackwire_profile::{Meaning, Point, Profile, Slice, Track};

/// A track's points that fall within a window.
#[derive(Clone, Copy)]
pub struct Excerpt<'a> {
    pub track: &'a Track,
    pub points: &'a [Point],
    window: (u64, u64),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

pub fn excerpts<'a>(profile: &'a Profile, window: &RangeInclusive<u64>) -> Vec<Excerpt<'a>> {
    let excerpt = |track: &'a Track| {
        let first = track.points.partition_point(|point| point.offset_ns < *window.start());
        let was_set = track.points.get(first).is_none_or(|it| it.offset_ns > *window.start());
        let first = first.saturating_sub((was_set && track.holds_until_ns.is_some()).into());
        // An average counts if any of its stretch does.
        let begins =
            |point: &Point| if track.is_averaged { point.from_ns } else { point.offset_ns };
        let end = track.points.partition_point(|point| begins(point) <= *window.end());
        // The last reading follows the end of the samples by a moment.
        let end = if *window.end() >= profile.duration_ns { track.points.len() } else { end };
        Excerpt {
            track,
            points: &track.points[first..end.max(first)],
            window: window.clone().into_inner(),
        }
    };
    let mut all = Vec::from_iter(profile.tracks.iter().map(excerpt));
    if profile.metadata.tracks.as_ref().is_some_and(|recipes| recipes.ranks_processes) {
        // The system's come first, and then those of the processes that hold most memory.
        all.sort_by_cached_key(|it| {
            let resident = it.spread().filter(|_| it.track.meaning == Meaning::Resident);
            (it.track.pid.is_some(), Reverse(resident.map(|spread| spread.max as u64)))
        });
    }
    all
}

impl Excerpt<'_> {
    /// None if it has no point.
    pub fn spread(&self) -> Option<Spread> {
        let values = || self.points.iter().map(|point| point.value);
        let (min, max) = (values().reduce(f64::min)?, values().reduce(f64::max)?);
        let (sum, weight) = self.stretches().fold((0.0, 0.0), |(sum, all), (stretch, point)| {
            let length = stretch.length() as f64;
            let weight = match point.offset_ns - point.from_ns {
                _ if self.track.holds_until_ns.is_some() => length,
                whole @ 1.. if self.track.is_averaged => point.weight * length / whole as f64,
                _ => point.weight,
            };
            (sum + point.value * weight, all + weight)
        });
        Some(Spread { min, mean: (sum / weight).max(min).min(max), max })
    }

    /// Each point, with the part of the window for which it stands.
    pub fn stretches(&self) -> impl Iterator<Item = (Slice<()>, &Point)> {
        self.points.iter().enumerate().map(|(index, point)| {
            let next = self.points.get(index + 1).map(|next| next.offset_ns);
            let (from, to) = match self.track.holds_until_ns {
                Some(end) => (point.offset_ns, next.unwrap_or(end)),
                None => (point.from_ns, point.offset_ns),
            };
            let from_ns = from.max(self.window.0);
            (Slice { from_ns, to_ns: to.min(self.window.1).max(from_ns), of: () }, point)
        })
    }

    /// A disk that was not used, or an interrupt that never came.
    pub fn is_idle(&self) -> bool {
        let is_found =
            ["irq.", "io.", "net.", "pressure."].iter().any(|it| self.track.name.starts_with(it));
        (is_found || self.track.name.ends_with("faults"))
            && !self.points.is_empty()
            && self.points.iter().all(|point| point.value == 0.0)
    }

    /// The stretches between its points for which there is no reading.
    pub fn gaps(&self) -> impl Iterator<Item = [u64; 2]> {
        let pairs = self.points.windows(2).map(|pair| [pair[0].offset_ns, pair[1].from_ns]);
        pairs.filter(|[from, to]| from < to)
    }

    /// With its pid, since processes can share a name.
    pub fn label(&self) -> String {
        let Track { name, pid, .. } = self.track;
        pid.map_or_else(|| name.clone(), |pid| format!("{name} ({pid})"))
    }

    /// For a viewer that has no place for a unit.
    pub fn label_with_unit(&self) -> String {
        match self.track.unit.as_str() {
            "" => self.label(),
            unit => format!("{} [{unit}]", self.label()),
        }
    }
}

/// To three digits or so, with a prefix where the unit takes one.
pub fn quantity(value: f64, unit: &str) -> String {
    let (step, prefixes, unscaled): (f64, &[&str], usize) = match unit {
        "B" | "B/s" => (1024.0, &["", "Ki", "Mi", "Gi", "Ti"], 0),
        "Hz" | "/s" => (1000.0, &["", "k", "M", "G", "T"], 0),
        "V" | "A" | "W" => (1000.0, &["µ", "m", "", "k"], 2),
        _ => (1.0, &[""], 0),
    };
    let scaled = |index: usize| value / step.powi(index as i32 - unscaled as i32);
    let fitting = (0..prefixes.len()).rfind(|&index| scaled(index).abs() >= 1.0);
    let index = fitting.unwrap_or(if value == 0.0 { unscaled } else { 0 });
    let (number, prefix) = (scaled(index), prefixes[index]);
    let number = match number.abs() {
        1e15.. => format!("{number:.2e}"),
        size if size >= 100.0 || number.fract() == 0.0 => format!("{number:.0}"),
        10.0.. => format!("{number:.1}"),
        0.1.. => format!("{number:.2}"),
        0.001.. => format!("{number:.4}"),
        _ => format!("{number:.2e}"),
    };
    let space =
        if matches!(unit, "" | "%") || unit == "/s" && prefix.is_empty() { "" } else { " " };
    format!("{number}{space}{prefix}{unit}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counters_mean_goes_by_the_time_for_which_each_value_holds() {
        let marks = [(0, 0.0), (100, 3.0), (101, 2.0), (102, 1.0), (103, 0.0)];
        let point = |(offset_ns, value)| Point { from_ns: 0, offset_ns, value, weight: 1.0 };
        let (points, holds_until_ns) = (marks.map(point).into(), Some(1000));
        let tracks = vec![Track { points, holds_until_ns, ..Track::default() }];
        let profile = Profile { tracks, duration_ns: 1000, ..Profile::default() };
        let mean = |window| excerpts(&profile, &window)[0].spread().unwrap().mean;
        assert_eq!([mean(0..=1000), mean(98..=102), mean(500..=600)], [0.006, 1.25, 0.0]);
    }

    #[test]
    fn a_quantity_has_the_prefix_that_its_unit_takes() {
        for (value, unit, text) in [
            (666e6, "Hz", "666 MHz"),
            (1.5 * 1048576.0, "B/s", "1.50 MiB/s"),
            (0.85, "V", "850 mV"),
            (0.0, "W", "0 W"),
            (-12.25, "°C", "-12.2 °C"),
            (99.5, "%", "99.5%"),
            (40.0, "/s", "40/s"),
            (2500.0, "/s", "2.50 k/s"),
            (123456.0, "", "123456"),
        ] {
            assert_eq!(quantity(value, unit), text);
        }
    }
}
