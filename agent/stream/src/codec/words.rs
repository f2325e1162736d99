//! An array of words, written as the ones that differ from its last contents.

use super::Corrupt;
use super::varint::{self, Reader};

// A token's first byte. Below `KNOWN` it is the word itself.
const KNOWN: u8 = 0x40;
const NEARBY: u8 = 0x80;
const PLAIN: u8 = 0xc0;
const LIKE_OLD: u8 = 0xc8;
const LIKE_LAST: u8 = 0xd0;
const END: u8 = 0xd8;
const LONG_SKIP: u8 = 0xd9;
const SKIP: u8 = 0xda;
const MAX_SHORT_SKIP: usize = (u8::MAX - SKIP) as usize + 1;

/// Both two-byte tokens carry this many values.
const SLOTS: usize = 1 << 14;
/// How far below its own address a `NEARBY` word can point.
const NEARBY_BELOW: u64 = 8192;

/// Words seen before, each in the slot that its hash picks.
pub struct Dictionary {
    slots: Vec<u64>,
    last: u64,
}

impl Default for Dictionary {
    fn default() -> Self {
        Self { slots: vec![0; SLOTS], last: 0 }
    }
}

impl Dictionary {
    fn slot(word: u64) -> usize {
        ((word as u32 ^ (word >> 32) as u32).wrapping_mul(0x9e37_79b1) >> 18) as usize
    }

    fn learn(&mut self, word: u64) {
        self.slots[Self::slot(word)] = word;
        self.last = word;
    }
}

pub struct ChangeWriter<'a> {
    out: &'a mut Vec<u8>,
    dictionary: &'a mut Dictionary,
    next: usize,
}

impl<'a> ChangeWriter<'a> {
    pub fn new(out: &'a mut Vec<u8>, dictionary: &'a mut Dictionary) -> Self {
        Self { out, dictionary, next: 0 }
    }

    /// Indexes must rise. `place` is an address that the word may well point near.
    fn put(&mut self, index: usize, old: u64, new: u64, place: u64) {
        match index - self.next {
            0 => {}
            skip @ ..=MAX_SHORT_SKIP => self.out.push(SKIP + (skip - 1) as u8),
            skip => {
                self.out.push(LONG_SKIP);
                varint::put(self.out, skip as u64);
            }
        }
        self.next = index + 1;
        let distance = new.wrapping_sub(place).wrapping_add(NEARBY_BELOW);
        let slot = Dictionary::slot(new);
        if new < KNOWN.into() {
            self.out.push(new as u8);
        } else if distance < SLOTS as u64 * 4 && distance.is_multiple_of(4) {
            self.put_pair(NEARBY, distance as usize / 4);
        } else if self.dictionary.slots[slot] == new {
            self.put_pair(KNOWN, slot);
        } else {
            let (mut token, mut bits) = (PLAIN, new);
            for (other, base) in [(LIKE_OLD, old), (LIKE_LAST, self.dictionary.last)] {
                if new ^ base < bits {
                    (token, bits) = (other, new ^ base);
                }
            }
            let extra_bytes = (bits | 1).ilog2() / 8;
            self.out.push(token + extra_bytes as u8);
            for byte in 0..=extra_bytes {
                self.out.push((bits >> (8 * byte)) as u8);
            }
            self.dictionary.learn(new);
        }
    }

    fn put_pair(&mut self, token: u8, value: usize) {
        self.out.push(token | (value >> 8) as u8);
        self.out.push(value as u8);
    }

    /// Writes how `new` differs from `old`, which becomes the same.
    pub fn numbers(mut self, old: &mut [u64], new: impl Iterator<Item = u64>, place: u64) {
        for (index, (old, new)) in old.iter_mut().zip(new).enumerate() {
            if *old != new {
                self.put(index, std::mem::replace(old, new), new, place);
            }
        }
        self.out.push(END);
    }

