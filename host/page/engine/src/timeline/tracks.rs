//! The rows of tracks. Where there are many, each group opens on the one that moves most.

use stackwire_profile::{Slice, Track};
use stackwire_views::query::filter::Scope;
use stackwire_views::query::tracks::{Excerpt, excerpts};

use super::rows::row;
use super::{Look, Timeline};
use crate::contents::Contents;
use crate::item::{Item, Kind};

const MOST_UNFOLDED: usize = 12;
/// What the user has named.
const OTHERS: &str = "Tracks";
/// By the start of a name. A CPU's tracks go by what follows its number.
const GROUPS: [(&str, &str); 12] = [
    (OTHERS, "\0"),
    ("Processes", "\0"),
    ("CPU load", "cpu.load"),
    ("Clocks", "cpu.freq"),
    ("Counters", "cpu."),
    ("Heat", "temp."),
    ("Power", "power."),
    ("Memory", "memory."),
    ("Pressure", "pressure."),
    ("Disks", "io."),
    ("Network", "net."),
    ("Interrupts", "irq."),
];

fn group_of(track: &Track) -> &'static str {
    let name = track.name.replace(|it: char| it.is_ascii_digit(), "");
    match track.holds_until_ns {
        None if track.pid.is_some() => GROUPS[1].0,
        None => GROUPS.iter().find(|it| name.starts_with(it.1)).map_or(OTHERS, |it| it.0),
        Some(_) => OTHERS,
    }
}

/// A level's range against its size comes before any rate's mean.
fn liveliness(excerpt: &Excerpt) -> f64 {
    match excerpt.spread() {
        _ if excerpt.is_idle() => -1.0,
        Some(it) if !excerpt.track.is_averaged && it.max > it.min => {
            1e30 * (it.max - it.min) / it.max.abs().max(it.min.abs())
        }
        Some(it) if excerpt.track.is_averaged && !excerpt.track.name.ends_with("faults") => {
            it.mean.abs()
        }
        _ => 0.0,
    }
}

impl Timeline<'_> {
    pub(super) fn add_tracks(&mut self, contents: &Contents, scope: &Scope) {
        let (profile, [start, end]) = (&contents.profile, contents.window);
        let mut all = excerpts(profile, &(start..=end));
        let keeps_process = |pid| {
            profile
                .threads
                .iter()
                .zip(0..)
                .any(|(it, index)| it.pid == pid && scope.keeps_thread(index))
        };
        let picks_threads = !(contents.limits.pid.is_empty() && contents.limits.thread.is_empty());
        all.retain(|it| !picks_threads || it.track.pid.is_none_or(keeps_process));
        let are_few = all.iter().filter(|it| !it.is_idle()).count() <= MOST_UNFOLDED;
        for (title, _) in GROUPS {
            let members = Vec::from_iter(all.iter().filter(|it| group_of(it.track) == title));
            let active = members.iter().filter(|it| !it.is_idle()).count();
            let mut order = Vec::from_iter(members.iter().map(|it| liveliness(it)).enumerate());
            order.sort_by(|a, b| b.1.total_cmp(&a.1));
            let rows = members.iter().enumerate().map(|(member, excerpt)| {
                let (track, index) =
                    (excerpt.track, profile.tracks.element_offset(excerpt.track).unwrap_or(0));
                let items = excerpt.stretches().map(|(stretch, point)| {
                    let item = Item(
                        Kind::Reading,
                        index as u32,
                        track.points.element_offset(point).unwrap_or(0) as u64,
                    );
                    let is_moment = !track.is_averaged && track.holds_until_ns.is_none();
                    Slice {
                        from_ns: if is_moment { stretch.to_ns } else { stretch.from_ns },
                        to_ns: stretch.to_ns,
                        of: item,
                    }
                });
                let rank = order.iter().position(|it| it.0 == member).unwrap_or(0);
                (row(&excerpt.label(), String::new(), Look::Track(index), items.collect()), rank)
            });
            self.add_group(
                title,
                if are_few || title == OTHERS { active } else { active.min(1) },
                rows,
            );
        }
    }
}
