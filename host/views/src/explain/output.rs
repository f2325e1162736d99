//! Findings for a terminal, a ticket and a script.

use std::io::{self, Write};

use serde::Serialize;
use stackwire_profile::text::printable;
use stackwire_profile::units::{counted, duration};
use stackwire_profile::{End, Profile, StackId};

use super::{Explanation, Finding, Kind};
use crate::json;
use crate::sched::roots::JsonLink;
use crate::sched::{Folding, Stack};
use crate::style::{Style, code_span};

const CALM: &str = "Nothing stands out.";
/// So many lines of a stack are shown.
const STACK_LINES: usize = 2;

impl Finding<'_> {
    /// Each is indented, and is printable.
    fn details(&self, profile: &Profile, folding: Folding) -> Vec<String> {
        let sentences = self.cause.iter().chain(&self.evidence);
        let mut lines = Vec::from_iter(sentences.map(|it| format!("   {}", printable(it))));
        let chain = self.path.as_ref().filter(|it| it.links.len() > 1 || it.doubt.is_some());
        lines.extend(chain.into_iter().flat_map(|it| it.lines(profile, folding)));
        let stack = self
            .stack
            // A chain has the stacks of its links.
            .filter(|it| it.user != StackId::EMPTY && chain.is_none())
            .map(|it| Stack { kernel: StackId::EMPTY, ..it });
        let most = if folding.all_frames { usize::MAX } else { STACK_LINES };
        lines.extend(stack.into_iter().flat_map(|it| folding.lines(profile, it)).take(most));
        lines
    }
}

impl Explanation<'_> {
    /// Hot code is worth a place only if nothing is wrong.
    fn shown(&self, limit: usize) -> (Vec<&Finding<'_>>, usize) {
        let has_faults = self.has_faults();
        let mut all = Vec::from_iter(
            self.findings.iter().filter(|it| !has_faults || it.kind != Kind::HotCode),
        );
        let hidden = all.split_off(limit.min(all.len()));
        // That an audit does not pass is never hidden.
        let (kept, hidden): (Vec<_>, Vec<_>) =
            hidden.into_iter().partition(|it| it.kind == Kind::AuditIncomplete);
        ([all, kept].concat(), hidden.len())
    }

    /// The first finding in a line or two, as `record` ends.
    pub fn headline(&self) -> Vec<String> {
        let Some(first) = self.findings.first() else { return Vec::new() };
        let folding = Folding { all_frames: false, style: Style::default() };
        let place = first
            .stack
            .and_then(|it| folding.place(self.profile, it))
            .map(|it| format!("That is{it}."));
        let calm = if self.has_faults() { String::new() } else { format!("{CALM} ") };
        [Some(calm + &first.title), first.cause.clone().or(place)]
            .into_iter()
            .flatten()
            .map(|it| printable(&it).into())
            .collect()
    }
}

pub fn write_text(
    out: &mut impl Write,
    explanation: &Explanation,
    limit: usize,
    folding: Folding,
) -> io::Result<()> {
    let ((shown, hidden), style) = (explanation.shown(limit), folding.style);
    if !explanation.has_faults() {
        writeln!(
            out,
            "{}{}",
            style.bold(CALM),
            if shown.is_empty() { "" } else { " This is where the CPU time went:\n" }
        )?;
    }
    for (finding, number) in shown.into_iter().zip(1..) {
        let gap = if number > 1 { "\n" } else { "" };
        writeln!(
            out,
            "{gap}{}",
            style.bold(format_args!("{number}. {}", printable(&finding.title)))
        )?;
        finding
            .details(explanation.profile, folding)
            .iter()
            .try_for_each(|line| writeln!(out, "{line}"))?;
        writeln!(out, "   {}", style.dim(format_args!("More: {}", finding.next)))?;
    }
    if hidden > 0 {
        writeln!(
            out,
            "\nThere {} {}, which -n 0 shows.",
            if hidden == 1 { "is" } else { "are" },
            counted(hidden as u64, "more finding")
        )?;
    }
    for (what, command) in &explanation.unknowns {
        writeln!(out, "\nThis recording cannot tell {what}. This one could:\n   {command}")?;
    }
    Ok(())
}

/// All of the board's text is in code spans or indented blocks, where it can be no link, mention or HTML.
pub fn write_markdown(
    out: &mut impl Write,
    explanation: &Explanation,
    limit: usize,
    folding: Folding,
) -> io::Result<()> {
    let ((shown, hidden), profile) = (explanation.shown(limit), explanation.profile);
    let metadata = &profile.metadata;
    let job = Some(metadata.command.join(" "))
        .filter(|it| !it.is_empty())
        .unwrap_or(metadata.hostname.clone());
    let [job, system] = [job, format!("{}, Linux {}", metadata.arch, metadata.kernel)]
        .map(|it| code_span(&printable(&it)));
    writeln!(
        out,
        "### Findings for {job}\n\nThe recording covers {} on {system}.",
        duration(profile.duration_ns)
    )?;
    if !explanation.has_faults() {
        writeln!(out, "\n{CALM}")?;
    }
    for (finding, number) in shown.into_iter().zip(1..) {
        writeln!(
            out,
            "\n#### {number}. {}\n\n    {}",
            finding.kind.name(),
            printable(&finding.title)
        )?;
        finding
            .details(profile, folding)
            .iter()
            .try_for_each(|line| writeln!(out, "    {line}"))?;
        writeln!(out, "\nMore: {}", code_span(&finding.next))?;
    }
    if hidden > 0 {
        writeln!(out, "\nNot shown: {}.", counted(hidden as u64, "more finding"))?;
    }
    explanation.unknowns.iter().try_for_each(|(what, command)| {
        writeln!(out, "\nThis recording cannot tell {what}. This one could: {}", code_span(command))
    })
}

#[derive(Serialize)]
struct Json<'a> {
    findings: Vec<JsonFinding<'a>>,
    unknowns: Vec<Unknown<'a>>,
}

#[derive(Serialize)]
struct JsonFinding<'a> {
    kind: &'static str,
    title: &'a str,
    cause: Option<&'a str>,
    evidence: &'a [String],
    #[serde(flatten)]
    stack: json::Stack<'a>,
    chain: Vec<JsonLink<'a>>,
    ending: Option<&'static str>,
    doubt: Option<&'a str>,
    count: u64,
    worst_ns: Option<u64>,
    offset_ns: Option<u64>,
    command: &'a str,
}

#[derive(Serialize)]
struct Unknown<'a> {
    question: &'a str,
    command: &'a str,
}

pub fn json<'a>(explanation: &'a Explanation, limit: usize) -> impl Serialize {
    let profile = explanation.profile;
    let finding = |it: &'a Finding| JsonFinding {
        kind: it.kind.name(),
        title: &it.title,
        cause: it.cause.as_deref(),
        evidence: &it.evidence,
        stack: json::Stack::new(
            it.stack.into_iter().flat_map(|it| profile.stacks.frames(it.user)),
            it.stack.map_or(End::NotRecorded, |it| it.end),
        ),
        chain: it.path.as_ref().map(|path| path.json(profile).chain).unwrap_or_default(),
        ending: it.path.as_ref().map(|path| path.ending.name()),
        doubt: it.path.as_ref().and_then(|path| path.doubt.as_deref()),
        count: it.count,
        worst_ns: it.worst_ns,
        offset_ns: it.offset_ns,
        command: &it.next,
    };
    let unknowns =
        explanation.unknowns.iter().map(|(question, command)| Unknown { question, command });
    Json {
        findings: explanation.findings.iter().take(limit).map(finding).collect(),
        unknowns: unknowns.collect(),
    }
}
