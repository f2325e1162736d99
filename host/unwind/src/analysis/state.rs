//! Registers as symbols, and what each instruction does to them.

use super::shape::{Role, Shape};
use super::value::{Value, add, combine};
use crate::Arch;
use crate::bytes::View;
use crate::decode::{Mode, Op, PC, Transfer, UNTRACKED};
use crate::rule::{MAX_PRESERVED, Place};

const REGISTERS: usize = UNTRACKED as usize;

#[derive(Clone)]
pub(super) struct State {
    arch: Arch,
    values: [Value; REGISTERS],
    /// Where each register's entry value is stored, if its bit is in `saved`.
    slots: [i32; REGISTERS],
    saved: u32,
    /// Where an earlier stack pointer is stored, and its offset. APCS prologues store one, and so
    /// does assembly that aligns its frame.
    stored_sp: Option<(Value, i32)>,
    dynamic: bool,
    role: Role,
    /// The shape may differ from the last one that was asked for.
    pub changed: bool,
    /// The return address has been on the stack, so an empty frame means an epilogue has run.
    pub had_frame: bool,
}

impl State {
    pub fn at_entry(arch: Arch) -> Self {
        let mut values = [Value::Unknown; REGISTERS];
        for register in arch.preserved().chain([arch.lr()]) {
            values[usize::from(register)] = Value::Entry(register);
        }
        values[usize::from(arch.sp())] = Value::Stack(0);
        Self {
            arch,
            values,
            slots: [0; REGISTERS],
            saved: 0,
            stored_sp: None,
            dynamic: false,
            role: Role::Ordinary,
            changed: true,
            had_frame: false,
        }
    }

    /// A state of which only the shape is known.
    pub fn with_shape(arch: Arch, shape: &Shape) -> Self {
        let mut state = Self { values: [Value::Unknown; REGISTERS], ..Self::at_entry(arch) };
        let places = arch.preserved().zip(shape.preserved);
        for (register, place) in places.chain([(arch.lr(), shape.return_address)]) {
            match place {
                Place::Register(holder) => state.set(holder, Value::Entry(register)),
                Place::Stack(offset) => state.save(register, offset),
                Place::Lost => {}
            }
        }
        if state.is_saved(arch.lr()) {
            state.set(arch.lr(), Value::Spent);
        }
        for (register, offset) in shape.sp.map(|sp| (arch.sp(), sp)).into_iter().chain(shape.anchor)
        {
            state.set(register, Value::Stack(offset));
        }
        Self { dynamic: shape.dynamic, role: shape.role, ..state }
    }

    pub fn role(&self) -> Role {
        self.role
    }

    pub fn set_role(&mut self, role: Role) {
        (self.role, self.changed) = (role, true);
        if role == Role::Origin {
            self.set(self.arch.lr(), Value::Spent);
        }
    }

    #[inline]
    pub fn get(&self, register: u8) -> Value {
        self.values.get(usize::from(register)).copied().unwrap_or(Value::Unknown)
    }

    #[inline]
    pub fn set(&mut self, register: u8, value: Value) {
        let Some(held) = self.values.get_mut(usize::from(register)) else { return };
        let old = std::mem::replace(held, value);
        let matters = |value| match value {
            Value::Entry(original) => !self.is_saved(original),
            Value::Stack(_) | Value::Moved(_) => register > 3,
            Value::Padding(_) => true,
            _ => false,
        };
        self.changed |= matters(old) || matters(value);
        if register == self.arch.sp() {
            self.moved_sp(old, value);
        }
    }

    fn moved_sp(&mut self, old: Value, new: Value) {
        match (old, new) {
            (Value::Stack(old), Value::Stack(new)) if new <= old => {}
            (_, Value::Stack(sp)) => {
                for (register, &slot) in self.slots.iter().enumerate() {
                    self.saved &= !(u32::from(slot < sp) << register);
                }
            }
            (Value::Moved(_), Value::Moved(_)) => {}
            _ => {
                let is_stale = |value: &Value| matches!(value, Value::Moved(_) | Value::Padding(_));
                self.values
                    .iter_mut()
                    .filter(|it| is_stale(it))
                    .for_each(|it| *it = Value::Unknown);
                self.values[usize::from(self.arch.sp())] = Value::Moved(0);
                self.stored_sp.take_if(|(at, _)| is_stale(at));
                (self.dynamic, self.changed) = (true, true);
            }
        }
    }

    /// As at a function's entry, or at a tail call.
    pub fn is_empty(&self) -> bool {
        let lr = self.arch.lr();
        self.get(self.arch.sp()) == Value::Stack(0) && self.get(lr) == Value::Entry(lr)
    }

