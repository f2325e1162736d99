//! Where AAPCS32 and AAPCS64 put arguments.

use stackwire_profile::signature::Word;

use super::types::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Convention {
    /// Floats go where integers do.
    ArmBase,
    ArmVfp,
    /// One of those two, so it is known only up to the first float.
    ArmEither,
    Aarch64,
}

impl Convention {
    pub fn word(self) -> u32 {
        if self == Self::Aarch64 { 8 } else { 4 }
    }

    /// How many integer registers hold arguments.
    pub fn registers(self) -> u32 {
        if self == Self::Aarch64 { 8 } else { 4 }
    }

    /// Whether such a value goes in floating-point registers, if that is certain.
    pub fn uses_floats(self, shape: &Shape) -> Option<bool> {
        match (self, shape.floats()) {
            (Self::ArmBase, _) | (_, None) => Some(false),
            (Self::ArmEither, _) => None,
            _ => Some(true),
        }
    }

    /// Whether the first register holds the address for such a result. On aarch64 that is in x8.
    pub fn has_hidden_pointer(self, result: Option<Shape>) -> Option<bool> {
        if self == Self::Aarch64 {
            return Some(false);
        }
        let result = result?;
        let is_large = result.is_composite && result.size > 4;
        Some(result.by_reference || (is_large && !self.uses_floats(&result)?))
    }

    /// The first two words of each argument. It ends before the first one that is uncertain.
    pub fn assign(self, hidden_pointer: bool, shapes: &[Option<Shape>]) -> Vec<Vec<Word>> {
        let mut free =
            Free { convention: self, register: hidden_pointer.into(), floats: 0, stack: 0 };
        shapes.iter().map_while(|shape| free.take((*shape)?)).collect()
    }
}

/// What earlier arguments have left.
struct Free {
    convention: Convention,
    register: u32,
    /// A bit for each `Word::Float` that is taken.
    floats: u32,
    stack: u32,
}

impl Free {
    fn take(&mut self, shape: Shape) -> Option<Vec<Word>> {
        let (word, registers) = (self.convention.word(), self.convention.registers());
        let is_aarch64 = self.convention == Convention::Aarch64;
        if self.convention.uses_floats(&shape)? {
            return self.take_floats(shape);
        }
        let is_indirect = shape.by_reference || (is_aarch64 && shape.size > 16);
        let shape = if is_indirect { Shape::integer(word) } else { shape };
        if shape.align >= 2 * word {
            self.register = self.register.next_multiple_of(2);
        }
        let (first, count) = (self.register, shape.size.div_ceil(word));
        self.register = (first + count).min(registers);
        let in_registers = self.register - first;
        // Only arm splits an argument, and only while nothing is on the stack.
        if in_registers < count && (in_registers == 0 || is_aarch64 || self.stack > 0) {
            return self.take_stack(shape);
        }
        self.stack += (count - in_registers) * word;
        Some((first..self.register).take(2).map(|it| Word::Register(it as u8)).collect())
    }

    fn take_floats(&mut self, shape: Shape) -> Option<Vec<Word>> {
        let (size, count) = shape.floats()?;
        let is_aarch64 = self.convention == Convention::Aarch64;
        let (step, all) = if is_aarch64 { (1, 8) } else { ((size / 4).clamp(1, 4), 16) };
        let (needed, mask) = (step * count, (1 << (step * count)) - 1);
        // On arm, a float fills the gap that a double's alignment has left.
        let mut starts = (0..=all - needed).step_by(step as usize);
        let Some(first) = starts.find(|start| self.floats & mask << start == 0) else {
            self.floats = u32::MAX;
            return self.take_stack(shape);
        };
        self.floats |= mask << first;
        Some((first..first + needed).take(2).map(|it| Word::Float(it as u8)).collect())
    }

    fn take_stack(&mut self, shape: Shape) -> Option<Vec<Word>> {
        let word = self.convention.word();
        let start = self.stack.checked_next_multiple_of(shape.align.clamp(word, 2 * word))?;
        self.stack = start.checked_add(shape.size.checked_next_multiple_of(word)?)?;
        Some((start..self.stack).step_by(word as usize).take(2).map(Word::Stack).collect())
    }
}
