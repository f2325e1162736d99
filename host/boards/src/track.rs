//! A board file's `[tracks]`: registers, counters and files that go by a name.

use serde::Deserialize;

/// The words of `--tracks` that stand for several.
pub const TRACK_GROUPS: [&str; 11] =
    ["cpu", "freq", "temp", "power", "memory", "io", "net", "irq", "pressure", "all", "pmu"];

#[derive(Clone, Debug, PartialEq)]
pub struct Track {
    pub source: TrackSource,
    /// It only grows, and is shown as a rate.
    pub is_total: bool,
    pub scale: f64,
    /// Of the scaled number. A rate's is that in a second.
    pub unit: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TrackSource {
    Register {
        uio: String,
        map: u32,
        offset: u32,
        width: u8,
    },
    /// Each is a list as `-e` takes it, and stands for the sum.
    Events {
        event: String,
        per: Option<String>,
    },
    File {
        path: String,
        width: Option<u8>,
    },
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Table {
    uio: Option<String>,
    map: Option<u32>,
    offset: Option<u32>,
    width: Option<u8>,
    event: Option<String>,
    per: Option<String>,
    file: Option<String>,
    total: Option<bool>,
    scale: Option<f64>,
    unit: Option<String>,
}

impl Table {
    /// An error says what is wrong with it.
    pub(crate) fn checked(self, name: &str) -> Result<Track, &'static str> {
        let need = |holds: bool, mistake| if holds { Ok(()) } else { Err(mistake) };
        let is_typable = !name.is_empty() && !name.contains([',', '=', '*', '?', '/', ' ']);
        need(is_typable, "a track's name cannot have a space or any of , = * ? /")?;
        need(!TRACK_GROUPS.contains(&name), "that name stands for a group of tracks already")?;
        need(self.scale.is_none_or(|it| it.is_normal()), "`scale` must be a number other than 0")?;
        let is_placed = self.map.is_some() || self.offset.is_some();
        need(!is_placed || self.uio.is_some(), "`map` and `offset` need `uio`")?;
        need(self.per.is_none() || self.event.is_some(), "`per` needs `event`")?;
        let is_total = self.total.unwrap_or(self.event.is_some());
        let source = match (self.uio, self.event, self.file) {
            (Some(uio), None, None) => {
                let offset = self.offset.ok_or("a register needs its `offset`")?;
                let width = self.width.unwrap_or(32);
                need(matches!(width, 8 | 16 | 32 | 64), "`width` must be 8, 16, 32 or 64 bits")?;
                let is_aligned = offset.is_multiple_of(u32::from(width.min(32)) / 8);
                need(is_aligned, "`offset` is in bytes, and must be aligned to the `width`")?;
                TrackSource::Register { uio, map: self.map.unwrap_or(0), offset, width }
            }
            (None, Some(event), None) => {
                need(is_total && self.width.is_none(), "an event is a total, with no `width`")?;
                TrackSource::Events { event, per: self.per }
            }
            (None, None, Some(path)) => {
                need(path.starts_with('/'), "`file` must be a path on the board, from its root")?;
                let fits = self.width.is_none_or(|bits| is_total && (2..=64).contains(&bits));
                need(fits, "a file's `width` is the 2 to 64 bits at which its `total` wraps")?;
                TrackSource::File { path, width: self.width }
            }
            _ => return Err("a track needs exactly one of `uio`, `event` and `file`"),
        };
        Ok(Track { source, is_total, scale: self.scale.unwrap_or(1.0), unit: self.unit })
    }
}

impl Track {
    /// Those that need no board file.
    pub fn common() -> Vec<(String, Self)> {
        let text = include_str!("../../../boards/common/tracks.toml");
        let tables: std::collections::BTreeMap<String, Table> =
            toml::from_str(text).expect("a test reads this file");
        let checked = |(name, table): (String, Table)| {
            let track = table.checked(&name).expect("a test reads this file");
            (name, track)
        };
        tables.into_iter().map(checked).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_common_tracks_are_valid() {
        assert!(super::Track::common().iter().any(|(name, _)| name == "ipc"));
    }
}