    /// The same for memory at `address`, in words of `W` bytes.
    pub fn memory<const W: usize>(
        mut self,
        old: &mut [u8],
        new: &[u8],
        address: u64,
        equal_blocks: Compare,
    ) {
        let mut at = 0;
        while at < new.len() {
            at += equal_blocks(&old[at..], &new[at..]);
            let end = new.len().min(at + BLOCK);
            let old_words = old[at..end].as_chunks_mut::<W>().0;
            for (old, new) in old_words.iter_mut().zip(new[at..end].as_chunks::<W>().0) {
                if old != new {
                    self.put(at / W, widen(old), widen(new), address.wrapping_add(at as u64));
                    *old = *new;
                }
                at += W;
            }
            at = end;
        }
        self.out.push(END);
    }
}

pub const BLOCK: usize = 64;

/// [`equal_blocks`], or a faster function that never says more.
pub type Compare = fn(&[u8], &[u8]) -> usize;

/// How many bytes at the start are equal, in whole blocks.
pub fn equal_blocks(old: &[u8], new: &[u8]) -> usize {
    // Spelled out, because the agent is built for size and its loops are not unrolled.
    #[inline(always)]
    fn difference(old: &[u8; BLOCK], new: &[u8; BLOCK], index: usize) -> u128 {
        u128::from_ne_bytes(old.as_chunks().0[index])
            ^ u128::from_ne_bytes(new.as_chunks().0[index])
    }
    let blocks = old.as_chunks().0.iter().zip(new.as_chunks().0);
    let equal = blocks.take_while(|(a, b)| {
        difference(a, b, 0) | difference(a, b, 1) | difference(a, b, 2) | difference(a, b, 3) == 0
    });
    equal.count() * BLOCK
}

fn widen<const W: usize>(word: &[u8; W]) -> u64 {
    let mut bytes = [0; 8];
    bytes[..W].copy_from_slice(word);
    u64::from_le_bytes(bytes)
}

pub struct ChangeReader<'a, 'b> {
    input: &'a mut Reader<'b>,
    dictionary: &'a mut Dictionary,
    next: usize,
}

impl<'a, 'b> ChangeReader<'a, 'b> {
    pub fn new(input: &'a mut Reader<'b>, dictionary: &'a mut Dictionary) -> Self {
        Self { input, dictionary, next: 0 }
    }

    /// The next changed word's index, and its token.
    fn advance(&mut self) -> Result<Option<(usize, u8)>, Corrupt> {
        let mut token = self.input.byte()?;
        if token == END {
            return Ok(None);
        }
        if token > END {
            self.next += match token {
                LONG_SKIP => self.input.at_most(crate::record::MAX_BYTES)?,
                _ => usize::from(token - SKIP) + 1,
            };
            token = self.input.byte()?;
        }
        self.next += 1;
        Ok(Some((self.next - 1, token)))
    }

    fn word(&mut self, token: u8, old: u64, place: u64) -> Result<u64, Corrupt> {
        let base = match token {
            ..KNOWN => return Ok(token.into()),
            KNOWN..PLAIN => {
                let value = usize::from(token & 0x3f) << 8 | usize::from(self.input.byte()?);
                return Ok(match token < NEARBY {
                    true => self.dictionary.slots[value],
                    false => place.wrapping_add(value as u64 * 4).wrapping_sub(NEARBY_BELOW),
                });
            }
            PLAIN..LIKE_OLD => 0,
            LIKE_OLD..LIKE_LAST => old,
            LIKE_LAST..END => self.dictionary.last,
            END.. => return Err(Corrupt),
        };
        let bytes = self.input.bytes(usize::from(token & 7) + 1)?;
        let word = base ^ bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        self.dictionary.learn(word);
        Ok(word)
    }

    pub fn numbers(mut self, numbers: &mut [u64], place: u64) -> Result<(), Corrupt> {
        while let Some((index, token)) = self.advance()? {
            let number = numbers.get_mut(index).ok_or(Corrupt)?;
            *number = self.word(token, *number, place)?;
        }
        Ok(())
    }

    pub fn memory<const W: usize>(
        mut self,
        memory: &mut [u8],
        address: u64,
    ) -> Result<(), Corrupt> {
        let words = memory.as_chunks_mut::<W>().0;
        while let Some((index, token)) = self.advance()? {
            let word = words.get_mut(index).ok_or(Corrupt)?;
            let new = self.word(token, widen(word), address.wrapping_add((index * W) as u64))?;
            word.copy_from_slice(&new.to_le_bytes()[..W]);
        }
        Ok(())
    }
}
