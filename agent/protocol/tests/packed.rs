//! Properties of the packed stream and of packed files.

#[path = "../../stream/tests/made/mod.rs"]
mod made;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stackwire_protocol::packed::{Packer, Packet, Unpacker, pack_file, unpack_file};
use stackwire_stream::record::Record;

use made::{Made, made};

fn pack(records: &[Made], history_bytes: usize) -> Vec<Packet> {
    let (mut packer, mut packets) = (Packer::new(false, history_bytes, |_, _| 0), Vec::new());
    for (index, made) in records.iter().enumerate() {
        match made.record() {
            Record::Sample(sample) => packer.sample(&sample),
            Record::SideBand(side_band) => packer.side_band(&side_band),
        }
        match index % 20 {
            4 | 9 | 14 => packets.extend(packer.take_packet()),
            19 => packets.extend(packer.end_segment()),
            _ => {}
        }
    }
    packets.extend(packer.take_packet());
    packets
}

fn assert_unpacks_to(unpacker: &mut Unpacker, packets: &[Packet], records: &[Made]) {
    let mut expected = records.iter().map(Made::record);
    for packet in packets {
        unpacker.unpack(packet, |record| assert_eq!(Some(record), expected.next())).unwrap();
    }
    assert_eq!(expected.next(), None);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..<_>::default() })]

    #[test]
    fn raw_records_come_back_exactly(records in vec(made(), 0..45), limit in 0..20_000usize) {
        assert_unpacks_to(&mut Unpacker::default(), &pack(&records, limit), &records);
    }

    #[test]
    fn damage_costs_only_its_segment(records in vec(made(), 30), hits in vec(any::<(usize, u8)>(), 1..6)) {
        let mut packets = pack(&records, 1 << 20);
        for (at, byte) in hits {
            let bytes = &mut packets[at % 4].bytes;
            let len = bytes.len();
            bytes[at / 4 % len] = byte;
        }
        let mut unpacker = Unpacker::default();
        for packet in &packets[..4] {
            let _ = unpacker.unpack(packet, |_| {});
        }
        assert_unpacks_to(&mut unpacker, &packets[4..], &records[20..]);
    }

    #[test]
    fn files_come_back_unless_they_pass_the_limit(bytes in vec(prop_oneof![0..8u8, any::<u8>()], 1..3000), repeats in 1..40usize) {
        let plain = bytes.repeat(repeats);
        let packed = pack_file(plain.clone());
        prop_assert!(unpack_file(&packed, plain.len() - 1).is_err());
        prop_assert_eq!(unpack_file(&packed, plain.len()), Ok(plain));
    }

    #[test]
    fn any_bytes_unpack_within_the_limit_or_not_at_all(bytes in vec(any::<u8>(), 0..300)) {
        prop_assert!(unpack_file(&bytes, 5000).map_or(true, |plain| plain.len() <= 5000));
    }
}
