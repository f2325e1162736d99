//! What a reader should know before trusting a recording.

use std::collections::BTreeMap;

use stackwire_profile::units::{self, counted};
use stackwire_profile::{End, Profile, Warning, WarningCode};

/// The share of one CPU above which a capture is said to be costly.
const COSTLY_PERCENT: u128 = 5;
/// In a shorter job, starting and ending outweigh sampling, and no flag helps.
const SHORTEST_COSTLY_NS: u64 = 1_000_000_000;

/// The reasons why samples are missing: damage, a cut, and losses.
pub fn defects(profile: &Profile) -> Vec<Warning> {
    let mut defects = Vec::new();
    let is_damage = |warning: &&Warning| {
        matches!(warning.code, WarningCode::DamagedRecording | WarningCode::MemoryShort)
    };
    defects.extend(profile.health.warnings.iter().filter(is_damage).cloned());
    if !profile.health.finished && !profile.health.is_only_damaged {
        let length = units::duration(profile.duration_ns);
        let message =
            format!("this recording was cut off after {length}; what came later is missing.");
        defects.push(Warning::new(WarningCode::CutOff, message));
    }
    let lost = profile.gaps.lost();
    if lost > 0 {
        let causes = profile.gaps.lost_by().into_iter().filter(|&(_, count)| count > 0);
        let causes: Vec<_> = causes
            .map(|(cause, count)| format!("{}: {}", cause.name(), units::count(count)))
            .collect();
        let share = units::share(lost, lost.saturating_add(profile.samples.len() as u64));
        let message = format!(
            "this recording lost {} ({share}; {}), so its totals are too low. \
             A lower rate (-F) or a smaller --stack-size loses less.",
            counted(lost, "sample"),
            causes.join(", ")
        );
        defects.push(Warning::new(WarningCode::LostSamples, message));
    }
    defects
}

/// What every view starts with.
pub fn cautions(profile: &Profile) -> Vec<Warning> {
    let misleads = |warning: &&Warning| {
        warning.code == WarningCode::NotTheWaitersStack || warning.code.qualifies_totals()
    };
    let misleading = profile.health.warnings.iter().filter(misleads).cloned();
    defects(profile).into_iter().chain(misleading).collect()
}

/// The warnings stored in the recording, and its defects.
pub fn warnings(profile: &Profile) -> Vec<Warning> {
    let stored = &profile.health.warnings;
    let is_new = |defect: &Warning| stored.iter().all(|warning| warning.code != defect.code);
    defects(profile)
        .into_iter()
        .filter(is_new)
        .chain(stored.iter().cloned())
        .chain(cost_warning(profile))
        .chain(super::bends::bends(profile))
        .collect()
}

/// What the capture cost the board, in words.
pub fn cost(profile: &Profile) -> Option<String> {
    let cost = profile.health.cost?;
    let link = match cost.link_ns {
        0 => String::new(),
        time => format!(" and {} for its link", units::duration(time)),
    };
    let share = units::share(cost.total_ns(), profile.duration_ns);
    Some(format!("{share} of one CPU: {} for the agent{link}", units::duration(cost.agent_ns)))
}

pub fn cost_warning(profile: &Profile) -> Option<Warning> {
    let (cost, length) = (profile.health.cost?.total_ns(), profile.duration_ns);
    if length < SHORTEST_COSTLY_NS || u128::from(cost) * 100 <= u128::from(length) * COSTLY_PERCENT
    {
        return None;
    }
    let timed = profile.samples.iter().filter(|sample| profile.event(sample).frequency.is_some());
    let outnumbers = |origin| profile.instants_of(origin).count() > profile.samples.len();
    let cure = match profile.metadata.events.iter().filter_map(|event| event.frequency).max() {
        _ if let Some(name) =
            profile.origins.iter().find(|it| outnumbers(it)).and_then(|it| it.event) =>
        {
            format!("Most of its records are those of `{name}`. Leave that out of --tracks.")
        }
        Some(hertz) if timed.count() * 2 >= profile.samples.len() => {
            let fitting = u128::from(hertz) * u128::from(length) * (COSTLY_PERCENT - 1) / 100;
            format!("A lower rate costs less, as in -F {}.", (fitting / u128::from(cost)).max(1))
        }
        _ => {
            "Fewer events cost less: narrow -e, add a --filter, or take one in N with -c N.".into()
        }
    };
    let message = format!(
        "the capture took {} of one of the board's CPUs, which may have slowed the job.\n{cure}",
        units::share(cost, length)
    );
    Some(Warning::new(WarningCode::CostlyCapture, message))
}

/// How many user stacks ended in each way.
pub fn stack_ends(profile: &Profile) -> BTreeMap<End, u64> {
    let mut ends = BTreeMap::new();
    for sample in profile.samples.iter().filter(|sample| sample.end.has_user_stack()) {
        *ends.entry(sample.end).or_default() += 1;
    }
    ends
}

/// What an ending means, and what to do about it.
pub fn advice(end: End) -> &'static str {
    match end {
        End::Truncated => {
            "deeper than the dump, and snapshots of the rest were too few or showed different callers; \
             record for longer, or with a larger --stack-size if 64 KiB would hold it"
        }
        End::MissingBinary => {
            "a binary was not found; give --sysroot or --symbols, or run `stackwire fetch`"
        }
        End::NoRule => {
            "code with no rule to leave it by, such as assembly that switches stacks; debug files help only if it is compiled code"
        }
        End::Unmapped => "an address lies in no mapping that the agent saw",
        End::AbsentStackPage => {
            "a page of the stack was not in memory yet; it passes once the agent has read that page"
        }
        End::AlternateSignalStack => "a signal handler ran on a stack of its own",
        End::GeneratedCode => {
            "generated code that keeps no frame pointer; most runtimes have a flag to keep one"
        }
        End::ReturnProbe => {
            "a return probe has replaced a return address; remove it from uprobe_events, or stop the tool that set it"
        }
        End::Damaged => "a binary is damaged; give a sound copy with --symbols",
        End::BadReturnAddress => {
            "the caller found cannot be the true one, as when a stack is being switched or was overwritten"
        }
        End::MissingRegister => "unwinding needs a register that was not captured",
        End::Coroutine => "a coroutine's stack, which has no caller",
        End::TooDeep => "more frames than the unwinder follows",
        End::NoRegisters => "the kernel gave no user registers; see `stackwire doctor`",
        End::CallChain => "only the frames that the kernel gave, with no word of why they end",
        _ => "",
    }
}
