//! Counting events over whole runs of a job.

use std::sync::atomic::AtomicBool;

use anyhow::{Result, anyhow};
use stackwire_boards::Quirk;
use stackwire_profile::{Counted, Series, Unit};
use stackwire_protocol::attr::{Attr, flag, kind};
use stackwire_protocol::message::{Activity, Count, Ending, EventPlan, Job, Outcome, Request};

use super::JobArgs;
use super::follow::Follower;
use super::job::Input;
use crate::board::facts::Abilities;
use crate::board::spec::Spec;
use crate::board::{Device, abilities, events, refusal};
use crate::interrupt::Graceful;
use crate::terminal::{self, Progress};

const DEFAULT_EVENTS: &str = "task-clock,context-switches,cpu-migrations,page-faults,cycles,instructions,branches,branch-misses";
/// Whatever runs at all has some of these, so a zero is the counter's fault.
const ALWAYS_OCCURRING: [&str; 5] =
    ["cycles", "instructions", "branches", "cache-references", "L1-dcache-loads"];

pub struct Repeats {
    pub warmup: u32,
    pub runs: u32,
    pub output_to_stderr: bool,
}

/// Also gives how the last run ended.
pub fn count(
    device: &Device,
    args: &JobArgs,
    events: &[(String, Option<String>)],
    repeats: &Repeats,
) -> Result<(Counted, Ending)> {
    let abilities = abilities::find(device)?;
    let defaults = [(DEFAULT_EVENTS.into(), None)];
    let mut specs = events::resolve(device, if events.is_empty() { &defaults } else { events })?;
    let mut refusals = Vec::new();
    for spec in &mut specs {
        refusals.push(try_to_open(device, &abilities, spec)?);
    }
    if device.basics.has(Quirk::ApproximateInstructions)
        && specs.iter().any(|spec| spec.name == "instructions")
    {
        terminal::warn(
            "`instructions` is approximate on this core: it includes some that were only speculated.",
        );
    }
    let opening: Vec<_> = specs
        .iter()
        .zip(&refusals)
        .filter(|(_, refusal)| refusal.is_none())
        .map(|(spec, _)| spec)
        .collect();
    let (outcomes, ending) = run_all(device, args, &opening, repeats)?;

    let mut counted =
        Counted { arch: device.basics.arch, runs: outcomes.len(), events: Vec::new() };
    let mut columns = (0..).map(|index| {
        outcomes
            .iter()
            .map(|outcome| outcome.counts.get(index).copied().unwrap_or_default())
            .collect::<Vec<_>>()
    });
    for (spec, refusal) in specs.iter().zip(refusals) {
        let series = match refusal {
            Some(why) => Err(why),
            None => judge(device, spec, &columns.next().unwrap_or_default())?,
        };
        counted.events.push((spec.name.clone(), series));
    }
    let time = |of: fn(&Outcome) -> u64| Series {
        unit: Unit::Nanoseconds,
        values: outcomes.iter().map(of).collect(),
        running_fraction: 1.0,
    };
    let of_command = |series| {
        if args.command.is_empty() {
            Err("only a command has a time of its own; see task-clock".into())
        } else {
            Ok(series)
        }
    };
    counted.events.push(("elapsed".into(), Ok(time(|outcome| outcome.elapsed_ns))));
    counted.events.push(("user".into(), of_command(time(|outcome| outcome.user_ns))));
    counted.events.push(("sys".into(), of_command(time(|outcome| outcome.system_ns))));
    Ok((counted, ending))
}

/// Why the event cannot be counted, if it cannot.
fn try_to_open(device: &Device, abilities: &Abilities, spec: &mut Spec) -> Result<Option<String>> {
    if !abilities.kernel {
        if spec.attr.flags & flag::EXCLUDE_USER != 0 || spec.needs_the_macro() {
            return Ok(Some(refusal::privilege(&device.basics, "count in the kernel", 1)));
        }
        // A clock counts both modes, whatever it is told.
        let name = spec.name.clone();
        *spec = spec.excluding(flag::EXCLUDE_KERNEL);
        if spec.is_clock() {
            spec.name = name;
        }
    }
    let failure = abilities::probe(device, spec.attr, Activity::None)?.err();
    Ok(failure.map(|failure| refusal::of_counter(&device.basics, &spec.name, &failure)))
}

