//! Spans, instants, chains from interrupts, and a boot's processes, as rows of a timeline.

use std::collections::BTreeMap;

use stackwire_profile::{Origin, Thread};

use super::{Annotation, Remark};
use crate::query::schedule::{Caption, Episode};
use crate::query::selection::Selection;

pub struct Row {
    pub name: String,
    pub is_of_spans: bool,
    /// In time order.
    pub episodes: Vec<Episode>,
}

/// One for each name of a span, and then the others.
pub fn rows(selection: &Selection) -> Vec<Row> {
    let (profile, schedule) = (selection.profile, &selection.schedule);
    let mut by_name = BTreeMap::<u32, Vec<Episode>>::new();
    for span in &profile.slices.spans {
        let alike = by_name.entry(span.name).or_default();
        let text = format!("{}#{}", profile.slices.name(span), alike.len() + 1);
        alike.push(span.with(Caption { thread: Some(span.thread), text }));
    }
    let mut by_origin = BTreeMap::<&str, Vec<Episode>>::new();
    // Triggers are drawn with the losses.
    for it in profile.instants.iter().filter(|it| it.origin != Origin::TRIGGER) {
        let (thread, from_ns, text) = (it.thread, it.offset_ns, it.caption());
        let episode = Episode { from_ns, to_ns: from_ns, of: Caption { thread, text } };
        by_origin.entry(it.origin.title).or_default().push(episode);
    }
    let lives = schedule.processes.iter().map(|it| {
        it.life.with(Caption { text: format!("{} {}", it.life.text, it.mostly), ..it.life.of })
    });
    let others = [("Interrupt to thread", schedule.chains.clone()), ("Start-up", lives.collect())];
    let others = by_origin.into_iter().chain(others);
    let of_spans =
        by_name.into_iter().map(|(name, all)| (&*profile.slices.names[name as usize], all, true));
    let rows = of_spans.chain(others.map(|(name, all)| (name, all, false))).map(
        |(name, mut episodes, is_of_spans)| {
            episodes.retain(|it| it.touches(&selection.window));
            Row { name: name.into(), is_of_spans, episodes }
        },
    );
    rows.filter(|row| !row.episodes.is_empty()).collect()
}

/// For viewers that stack and count such things themselves.
pub(super) fn with_annotations(selection: &Selection) -> Vec<Annotation> {
    let mut all = super::annotations(selection);
    for Row { name, is_of_spans, episodes } in rows(selection) {
        all.extend(episodes.into_iter().map(
            |Episode { from_ns, to_ns, of: Caption { thread, text } }| {
                let (kind, text) = match thread.filter(|_| is_of_spans) {
                    Some(thread) => {
                        let Thread { comm, tid, .. } = &selection.profile.threads[thread as usize];
                        (format!("Spans of {comm} ({tid})"), name.clone())
                    }
                    None => (name.clone(), text),
                };
                Annotation { from_ns, to_ns, of: Remark { kind, text } }
            },
        ));
    }
    all.sort_by_key(|it| (it.from_ns, std::cmp::Reverse(it.to_ns)));
    all
}
