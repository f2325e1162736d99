//! What is wrong with a recording or a comparison, under codes that scripts can rely on.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Warning {
    pub code: WarningCode,
    /// What is wrong, why, and what to do.
    pub message: String,
    /// It tells of a choice that the user left to us, so only `info` shows it.
    #[serde(skip)]
    pub is_remark: bool,
}

impl Warning {
    pub fn new(code: WarningCode, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), is_remark: false }
    }

    pub fn remark_if(self, is_remark: bool) -> Self {
        Self { is_remark, ..self }
    }
}

/// What a reader shows. It repeats only the warnings that bear on that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Figures {
    Samples,
    Waits,
    Spans,
    Tracks,
    Heap,
    Log,
    Crashes,
}

/// Recordings and JSON spell these in kebab case, so a released one keeps its name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum WarningCode {
    AuditIncomplete,
    CallsLetGo,
    CallsMissed,
    CallsRefused,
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
    IncompleteCore,
    InlinedCalls,
    JobEndedEarly,
    KernelModuleReplaced,
    KernelStacksCut,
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
    SpoolThinned,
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
    UnseenProcesses,
    Unsupported,
    UnverifiedBinary,
    UserModeOnly,
    /// One that a later release stored.
    #[serde(untagged)]
    Other(String),
}

impl WarningCode {
    /// The figures that a reader who is not told would take for more than they are.
    pub fn bears_on(&self) -> &'static [Figures] {
        use {Figures::*, WarningCode::*};
        match self {
            CutOff | DamagedRecording | MemoryShort | SpoolFull | StoreFailed | Suspended
            | UnknownPerfLayout | UnknownRecords => {
                &[Samples, Waits, Spans, Tracks, Heap, Log, Crashes]
            }
            CpuThrottled => &[Samples, Waits, Spans, Tracks],
            CpuOffline | StacksNotJoined => &[Samples, Waits],
            Estimated | NotTheWaitersStack | SomeCpusOnly | Throttled | Undersampled => &[Samples],
            KernelStacksCut => &[Samples],
            LostMappings => &[Samples, Waits, Heap],
            MemoryGrew => &[Samples, Tracks],
            SpoolThinned => &[Waits, Spans],
            CallsLetGo | CallsMissed | InlinedCalls => &[Spans],
            LostMarks => &[Spans, Tracks],
            Multiplexed | TrackGap => &[Tracks],
            LostReleases | UnseenProcesses => &[Heap],
            LostLog => &[Log],
            IncompleteCore => &[Crashes],
            _ => &[],
        }
    }

    /// Whether it is about binaries and debug files, which the user can give to any reader.
    pub fn is_about_symbols(&self) -> bool {
        use WarningCode::*;
        matches!(
            self,
            DamagedBinary
                | DebuginfodFailed
                | FetchFailed
                | MismatchedBinary
                | MissingDebugFile
                | UnnamedCode
                | UnverifiedBinary
        )
    }
}

impl std::fmt::Display for WarningCode {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(out)
    }
}
