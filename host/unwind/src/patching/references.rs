//! Where a 32-bit file's bytes branch or point to. Every halfword is read as an instruction, whether or
//! not it is one, so no analysis has to be trusted and no direct branch is missed.

use rustc_hash::FxHashSet;

use crate::decode::{Instruction, Mode, Op, PC};
use crate::probing::text::Text;

/// Position-independent code adds the pc at most so far behind the load of a distance.
const ADD_REACH: u32 = 128;

/// Addresses have no Thumb bit.
#[derive(Default)]
pub(super) struct References {
    pub targets: FxHashSet<u64>,
    /// Those of calls, long branches and pointers, which chance seldom makes.
    entries: FxHashSet<u64>,
}

impl References {
    pub fn new(text: &Text) -> Self {
        let (elf, mut this) = (&text.module.elf, Self::default());
        for range in &elf.code {
            let code = elf.view(range.start);
            for at in (range.start as u32 & !1..range.end as u32).step_by(2) {
                for mode in [Mode::Thumb, Mode::Arm] {
                    let Some(Instruction { size, op, .. }) = mode.decode(code, at) else {
                        continue;
                    };
                    match op {
                        Op::Branch(target) | Op::Call(target) if target & 1 == 1 => {
                            this.add(target, size == 4)
                        }
                        Op::Branch(target) | Op::Call(target) => {
                            _ = this.entries.insert(target.into())
                        }
                        Op::Literal { to: [to, _], address, size: 4 }
                            if let Some(distance) = code.u32(address.into()) =>
                        {
                            let adds_pc = |&at: &u32| match mode.decode(code, at).map(|it| it.op) {
                                Some(Op::Combine { left, right, .. }) => {
                                    [[left, right], [right, left]].contains(&[to, PC])
                                }
                                _ => false,
                            };
                            let add = (at..at + ADD_REACH).step_by(2).find(adds_pc);
                            let pc = add.map(|at| at + if mode == Mode::Thumb { 4 } else { 8 });
                            pc.inspect(|pc| this.add(pc.wrapping_add(distance), true));
                        }
                        _ => {}
                    }
                }
            }
        }
        for (offset, word) in (0..).step_by(4).zip(elf.image.as_chunks().0) {
            let word = u32::from_le_bytes(*word);
            if elf.code.iter().any(|it| it.contains(&word.into()))
                && elf.address_of(offset).is_some()
            {
                this.add(word, true);
            }
        }
        this
    }

    fn add(&mut self, address: u32, is_entry: bool) {
        self.targets.insert((address & !1).into());
        self.entries.extend(is_entry.then_some(u64::from(address & !1)));
    }

    /// Whether more than the analysis says that a function starts there.
    pub fn confirm(&self, text: &Text, start: u64) -> bool {
        text.declares(start) || self.entries.contains(&start)
    }
}
