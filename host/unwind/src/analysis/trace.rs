//! Follows control flow from one point, up to the calls and returns that it reaches, and notes the
//! frame's shape at each instruction.
//!
//! A trace is made of runs. A run goes straight on through conditional branches, whose targets
//! start runs of their own. A run that contradicts itself, as when it returns with part of its
//! frame still on the stack, was not code of this function, and is taken back.

use std::ops::Range;

use super::explorer::{Explorer, Finding};
use super::map::Cell;
use super::shape::{Fit, Role};
use super::state::State;
use super::step::Run;
use super::value::Value;
use crate::decode::{Condition, Instruction, Mode, Op};
use crate::rule::Place;

/// A guess is forgiven one contradiction in this many runs.
const RUNS_PER_FAILURE: usize = 4;

/// How sure we are that a trace starts at real code with the right state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    /// A symbol or a call says so.
    Certain,
    /// It follows a call, which may never return. The first run decides.
    Likely,
    /// Nothing leads here. Nearly every run must make sense.
    Guess,
}

pub(super) struct Contradiction;

/// Whether a run goes on.
pub(super) enum Flow {
    Next,
    Stop,
}

pub(super) struct Trace<'a, 'b> {
    pub explorer: &'a mut Explorer<'b>,
    pub trust: Trust,
    /// The function, as far as known starts can tell.
    pub bounds: Range<u32>,
    /// Runs yet to make. Their addresses carry the Thumb bit.
    pub queue: Vec<(u32, State)>,
    pub findings: Vec<Finding>,
}

impl Trace<'_, '_> {
    /// What the trace found, unless it was taken back.
    pub fn follow(mut self, start: u32, state: State) -> Option<Vec<Finding>> {
        if self.trust != Trust::Certain && self.starts_on_flags(start) {
            return None;
        }
        self.queue.push((start, state));
        let beginning = self.explorer.map.checkpoint();
        let (mut runs, mut failures) = (0, 0);
        while let Some((target, state)) = self.queue.pop() {
            let checkpoint = self.explorer.map.checkpoint();
            let (queued, found) = (self.queue.len(), self.findings.len());
            let is_first = runs == 0;
            match (self.run(target, state), self.trust, is_first) {
                (Ok(()), ..) => {}
                (Err(_), Trust::Certain, true) => self.findings.push(Finding::MayReturn),
                (Err(_), _, true) => {
                    self.explorer.map.roll_back(beginning);
                    return None;
                }
                // Compilers branch to nowhere for a case that cannot happen.
                (Err(_), ..) => {
                    self.explorer.map.roll_back(checkpoint);
                    self.queue.truncate(queued);
                    self.findings.truncate(found);
                    failures += 1;
                }
            }
            runs += 1;
        }
        if self.trust == Trust::Guess && failures * RUNS_PER_FAILURE > runs {
            self.explorer.map.roll_back(beginning);
            return None;
        }
        Some(self.findings)
    }

    /// The flags mean nothing after a call or at an entry, but most literals read as conditional.
    fn starts_on_flags(&self, start: u32) -> bool {
        let first = self.explorer.mode_at(start).decode(self.explorer.code, start & !1);
        self.explorer.mode_at(start) == Mode::Arm
            && first.is_some_and(|first| first.condition != Condition::ALWAYS)
            && !self.turns_flags_into_number(start)
            && !self.follows_kernel_helper(start)
    }

    /// Before ARMv6, glibc calls `__kuser_cmpxchg` with `sub pc, r3, #63`. It answers in the carry.
    fn follows_kernel_helper(&self, start: u32) -> bool {
        const SUB_PC: u32 = 0xe240_f000;
        const REGISTER_AND_AMOUNT: u32 = 0x000f_00ff;
        let before = self.explorer.code.u32(start.wrapping_sub(4).into());
        before.is_some_and(|word| word & !REGISTER_AND_AMOUNT == SUB_PC)
    }

    /// Soft-float comparisons return in the flags. Their callers go on with `movCC r0, #1` and its opposite.
    fn turns_flags_into_number(&self, start: u32) -> bool {
        const MOV_R0_1: u32 = 0x03a0_0001;
        const CONDITION_AND_VALUE: u32 = 1 << 28 | 1;
        let word = |distance| self.explorer.code.u32(u64::from(start) + distance);
        word(0).is_some_and(|first| {
            first & 0x0fff_ffff == MOV_R0_1 && word(4) == Some(first ^ CONDITION_AND_VALUE)
        })
    }

