//! The walk from a sample's registers to the start of its thread.

use crate::cache::Cache;
use crate::rule::Answer;
use crate::signal::SignalFrame;
use crate::{
    AddressSpace, Arch, End, Frame, FrameKind, Location, Module, Registers, RuntimeAddress, Stack,
    Via, thread_start, x86,
};

/// The largest dump, filled with the smallest frames.
const MAX_FRAMES: usize = 65_536 / 4;

/// The sizes of address space that arm64 kernels use. The bits above may hold a signature.
const AARCH64_ADDRESS_BITS: [u32; 4] = [48, 47, 42, 39];

/// Walks stacks, and caches the rules that it finds. Use one for each thread.
#[derive(Default)]
pub struct Unwinder {
    cache: Cache,
    x86: x86::Cache,
}

/// A frame, and what is needed to leave it.
struct Position {
    frame: Frame,
    registers: Registers,
    /// Its index in the cache, or why the walk must end here.
    site: Result<usize, End>,
}

impl Unwinder {
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends the stack's frames to `frames`, leaf first.
    pub fn unwind(
        &mut self,
        registers: &Registers,
        stack: &Stack,
        space: &mut impl AddressSpace,
        frames: &mut Vec<Frame>,
    ) -> End {
        self.cache.trim();
        let mut walk = Walk { cache: &mut self.cache, x86: &mut self.x86, stack, space };
        let mut next = walk.leaf(registers);
        for _ in 0..MAX_FRAMES {
            match &next {
                Ok(position) => {
                    frames.push(position.frame);
                    next = walk.step(position);
                }
                Err(end) => return *end,
            }
        }
        End::TooDeep
    }
}

struct Walk<'a, Space> {
    cache: &'a mut Cache,
    x86: &'a mut x86::Cache,
    stack: &'a Stack<'a>,
    space: &'a mut Space,
}

