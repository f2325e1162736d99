//! What `record` says while it runs, and when it is done.

use std::path::Path;
use std::time::Duration;

use rustc_hash::FxHashMap;
use stackwire_profile::units::{self, counted};
use stackwire_profile::{End, Metadata, Profile, Role, Sample, StackId, Warning, WarningCode};

use crate::query::job::Job;
use crate::query::{cost, health};

/// How many causes of broken stacks are worth a line each.
const MAX_CAUSES: usize = 4;

pub fn opening(metadata: &Metadata) -> String {
    let shown = metadata.shown_events().map(|(_, event)| event);
    let shown = shown.filter(|event| !metadata.has_added(&event.name) && event.role != Role::Held);
    let events: Vec<_> = shown
        .map(|event| {
            event
                .frequency
                .map_or(event.name.clone(), |hertz| format!("{} at {hertz} Hz", event.name))
        })
        .collect();
    let events =
        if events.len() > 4 { counted(events.len() as u64, "event") } else { events.join(", ") };
    let events = events + if metadata.sched { " and scheduling" } else { "" };
    format!(
        "Recording {events} on {} ({}, Linux {}). Ctrl-C ends it.",
        metadata.target, metadata.arch, metadata.kernel
    )
}

/// Counts that grow with a profile, without going over its samples again.
#[derive(Default)]
pub struct RunningCounts {
    samples: u64,
    user_stacks: u64,
    complete: u64,
    /// The share of whole stacks says nothing until they have been fetched.
    awaits_binaries: bool,
}

impl RunningCounts {
    pub fn add(&mut self, profile: &Profile, fresh: &[Sample]) {
        for sample in fresh.iter().filter(|sample| !profile.event(sample).role.is_helper()) {
            self.samples += 1;
            // The others' stacks say nothing about the job's.
            if profile.metadata.sched && !profile.job.includes(profile.thread(sample)) {
                continue;
            }
            self.user_stacks += u64::from(sample.end.has_user_stack());
            self.complete += u64::from(sample.end == End::Complete);
            self.awaits_binaries |= sample.end == End::MissingBinary;
        }
    }

    pub fn line(&self, profile: &Profile, elapsed: Duration, wire_bytes: u64) -> String {
        let user_stacks = if self.awaits_binaries { 0 } else { self.user_stacks };
        let counts = counts(self.samples, profile.gaps.lost(), self.complete, user_stacks);
        format!("{:>4} s  {counts}, {}", elapsed.as_secs(), units::size(wire_bytes))
    }
}

fn counts(samples: u64, lost: u64, complete: u64, user_stacks: u64) -> String {
    let whole = if user_stacks > 0 {
        format!(", {} whole stacks", units::share(complete, user_stacks))
    } else {
        String::new()
    };
    format!("{}, {} lost{whole}", counted(samples, "sample"), units::count(lost))
}

/// What is said of a finished recording, in this order.
pub struct Summary {
    pub lines: Vec<String>,
    /// Those that are known only now. The others were shown as they came up.
    pub warnings: Vec<Warning>,
    pub next_step: Option<String>,
}

