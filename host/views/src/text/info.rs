//! What was recorded, and how well.

use std::collections::BTreeSet;
use std::io::{self, Write};

use serde_json::{Map, Value, json};
use stackwire_profile::text::printable;
use stackwire_profile::{End, Origin, Profile, units};

use crate::query::{health, moment};
use crate::style::Style;

pub fn json(profile: &Profile) -> Value {
    let Profile { metadata, health, gaps, .. } = profile;
    let names = metadata.shown_events().map(|(_, event)| event.name.clone());
    let samples_by_event: Map<_, _> =
        names.clone().zip(samples_by_event(profile).into_iter().map(Value::from)).collect();
    let lost_by: Map<_, _> =
        gaps.lost_by().into_iter().map(|(cause, n)| (cause.name().into(), n.into())).collect();
    let ends = health::stack_ends(profile).into_iter();
    let ends: Map<_, _> = ends.map(|(end, count)| (end.name().into(), count.into())).collect();
    let modules = profile.stacks.modules().iter();
    let modules: Vec<_> = modules
        .map(|module| json!({"path": module.path, "build_id": module.build_id, "kernel": module.kernel}))
        .collect();
    let steps = profile.clock.steps().map(|(at, by)| json!({"offset_ns": at, "step_ns": by}));
    let offset = (metadata.clock_offset)
        .map(|of| json!({"board_ahead_ns": of.board_ahead_ns, "error_ns": of.error_ns}));
    let mut info = json!({
        "format_version": profile.format_version,
        "target": metadata.target,
        "hostname": metadata.hostname,
        "board": metadata.board,
        "arch": metadata.arch.name(),
        "kernel": metadata.kernel,
        "cpus": metadata.cpus,
        "command": metadata.command,
        "start_time_ns": profile.clock.unix_ns(0),
        "clock_offset": offset,
        "clock_steps": steps.collect::<Value>(),
        "triggers": moment::triggers(profile),
        "duration_s": profile.duration_ns as f64 / 1e9,
        "events": names.collect::<Vec<_>>(),
        "samples": profile.samples.len(),
        "samples_by_event": samples_by_event,
        "lost": gaps.lost(),
        "lost_by": lost_by,
        "threads": thread_count(profile),
        "stack_size": metadata.stack_size,
        "user_stacks": profile.user_stacks(),
        "complete_stacks": profile.complete_stacks(),
        "stack_ends": ends,
        "modules": modules,
        "wire_bytes": health.wire_bytes,
        "finished": health.finished,
        "warnings": health::warnings(profile),
    });
    if let Some(cost) = health.cost {
        info["cost"] = json!({"agent_cpu_ns": cost.agent_ns, "link_cpu_ns": cost.link_ns});
    }
    info
}

fn clock_rows(profile: &Profile) -> impl Iterator<Item = (&'static str, String)> {
    let offset = profile.metadata.clock_offset.map(|offset| {
        let side = if offset.board_ahead_ns < 0 { "behind" } else { "ahead of" };
        let (gap, error) = (offset.board_ahead_ns.unsigned_abs(), offset.error_ns);
        let (gap, error) = (moment::decimal_seconds(gap as i64), units::duration(error));
        ("Board's clock", format!("{gap} s {side} the host's, ± {error}"))
    });
    let steps = profile.clock.steps().map(|(at, by)| {
        ("", format!("stepped by {} s after {}", moment::decimal_seconds(by), units::duration(at)))
    });
    offset.into_iter().chain(steps)
}

fn samples_by_event(profile: &Profile) -> Vec<u64> {
    let mut counts = vec![0; profile.metadata.events.len()];
    for sample in &profile.samples {
        counts[usize::from(sample.event)] += 1;
    }
    profile.metadata.shown_events().map(|(index, _)| counts[usize::from(index)]).collect()
}

fn thread_count(profile: &Profile) -> usize {
    let mut sampled = vec![false; profile.threads.len()];
    profile.samples.iter().for_each(|sample| sampled[sample.thread as usize] = true);
    let threads = profile.threads.iter().zip(sampled).filter(|&(_, sampled)| sampled);
    threads.map(|(thread, _)| (thread.pid, thread.tid)).collect::<BTreeSet<_>>().len()
}

