//! Events in perf's spelling, looked up on the board.

mod available;
mod foreign;
mod generic;
mod sysfs;
mod tracefs;

use anyhow::{Result, bail};
use stackwire_protocol::attr::{flag, kind};
use stackwire_protocol::message::{Activity, Request};

pub use available::available;
pub use sysfs::core_pmus;
pub use tracefs::Tracefs;

use super::refusal::errno::ENOENT;
use super::spec::Spec;
use crate::board::Device;
use crate::link::Reply;

/// Each takes a descriptor for every thread and CPU, and the kernel tens of milliseconds to close.
const MAX_EVENTS: usize = 1024;

/// `typed` has each `-e`, with the `--filter` that followed it.
pub fn resolve(device: &Device, typed: &[(String, Option<String>)]) -> Result<Vec<Spec>> {
    let mut specs: Vec<Spec> = Vec::new();
    for (list, filter) in typed {
        for text in split_list(list) {
            for spec in lookup(device, text)? {
                if filter.is_some() && spec.format.is_none() {
                    bail!("--filter works on tracepoints, and `{}` is not one", spec.name);
                }
                let spec = Spec { filter: filter.clone(), ..spec };
                if !specs.iter().any(|other| other.is_same(&spec)) {
                    specs.push(spec);
                }
            }
        }
    }
    if specs.len() > MAX_EVENTS {
        bail!(
            "that makes {} events, and the limit is {MAX_EVENTS}. Use a narrower glob.",
            specs.len()
        );
    }
    Ok(specs)
}

/// A comma separates events, except between a PMU's slashes. Groups are opened as single events.
fn split_list(list: &str) -> impl Iterator<Item = &str> {
    let mut in_terms = false;
    let is_separator = move |c| {
        in_terms ^= c == '/';
        c == ',' && !in_terms
    };
    list.split(is_separator).map(|text| text.trim().trim_matches(['{', '}']))
}

/// The event without its modifiers, and the modes that they leave out.
fn split_modifiers(text: &str) -> (&str, u64) {
    let (event, modifiers) = match text.rfind([':', '/']) {
        Some(at) if text[at + 1..].chars().all(|c| "ukhHpP".contains(c)) => {
            (text[..=at].trim_end_matches(':'), &text[at + 1..])
        }
        _ => (text, ""),
    };
    // ARM has no precise sampling, so `p` asks for nothing that we could give. `H` is the host.
    let modes = match (modifiers.contains('u'), modifiers.contains('k')) {
        (true, false) => flag::EXCLUDE_KERNEL,
        (false, true) => flag::EXCLUDE_USER,
        _ => 0,
    };
    (event, modes)
}

/// One event, or all that a glob matches.
pub fn lookup(device: &Device, text: &str) -> Result<Vec<Spec>> {
    let (name, modes) = split_modifiers(text);
    if let Some(advice) = foreign::advice(name, &device.agent.name) {
        bail!("cannot open `{text}`: {advice}");
    }
    let raw = name
        .strip_prefix('r')
        .and_then(|digits| u64::from_str_radix(digits.trim_start_matches("0x"), 16).ok());
    let mut specs = if let Some((pmu, terms)) = name.split_once('/') {
        sysfs::by_pmu(device, pmu, terms)?
    } else if let Some((group, event)) = name.split_once(':') {
        Tracefs::open(device)?.matching(group, event)?
    } else if let Some(spec) = generic::by_name(name) {
        vec![spec]
    } else if let Some(config) = raw.or_else(|| device.basics.board.as_ref()?.event(name)) {
        vec![Spec::new(name, kind::RAW, config)]
    } else {
        sysfs::by_alias(device, name)?
    };
    if specs.is_empty() {
        let known =
            catalogue(device)?.into_iter().flat_map(|(_, specs)| specs).map(|spec| spec.name);
        return Err(unknown(device, name, known.chain(tracepoint_names(device))));
    }
    for spec in specs.iter_mut().filter(|spec| spec.uses_pmu() && spec.cpus.is_empty()) {
        spec.cpus = cpus_that_have(device, spec)?;
    }
    Ok(specs.iter().map(|spec| spec.excluding(modes)).collect())
}