    fn run(&mut self, target: u32, state: State) -> Result<(), Contradiction> {
        let mut run = Run::new(target & !1, self.explorer.mode_at(target), state);
        loop {
            self.explorer.budget = self.explorer.budget.checked_sub(1).ok_or(Contradiction)?;
            self.update_shape(&mut run)?;
            if let Flow::Stop = self.arrive(&mut run)? {
                return Ok(());
            }
            let instruction = run.decode(self.explorer).ok_or(Contradiction)?;
            if matches!(instruction.op, Op::Call(_) | Op::CallRegister)
                && run.state.keeper().is_some()
            {
                run.state.set(self.explorer.arch.lr(), Value::Spent);
                self.update_shape(&mut run)?;
            }
            self.mark(&run, instruction)?;
            if let Flow::Stop = self.step(&mut run, instruction)? {
                return Ok(());
            }
        }
    }

    fn update_shape(&mut self, run: &mut Run) -> Result<(), Contradiction> {
        if !std::mem::take(&mut run.state.changed) {
            return Ok(());
        }
        let shape = run.state.shape(run.mode);
        if self.trust == Trust::Guess && shape.role != Role::Origin {
            let preserved = &shape.preserved[..self.explorer.arch.preserved().len()];
            let is_adrift = shape.sp.is_none() && shape.anchor.or(shape.padding).is_none();
            // A function that never returns saves its return address, but may spoil the rest.
            let is_reckless =
                !run.state.had_frame && (is_adrift || preserved.contains(&Place::Lost));
            if is_reckless || shape.sp > Some(0) || shape.return_address == Place::Lost {
                return Err(Contradiction);
            }
        }
        run.shape = self.explorer.shapes.number(shape);
        Ok(())
    }

    /// Decides what it means that the run has come to its address.
    fn arrive(&mut self, run: &mut Run) -> Result<Flow, Contradiction> {
        let (arch, map) = (self.explorer.arch, &self.explorer.map);
        let shape = &self.explorer.shapes[run.shape];
        if map.is_start(run.address) && run.address != self.bounds.start {
            if !shape.is_empty(arch) {
                return Err(Contradiction);
            }
            self.findings.push(Finding::TailCall(run.address | run.mode.thumb_bit()));
            return Ok(Flow::Stop);
        }
        match map.get(run.address) {
            Cell::Unexplored => Ok(Flow::Next),
            Cell::Code { shape: known, mode, .. } if mode == run.mode => {
                match self.explorer.shapes[known].fit(shape) {
                    Fit::Conflict => Err(Contradiction),
                    Fit::Same => {
                        // Frameless code may be shared with a function that returns.
                        if shape.is_empty(arch) {
                            self.findings.push(Finding::MayReturn);
                        }
                        Ok(Flow::Stop)
                    }
                    Fit::Grown => {
                        if self.explorer.shapes[known].sp != shape.sp {
                            run.state.set(arch.sp(), Value::Unknown);
                        }
                        self.update_shape(run).map(|()| Flow::Next)
                    }
                }
            }
            Cell::Described if shape.is_empty(arch) => {
                self.findings.push(Finding::MayReturn);
                Ok(Flow::Stop)
            }
            _ => Err(Contradiction),
        }
    }

    fn mark(&mut self, run: &Run, instruction: Instruction) -> Result<(), Contradiction> {
        let map = &mut self.explorer.map;
        if instruction.size == 4 {
            let rest = run.address + 2;
            if map.is_start(rest) || !matches!(map.get(rest), Cell::Unexplored | Cell::Rest) {
                return Err(Contradiction);
            }
            map.set(rest, Cell::Rest);
        }
        let is_call = matches!(instruction.op, Op::Call(_) | Op::CallRegister);
        map.set(run.address, Cell::Code { shape: run.shape, mode: run.mode, is_call });
        if let Some((_, state)) = &run.guarded {
            let shape = self.explorer.shapes.number(state.shape(run.mode));
            self.findings.push(Finding::Alternative { address: run.address, shape });
        }
        Ok(())
    }
}