fn run_all(
    device: &Device,
    args: &JobArgs,
    specs: &[&Spec],
    repeats: &Repeats,
) -> Result<(Vec<Outcome>, Ending)> {
    let mut job = args.prepare(device)?;
    if !job.whole_system && args.cpus.is_none() {
        job.cpus.clear();
    }
    let (interrupt, progress) = (Graceful::begin(), Progress::status());
    let follower = Follower {
        device,
        interrupt: &interrupt,
        stop: &AtomicBool::new(false),
        output_to_stderr: repeats.output_to_stderr,
    };
    let (mut outcomes, all) = (Vec::new(), repeats.warmup + repeats.runs);
    for run in 1.. {
        progress.set_message(&format!("Counting run {run} of {all}. Ctrl-C ends it."));
        args.launch(device, || open(device, &job, specs))?;
        let outcome = follower.follow(Input::new(args), |_| Ok(()))?;
        let ending = outcome.ending;
        let is_cut_short = !matches!(ending, Ending::Exited(0) | Ending::TimeUp);
        // A run that was cut short is not comparable with whole ones, but is better than none.
        let is_kept = if is_cut_short { outcomes.is_empty() } else { run > repeats.warmup };
        if is_kept {
            outcomes.push(outcome);
        }
        if is_cut_short || run == all {
            return Ok((outcomes, ending));
        }
    }
    unreachable!("the last run returns")
}

fn open(device: &Device, job: &Job, specs: &[&Spec]) -> Result<()> {
    let counters = specs
        .iter()
        .map(|spec| EventPlan { attr: spec.attr, filter: spec.filter.clone(), whole_system: false })
        .collect();
    let Err(failure) = device.agent.call(Request::Count(job.clone(), counters))? else {
        return Ok(());
    };
    let names: Vec<_> = specs.iter().map(|spec| spec.name.as_str()).collect();
    Err(anyhow!(refusal::of_start(&device.basics, &names, job.whole_system, &failure)))
}

/// A counter's values over the runs, or why they cannot be believed.
fn judge(device: &Device, spec: &Spec, counts: &[Count]) -> Result<Result<Series, String>> {
    if counts.iter().any(|count| count.enabled_ns > 0 && count.running_ns == 0) {
        return Ok(Err(
            "it never got a turn on the PMU. Count fewer events at once, or for longer.".into(),
        ));
    }
    let sum = |of: fn(&Count) -> u64| counts.iter().map(of).fold(0, u64::saturating_add);
    let (enabled, running) = (sum(|count| count.enabled_ns), sum(|count| count.running_ns));
    if spec.uses_pmu() && running > 0 && sum(|count| count.value) == 0 {
        let must_occur = ALWAYS_OCCURRING.contains(&spec.excluding(0).name.as_str());
        if must_occur || !counters_work(device, spec)? {
            return Ok(Err("it opens, but its counter stands still: this PMU does not implement it, as in an emulator.".into()));
        }
    }
    let running_fraction = if enabled == 0 { 1.0 } else { running as f64 / enabled as f64 };
    Ok(Ok(Series {
        unit: spec.unit(),
        values: counts.iter().map(scaled).collect(),
        running_fraction,
    }))
}

/// Cycles have a counter of their own, so it takes another event to tell whether the rest work.
fn counters_work(device: &Device, like: &Spec) -> Result<bool> {
    const BRANCHES: u64 = 4;
    let branches = Attr {
        kind: kind::HARDWARE,
        config: BRANCHES,
        flags: like.excluded_modes(),
        ..Attr::default()
    };
    Ok(abilities::probe(device, branches, Activity::Spin)?.is_ok_and(|probed| probed.count > 0))
}

/// What it would have counted, had it not shared the PMU with other events.
fn scaled(count: &Count) -> u64 {
    (u128::from(count.value) * u128::from(count.enabled_ns))
        .checked_div(count.running_ns.into())
        .unwrap_or(0) as u64
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_counter_that_ran_a_quarter_of_the_time_is_scaled_by_four() {
        assert_eq!(
            scaled(&Count { value: 1 << 50, enabled_ns: 4 << 40, running_ns: 1 << 40 }),
            1 << 52
        );
    }
}
