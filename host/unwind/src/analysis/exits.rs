//! The ways out of a straight line of code: calls, branches and jumps.

use super::explorer::Finding;
use super::map::Cell;
use super::no_return;
use super::shape::Role;
use super::state::State;
use super::step::{Run, is_prologue};
use super::trace::{Contradiction, Flow, Trace, Trust};
use super::value::Value;
use crate::decode::{Condition, Instruction, Mode, Op, PC, Transfer};
use crate::thumb1_switch::Entries;

/// An assembler uses a 16-bit Thumb branch for a label this near.
const NARROW_BRANCH_REACH: u32 = 2000;

impl Trace<'_, '_> {
    /// A trace stops at a call. It goes on later, once the callee is known to return.
    pub(super) fn call(
        &mut self,
        run: &mut Run,
        instruction: Instruction,
        callee: Option<u32>,
    ) -> Result<Flow, Contradiction> {
        if let Some(callee) = callee {
            if self.explorer.could_start_function(callee) {
                self.findings.push(Finding::Function(callee));
            } else if self.trust == Trust::Guess || self.explorer.map.get(callee) == Cell::Data {
                return Err(Contradiction);
            }
        }
        let can_return =
            run.state.is_saved(self.explorer.arch.lr()) || run.state.keeper().is_some();
        if self.trust == Trust::Guess && !can_return && run.state.role() != Role::Origin {
            return Err(Contradiction);
        }
        let is_thumb = |callee: &u32| run.mode == Mode::Thumb && callee & 1 == 1;
        if let Some(entries) =
            callee.filter(is_thumb).and_then(|it| Entries::of(self.explorer.code, it))
        {
            self.helper_table(run, entries);
            return Ok(Flow::Stop);
        }
        run.state.return_from_call();
        run.address += instruction.size;
        if instruction.condition != Condition::ALWAYS {
            return Ok(Flow::Next);
        }
        let (resume, state) = (run.address | run.mode.thumb_bit(), Box::new(run.state.clone()));
        self.findings.push(Finding::Call { callee, resume, state });
        Ok(Flow::Stop)
    }

    pub(super) fn branch(
        &mut self,
        run: &mut Run,
        instruction: Instruction,
        target: u32,
    ) -> Result<Flow, Contradiction> {
        let arch = self.explorer.arch;
        let decode = |address| run.mode.decode(self.explorer.code, address & !1);
        let is_needlessly_wide = run.mode == Mode::Thumb
            && instruction.size == 4
            && run.address.abs_diff(target) < NARROW_BRANCH_REACH;
        let leaves = run.state.had_frame
            || is_needlessly_wide
            || decode(target).is_some_and(|first| is_prologue(arch, first.op));
        let is_tail_call = match self.explorer.map.get(target) {
            Cell::Unexplored | Cell::Described if run.state.role() == Role::Origin => true,
            Cell::Unexplored => leaves && run.state.is_empty(),
            _ => false,
        };
        if is_tail_call {
            self.findings.push(Finding::TailCall(target));
        } else if self.stays(run.address, target, &run.state)? {
            run.address = target & !1;
            return Ok(Flow::Next);
        }
        Ok(Flow::Stop)
    }

    pub(super) fn conditional_branch(
        &mut self,
        from: u32,
        target: u32,
        state: State,
    ) -> Result<(), Contradiction> {
        if self.stays(from, target, &state)? {
            self.queue.push((target, state));
        }
        Ok(())
    }

    /// Whether to follow a branch as part of this function.
    fn stays(&mut self, from: u32, target: u32, state: &State) -> Result<bool, Contradiction> {
        let is_within = self.bounds.contains(&(target & !1));
        if state.is_empty() {
            if !is_within && self.explorer.could_start_function(target) {
                self.findings.push(Finding::TailCall(target));
                return Ok(false);
            }
            self.findings.push(Finding::FramelessBranch { from, to: target & !1 });
        } else if !is_within && self.trust == Trust::Guess {
            return Err(Contradiction);
        }
        Ok(true)
    }

    /// A jump to a value. `state` is the state after it.
    pub(super) fn jump(
        &mut self,
        run: &mut Run,
        instruction: Instruction,
        target: Value,
        state: State,
    ) -> Result<Flow, Contradiction> {
        let arch = self.explorer.arch;
        let next = run.address + instruction.size;
        let is_balanced = !matches!(state.get(arch.sp()), Value::Stack(left) if left != 0);
        match target {
            // Before ARMv5, an indirect call is `mov lr, pc` and then a jump.
            _ if run.mode == Mode::Arm && state.get(arch.lr()) == Value::Address(next) => {
                if instruction.condition == Condition::ALWAYS {
                    return self.call(run, instruction, None);
                }
            }
            Value::Entry(register) if register == arch.lr() && is_balanced => {
                self.findings.push(Finding::Returns);
            }
            Value::Entry(_) | Value::Spent => return Err(Contradiction),
            Value::Local if is_pop(instruction) && state.role() != Role::Origin => {
                return Err(Contradiction);
            }
            Value::Loaded(slot)
                if self.explorer.map.get(slot) == Cell::Outside
                    && (state.is_empty() || is_lazy_binding(instruction)) =>
            {
                if !(self.explorer.import)(slot).is_some_and(no_return::is_known) {
                    self.findings.push(Finding::MayReturn);
                }
            }
            // The ARM half of a PLT stub that is entered in Thumb.
            Value::Address(target) if run.mode == Mode::Thumb && target == next + 2 => {
                self.explorer.map.mark_data(next, 2);
                self.queue.push((target, state));
            }
            Value::Address(target) | Value::Number(target)
                if state.is_empty() && self.explorer.could_start_function(target) =>
            {
                self.findings.push(Finding::TailCall(target));
            }
            _ if self.word_table(run, &state, target) => {}
            // Assembly adds to the pc to enter an unrolled loop part of the way through.
            _ if matches!(instruction.op, Op::Combine { left: PC, .. }) => {
                let landings = [next + run.mode.alignment(), next];
                self.queue.extend(landings.map(|it| (it | run.mode.thumb_bit(), state.clone())));
            }
            _ => self.unresolved_jump(run, &state),
        }
        Ok(Flow::Stop)
    }

    /// A tail call through a pointer, or a computed `goto`, whose targets show up as gaps.
    pub(super) fn unresolved_jump(&mut self, run: &Run, state: &State) {
        let shape = state.shape(run.mode);
        // With no frame left to speak of, this is `longjmp`.
        if shape.sp.is_some() || shape.anchor.is_some() {
            self.findings.push(Finding::MayReturn);
            if !state.is_empty() && state.role() == Role::Ordinary {
                let shape = self.explorer.shapes.number(shape);
                self.findings.push(Finding::ComputedJump {
                    address: run.address,
                    shape,
                    mode: run.mode,
                });
            }
        }
    }
}

fn is_pop(instruction: Instruction) -> bool {
    matches!(instruction.op, Op::Transfer(transfer) if transfer.writeback > 0)
}

/// The last instruction of the PLT's header, `ldr pc, [lr, #8]!` or `br x17`.
fn is_lazy_binding(instruction: Instruction) -> bool {
    matches!(instruction.op, Op::Transfer(Transfer { base: 14, .. }) | Op::Jump(17))
}
