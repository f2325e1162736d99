//! What a reader should know before trusting a recording.

use std::collections::BTreeMap;

use stackwire_profile::units::{self, counted};
use stackwire_profile::{End, Profile, Warning, WarningCode};

/// The reasons why samples are missing: damage, a cut, and losses.
pub fn defects(profile: &Profile) -> Vec<Warning> {
    let mut defects = Vec::new();
    let is_damage = |warning: &&Warning| warning.code == WarningCode::DamagedRecording;
    defects.extend(profile.health.warnings.iter().filter(is_damage).cloned());
    if !profile.health.finished && !profile.health.is_only_damaged {
        let length = units::duration(profile.duration_ns);
        let message =
            format!("this recording was cut off after {length}; what came later is missing.");
        defects.push(Warning::new(WarningCode::CutOff, message));
    }
    let lost = profile.health.lost();
    if lost > 0 {
        let causes = profile.health.lost_by().into_iter().filter(|&(_, count)| count > 0);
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
    let misleads = |warning: &&Warning| warning.code == WarningCode::NotTheWaitersStack;
    let misleading = profile.health.warnings.iter().filter(misleads).cloned();
    defects(profile).into_iter().chain(misleading).collect()
}

/// The warnings stored in the recording, and its defects.
pub fn warnings(profile: &Profile) -> Vec<Warning> {
    let stored = &profile.health.warnings;
    let is_new = |defect: &Warning| stored.iter().all(|warning| warning.code != defect.code);
    defects(profile).into_iter().filter(is_new).chain(stored.iter().cloned()).collect()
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
        End::Truncated => "deeper than the dump; record with a larger --stack-size",
        End::MissingBinary => {
            "a binary was not found; give --sysroot or --symbols, or run `stackwire fetch`"
        }
        End::NoRule => "no way to unwind a function; build it with -g or -funwind-tables",
        End::Unmapped => "an address lies in no known file, as in generated code",
        End::AbsentStackPage => "a page of the stack was not in memory",
        End::AlternateSignalStack => "a signal handler ran on a stack of its own",
        End::Damaged => "a binary is damaged; give a sound copy with --symbols",
        End::BadReturnAddress => {
            "the caller found cannot be the true one; give debug files with --symbols"
        }
        End::MissingRegister => "unwinding needs a register that was not captured",
        End::Coroutine => "a coroutine's stack, which has no caller",
        End::TooDeep => "more frames than the unwinder follows",
        End::NoRegisters => "the kernel gave no user registers; see `stackwire doctor`",
        End::CallChain => "only the frames that the kernel gave, with no word of why they end",
        _ => "",
    }
}
