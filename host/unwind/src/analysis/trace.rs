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
use super::state::{State, Value};
use crate::Arch;
use crate::decode::{Condition, Instruction, Mode, Op, Transfer};
use crate::rule::Place;

/// How sure we are that a trace starts at real code with the right state.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    /// A symbol or a call says so.
    Certain,
    /// It follows a call, which may never return. The first run decides.
    Likely,
    /// Nothing leads here. Every run must make sense.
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

/// One run, at its current instruction.
pub(super) struct Run {
    pub address: u32,
    pub mode: Mode,
    pub state: State,
    /// The number of the state's shape.
    shape: u32,
    /// The state if a condition holds, while instructions under it take the frame down.
    guarded: Option<(Condition, State)>,
    if_then: u8,
    compared: Option<(u8, u32)>,
    /// A register that was just checked against the size of a table, and that size.
    pub bound: Option<(u8, u32)>,
}

impl Trace<'_, '_> {
    /// What the trace found, unless it was taken back.
    pub fn follow(mut self, start: u32, state: State) -> Option<Vec<Finding>> {
        if self.trust != Trust::Certain && self.starts_on_flags(start) {
            return None;
        }
        self.queue.push((start, state));
        let (mut is_first, beginning) = (true, self.explorer.map.checkpoint());
        while let Some((target, state)) = self.queue.pop() {
            let checkpoint = self.explorer.map.checkpoint();
            let (queued, found) = (self.queue.len(), self.findings.len());
            match (self.run(target, state), self.trust, is_first) {
                (Ok(()), ..) => {}
                (Err(_), Trust::Certain, true) => self.findings.push(Finding::Returns),
                (Err(_), Trust::Guess, _) | (Err(_), Trust::Likely, true) => {
                    self.explorer.map.roll_back(beginning);
                    return None;
                }
                // Compilers branch to nowhere for a case that cannot happen.
                (Err(_), ..) => {
                    self.explorer.map.roll_back(checkpoint);
                    self.queue.truncate(queued);
                    self.findings.truncate(found);
                }
            }
            is_first = false;
        }

        Some(self.findings)
    }

    /// The flags mean nothing after a call or at an entry, but most literals read as conditional.
    fn starts_on_flags(&self, start: u32) -> bool {
        let first = self.explorer.mode_at(start).decode(self.explorer.code, start & !1);
        self.explorer.mode_at(start) == Mode::Arm
            && first.is_some_and(|first| first.condition != Condition::ALWAYS)
    }

