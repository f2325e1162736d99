//! What a thing is, and why it took that long: the chain behind it, the stack, and the source line.

use anyhow::Result;
use serde::{Deserialize, Serialize};
use stackwire_profile::spans::{Span, SpanEnd};
use stackwire_profile::text::printable;
use stackwire_profile::units::duration;
use stackwire_profile::{End, Frame, Profile, Slice};
use stackwire_views::query::filter::{Filter, Scope};
use stackwire_views::query::frames::function_name;
use stackwire_views::query::health;
use stackwire_views::query::own_code::{is_tracer, own_frames};
use stackwire_views::query::sources::SourceText;
use stackwire_views::sched::roots::{self, Doing, Path};
use stackwire_views::sched::{Focus, Stack, Story, spans};
use stackwire_views::text::backtrace;

use crate::contents::Contents;
use crate::functions::key;
use crate::item::Lane;

/// So many lines are quoted on either side of one.
pub const CONTEXT: u32 = 2;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Evidence {
    pub title: String,
    pub cause: Option<String>,
    pub sentences: Vec<String>,
    pub quote: Option<Quote>,
    /// Only if there is no chain.
    pub stack: Vec<Call>,
    /// The first is the one that matters.
    pub chains: Vec<Chain>,
    pub time: Option<[u64; 2]>,
    pub lane: Option<Lane>,
    /// The series that shows it, if not any does.
    pub series: Option<String>,
    /// None without a chain.
    pub is_root_running: Option<bool>,
}

/// The user's own code that is nearest to a stack's leaf.
#[derive(Clone, Serialize, Deserialize)]
pub struct Quote {
    function: String,
    module: String,
    place: Option<(String, u32)>,
    heading: String,
    /// Empty if its source was not found.
    lines: Vec<(u32, String)>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Call {
    name: String,
    place: String,
    is_own: bool,
    is_folded: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Chain {
    heading: String,
    links: Vec<Link>,
    remarks: Vec<String>,
}

#[derive(Clone, Serialize, Deserialize)]
struct Link {
    words: String,
    lane: Option<Lane>,
    time: Option<[u64; 2]>,
    stack: Vec<Call>,
}

impl Quote {
    /// Those of its function and its line, as a view has them.
    pub(crate) fn keys(&self) -> (Option<u64>, Option<(u64, u32)>) {
        (
            Some(key(&self.function, &self.module)),
            self.place.as_ref().map(|it| (key(&it.0, ""), it.1)),
        )
    }
}

impl Evidence {
    pub fn new(title: impl AsRef<str>, time: Option<[u64; 2]>, lane: Option<Lane>) -> Self {
        Self { title: printable(title.as_ref()).into(), time, lane, ..Self::default() }
    }

    /// What to outline on a timeline: the thing itself, and then each thread of its chain.
    pub(crate) fn boxes(&self) -> impl Iterator<Item = (Lane, [u64; 2])> {
        let links = self.chains.iter().take(1).flat_map(|chain| &chain.links);
        self.lane
            .zip(self.time)
            .into_iter()
            .chain(links.filter_map(|link| link.lane.zip(link.time)))
    }
}

/// Finds evidence in a profile. For a large one, the export does that beforehand.
pub struct Witness<'a> {
    contents: &'a Contents,
    profile: &'a Profile,
    /// Of every thread and all time.
    pub focus: Option<Focus<'a>>,
    scope: Scope,
}

impl<'a> Witness<'a> {
    pub fn new(contents: &'a Contents) -> Result<Self> {
        let profile = &contents.profile;
        let (focus, scope) = (
            Focus::of(profile, &Filter::default(), true)?,
            contents.filter(None, None).scope(profile)?,
        );
        Ok(Self { contents, profile, focus, scope })
    }

    pub fn span_title(&self, span: &Span, number: u64) -> String {
        let took = if span.ending == SpanEnd::Left { "took at least" } else { "took" };
        format!("{}#{number} {took} {}", self.profile.slices.name(span), duration(span.length()))
    }

    /// As `spans` explains it.
    pub fn span(&self, span: &Span, number: u64, sources: &mut dyn SourceText) -> Evidence {
        let (profile, lane) =
            (self.profile, Lane::of_tid(self.profile.threads[span.thread as usize].tid));
        let mut evidence = Evidence::new(
            self.span_title(span, number),
            Some([span.from_ns, span.to_ns]),
            Some(lane),
        );
        if self.contents.step_ns.is_some() || self.contents.lacks_spans {
            let [from, to] = [span.from_ns, span.to_ns];
            let command = self
                .contents
                .window_command([from.saturating_sub(10 * (to - from)), to + 10 * (to - from)]);
            evidence
                .sentences
                .push(format!("This page is too coarse to tell why. `{command}` can."));
            return evidence;
        }
        let options = spans::Options {
            names: vec![profile.slices.name(span).into()],
            limit: 1,
            ..Default::default()
        };
        let all = [spans::Evidence { profile, focus: self.focus.as_ref(), window: 0..=u64::MAX }];
        let report =
            spans::Report::explaining(profile, &self.scope, &all, &options, |it| it == span);
        self.tell(evidence, report.story().unwrap_or_default(), sources)
    }