    pub fn is_saved(&self, register: u8) -> bool {
        self.saved >> register & 1 == 1
    }

    pub fn save(&mut self, register: u8, slot: i32) {
        self.slots[usize::from(register)] = slot;
        self.saved |= 1 << register;
        self.had_frame |= register == self.arch.lr();
        self.changed = true;
    }

    /// Keeps what holds whether or not a conditional instruction ran and left `other`.
    pub fn merge(&mut self, other: &Self) {
        for register in 0..PC {
            if self.get(register) != other.get(register) {
                self.set(register, Value::Unknown);
            }
        }
    }

    /// The other register that has the return address, if the stack does not. Outlined code and
    /// assembly keep it there around a call, since they know that the callee spares it.
    pub fn keeper(&self) -> Option<u8> {
        let lr = self.arch.lr();
        (0..lr).rev().find(|&it| self.get(it) == Value::Entry(lr)).filter(|_| !self.is_saved(lr))
    }

    pub fn return_from_call(&mut self) {
        let (keeper, ip) = (self.keeper(), (self.arch == Arch::Arm).then_some(12));
        for register in (0..self.arch.preserved().start).chain(ip).filter(|&it| Some(it) != keeper)
        {
            self.set(register, Value::Unknown);
        }
        self.set(self.arch.lr(), Value::Spent);
    }

    /// Runs an instruction that is not a branch or a call. Returns the target if it jumps.
    #[inline]
    pub fn execute(&mut self, op: Op, mode: Mode, address: u32, code: View) -> Option<Value> {
        if mode != Mode::Aarch64 {
            self.values[usize::from(PC)] =
                Value::Address(address.wrapping_add(2 * mode.alignment()));
        }
        let (to, value) = match op {
            Op::Jump(register) => return Some(self.get(register)),
            Op::Transfer(transfer) => return self.transfer(transfer),
            Op::Clobber(mut registers) => {
                let jumps = mode != Mode::Aarch64 && registers >> PC == 1;
                while registers != 0 {
                    self.set(registers.trailing_zeros() as u8, Value::Unknown);
                    registers &= registers - 1;
                }
                return jumps.then_some(Value::Unknown);
            }
            Op::Number { to, value } => (to, Value::Number(value)),
            Op::Address { to, value } => (to, Value::Address(value)),
            Op::HighHalf { to, value } => match self.get(to) {
                Value::Number(low) => (to, Value::Number(value << 16 | low & 0xffff)),
                _ => (to, Value::Unknown),
            },
            Op::Add { to, from, amount } => (to, add(self.get(from), amount)),
            // With an anchor in place this is `alloca`, whose size may differ on another path.
            Op::Combine { to, subtract: true, .. }
                if to == self.arch.sp() && self.anchor(mode).is_some() && mode != Mode::Aarch64 =>
            {
                (to, Value::Unknown)
            }
            // Assembly aligns its frame so, and keeps the amount until it adds it back.
            Op::Combine { to, left, right, shift: 0, subtract: true }
                if [to, left] == [self.arch.sp(); 2]
                    && let (Value::Stack(before), Value::Unknown) =
                        (self.get(to), self.get(right)) =>
            {
                self.set(to, Value::Unknown);
                (right, Value::Padding(before))
            }
            Op::Combine { to, left, right, shift, subtract } => {
                (to, combine(self.get(left), self.get(right), shift, subtract))
            }
            Op::Literal { to: [to, second], address, size } => {
                self.set(second, Value::Unknown);
                let word = code.u32(address.into()).filter(|_| size == 4);
                (to, word.map_or(Value::Unknown, Value::Number))
            }
            Op::LoadIndexed { to, base, index } => match (self.get(base), self.get(index)) {
                (Value::Address(table), _) | (_, Value::Address(table)) => {
                    (to, Value::Element(table))
                }
                _ => (to, Value::Unknown),
            },
            _ => return None,
        };
        if to == PC && mode != Mode::Aarch64 {
            // Arithmetic on the pc stays in Thumb.
            return Some(match value {
                Value::Address(target) => Value::Address(target | mode.thumb_bit()),
                other => other,
            });
        }
        self.set(to, value);
        None
    }

