//! Spans, instants, chains from interrupts, and a boot's processes, as rows of a timeline.

use std::collections::BTreeMap;

use stackwire_profile::spans::Span;

use super::Annotation;
use crate::query::schedule::Episode;
use crate::query::selection::Selection;

pub struct Row {
    pub name: String,
    pub is_of_spans: bool,
    /// In time order.
    pub episodes: Vec<Episode>,
}

/// One for each name of a span, and then the others.
pub fn rows(selection: &Selection) -> Vec<Row> {
    let (spans, schedule) = (&selection.profile.spans, &selection.schedule);
    let episode = |span: &Span, text| Episode {
        thread: span.thread,
        from_ns: span.from_ns,
        to_ns: span.to_ns,
        text,
    };
    let mut by_name = BTreeMap::<u32, Vec<Episode>>::new();
    for span in &spans.all {
        let alike = by_name.entry(span.name).or_default();
        alike.push(episode(span, format!("{}#{}", spans.name(span), alike.len() + 1)));
    }
    let lives = schedule
        .processes
        .iter()
        .map(|it| Episode { text: format!("{} {}", it.life.text, it.mostly), ..it.life.clone() });
    let others = [
        ("Instants", spans.instants.iter().map(|it| episode(it, spans.name(it).into())).collect()),
        ("Interrupt to thread", schedule.chains.clone()),
        ("Start-up", lives.collect()),
    ];
    let of_spans =
        by_name.into_iter().map(|(name, all)| (spans.names[name as usize].as_str(), all, true));
    let rows = of_spans.chain(others.map(|(name, all)| (name, all, false))).map(
        |(name, mut episodes, is_of_spans)| {
            episodes.retain(|it| {
                it.to_ns >= *selection.window.start() && it.from_ns <= *selection.window.end()
            });
            Row { name: name.into(), is_of_spans, episodes }
        },
    );
    rows.filter(|row| !row.episodes.is_empty()).collect()
}

/// For viewers that stack and count such things themselves.
pub(super) fn with_annotations(selection: &Selection) -> Vec<Annotation> {
    let mut all = super::annotations(selection);
    for Row { name, is_of_spans, episodes } in rows(selection) {
        all.extend(episodes.into_iter().map(|Episode { thread, from_ns, to_ns, text }| {
            let thread = &selection.profile.threads[thread as usize];
            let (kind, text) = match is_of_spans {
                true => (format!("Spans of {} ({})", thread.comm, thread.tid), name.clone()),
                false => (name.clone(), text),
            };
            Annotation { kind, from_ns, to_ns, text }
        }));
    }
    all.sort_by_key(|it| (it.from_ns, std::cmp::Reverse(it.to_ns)));
    all
}