/// Empty unless only some kinds of core have the event: a Cortex-A72 has no `branches`.
fn cpus_that_have(device: &Device, spec: &Spec) -> Result<Vec<u32>> {
    let (kinds, attr) = (&device.basics.core_kinds, spec.excluding(flag::EXCLUDE_KERNEL).attr);
    let trials =
        kinds.iter().map(|(_, cpus)| Request::Probe { attr, activity: Activity::OpenOn(cpus[0]) });
    let has_it = |reply: &Reply| !reply.as_ref().is_err_and(|failure| failure.errno == ENOENT);
    let replies = device.agent.call_all(trials)?;
    let able = kinds.iter().zip(&replies).filter(|(_, reply)| has_it(reply));
    let cpus = able.flat_map(|((_, cpus), _)| cpus.iter().copied());
    Ok(if replies.iter().all(has_it) { Vec::new() } else { cpus.collect() })
}

/// Every named event but the tracepoints, by family. The board need not be able to count them all.
pub fn catalogue(device: &Device) -> Result<Vec<(&'static str, Vec<Spec>)>> {
    let of_core = device
        .basics
        .board
        .iter()
        .flat_map(|board| &board.events)
        .map(|(name, &config)| Spec::new(name, kind::RAW, config));
    Ok(vec![
        ("hardware", generic::hardware()),
        ("cache", generic::cache()),
        ("software", generic::software()),
        ("core", of_core.collect()),
        ("pmu", sysfs::aliases(device)?),
    ])
}

fn tracepoint_names(device: &Device) -> Vec<String> {
    Tracefs::open(device).and_then(|tracefs| tracefs.names()).unwrap_or_default()
}

fn unknown(device: &Device, name: &str, known: impl IntoIterator<Item = String>) -> anyhow::Error {
    let hint = nearest(name, known)
        .map(|nearest| format!(" Did you mean `{nearest}`?"))
        .unwrap_or_default();
    anyhow::anyhow!(
        "unknown event `{name}`.{hint}\n`stackwire list {}` shows the board's events.",
        device.agent.name
    )
}

fn nearest(name: &str, known: impl IntoIterator<Item = String>) -> Option<String> {
    let likeness = |other: &str| {
        // People leave out a tracepoint's group.
        let spellings = [other, other.rsplit(':').next().unwrap_or(other)];
        spellings
            .map(|other| {
                strsim::normalized_damerau_levenshtein(&name.to_lowercase(), &other.to_lowercase())
            })
            .into_iter()
            .fold(0.0, f64::max)
    };
    let scored =
        known.into_iter().map(|other| (likeness(&other), other)).filter(|(score, _)| *score >= 0.6);
    scored.min_by(|a, b| b.0.total_cmp(&a.0)).map(|(_, other)| other)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commas_between_a_pmus_slashes_do_not_split_the_list() {
        let list: Vec<_> = split_list("{cycles,pmu/a=1,b=2/u}, sched:*").collect();
        assert_eq!(list, ["cycles", "pmu/a=1,b=2/u", "sched:*"]);
    }

    #[test]
    fn modifiers_are_told_from_a_tracepoints_name() {
        assert_eq!(split_modifiers("cycles:upp"), ("cycles", flag::EXCLUDE_KERNEL));
        assert_eq!(split_modifiers("pmu/event=1/k"), ("pmu/event=1/", flag::EXCLUDE_USER));
        assert_eq!(split_modifiers("sched:sched_switch"), ("sched:sched_switch", 0));
    }

    #[test]
    fn a_typo_or_a_missing_group_suggests_the_nearest() {
        let known = || ["cycles", "cpu-clock", "sched:sched_switch"].map(String::from);
        assert_eq!(nearest("cylces", known()).as_deref(), Some("cycles"));
        assert_eq!(nearest("sched_switch", known()).as_deref(), Some("sched:sched_switch"));
        assert_eq!(nearest("banana", known()), None);
    }
}