    fn transfer(&mut self, transfer: Transfer) -> Option<Value> {
        let base = self.get(transfer.base);
        let mut location = add(base, transfer.offset);
        let (mut target, mut sp) = (None, None);
        for register in transfer.registers {
            if transfer.load {
                let value = self.load(register, location);
                if register == PC && self.arch == Arch::Arm {
                    target = Some(value);
                } else if register == self.arch.sp() {
                    sp = Some(value);
                } else {
                    self.set(register, value);
                }
            } else {
                self.store(register, location);
            }
            location = add(location, self.arch.word_size() as i32);
        }
        if let Some(sp) = sp {
            self.set(self.arch.sp(), sp);
        } else if transfer.writeback != 0 {
            self.set(transfer.base, add(base, transfer.writeback));
        }
        target
    }

    fn store(&mut self, register: u8, location: Value) {
        match (self.get(register), location) {
            (Value::Entry(original), Value::Stack(slot)) if !self.is_saved(original) => {
                self.save(original, slot)
            }
            (Value::Stack(0), Value::Stack(_)) if register == 12 => {
                self.stored_sp = Some((location, 0))
            }
            (Value::Stack(offset), Value::Moved(_)) if self.stored_sp.is_none() => {
                (self.stored_sp, self.changed) = (Some((location, offset)), true);
            }
            _ if self.stored_sp.is_some_and(|(at, _)| at == location) => {
                (self.stored_sp, self.changed) = (None, true)
            }
            _ => {}
        }
    }

    fn load(&mut self, register: u8, location: Value) -> Value {
        if let Some((_, offset)) = self.stored_sp.filter(|&(at, _)| at == location) {
            return Value::Stack(offset);
        }
        let slot = match location {
            Value::Stack(slot) => slot,
            Value::Address(address) => return Value::Loaded(address),
            Value::WithinTable(table) => return Value::Element(table),
            _ => return Value::Unknown,
        };
        let mut candidates = self.arch.preserved().chain([self.arch.lr()]);
        let holds = |&it: &u8| self.slots[usize::from(it)] == slot && self.is_saved(it);
        let Some(original) = candidates.find(holds) else { return Value::Local };
        // On aarch64, a path that never saved this register may join before the frame is popped.
        if self.arch == Arch::Aarch64 && original == register && register != self.arch.lr() {
            self.saved &= !(1 << register);
        }
        Value::Entry(original)
    }

    pub fn anchor(&self, mode: Mode) -> Option<(u8, i32)> {
        let frame_pointer = match mode {
            Mode::Thumb => 7,
            Mode::Arm => 11,
            Mode::Aarch64 => 29,
        };
        let pointing = |register| match self.get(register) {
            Value::Stack(offset) => Some((register, offset)),
            _ => None,
        };
        // Assembly keeps the old sp wherever it likes.
        let others = || self.arch.preserved().rev().chain([12, self.arch.lr()]).find_map(pointing);
        let lost_sp = !matches!(self.get(self.arch.sp()), Value::Stack(_));
        pointing(frame_pointer).or_else(|| lost_sp.then(others)?)
    }

    fn place(&self, register: u8) -> Place {
        if self.is_saved(register) {
            Place::Stack(self.slots[usize::from(register)])
        } else if self.get(register) == Value::Entry(register) {
            Place::Register(register)
        } else {
            let holder = self.values.iter().position(|&value| value == Value::Entry(register));
            holder.map_or(Place::Lost, |holder| Place::Register(holder as u8))
        }
    }

    pub fn shape(&self, mode: Mode) -> Shape {
        let mut preserved = [Place::Lost; MAX_PRESERVED];
        for (place, register) in preserved.iter_mut().zip(self.arch.preserved()) {
            *place = self.place(register);
        }
        let sp = match self.get(self.arch.sp()) {
            Value::Stack(offset) => Some(offset),
            _ => None,
        };
        let anchor = self.anchor(mode);
        let return_address = self.place(self.arch.lr());
        let dynamic = self.dynamic && anchor.is_some();
        let stored_sp = match (self.get(self.arch.sp()), self.stored_sp) {
            (Value::Moved(sp), Some((Value::Moved(slot), offset))) if anchor.is_none() => {
                slot.checked_sub(sp).map(|slot| (slot, offset))
            }
            _ => None,
        };
        let (padding, role) = (self.padding().filter(|_| anchor.is_none()), self.role);
        Shape { sp, anchor, stored_sp, padding, dynamic, role, return_address, preserved }
    }

    fn padding(&self) -> Option<(u8, i32)> {
        let Value::Moved(sp) = self.get(self.arch.sp()) else { return None };
        (0..self.arch.sp()).find_map(|register| match self.get(register) {
            Value::Padding(before) => Some((register, before.checked_add(sp)?)),
            _ => None,
        })
    }
}