    fn run(&mut self, target: u32, mut state: State) -> Result<(), Contradiction> {
        state.changed = true;
        let mode = self.explorer.mode_at(target);
        let address = target & !1;
        let mut run = Run {
            address,
            mode,
            state,
            shape: 0,
            guarded: None,
            if_then: 0,
            compared: None,
            bound: None,
        };
        loop {
            self.explorer.budget = self.explorer.budget.checked_sub(1).ok_or(Contradiction)?;
            self.update_shape(&mut run)?;
            if let Flow::Stop = self.arrive(&mut run)? {
                return Ok(());
            }
            let instruction = run.decode(self.explorer).ok_or(Contradiction)?;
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
            let is_adrift = shape.sp.is_none() && shape.anchor.is_none();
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
                            self.findings.push(Finding::Returns);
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
                self.findings.push(Finding::Returns);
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

    fn step(&mut self, run: &mut Run, instruction: Instruction) -> Result<Flow, Contradiction> {
        let Instruction { size, condition, op } = instruction;
        let next = run.address + size;
        if matches!(condition, Condition::HIGHER | Condition::LOWER_OR_SAME) {
            run.bound = run.compared.map(|(register, last)| (register, last.saturating_add(1)));
        }
        match op {
            Op::Invalid => return Err(Contradiction),
            Op::Trap if condition == Condition::ALWAYS => return Ok(Flow::Stop),
            Op::IfThen(conditions) => run.if_then = conditions,
            Op::Compare { register, value } => run.compared = Some((register, value)),
            Op::SystemCall => {
                if let (Flow::Stop, Condition::ALWAYS) = (self.system_call(run), condition) {
                    return Ok(Flow::Stop);
                }
            }
            Op::Call(callee) => return self.call(run, instruction, Some(callee)),
            Op::CallRegister => return self.call(run, instruction, None),
            Op::Branch(target) if condition == Condition::ALWAYS => {
                return self.branch(run, instruction, target);
            }
            Op::Branch(target) => {
                let mut taken = run.state_if(condition);
                part_parent_from_child(condition, &mut taken, &mut run.state);
                self.conditional_branch(run.address, target, taken)?;
            }
            Op::TableBranch { index, entry_size } => {
                let state = run.state.clone();
                self.offset_table(run, &state, index, entry_size);
                if condition == Condition::ALWAYS {
                    return Ok(Flow::Stop);
                }
            }
            _ if condition == Condition::ALWAYS => {
                self.inspect(run, op)?;
                let code = self.explorer.code;
                if let Some((_, state)) = &mut run.guarded {
                    state.execute(op, run.mode, run.address, code);
                }
                if let Some(target) = run.state.execute(op, run.mode, run.address, code) {
                    return self.jump(run, instruction, target, run.state.clone());
                }
            }
            _ => self.conditional(run, instruction)?,
        }
        run.address = next;
        Ok(Flow::Next)
    }

    /// Notes the data that an instruction reads, and notices the prologue of another function.
    fn inspect(&mut self, run: &Run, op: Op) -> Result<(), Contradiction> {
        let arch = self.explorer.arch;
        match op {
            Op::Literal { address, size, .. } => self.explorer.map.mark_data(address, size),
            // No function has a use for what its caller keeps in a preserved register.
            Op::Transfer(Transfer { base: used, .. }) | Op::LoadIndexed { base: used, .. }
                if self.trust == Trust::Guess
                    && used != arch.lr()
                    && run.state.get(used) == Value::Entry(used) =>
            {
                return Err(Contradiction);
            }
            Op::Transfer(transfer) if transfer.load => {
                if let Value::Address(base) = run.state.get(transfer.base) {
                    let size = (transfer.registers.count() as u64 * arch.word_size()) as u32;
                    self.explorer.map.mark_data(base.wrapping_add_signed(transfer.offset), size);
                }
            }
            _ if is_prologue(arch, op)
                && (run.state.is_saved(arch.lr()) || run.state.get(arch.lr()) == Value::Spent) =>
            {
                return Err(Contradiction);
            }
            _ => {}
        }
        Ok(())
    }

    fn conditional(
        &mut self,
        run: &mut Run,
        instruction: Instruction,
    ) -> Result<(), Contradiction> {
        let Instruction { condition, op, .. } = instruction;
        if op == Op::Clobber(0) {
            return Ok(());
        }
        self.inspect(run, op)?;
        let was_guarded = run.guarded.as_ref().is_some_and(|(guard, _)| *guard == condition);
        let mut state = run.state_if(condition);
        if let Some(target) = state.execute(op, run.mode, run.address, self.explorer.code) {
            return self.jump(run, instruction, target, state).map(drop);
        }
        let sp = self.explorer.arch.sp();
        let is_alloca = match (run.state.get(sp), state.get(sp)) {
            _ if matches!(op, Op::Transfer(_)) || run.state.anchor(run.mode).is_none() => false,
            (Value::Stack(before), Value::Stack(after)) => after < before,
            _ => true,
        };
        if state.get(sp) != run.state.get(sp) && !is_alloca {
            run.guarded = Some((condition, state));
        } else if !was_guarded {
            run.state.merge(&state);
        }
        Ok(())
    }

    fn system_call(&mut self, run: &mut Run) -> Flow {
        let (number, clones, exits): (_, [_; 2], &[_]) = match self.explorer.arch {
            // The exits are `exit` and the returns from a signal handler.
            Arch::Arm => (run.state.get(7), [120, 435], &[1, 119, 173]),
            _ => (run.state.get(8), [220, 435], &[93, 139]),
        };
        run.state.set(0, Value::Unknown);
        let Value::Number(number) = number else { return Flow::Next };
        // `fork` and `vfork` make the same call, but give the child no new stack.
        let has_new_stack = !matches!(run.state.get(1), Value::Number(0) | Value::Stack(_));
        if clones.contains(&number) && has_new_stack && !run.state.had_frame {
            run.state.set_role(Role::Cloning);
        }
        if exits.contains(&number) { Flow::Stop } else { Flow::Next }
    }
}

impl Run {
    fn decode(&mut self, explorer: &Explorer) -> Option<Instruction> {
        let mut instruction = self.mode.decode(explorer.code, self.address)?;
        if self.if_then != 0 {
            instruction.condition = Condition(self.if_then >> 4);
            let is_last = self.if_then & 7 == 0;
            self.if_then = if is_last { 0 } else { self.if_then & 0xe0 | self.if_then << 1 & 0x1f };
        }
        Some(instruction)
    }

    fn state_if(&mut self, condition: Condition) -> State {
        match self.guarded.take_if(|(guard, _)| *guard == condition) {
            Some((_, state)) => state,
            None => self.state.clone(),
        }
    }
}

/// A push of the link register.
pub(super) fn is_prologue(arch: Arch, op: Op) -> bool {
    let Op::Transfer(mut transfer) = op else { return false };
    let pushes = !transfer.load && transfer.base == arch.sp() && transfer.writeback < 0;
    pushes && transfer.registers.any(|register| register == arch.lr())
}

/// `clone` returns zero in the new thread.
fn part_parent_from_child(condition: Condition, taken: &mut State, not_taken: &mut State) {
    let (child, parent) = match condition {
        _ if taken.role() != Role::Cloning => return,
        Condition::EQUAL => (taken, not_taken),
        Condition::NOT_EQUAL => (not_taken, taken),
        _ => return,
    };
    child.set_role(Role::Origin);
    parent.set_role(Role::Ordinary);
}
