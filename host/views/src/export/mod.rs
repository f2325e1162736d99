//! A selection in the formats of other tools. Each holds every sample of every series.

/// Declares protobuf messages. A field is its tag, its name, its Rust type and its wire type.
macro_rules! messages {
    ($($message:ident { $($tag:tt $field:ident: $type:ty [$($wire:tt)*],)* })*) => {$(
        #[derive(Clone, prost::Message)]
        pub struct $message {
            $(#[prost($($wire)*, tag = $tag)] pub $field: $type,)*
        }
    )*};
}

mod episodes;
pub mod firefox;
pub mod folded;
#[cfg(test)]
mod origins;
mod paths;
pub mod perfetto;
pub mod pprof;
pub mod svg;
#[cfg(test)]
mod tests;

use stackwire_profile::units::counted;
use stackwire_profile::{Gap, LossCause, Origin, Profile, Slice};

use crate::query::selection::Selection;

/// The recorded command, or else where the recording was made.
pub fn title(profile: &Profile) -> String {
    let metadata = &profile.metadata;
    let choices = [metadata.command.join(" "), metadata.hostname.clone(), metadata.target.clone()];
    // The kernel's own word for a board that has no name.
    choices
        .into_iter()
        .find(|title| !["", "(none)"].contains(&title.as_str()))
        .unwrap_or_else(|| "Profile".into())
}

/// The title of its row on a timeline, and its own text.
pub fn gap_in_words(gap: &Gap) -> (&'static str, String) {
    match gap.cause {
        LossCause::Evicted => ("Not sent", "Not sent: there was no trigger".into()),
        LossCause::Thinned { one_in } => ("Thinned", format!("Thinned to one sample in {one_in}")),
        cause => (
            "Lost data",
            format!("{} lost in the {}", counted(gap.samples, "sample"), cause.name()),
        ),
    }
}

/// Something to show on a timeline beside the samples.
type Annotation = Slice<Remark>;

struct Remark {
    kind: String,
    text: String,
}

/// The marks, losses and worst waits that touch a selection's window, in time order.
fn annotations(selection: &Selection) -> Vec<Annotation> {
    let profile = selection.profile;
    let marks = profile.instants_of(Origin::TRIGGER);
    let marks = marks.map(|it| (it.origin.title, it.offset_ns, it.offset_ns, it.text.to_string()));
    let gaps = profile.gaps.iter().map(|gap| {
        let (kind, text) = gap_in_words(gap);
        (kind, gap.from_ns, gap.to_ns, text)
    });
    let waits = selection.schedule.worst.iter().map(|span| {
        let text = format!("{} {}", profile.threads[span.thread as usize].comm, span.state.name());
        ("Worst waits", span.from_ns, span.to_ns, text)
    });
    let notes = marks.chain(gaps).chain(waits);
    let note = |(kind, from_ns, to_ns, text): (&str, _, _, _)| Annotation {
        from_ns,
        to_ns,
        of: Remark { kind: kind.into(), text },
    };
    let mut notes = Vec::from_iter(notes.map(note).filter(|it| it.touches(&selection.window)));
    notes.sort_by_key(|note| note.from_ns);
    notes
}
