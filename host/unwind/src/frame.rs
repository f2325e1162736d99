//! What a walk yields: frames, how each was found, and why the walk ended.

use crate::RuntimeAddress;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    /// Without the Thumb bit or a pointer-authentication code.
    pub address: RuntimeAddress,
    pub kind: FrameKind,
    pub via: Via,
}

impl Frame {
    /// The address to name the frame by. A call can be its function's last instruction, so a
    /// return address is moved back into the call.
    pub fn lookup_address(&self) -> RuntimeAddress {
        match self.kind {
            FrameKind::Interrupted => self.address,
            FrameKind::Return => RuntimeAddress(self.address.0.saturating_sub(1)),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// The next instruction to run: a sampled pc, one that a signal interrupted, or the start of
    /// a signal trampoline.
    Interrupted,
    /// The instruction after a call, or after the system call that ends a signal trampoline.
    Return,
}

/// How a frame was found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Via {
    Registers,
    EhFrame,
    DebugFrame,
    Exidx,
    Analysis,
    SignalFrame,
    /// In generated code, and in x86-64 code with no tables.
    FramePointer,
    GoTable,
    /// No rule led to it, but the calls and frame sizes above leave no other choice.
    Deduced,
}

impl Via {
    pub fn name(self) -> &'static str {
        match self {
            Self::Registers => "registers",
            Self::EhFrame => "eh-frame",
            Self::DebugFrame => "debug-frame",
            Self::Exidx => "exidx",
            Self::Analysis => "analysis",
            Self::SignalFrame => "signal-frame",
            Self::FramePointer => "frame-pointer",
            Self::GoTable => "go-table",
            Self::Deduced => "deduced",
        }
    }
}

/// Why a walk ended. The last frame is the one whose caller was not found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum End {
    /// In the first function of a process, a thread, a goroutine or a fiber.
    Complete,
    /// The stack is deeper than the dump.
    Truncated,
    /// The kernel stopped copying the stack at a page that was not in memory.
    AbsentStackPage,
    /// The last frame's binary is not at hand.
    MissingBinary,
    /// Neither tables nor analysis describe the last frame.
    NoRule,
    /// The rule gave a caller that cannot be true.
    BadReturnAddress,
    /// The rule needs a register that was not captured.
    MissingRegister,
    /// The pc lies in no executable mapping.
    Unmapped,
    /// A signal handler ran on `sigaltstack`, and the interrupted stack was not dumped.
    AlternateSignalStack,
    /// In generated code that keeps no frame pointer.
    GeneratedCode,
    /// A return probe has replaced the return address, which only the kernel knows.
    ReturnProbe,
    /// There is no rule, and the last frame's binary is damaged.
    Damaged,
    /// More frames than are followed.
    TooDeep,
}

impl End {
    pub fn name(self) -> &'static str {
        match self {
            Self::Complete => "complete",
            Self::Truncated => "truncated",
            Self::AbsentStackPage => "absent-stack-page",
            Self::MissingBinary => "missing-binary",
            Self::NoRule => "no-rule",
            Self::BadReturnAddress => "bad-return-address",
            Self::MissingRegister => "missing-register",
            Self::Unmapped => "unmapped",
            Self::AlternateSignalStack => "alternate-signal-stack",
            Self::GeneratedCode => "generated-code",
            Self::ReturnProbe => "return-probe",
            Self::Damaged => "damaged",
            Self::TooDeep => "too-deep",
        }
    }
}
