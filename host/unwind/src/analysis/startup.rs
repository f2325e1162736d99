//! A C program's entry code passes `main` to `__libc_start_main`, which names both without symbols.

use super::state::State;
use super::value::Value;
use crate::decode::{Mode, Op};
use crate::{Arch, ElfAddress, Module};

const MAX_INSTRUCTIONS: usize = 48;

/// The functions that every C program starts in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Startup {
    pub start: ElfAddress,
    /// A PLT stub, unless the program is static.
    pub libc_start_main: ElfAddress,
    pub main: ElfAddress,
}

impl Startup {
    pub fn names(self) -> [(ElfAddress, &'static str); 3] {
        [(self.start, "_start"), (self.libc_start_main, "__libc_start_main"), (self.main, "main")]
    }
}

impl Module {
    pub fn startup(&self) -> Option<Startup> {
        let entry = self.elf.entry.filter(|_| self.arch() != Arch::X86_64)?;
        let (mut state, mut at) = (State::at_entry(self.arch()), u32::try_from(entry).ok()?);
        for _ in 0..MAX_INSTRUCTIONS {
            let instruction = self.decode(at.into())?;
            let mode = if self.arch() == Arch::Arm { Mode::Arm.at(at) } else { Mode::Aarch64 };
            match (instruction.op, self.code_pointer(state.get(0))) {
                (Op::Call(callee) | Op::Branch(callee), Some(main)) => {
                    let [start, libc_start_main, main] =
                        [entry, callee.into(), self.past_wrapper(main)]
                            .map(|it| ElfAddress(it & !1));
                    return Some(Startup { start, libc_start_main, main });
                }
                // musl does it in a second function.
                (Op::Call(callee) | Op::Branch(callee), None) => {
                    at = callee;
                    continue;
                }
                (Op::LoadIndexed { to, base, index }, _) => {
                    let slot = number(state.get(base)).zip(number(state.get(index)));
                    state.set(
                        to,
                        slot.map_or(Value::Unknown, |(a, b)| Value::Loaded(a.wrapping_add(b))),
                    );
                }
                (op, _) if instruction.is_plain() => {
                    let code = self.elf.view((at & !1).into());
                    state.execute(op, mode, at & !1, code).is_none().then_some(())?;
                }
                _ => return None,
            }
            at = at.checked_add(instruction.size)?;
        }
        None
    }

    fn code_pointer(&self, value: Value) -> Option<u64> {
        let pointer = match value {
            Value::Loaded(slot) => self.elf.pointer_at(slot.into())?,
            value => number(value)?.into(),
        };
        self.elf.code.iter().any(|code| code.contains(&pointer)).then_some(pointer)
    }

    /// Without PIE, glibc on aarch64 passes a stub in its entry code that branches to `main`.
    fn past_wrapper(&self, main: u64) -> u64 {
        let branch = |at| match self.decode(at)?.op {
            Op::Branch(target) if self.is_near_entry(main) => Some(target.into()),
            _ => None,
        };
        branch(main).or_else(|| branch(main + 4)).unwrap_or(main)
    }
}

fn number(value: Value) -> Option<u32> {
    match value {
        Value::Number(number) | Value::Address(number) => Some(number),
        _ => None,
    }
}
