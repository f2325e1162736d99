//! Which rows are on show, and the buttons that lead to the rest.

use serde_json::json;
use stackwire_profile::units::count;

use super::strip::Strip;
use super::{Look, Row};
use crate::Engine;
use crate::item::Lane;

/// A thread's rows of samples, of states, and of so many levels of spans.
const FIRST_ROWS_OF_A_THREAD: usize = 8;

impl Engine<'_> {
    /// With their names, and nothing painted yet. The threads of the evidence are always among them.
    pub(super) fn strips(&self, boxes: &[(Lane, [u64; 2])]) -> Vec<Strip> {
        let (view, timeline, mut strips) = (&self.view, &self.timeline, Vec::new());
        let button =
            |name: String, change| Strip { name, class: "more", change, ..Strip::default() };
        for group in timeline.groups.iter().filter(|it| !it.entries.is_empty()) {
            strips.extend((!group.title.is_empty()).then(|| Strip {
                name: group.title.into(),
                class: "heading",
                ..Strip::default()
            }));
            let is_unfolded = view.more.contains_key(group.title);
            let limit = view.limit(
                group.title,
                if is_unfolded { group.first.max(FIRST_ROWS_OF_A_THREAD) } else { group.first },
            );
            let is_needed = |lane| view.lane == Some(lane) || boxes.iter().any(|it| it.0 == lane);
            let entries = Vec::from_iter(
                group.entries.iter().filter(|it| it.rank < limit || it.lane.is_some_and(is_needed)),
            );
            for entry in &entries {
                let is_picked = entry.lane.is_some() && entry.lane == view.lane;
                let is_counted = |lane| {
                    view.lane
                        .map_or(view.everyone || timeline.is_of_job(lane), |picked| picked == lane)
                };
                let depth = view.limit("nesting", FIRST_ROWS_OF_A_THREAD);
                for &index in entry.rows.iter().take(depth) {
                    let Row { name, note, indent, look, change, .. } = &timeline.rows[index];
                    let (class, height) = match look {
                        Look::Samples => ("lane", 22.0),
                        Look::States | Look::Spans => {
                            (if name.is_empty() { "part" } else { "process" }, 18.0)
                        }
                        Look::Heap => ("heap", 120.0),
                        Look::Track(_) => ("track", 28.0),
                        Look::Lengths | Look::Marks(_) => ("episodes", 26.0),
                    };
                    strips.push(Strip {
                        row: Some(index),
                        name: name.clone(),
                        note: note.clone(),
                        indent: *indent,
                        change: if *look == Look::Samples {
                            json!({"lane": entry.lane.filter(|_| !is_picked)})
                        } else {
                            change.clone()
                        },
                        is_dimmed: *look == Look::Samples && !entry.lane.is_none_or(is_counted),
                        is_picked,
                        class,
                        height,
                        ..Strip::default()
                    });
                }
                let deeper = entry.rows.len().saturating_sub(depth) as u64;
                strips.extend((deeper > 0).then(|| {
                    button(format!("{} deeper", count(deeper)), json!({"expand": "nesting"}))
                }));
            }
            match (group.entries.len() - entries.len()) as u64 {
                0 if is_unfolded => {
                    strips.push(button("Show fewer".into(), json!({"collapse": group.title})))
                }
                0 => {}
                left => strips.push(button(
                    format!("Show {} more", count(left)),
                    json!({"expand": group.title}),
                )),
            }
        }
        strips
    }
}
