//! `explain`'s findings, which the page opens on, each with its evidence.

use anyhow::Result;
use serde::Serialize;
use stackwire_engine::contents::Contents;
use stackwire_engine::evidence::{Evidence, Witness};
use stackwire_engine::item::{Item, Kind, Lane};
use stackwire_profile::text::printable;
use stackwire_profile::units::{counted, duration};
use stackwire_profile::{Profile, Slice};
use stackwire_views::explain::{self, Finding, Occasion, Options};
use stackwire_views::query::filter::Filter;
use stackwire_views::query::heap::Gone;
use stackwire_views::sched::Story;

use crate::Page;

/// A finding lists so many of its occasions. The list of spans has the rest.
const MOST_OCCASIONS: usize = 2000;
/// On a page that is too coarse to explain spans, so many are explained beforehand.
const EXPLAINED_SPANS: usize = 48;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Findings {
    has_faults: bool,
    all: Vec<Listed>,
    /// Sentences on what the recording cannot tell.
    unknowns: Vec<String>,
}

#[derive(Serialize)]
struct Listed {
    item: Item,
    kind: &'static str,
    title: String,
    cause: Option<String>,
    command: String,
    occasions: Vec<(String, Item)>,
    unlisted: Option<String>,
}

impl Findings {
    pub fn titles(&self) -> Vec<String> {
        self.all
            .iter()
            .map(|it| format!("{} {}", it.title, it.cause.as_deref().unwrap_or_default()))
            .collect()
    }
}

fn time(profile: &Profile, occasion: &Occasion) -> Slice<u32> {
    match *occasion {
        Occasion::Span(span, _) => span.with(profile.threads[span.thread as usize].tid),
        Occasion::Stretch(stretch) => stretch,
    }
}

/// Puts their evidence into the contents.
pub fn add(contents: &mut Contents, page: &mut Page, is_coarse: bool) -> Result<Findings> {
    let (profile, witness) = (&contents.profile, Witness::new(contents)?);
    let filter = Filter { module: Vec::new(), cpu: Vec::new(), ..contents.filter(None, None) };
    let options = Options { filter, deadlines: page.deadlines.clone(), file: page.file.clone() };
    let explanation = explain::explain(profile, &options)?;
    let (mut evidence, mut all, mut late_from) = (Vec::new(), Vec::new(), Vec::new());
    let mut explained = 0..if is_coarse { EXPLAINED_SPANS } else { 0 };
    for (finding, index) in explanation.findings.iter().zip(0..) {
        let (item, mut occasions) = (Item(Kind::Finding, index, 0), Vec::new());
        evidence.push((item, of_finding(contents, &witness, finding, page)?));
        for (occasion, number) in finding.occasions.iter().zip(0..) {
            let (stretch, length) =
                (time(profile, occasion), duration(time(profile, occasion).length()));
            let (label, item) =
                match occasion {
                    &Occasion::Span(span, number) => {
                        let item = Item(Kind::Span, span.name, number as u64);
                        evidence.extend(explained.next().map(|_| {
                            (item, witness.span(&span, number as u64, &mut page.sources))
                        }));
                        late_from.push((span.name, span.length()));
                        (format!("#{number}: {length}"), item)
                    }
                    Occasion::Stretch(_) => {
                        let name = profile
                            .threads
                            .iter()
                            .rfind(|it| it.tid == stretch.of)
                            .map_or("Thread", |it| &it.comm);
                        let (item, label) = (
                            Item(Kind::Occasion, index, number),
                            format!("{length} at {:.3} s", stretch.from_ns as f64 / 1e9),
                        );
                        evidence.push((
                            item,
                            witness.stretch(
                                &format!("{name} ({}), for {label}", stretch.of),
                                stretch,
                                &mut page.sources,
                            ),
                        ));
                        (label, item)
                    }
                };
            occasions.push((label, item));
        }
        let unlisted = occasions.split_off(occasions.len().min(MOST_OCCASIONS)).len() as u64;
        all.push(Listed {
            item,
            kind: finding.kind.name(),
            title: printable(&finding.title).into(),
            cause: finding.cause.as_deref().map(|it| printable(it).into()),
            command: finding.next.clone(),
            occasions,
            unlisted: (unlisted > 0)
                .then(|| format!("The list of spans has {}.", counted(unlisted, "more late one"))),
        });
    }
    let unknowns = explanation.unknowns.iter().map(|(what, command)| {
        format!("This recording cannot tell {what}. This one could: `{command}`")
    });
    let findings =
        Findings { has_faults: explanation.has_faults(), all, unknowns: unknowns.collect() };
    drop((explanation, witness));
    late_from.sort_unstable();
    late_from.dedup_by_key(|it| it.0);
    contents.first_item = findings.all.first().filter(|_| findings.has_faults).map(|it| it.item);
    (contents.evidence, contents.late_from) = (evidence, late_from);
    Ok(findings)
}

fn of_finding(
    contents: &Contents,
    witness: &Witness,
    finding: &Finding,
    page: &mut Page,
) -> Result<Evidence> {
    let profile = &contents.profile;
    let worst = finding.occasions.first().map(|it| time(profile, it));
    let mut evidence = Evidence {
        cause: finding.cause.as_deref().map(|it| printable(it).into()),
        ..Evidence::new(
            &finding.title,
            worst.map(|it| [it.from_ns, it.to_ns]).or(finding.offset_ns.map(|at| [at; 2])),
            worst.map(|it| Lane::of_tid(it.of)),
        )
    };
    if let Some(held) = contents.held().filter(|_| finding.kind == explain::Kind::Leak) {
        let heap = contents.select_held(contents.filter(None, None))?.and_then(|it| it.heap);
        // What was freed on the way out shows in the graph only at an earlier moment.
        let peak = heap.and_then(|heap| {
            let site = heap
                .sites()
                .into_iter()
                .find(|it| finding.stack.is_some_and(|stack| stack.user == it.sample.user_stack))?;
            matches!(site.gone, Some((Gone::FreedAtExit | Gone::WithProcesses(..), _)))
                .then(|| heap.peak_of(&site.function))
        });
        (evidence.series, evidence.time) =
            (Some(held.name.clone()), peak.map(|peak| [contents.window[0], peak]));
    }
    let story = Story {
        sentences: finding.evidence.clone(),
        stack: finding.stack,
        paths: Vec::from_iter(finding.path.clone()),
    };
    Ok(witness.tell(evidence, story, &mut page.sources))
}