/// Labels and values for people. A row without a label continues the one above.
pub fn rows(profile: &Profile) -> Vec<(&'static str, String)> {
    let Profile { metadata, health, gaps, .. } = profile;
    let samples = profile.samples.len() as u64;
    let cpus = stackwire_profile::units::counted(metadata.cpus.len() as u64, "CPU");
    let mut rows = vec![
        ("Target", metadata.target.clone()),
        ("Host name", metadata.hostname.clone()),
        ("Board", metadata.board.clone().unwrap_or_default()),
        ("System", format!("Linux {} on {}, {cpus}", metadata.kernel, metadata.arch)),
        ("Command", metadata.command.join(" ")),
        ("Started", profile.clock.unix_ns(0).map(moment::date).unwrap_or_default()),
        (
            "Duration",
            units::duration(profile.duration_ns)
                + if health.finished || health.is_only_damaged { "" } else { ", cut off" },
        ),
    ];
    rows.extend(clock_rows(profile));
    for mark in profile.instants_of(Origin::TRIGGER) {
        rows.push(("Mark", format!("{} after {}", mark.text, units::duration(mark.offset_ns))));
    }
    rows.push(("Samples", units::count(samples)));
    for ((_, event), count) in metadata.shown_events().zip(samples_by_event(profile)) {
        let rate = event.frequency.map(|hertz| format!(" at {hertz} Hz")).unwrap_or_default();
        rows.push(("", format!("{} of {}{rate}", units::count(count), event.name)));
    }
    rows.push(("Lost", units::count(gaps.lost())));
    for (cause, count) in gaps.lost_by().into_iter().filter(|&(_, count)| count > 0) {
        rows.push(("", format!("{} in the {}", units::count(count), cause.name())));
    }
    rows.push(("Threads", units::count(thread_count(profile) as u64)));
    let (whole, stacks) = (profile.complete_stacks(), profile.user_stacks());
    if stacks > 0 {
        let share = units::share(whole, stacks);
        let counts = format!("{} of {}", units::count(whole), units::count(stacks));
        rows.push(("Whole stacks", format!("{share} ({counts})")));
    }
    for (end, count) in health::stack_ends(profile) {
        if end != End::Complete {
            rows.push((
                "",
                format!("{} {}: {}", units::count(count), end.name(), health::advice(end)),
            ));
        }
    }
    if let Some(each) = health.wire_bytes.checked_div(samples).filter(|_| health.wire_bytes > 0) {
        rows.push((
            "On the wire",
            format!("{}, {each} bytes a sample", units::size(health.wire_bytes)),
        ));
    }
    rows.extend(health::cost(profile).map(|cost| ("Cost", cost)));
    rows.retain(|(_, value)| !value.is_empty());
    rows
}

pub fn write_text(out: &mut impl Write, profile: &Profile, style: Style) -> io::Result<()> {
    for (label, value) in rows(profile) {
        writeln!(out, "{}{}", style.bold(format!("{label:14}")), printable(&value))?;
    }
    for warning in profile.health.warnings.iter().chain(&health::cost_warning(profile)) {
        for (index, line) in warning.message.lines().enumerate() {
            let label = if index == 0 { "Warning" } else { "" };
            writeln!(out, "{}{}", style.paint("1;33", format!("{label:14}")), printable(line))?;
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use stackwire_profile::examples::Builder;
    use stackwire_profile::{Gap, LossCause};

    use super::*;
    use crate::testing::written;

    #[test]
    fn cut_and_lossy_recording_is_counted_exactly_and_warned_of() {
        let mut builder = Builder::new();
        builder.add("main;work", 3).add("deep", 1).last().end = End::Truncated;
        builder.add("idle_[k]", 2);
        let mut profile = builder.finish();
        profile.health.finished = false;
        let gap = Gap { from_ns: 0, to_ns: 1, cpu: None, cause: LossCause::Link, samples: 2 };
        profile.gaps.push(gap);

        let info = json(&profile);
        let counts = ["samples", "user_stacks", "complete_stacks", "lost"].map(|key| &info[key]);
        assert_eq!(counts, [6, 4, 3, 2]);
        assert_eq!(info["lost_by"]["link"], 2);
        assert_eq!(info["warnings"][0]["code"], "cut-off");
        assert_eq!(info["warnings"][1]["code"], "lost-samples");
        let text = written(|out| write_text(out, &profile, Style::default()));
        assert!(text.contains("75.0% (3 of 4)") && text.contains("--stack-size"), "{text}");
    }
}
