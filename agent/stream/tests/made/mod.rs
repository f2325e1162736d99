//! Random records, for the properties of the codecs.

use proptest::collection::vec;
use proptest::prelude::*;
use stackwire_stream::record::{Record, Sample, SideBand, SideBandKind, UserState};

const TOP: u64 = 0x7ffe_0000;

#[derive(Clone, Debug)]
pub struct Made {
    time: u64,
    tid: u32,
    chain: Vec<u64>,
    payload: Vec<u8>,
    registers: Vec<u64>,
    sp: u64,
    stack: Vec<u8>,
    choices: u8,
}

impl Made {
    pub fn record(&self) -> Record<'_> {
        let (time, tid, chosen) = (self.time, self.tid, |bit: u8| self.choices >> bit & 1 == 1);
        if self.choices < 16 {
            return Record::SideBand(SideBand { time, kind: SideBandKind::Exit { pid: 1, tid } });
        }
        let user = UserState {
            wide: chosen(0),
            registers: &self.registers,
            known: time % 3,
            sp: self.sp,
            stack: &self.stack,
            full: chosen(1),
            lean: chosen(2),
        };
        Record::Sample(Sample {
            time,
            pid: tid / 2,
            tid,
            cpu: (time % 2) as u16,
            event: (time % 3) as u16,
            period: time % 5,
            kernel_chain: if chosen(3) { &self.chain } else { &[] },
            user_chain: if chosen(4) { &self.chain } else { &[] },
            payload: &self.payload,
            user: (self.choices > 48).then_some(user),
        })
    }
}

fn word() -> impl Strategy<Value = u64> {
    prop_oneof![20 => Just(0), 1 => 0..300u64, 1 => TOP - 70_000..TOP + 70_000, 2 => 0x40_0000..0x40_0020u64, 1 => any::<u64>()]
}

pub fn made() -> impl Strategy<Value = Made> {
    let sp =
        prop_oneof![8 => TOP - 4000..TOP, 1 => any::<u64>(), 1 => u64::MAX - 99.., 1 => 0..99u64];
    let parts =
        (vec(word(), 0..9), vec(any::<u8>(), 0..11), vec(word(), 0..=33), vec(word(), 0..150));
    let time = prop_oneof![any::<u64>(), any::<u64>().prop_map(|time| time << 10)];
    (time, 0..5u32, sp, any::<u8>(), parts).prop_map(|(time, tid, sp, choices, parts)| {
        let (chain, payload, registers, words) = parts;
        let stack = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        Made { time, tid, chain, payload, registers, sp, stack, choices }
    })
}
