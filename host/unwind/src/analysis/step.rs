//! One instruction of a run: its condition, the data that it reads, and system calls.

use super::explorer::Explorer;
use super::shape::Role;
use super::state::State;
use super::trace::{Contradiction, Flow, Trace, Trust};
use super::value::Value;
use crate::Arch;
use crate::decode::{Condition, Instruction, Mode, Op, Transfer};

const SIGALTSTACK: u32 = 186;

/// One run, at its current instruction.
pub(super) struct Run {
    pub address: u32,
    pub mode: Mode,
    pub state: State,
    /// The number of the state's shape.
    pub shape: u32,
    /// The state if a condition holds, while instructions under it take the frame down.
    pub guarded: Option<(Condition, State)>,
    if_then: u8,
    compared: Option<(u8, u32)>,
    /// A register that was just checked against the size of a table, and that size.
    pub bound: Option<(u8, u32)>,
}

impl Run {
    pub fn new(address: u32, mode: Mode, mut state: State) -> Self {
        state.changed = true;
        Self {
            address,
            mode,
            state,
            shape: 0,
            guarded: None,
            if_then: 0,
            compared: None,
            bound: None,
        }
    }

    pub fn decode(&mut self, explorer: &Explorer) -> Option<Instruction> {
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

impl Trace<'_, '_> {
    pub(super) fn step(
        &mut self,
        run: &mut Run,
        instruction: Instruction,
    ) -> Result<Flow, Contradiction> {
        let Instruction { size, condition, op } = instruction;
        let next = run.address + size;
        if matches!(condition, Condition::HIGHER | Condition::LOWER_OR_SAME) {
            run.bound = run.compared.map(|(register, last)| (register, last.saturating_add(1)));
        }
        if let Op::LoadIndexed { index, .. }
        | Op::TableBranch { index, .. }
        | Op::Combine { right: index, shift: 2, .. } = op
        {
            run.bound.take_if(|(register, _)| *register != index);
        }
        match op {
            Op::Invalid => return Err(Contradiction),
            Op::Trap if condition == Condition::ALWAYS => return Ok(Flow::Stop),
            Op::IfThen(conditions) => run.if_then = conditions,
            Op::Compare { register, value } => run.compared = Some((register, value)),
            // glibc's checked `longjmp` leaves a word on the stack on the way through this call. So
            // the usual way goes first, and gives its shape to the code where the two meet.
            Op::SystemCall
                if self.explorer.arch == Arch::Arm
                    && run.state.get(7) == Value::Number(SIGALTSTACK)
                    && !self.queue.is_empty() =>
            {
                run.state.set(0, Value::Unknown);
                self.queue.insert(0, (next | run.mode.thumb_bit(), run.state.clone()));
                return Ok(Flow::Stop);
            }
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
            Op::TableBranch { base, entry_size, .. } => {
                let state = run.state.clone();
                self.offset_table(run, &state, base, entry_size);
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
