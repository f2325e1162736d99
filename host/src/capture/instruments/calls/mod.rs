//! The functions that `--time-calls` and `trace --calls` name. Each gets uprobes if the kernel can
//! place them, and else patches. Only patches can copy arguments.

mod audited;
mod finding;
mod patches;
mod uprobes;

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use stackwire_profile::glob::glob;
use stackwire_profile::names::FUNCTION_CALLS;
use stackwire_profile::units::counted;
use stackwire_profile::{Event, Metadata, Warning, WarningCode};
use stackwire_protocol::message::{Failure, Step};
use stackwire_protocol::patches::refusal;

use super::{Instrument, Needs, Stage};
use crate::board::Device;
use crate::board::facts::Facts;
use crate::plan::{Planned, Settings};
use crate::terminal;
use finding::{Files, Target};

const USE_MARKS: &str = "Mark it in the program instead, and record with --marks.";
/// A message lists so many functions.
const MAX_LISTED: usize = 10;

pub struct Calls;

/// Whether a span of this name comes from a timed function.
pub fn is_timed(settings: &Settings, name: &str) -> bool {
    settings.timed_calls.iter().any(|it| glob(finding::split(it).1, name))
}

impl Instrument for Calls {
    fn is_wanted(&self, settings: &Settings) -> bool {
        !settings.timed_calls.is_empty() || settings.audit
    }

    fn needs(&self, _: &Settings) -> Needs {
        super::heap::NEEDS_MAPPINGS
    }

    fn survey(&self, stage: &mut Stage, facts: &mut Facts) -> Result<()> {
        let (job, settings, mut refusals) = (stage.job()?, stage.settings, Refusals::default());
        let (device, args, finder) = (stage.device, stage.args, &mut *stage.finder);
        let mut files =
            Files { device, args, job: &job, finder, fetched: Vec::new(), listed: None };
        let mut targets = files.targets(&settings.timed_calls)?;
        refusals.chosen = targets.len();
        let objection = patches::objection(&files);
        if let (Some(why), Some(_)) = (objection, &settings.trace) {
            bail!(
                "--calls cannot be used here: {why}.\n`stackwire record --time-calls` may still time the function."
            );
        }
        if settings.audit && objection.is_none() {
            targets.extend(audited::targets(&mut files, &targets)?);
        }
        let (probed, others) = uprobes::choose(&files, targets, settings.trace.is_none())?;
        let mut patched = Vec::new();
        for (target, why_not) in others {
            match objection {
                Some(why) => refusals.add(&target, format!("{why_not}, and {why}"))?,
                None => patched.push(target),
            }
        }
        if !patched.is_empty() {
            let patching = patches::plan(&mut files, patched, (facts, settings), &mut refusals)?;
            facts.patching = Some(patching).filter(|it| !it.calls.is_empty());
        }
        let functions = || facts.patching.iter().flat_map(|it| it.stored.functions.values());
        for (name, what) in audited::ESSENTIAL.into_iter().filter(|_| settings.audit) {
            let why = objection.map_or(
                format!(
                    "`{name}` has no symbol, or cannot be probed. Give the program's with --symbols"
                ),
                String::from,
            );
            facts
                .unaudited
                .extend(functions().all(|it| it.name != name).then(|| format!("{what}: {why}")));
        }
        let has_any = !probed.is_empty() || functions().any(|it| it.concern.is_none());
        ensure!(has_any || settings.timed_calls.is_empty(), "{}", refusals.list());
        facts.timed_calls = uprobes::place_all(device, probed, &mut refusals)?;
        facts.call_warnings = refusals.into_warnings();
        Ok(())
    }

    fn prepare(&self, stage: &mut Stage, facts: &Facts, planned: &mut Planned) -> Result<()> {
        let Some(patching) = &facts.patching else { return Ok(()) };
        if patching.stored.times_calls() {
            terminal::say(patching.stored.cost_in_words());
        }
        if let Some(trace) = &stage.settings.trace {
            let has_stacks = trace.stacks && patching.stacks.is_some();
            planned.events.push(Event {
                name: FUNCTION_CALLS.into(),
                has_stacks,
                ..Event::default()
            });
        }
        planned.patched = Some(patching.stored.clone());
        Ok(())
    }