    /// Some time of the thread with that tid.
    pub fn stretch(
        &self,
        title: &str,
        Slice { from_ns, to_ns, of: tid }: Slice<u32>,
        sources: &mut dyn SourceText,
    ) -> Evidence {
        let task = self.profile.history().and_then(|it| it.task_during(tid, from_ns, to_ns));
        let paths = self
            .focus
            .as_ref()
            .zip(task)
            .map(|(focus, task)| roots::main_paths(focus, task, from_ns, to_ns));
        let evidence = Evidence::new(title, Some([from_ns, to_ns]), Some(Lane::of_tid(tid)));
        self.tell(evidence, Story { paths: paths.unwrap_or_default(), ..Story::default() }, sources)
    }

    pub fn tell(
        &self,
        mut evidence: Evidence,
        story: Story,
        sources: &mut dyn SourceText,
    ) -> Evidence {
        let main = story.paths.first();
        let stack = main.and_then(|path| path.root().stack).or(story.stack);
        evidence.cause = evidence.cause.or_else(|| Some(printable(&self.cause(main?)).into()));
        evidence.is_root_running = main.map(|path| path.root().doing == Doing::Running);
        evidence.quote = stack.and_then(|stack| self.quote(stack, sources));
        evidence.stack =
            stack.filter(|_| main.is_none()).map(|it| self.calls(it)).unwrap_or_default();
        evidence.chains = story.paths.iter().map(|path| self.chain(path, evidence.time)).collect();
        evidence.sentences.extend(story.sentences.iter().map(|it| printable(it.trim()).into()));
        evidence
    }

    /// A thread's own work or sleep need be no fault.
    fn cause(&self, path: &Path) -> String {
        match path.links.len() {
            1 => format!("Where the time went: {}.", path.root_in_words(self.profile)),
            _ => path.cause(self.profile),
        }
    }

    fn chain(&self, path: &Path, mut within: Option<[u64; 2]>) -> Chain {
        let links = path.links.iter().enumerate().map(|(index, link)| {
            let [start, end] = within.unwrap_or([0, u64::MAX]);
            let own =
                link.interval.map(|it| [it.from_ns, it.to_ns].map(|time| time.clamp(start, end)));
            // Work comes in many runs, which all lie within the wait before it.
            within = own.filter(|[from, to]| from < to && link.doing != Doing::Running).or(within);
            let stack = link.stack.map(|stack| self.calls(stack)).unwrap_or_default();
            Link {
                words: path.link_in_words(index),
                lane: link.task.map(|it| Lane::of_tid(it.tid)),
                time: within,
                stack,
            }
        });
        let heading =
            format!("{}: {}", duration(path.duration_ns), path.root_in_words(self.profile));
        Chain {
            heading: printable(&heading).into(),
            links: links.collect(),
            remarks: path.remarks().collect(),
        }
    }

    fn quote(&self, stack: Stack, sources: &mut dyn SourceText) -> Option<Quote> {
        let frames = Vec::from_iter(stack.frames(self.profile));
        let frame = &frames[*own_frames(&frames).first()?];
        let (function, short) = (function_name(frame).into_owned(), backtrace::place(frame));
        let place = frame.symbol.file.clone().zip(frame.symbol.line).filter(|_| short.is_some());
        let around = place.iter().flat_map(|(file, line)| {
            (line.saturating_sub(CONTEXT)..=line.saturating_add(CONTEXT)).map(move |it| (file, it))
        });
        let lines = around
            .filter_map(|(file, line)| {
                Some((line, printable(&sources.indented(file, line)?).into()))
            })
            .collect();
        let heading = format!("{function}  {}", short.as_deref().unwrap_or(frame.module.name()));
        Some(Quote {
            heading: printable(&heading).into(),
            function,
            module: frame.module.name().into(),
            place,
            lines,
        })
    }

    /// Folded away is what is not the user's own, but for the one call that leaves it.
    fn calls(&self, stack: Stack) -> Vec<Call> {
        let frames = Vec::from_iter(stack.frames(self.profile));
        let own = own_frames(&frames);
        let call = |(index, frame): (usize, &Frame)| {
            let is_own = own.binary_search(&index).is_ok();
            let is_shown =
                own.first().map_or(!is_tracer(frame), |&first| is_own || index + 1 == first);
            Call {
                name: printable(&function_name(frame)).into(),
                place: backtrace::place(frame)
                    .unwrap_or_else(|| printable(frame.module.name()).into()),
                is_own,
                is_folded: !(is_shown || self.contents.all_frames),
            }
        };
        let cut = (stack.end.has_user_stack() && stack.end != End::Complete).then(|| Call {
            name: stack.end.marker(),
            place: health::advice(self.profile, stack.end).into(),
            is_own: false,
            is_folded: false,
        });
        let calls = Vec::from_iter(frames.iter().enumerate().map(call));
        let recursions = calls.chunk_by(|a, b| (&a.name, &a.place) == (&b.name, &b.place));
        let once = recursions.map(|alike| match alike.len() {
            1 => alike[0].clone(),
            times => {
                Call { place: format!("{}, {times} times", alike[0].place), ..alike[0].clone() }
            }
        });
        once.chain(cut).collect()
    }
}
