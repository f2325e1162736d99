//! A binary range coder. One trait serves both directions, so a model is written only once.

/// Probabilities are fractions of this.
pub const CERTAIN: u32 = 1 << 16;

pub trait Bits {
    const WRITES: bool;

    /// Writes `bit`, or ignores it and reads one. `chance` is that of a one, and is never 0.
    fn code(&mut self, chance: u16, bit: bool) -> bool;
}

#[derive(Clone, Copy)]
struct Range {
    low: u32,
    high: u32,
}

impl Default for Range {
    fn default() -> Self {
        Self { low: 0, high: u32::MAX }
    }
}

impl Range {
    /// A one takes the part up to this.
    fn middle(self, chance: u16) -> u32 {
        self.low + ((u64::from(self.high - self.low) * u64::from(chance)) >> 16) as u32
    }

    /// Hands over the leading bytes that can no longer change.
    #[inline(always)]
    fn narrow(&mut self, middle: u32, bit: bool, mut settled: impl FnMut(u8)) {
        match bit {
            true => self.high = middle,
            false => self.low = middle + 1,
        }
        while (self.low ^ self.high) >> 24 == 0 {
            settled((self.low >> 24) as u8);
            (self.low, self.high) = (self.low << 8, self.high << 8 | 0xff);
        }
    }
}

#[derive(Default)]
pub struct Writer {
    range: Range,
    bytes: Vec<u8>,
}

impl Writer {
    pub fn len(&self) -> usize {
        self.bytes.len()
    }

    /// A reader takes ones for what follows the end, so the first byte of `low` is enough.
    pub fn finish(mut self) -> Vec<u8> {
        self.bytes.push((self.range.low >> 24) as u8);
        self.bytes
    }
}

impl Bits for Writer {
    const WRITES: bool = true;

    #[inline(always)]
    fn code(&mut self, chance: u16, bit: bool) -> bool {
        self.range.narrow(self.range.middle(chance), bit, |byte| self.bytes.push(byte));
        bit
    }
}

#[derive(Default)]
pub struct Reader {
    range: Range,
    value: u32,
    bytes: Vec<u8>,
    position: usize,
}

impl Reader {
    pub fn new(bytes: &[u8]) -> Self {
        let first = std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0xff));
        Self {
            range: Range::default(),
            value: u32::from_be_bytes(first),
            bytes: bytes.into(),
            position: 4,
        }
    }

    /// Whether more was read than any writer wrote.
    pub fn is_overrun(&self) -> bool {
        self.position > self.bytes.len() + 3
    }
}

impl Bits for Reader {
    const WRITES: bool = false;

    fn code(&mut self, chance: u16, _: bool) -> bool {
        let middle = self.range.middle(chance);
        let bit = self.value <= middle;
        self.range.narrow(middle, bit, |_| {
            let next = self.bytes.get(self.position).copied().unwrap_or(0xff);
            (self.value, self.position) = (self.value << 8 | u32::from(next), self.position + 1);
        });
        bit
    }
}
