//! Coding a value by what followed the same context before.
//!
//! Each function takes the value to write, which a reader ignores, and returns the value.

use super::range::{Bits, CERTAIN};

const ODDS_BITS: u32 = 16;
const RECENT_BITS: u32 = 13;
/// How far a chance moves at each of its first uses, as a shift. It settles at the last.
const STEPS: [u8; 16] = [1, 2, 2, 2, 3, 3, 3, 3, 4, 4, 4, 4, 4, 4, 4, 5];

pub fn mix(context: u32, more: u32) -> u32 {
    (context.rotate_left(13) ^ more).wrapping_mul(0x9e37_79b1)
}

pub fn mix_wide(context: u32, more: u64) -> u32 {
    mix(context, more as u32 ^ ((more >> 32) as u32).rotate_left(19))
}

/// The chance of a one in some context.
#[derive(Clone, Copy, Default)]
struct Odds {
    chance: u16,
    uses: u8,
    /// More of the context's hash, to tell when another has taken its place. Never 0.
    check: u8,
}

impl Odds {
    #[inline(always)]
    fn learn(&mut self, bit: bool) {
        let step = STEPS[usize::from(self.uses) % STEPS.len()];
        match bit {
            true => self.chance += !self.chance >> step,
            false => self.chance -= self.chance >> step,
        }
        self.uses += u8::from(usize::from(self.uses) < STEPS.len() - 1);
    }
}

/// The last two values in some context.
#[derive(Clone, Copy, Default)]
struct Recent {
    values: [u64; 2],
    /// Whether the first was right, for the last two times.
    hits: u8,
}

pub struct Coder<B> {
    pub bits: B,
    odds: Box<[Odds; 1 << ODDS_BITS]>,
    recent: Box<[Recent; 1 << RECENT_BITS]>,
    /// Whether `old` was right, for the last values.
    streak: u8,
}

fn table<T: Clone + Default, const N: usize>() -> Box<[T; N]> {
    vec![T::default(); N].try_into().unwrap_or_else(|_| unreachable!("it has that length"))
}

impl<B: Bits> Coder<B> {
    pub fn new(bits: B) -> Self {
        Self { bits, odds: table(), recent: table(), streak: 0 }
    }

    pub fn reset(&mut self) {
        self.odds.fill(Odds::default());
        self.recent.fill(Recent::default());
        self.streak = 0;
    }

    #[inline(always)]
    fn odds(&mut self, context: u32, chance: u16) -> &mut Odds {
        let odds = &mut self.odds[(context >> (32 - ODDS_BITS)) as usize];
        let check = (context >> 8) as u8 | 1;
        if odds.check != check {
            *odds = Odds { chance, uses: 0, check };
        }
        odds
    }

    /// `context` must come from [`mix`].
    #[inline(never)]
    pub fn bit(&mut self, context: u32, bit: bool) -> bool {
        let chance = self.odds(context, (CERTAIN / 2) as u16).chance;
        let bit = self.bits.code(chance, bit);
        self.odds(context, 0).learn(bit);
        bit
    }

    /// Its length, and then each bit in the context of those above it. So a number that has
    /// occurred before is cheap.
    #[inline(never)]
    fn half(&mut self, length_context: u32, context: u32, value: u32) -> u32 {
        let (wanted, mut length) = (u32::BITS - value.leading_zeros(), 1);
        for place in (0..6).rev() {
            let bit = self.bit(mix(!length_context, length), wanted >> place & 1 == 1);
            length = length << 1 | u32::from(bit);
        }
        let Some(top) = (length & 0x3f).min(u32::BITS).checked_sub(1) else { return 0 };
        let mut known = 1;
        for place in (0..top).rev() {
            let bit = self.bit(mix(mix(context, place), known), value >> place & 1 == 1);
            known = known << 1 | u32::from(bit);
        }
        known
    }

    pub fn number(&mut self, context: u32, value: u64) -> u64 {
        let (mut high, low) = ((value >> 32) as u32, value as u32);
        if !self.bit(mix(context, !0), high != 0) {
            return self.half(context, context, low).into();
        }
        // Such a number is an address, and those are the same wherever they occur.
        high = self.half(mix(context, 1), mix(context, 1), high.rotate_left(2)).rotate_right(2);
        u64::from(high) << 32 | u64::from(self.half(mix(context, high), mix(0, high), low))
    }

    /// Tries `old`, and then what came last in a narrow and in a wide context.
    #[inline(never)]
    pub fn guess(&mut self, kind: u32, contexts: [u32; 2], old: u64, value: u64) -> u64 {
        let place = |context| (mix(context, kind) >> (32 - RECENT_BITS)) as usize;
        let places = [place(contexts[0]), place(!contexts[1])];
        let (narrow, wide) = (self.recent[places[0]], self.recent[places[1]]);
        let guesses = [old, narrow.values[0], wide.values[0], narrow.values[1], wide.values[1]];
        let past =
            mix(kind, u32::from(self.streak & 7) << 4 | u32::from(narrow.hits << 2 | wide.hits));
        let mut found = None;
        let mut tried = 0;
        for (rank, &guess) in guesses.iter().enumerate() {
            if tried >> rank & 1 == 1 {
                continue;
            }
            let vote = |rank: usize| u32::from(guesses[rank] == guess) << rank;
            let votes = vote(0) | vote(1) | vote(2) | vote(3) | vote(4);
            if self.bit(mix(past, tried << 5 | votes), guess == value) {
                found = Some(guess);
                break;
            }
            tried |= votes;
        }
        let value = found.unwrap_or_else(|| self.number(mix(kind, 0), value));
        self.streak = self.streak << 1 | u8::from(value == old);
        for place in places {
            let Recent { values, hits } = &mut self.recent[place];
            *hits = (*hits << 1 | u8::from(values[0] == value)) & 3;
            if values[0] != value {
                *values = [value, values[0]];
            }
        }
        value
    }
}