impl<Space: AddressSpace> Walk<'_, Space> {
    fn leaf(&mut self, sampled: &Registers) -> Result<Position, End> {
        let saved = SignalFrame::half_entered(sampled, self.stack);
        let registers = saved.filter(|_| !self.returns_to_trampoline(sampled)).unwrap_or(*sampled);
        let mut leaf = self.interrupted(registers, Via::Registers)?;
        let signal_frame = leaf.site.ok().and_then(|site| self.cache.sites[site].signal_frame);
        if let Some(frame) = signal_frame.filter(|frame| frame.has_trapped) {
            // The pc is in whatever follows the trampoline, which must not lend its name.
            leaf.frame.kind = FrameKind::Return;
            if frame.is_half_left(&registers, self.stack) {
                leaf.site = Err(End::MissingRegister);
            }
        }
        Ok(leaf)
    }

    /// A handler that interrupted another at its start has the same lr, yet is wholly entered.
    fn returns_to_trampoline(&mut self, registers: &Registers) -> bool {
        let arch = registers.arch();
        let site = registers.get(arch.lr()).map(|lr| self.site(arch, lr, FrameKind::Return));
        matches!(site, Some(Ok(site)) if self.cache.sites[site].signal_frame.is_some())
    }

    fn step(&mut self, position: &Position) -> Result<Position, End> {
        let site = position.site?;
        if let Some(frame) = self.cache.sites[site].signal_frame {
            return self.leave_signal_frame(frame, position);
        }
        let mut first_failure = None;
        for attempt in 0.. {
            if attempt == self.cache.sites[site].answers.len() {
                let module = module_at(self.space, position.frame)?;
                if !self.cache.sites[site].ask_next_source(module) {
                    first_failure = first_failure.or(module.damage().map(|_| End::Damaged));
                    break;
                }
            }
            match self.try_answer(position, site, attempt) {
                // Only a rule that proved false gives way. Any other would be a guess.
                Err(end @ (End::BadReturnAddress | End::NoRule)) => {
                    first_failure = first_failure.or(Some(end));
                }
                outcome => return outcome,
            }
        }
        Err(first_failure.unwrap_or(End::NoRule))
    }

    fn try_answer(&mut self, at: &Position, site: usize, attempt: usize) -> Result<Position, End> {
        let site = &self.cache.sites[site];
        let (via, answer) = &site.answers[attempt];
        let registers = &at.registers;
        let caller = match answer {
            Answer::Origin => return Err(End::Complete),
            Answer::NoCaller => return Err(End::Coroutine),
            // The second argument of `clone` is the new thread's stack.
            Answer::CallerUnlessNewThread(_) if registers.get(1) == registers.sp() => {
                return Err(End::Complete);
            }
            Answer::Caller(rule) | Answer::CallerUnlessNewThread(rule) => {
                rule.apply(registers, site.kind, self.stack)?
            }
            Answer::Framehop => {
                let stepper = module_at(self.space, at.frame)?.stepper();
                stepper.step(site.address, site.kind, registers, self.stack, self.x86)?
            }
        };
        if site.kind == FrameKind::Return
            && caller.sp() == registers.sp()
            && caller.pc() == registers.pc()
        {
            return Err(End::BadReturnAddress);
        }
        self.returned(caller, *via)
    }

    fn leave_signal_frame(&mut self, frame: SignalFrame, at: &Position) -> Result<Position, End> {
        let registers = frame.restore(&at.registers, self.stack)?;
        let mut interrupted = self.interrupted(registers, Via::SignalFrame)?;
        if matches!(interrupted.site, Err(End::Unmapped)) {
            return Err(End::BadReturnAddress);
        }
        if registers.sp().is_none() {
            interrupted.site = Err(End::AlternateSignalStack);
        }
        Ok(interrupted)
    }

    fn interrupted(&mut self, registers: Registers, via: Via) -> Result<Position, End> {
        let address = registers.pc().ok_or(End::MissingRegister)?;
        let kind = FrameKind::Interrupted;
        let site = self.site(registers.arch(), address.0, kind);
        Ok(Position { frame: Frame { address, kind, via }, registers, site })
    }

    /// Accepts a caller only if its pc follows a call or starts a signal trampoline.
    fn returned(&mut self, registers: Registers, via: Via) -> Result<Position, End> {
        let arch = registers.arch();
        let raw = registers.get(arch.pc()).unwrap_or(0);
        if raw == 0 {
            let is_initial = |sp| thread_start::is_initial_stack_pointer(arch, self.stack, sp);
            let complete = registers.sp().is_some_and(is_initial);
            return Err(if complete { End::Complete } else { End::BadReturnAddress });
        }
        let widths: &[u32] = if arch == Arch::Aarch64 { &AARCH64_ADDRESS_BITS } else { &[64] };
        for bits in widths {
            let pc = raw & u64::MAX >> (64 - bits);
            let site = self.site(arch, pc, FrameKind::Return);
            let kind = match site.map(|index| &self.cache.sites[index]) {
                Ok(site) if site.signal_frame.is_some() => FrameKind::Interrupted,
                Ok(site) if site.follows_call => FrameKind::Return,
                Ok(_) | Err(End::Unmapped) => continue,
                Err(_) => FrameKind::Return,
            };
            let address = RuntimeAddress(arch.instruction_address(pc));
            return Ok(Position { frame: Frame { address, kind, via }, registers, site });
        }
        Err(End::BadReturnAddress)
    }

    fn site(&mut self, arch: Arch, pc: u64, kind: FrameKind) -> Result<usize, End> {
        let instruction = arch.instruction_address(pc);
        match self.space.locate(RuntimeAddress(instruction)) {
            Location::Unmapped => Err(End::Unmapped),
            Location::Code { module, address } if module.arch() == arch => {
                Ok(self.cache.site(module, address.0 | (pc - instruction), kind))
            }
            // The vDSO calls nothing, so code outside it can return only to its signal trampoline.
            Location::MissingVdso if (arch, kind) == (Arch::Aarch64, FrameKind::Return) => {
                Ok(self.cache.vdso_trampoline())
            }
            _ => Err(End::MissingBinary),
        }
    }
}

fn module_at(space: &mut impl AddressSpace, frame: Frame) -> Result<&Module, End> {
    match space.locate(frame.address) {
        Location::Code { module, .. } => Ok(module),
        _ => Err(End::MissingBinary),
    }
}
