//! The values behind tracks, as what has changed since the last time that they were read.
//!
//! Slots go in groups of eight. Each group has a byte with a bit for each slot that changed, and
//! then those changes. A zero byte is followed by the number of further groups without a change.

use crate::codec::Corrupt;
use crate::codec::varint::{Reader, put, put_change};

/// The most that is kept of what a file holds in place of a whole number.
pub const MAX_TEXT: usize = 40;
pub const MAX_SLOTS: usize = 1 << 14;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Reading {
    /// There is no such line, word or process.
    #[default]
    Absent,
    /// Negative numbers are in two's complement.
    Number(u64),
    /// Its file has not answered yet.
    Late,
    /// With Linux's number for the error.
    Failed(u8),
    Text(Vec<u8>),
}

/// Empty `old` makes a record that needs no earlier one.
pub fn encode(old: &[Reading], new: &[Reading]) -> Vec<u8> {
    let (mut out, mut unchanged) = (Vec::new(), 0);
    for (group, readings) in new.chunks(8).enumerate() {
        let (mut mask, mut changes) = (0, Vec::new());
        for (bit, new) in readings.iter().enumerate() {
            let old = old.get(group * 8 + bit).unwrap_or(&Reading::Absent);
            if old != new {
                mask |= 1 << bit;
                put_reading(&mut changes, old, new);
            }
        }
        if mask == 0 {
            unchanged += 1;
            continue;
        }
        if unchanged > 0 {
            out.push(0);
            put(&mut out, std::mem::take(&mut unchanged) - 1);
        }
        out.push(mask);
        out.extend(changes);
    }
    out
}

/// One number differs from the last, so a change of zero can announce everything else.
fn put_reading(out: &mut Vec<u8>, old: &Reading, new: &Reading) {
    match (old, new) {
        (Reading::Number(old), Reading::Number(new)) => put_change(out, *old, *new),
        (_, Reading::Absent) => out.extend([0, 0]),
        (_, Reading::Number(new)) => {
            out.extend([0, 1]);
            put_change(out, 0, *new);
        }
        (_, Reading::Late) => out.extend([0, 2]),
        (_, Reading::Failed(errno)) => out.extend([0, 3, *errno]),
        (_, Reading::Text(text)) => {
            out.extend([0, 4, text.len() as u8]);
            out.extend_from_slice(text);
        }
    }
}

/// Brings `slots` up to date, and adds those that it lacks.
pub fn decode(bytes: &[u8], slots: &mut Vec<Reading>) -> Result<(), Corrupt> {
    let (mut input, mut first) = (Reader(bytes), 0);
    while let Ok(mask) = input.byte() {
        if mask == 0 {
            first += 8 * input.at_most(MAX_SLOTS)?;
        }
        if first >= MAX_SLOTS {
            return Err(Corrupt);
        }
        slots.resize(slots.len().max(first + 8), Reading::Absent);
        for bit in (0..8).filter(|bit| mask >> bit & 1 != 0) {
            slots[first + bit] = take_reading(&mut input, &slots[first + bit])?;
        }
        first += 8;
    }
    Ok(())
}

fn take_reading(input: &mut Reader, old: &Reading) -> Result<Reading, Corrupt> {
    Ok(match (input.change(0)?, old) {
        (0, _) => match input.byte()? {
            0 => Reading::Absent,
            1 => Reading::Number(input.change(0)?),
            2 => Reading::Late,
            3 => Reading::Failed(input.byte()?),
            4 => {
                let len = input.at_most(MAX_TEXT)?;
                Reading::Text(input.bytes(len)?.into())
            }
            _ => return Err(Corrupt),
        },
        (change, Reading::Number(old)) => Reading::Number(old.wrapping_add(change)),
        _ => return Err(Corrupt),
    })
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn reading() -> impl Strategy<Value = Reading> {
        prop_oneof![
            30 => Just(Reading::Number(7)),
            2 => any::<u64>().prop_map(Reading::Number),
            1 => Just(Reading::Absent),
            1 => Just(Reading::Late),
            1 => any::<u8>().prop_map(Reading::Failed),
            1 => vec(any::<u8>(), 0..=MAX_TEXT).prop_map(Reading::Text),
        ]
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn each_record_gives_back_what_was_read(rounds in vec(vec(reading(), 45), 1..6)) {
            let (mut last, mut slots) = (Vec::new(), vec![Reading::Absent; 48]);
            for round in rounds {
                prop_assert_eq!(decode(&encode(&last, &round), &mut slots), Ok(()));
                prop_assert_eq!(&slots[..45], &round[..]);
                last = round;
            }
        }

        #[test]
        fn any_bytes_stay_within_the_limit(bytes in vec(prop_oneof![0..5u8, any::<u8>()], 0..60)) {
            let mut slots = Vec::new();
            let _ = decode(&bytes, &mut slots);
            prop_assert!(slots.len() <= MAX_SLOTS);
        }
    }

    #[test]
    fn what_stands_still_costs_nothing() {
        let old = vec![Reading::Number(1 << 40); 200];
        let mut new = old.clone();
        assert_eq!(encode(&old, &new), []);
        new[100] = Reading::Number((1 << 40) + 3);
        assert_eq!(encode(&old, &new), [0, 11, 1 << 4, 6]);
    }
}