    fn describe(&self, _: &Settings, planned: &Planned, metadata: &mut Metadata) {
        metadata.patched = planned.patched.clone();
    }

    fn explain(&self, device: &Device, failure: &Failure) -> Result<Option<String>> {
        Ok(match failure.step {
            Step::Patch(pid) => {
                let why = refusal(failure.errno, "the function's file");
                Some(format!("cannot probe process {pid}, which is left as it was: {why}"))
            }
            _ => crate::board::tracing_rights::explain(device, failure)?,
        })
    }
}

/// What the user is to be told of the functions, by their names.
#[derive(Default)]
struct Refusals {
    /// By their reasons.
    refused: BTreeMap<String, Vec<String>>,
    chosen: usize,
    jumping: Vec<String>,
    inlined: BTreeMap<String, u32>,
}

impl Refusals {
    fn add(&mut self, target: &Target, why: impl std::fmt::Display) -> Result<()> {
        let name = &target.names[0];
        self.chosen += usize::from(target.entry.concern.is_some());
        ensure!(!target.is_named, "`{name}` cannot be timed safely: {why}.\n{USE_MARKS}");
        // A pattern can match thousands, and their reasons differ little but in addresses.
        let why = why.to_string();
        let words =
            why.split(' ').map(|word| if word.starts_with("0x") { "some place" } else { word });
        self.refused.entry(Vec::from_iter(words).join(" ")).or_default().push(format!("`{name}`"));
        Ok(())
    }

    /// For a function that is accepted.
    fn note(&mut self, target: &Target, may_jump_away: bool, inlined_copies: Option<u32>) {
        let name = &target.names[0];
        if may_jump_away && target.is_named && !self.jumping.contains(name) {
            terminal::say(format_args!(
                "`{name}` can end with a jump to code that is not followed, such as another library's, or back to itself. \
                 Such a call is timed up to the jump."
            ));
            self.jumping.push(name.clone());
        }
        self.inlined.extend(
            inlined_copies
                .filter(|&it| it > 0 && target.entry.concern.is_none())
                .map(|it| (name.clone(), it)),
        );
    }

    fn list(&self) -> String {
        let lines = self.refused.iter().map(|(why, names)| {
            let (listed, rest) = names.split_at(names.len().min(MAX_LISTED));
            let more =
                if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
            format!("\n  {}{more}: {why}", listed.join(", "))
        });
        let (count, chosen) = (
            self.refused.values().map(Vec::len).sum::<usize>(),
            counted(self.chosen as u64, "function"),
        );
        format!("{count} of {chosen} cannot be timed safely:{}", String::from_iter(lines))
    }

    fn into_warnings(self) -> Vec<Warning> {
        let mut warnings = Vec::from_iter(
            (!self.refused.is_empty())
                .then(|| Warning::new(WarningCode::CallsRefused, self.list())),
        );
        let advice = "the calls there are not counted.\nTo time them all, rebuild";
        let of_each = self.inlined.iter().map(|(name, &copies)| {
            format!(
                "`{name}` is inlined in {}, and {advice} it with __attribute__((noinline)).",
                counted(copies.into(), "place")
            )
        });
        let messages = match self.inlined.len() {
            ..=MAX_LISTED => of_each.collect(),
            count => {
                let names = Vec::from_iter(
                    self.inlined.keys().take(MAX_LISTED).map(|it| format!("`{it}`")),
                );
                vec![format!(
                    "{count} functions, such as {}, are also inlined, and {advice} with -fno-inline.",
                    names.join(", ")
                )]
            }
        };
        warnings.extend(messages.into_iter().map(|it| Warning::new(WarningCode::InlinedCalls, it)));
        warnings
    }
}