pub fn summary(profile: &Profile, file: &Path, is_default_file: bool) -> Summary {
    use WarningCode::*;
    let (samples, wire_bytes) = (profile.sample_count(), profile.health.wire_bytes);
    let job = Job::of(profile);
    let (whole, user_stacks) = health::whole_stacks(job.among(profile.totals()));
    let counts = counts(samples, profile.gaps.lost(), whole, user_stacks);
    let each = wire_bytes
        .checked_div(samples)
        .map(|each| format!(", {each} bytes a sample"))
        .unwrap_or_default();
    let mut lines = vec![
        format!("{}: {counts}, in {}", file.display(), units::duration(profile.duration_ns)),
        format!("  {} over the link{each}", units::size(wire_bytes)),
    ];
    lines.extend(cost::in_words(profile).map(|cost| format!("  It cost the board {cost}")));
    lines.extend(profile.pointers_to_instants().map(|line| format!("  {line}")));
    lines.extend(broken_stacks(profile, &job).iter().map(|line| format!("  {line}")));
    let mut warnings = health::warnings(profile);
    warnings.retain(|warning| {
        matches!(warning.code, CostlyCapture | LostSamples | NoSamples | StacksNotJoined)
            || matches!(warning.code, CpuThrottled | KernelStacksCut | MemoryGrew)
    });
    // A job that has crashed at once has no need of samples.
    warnings.retain(|warning| warning.code != NoSamples || profile.crashes.is_empty());
    let file = if is_default_file { String::new() } else { format!(" {}", file.display()) };
    let has_crashed = crate::crash::crashes(profile).next().is_some();
    let first = match &profile.metadata {
        _ if has_crashed => "crash",
        metadata if metadata.audit.is_some() => "explain",
        _ if !profile.slices.spans.is_empty() => "spans",
        metadata if metadata.heap_interval.is_some() => "report --leaks",
        metadata if metadata.sched && !metadata.boot => "sched",
        _ => "report",
    };
    let next_step = (samples > 0 || has_crashed).then(|| {
        format!("Next: `stackwire {first}{file}`, or `stackwire export{file} -f svg -o flame.svg`")
    });
    Summary { lines, warnings, next_step }
}

/// The user can do nothing about them, so they are told only if they are enough to bend a profile.
/// A thread that exits has given up its memory, and has no callers to lose.
fn absent_pages_matter(profile: &Profile, job: &Job) -> bool {
    let exits = |stack| {
        profile.stacks.frames(stack).any(|it| it.symbol.function.as_deref() == Some("do_exit"))
    };
    let cut = job
        .among(&profile.samples)
        .filter(|it| it.end == End::AbsentStackPage && !exits(it.kernel_stack));
    let (_, all) = health::whole_stacks(job.among(&profile.samples));
    health::whole_stacks(cut).1 > (all / 20).max(10)
}

/// For the commonest causes: how many stacks, where they stop, why, and the fix.
fn broken_stacks(profile: &Profile, job: &Job) -> Vec<String> {
    let mut by_stack: FxHashMap<(End, StackId), u64> = FxHashMap::default();
    let is_broken =
        |end: End| end.has_user_stack() && !matches!(end, End::Complete | End::NoRegisters);
    let absent_pages_matter = absent_pages_matter(profile, job);
    let is_told = |end: End| is_broken(end) && (end != End::AbsentStackPage || absent_pages_matter);
    for sample in job.among(&profile.samples).filter(|sample| is_told(sample.end)) {
        *by_stack.entry((sample.end, sample.user_stack)).or_default() += u64::from(sample.count);
    }
    let mut by_cause: FxHashMap<(End, Option<&str>), u64> = FxHashMap::default();
    for ((end, stack), count) in by_stack {
        // Where a dump happens to run out is no fault of that module.
        let last = profile
            .stacks
            .frames(stack)
            .last()
            .filter(|_| !matches!(end, End::Truncated | End::CallChain));
        *by_cause.entry((end, last.map(|frame| frame.module.name()))).or_default() += count;
    }
    let mut causes: Vec<_> = by_cause.into_iter().collect();
    causes.sort_by_key(|&(cause, count)| (std::cmp::Reverse(count), cause));
    let line = |((end, module), count): ((End, Option<&str>), u64)| {
        let place = module
            .map(|module| format!(" in {}", stackwire_profile::text::printable(module)))
            .unwrap_or_default();
        format!(
            "{} cut short{place} ({}): {}",
            counted(count, "stack"),
            end.name(),
            health::advice(profile, end)
        )
    };
    causes.into_iter().take(MAX_CAUSES).map(line).collect()
}

#[cfg(test)]
mod tests {
    use stackwire_profile::examples::Builder;

    use super::*;

    #[test]
    fn absent_stack_pages_are_told_only_if_they_bend_the_profile() {
        let is_told = |path, count| {
            let mut profile = Builder::new().add(path, count).add("main", 400).finish();
            profile.samples[..count as usize]
                .iter_mut()
                .for_each(|it| it.end = End::AbsentStackPage);
            summary(&profile, Path::new("a.rec"), true).lines.concat().contains("cut short")
        };
        assert!(!is_told("work", 13) && !is_told("exit;do_exit_[k]", 100) && is_told("work", 100));
    }
}
