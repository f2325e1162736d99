//! Properties of the codec and of the ELF reader.

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stackwire_stream::codec::{self, Chunk, Compression, Corrupt, Decoder, Encoder};
use stackwire_stream::elf;
use stackwire_stream::record::{Record, Sample, SideBand, SideBandKind, UserState};

const TOP: u64 = 0x7ffe_0000;

#[derive(Clone, Debug)]
struct Made {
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
    fn record(&self) -> Record<'_> {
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

fn made() -> impl Strategy<Value = Made> {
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

fn compression() -> impl Strategy<Value = Compression> {
    prop_oneof![Just(Compression::Lz4), Just(Compression::Deflate)]
}

fn encode(records: &[Made], compression: Compression, history_limit: usize) -> Vec<Chunk> {
    let mut encoder = Encoder::new(compression, history_limit);
    let mut chunks = Vec::new();
    for (index, made) in records.iter().enumerate() {
        match made.record() {
            Record::Sample(sample) => encoder.sample(&sample),
            Record::SideBand(side_band) => encoder.side_band(&side_band),
        }
        match index % 20 {
            4 | 9 | 14 => chunks.extend(encoder.take_chunk()),
            19 => chunks.extend(encoder.end_segment()),
            _ => {}
        }
    }
    chunks.extend(encoder.take_chunk());
    chunks
}

fn assert_decodes_to(decoder: &mut Decoder, chunks: &[Chunk], records: &[Made]) {
    let mut expected = records.iter().map(Made::record);
    for chunk in chunks {
        decoder.decode(chunk, |record| assert_eq!(Some(record), expected.next())).unwrap();
    }
    assert_eq!(expected.next(), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn records_come_back_exactly(records in vec(made(), 0..45), how in compression(), limit in 0..20_000usize) {
        assert_decodes_to(&mut Decoder::default(), &encode(&records, how, limit), &records);
    }

    #[test]
    fn damage_costs_only_its_segment(records in vec(made(), 30), how in compression(), hits in vec(any::<(usize, u8)>(), 1..6)) {
        let mut chunks = encode(&records, how, 1 << 20);
        for (at, byte) in hits {
            let bytes = &mut chunks[at % 4].bytes;
            let len = bytes.len();
            bytes[at / 4 % len] = byte;
        }
        let mut decoder = Decoder::default();
        for chunk in &chunks[..4] {
            let _ = decoder.decode(chunk, |_| {});
        }
        assert_decodes_to(&mut decoder, &chunks[4..], &records[20..]);
    }

    #[test]
    fn deflated_files_come_back(bytes in vec(0..8u8, 0..3000), repeats in 1..60usize) {
        let plain = bytes.repeat(repeats);
        prop_assert_eq!(codec::inflate(&codec::deflate(&plain), plain.len()), Ok(plain));
    }

    #[test]
    fn a_damaged_elf_header_gives_a_bounded_layout(wide in any::<bool>(), rest in vec(prop_oneof![8 => 0..5u8, 1 => any::<u8>()], 0..400)) {
        let file = [b"\x7fELF", &[1 + u8::from(wide), 1][..], &rest].concat();
        let read = |offset, len| elf::slice_at(&file, offset, len);
        elf::content_hash(&read, file.len() as u64);
        prop_assert!(elf::layout(&read).is_none_or(|layout| layout.code.len() <= file.len() / 32));
    }
}

#[test]
fn a_segment_without_its_start_is_refused() {
    let mut encoder = Encoder::new(Compression::Lz4, 0);
    let chunks = [1, 2].map(|time| {
        encoder.sample(&Sample { time, ..<_>::default() });
        encoder.take_chunk().unwrap()
    });
    assert_eq!(Decoder::default().decode(&chunks[1], |_| panic!("decoded")), Err(Corrupt));
}

#[test]
fn bytes_that_do_not_compress_come_back() {
    let mut state = 1u64;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1);
        (state >> 56) as u8
    };
    let plain: Vec<u8> = (0..300_000).map(|_| next()).collect();
    assert!(codec::inflate(&codec::deflate(&plain), plain.len()) == Ok(plain));
}
