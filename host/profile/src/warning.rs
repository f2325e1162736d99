//! What is wrong with a recording or a comparison, under codes that scripts can rely on.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Warning {
    pub code: WarningCode,
    /// What is wrong, why, and what to do.
    pub message: String,
}

impl Warning {
    pub fn new(code: WarningCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into() }
    }
}

/// Recordings and JSON spell these in kebab case, so a released one keeps its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WarningCode {
    CommandFailed,
    CostlyCapture,
    CpuOffline,
    CpuThrottled,
    CutOff,
    DamagedBinary,
    DamagedPerfData,
    DamagedRecording,
    DebuginfodFailed,
    DifferentFrequencies,
    DifferentSystems,
    Estimated,
    FetchFailed,
    FtraceInUse,
    HoldEnded,
    JobEndedEarly,
    KernelModuleReplaced,
    KprobeUnused,
    LostLog,
    LostMappings,
    LostMarks,
    LostReleases,
    LostSamples,
    MemoryGrew,
    MemoryLowered,
    MemoryShort,
    MismatchedBinary,
    MissingDebugFile,
    Multiplexed,
    NoAllocations,
    NoCallerRegs,
    NoKernelSymbols,
    NoSamples,
    NoSchedstats,
    NoStackDumps,
    NoisyGate,
    NotTheWaitersStack,
    OutputDropped,
    PmuExcludeUnsupported,
    PmuFallback,
    RateLowered,
    SingleRun,
    SmallRings,
    SomeCpusOnly,
    SpoolFull,
    StacksNotJoined,
    StoreFailed,
    Suspended,
    Throttled,
    TooFewRegisters,
    TrackGap,
    Undersampled,
    UnknownPerfLayout,
    UnknownRecords,
    UnnamedCode,
    Unsupported,
    UnverifiedBinary,
    UserModeOnly,
    /// One that a later release stored.
    #[serde(untagged)]
    Other(String),
}

impl WarningCode {
    /// Whether a reader who is not told would take a total or a time for more than it is.
    pub fn qualifies_totals(&self) -> bool {
        use WarningCode::*;
        matches!(
            self,
            CpuOffline
                | Estimated
                | LostLog
                | LostMarks
                | LostReleases
                | SomeCpusOnly
                | SpoolFull
                | StoreFailed
                | Suspended
                | Undersampled
                | UnknownPerfLayout
                | UnknownRecords
        )
    }
}

impl std::fmt::Display for WarningCode {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}
