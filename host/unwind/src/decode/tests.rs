use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::{Condition, Instruction, List, Mode, Op, Transfer};
use crate::Arch;
use crate::bytes::View;
use crate::call_site::follows_call;

const AT: u32 = 0x400_0000;

fn decode(mode: Mode, word: u32) -> Instruction {
    mode.decode(View::new(AT.into(), &word.to_le_bytes()), AT).unwrap()
}

fn thumb32(first: u32, second: u32) -> Op {
    decode(Mode::Thumb, second << 16 | first).op
}

fn any_mode() -> impl Strategy<Value = Mode> {
    prop::sample::select(vec![Mode::Arm, Mode::Thumb, Mode::Aarch64])
}

fn push(registers: u16) -> Op {
    let size = -4 * registers.count_ones() as i32;
    Op::Transfer(Transfer {
        load: false,
        registers: List::Mask(registers),
        base: 13,
        offset: size,
        writeback: size,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 20_000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_bytes_at_any_address_decode_within_their_bounds(
        mode in any_mode(),
        bytes in prop::collection::vec(any::<u8>(), 0..6),
        address in prop_oneof![0..16u32, u32::MAX - 16..],
    ) {
        if let Some(instruction) = mode.decode(View::new(address.into(), &bytes), address) {
            prop_assert!(instruction.size as usize <= bytes.len());
        }
    }

    #[test]
    fn every_call_passes_the_return_address_check(mode in any_mode(), word: u32) {
        let instruction = decode(mode, word);
        if matches!(instruction.op, Op::Call(_) | Op::CallRegister) {
            let arch = if mode == Mode::Aarch64 { Arch::Aarch64 } else { Arch::Arm };
            let after = (AT + instruction.size) | mode.thumb_bit();
            let is_allocated = mode != Mode::Aarch64 || word >> 26 == 0x25 || word >> 12 == 0xd63f0;
            let bytes = word.to_le_bytes();
            prop_assert!(!is_allocated || follows_call(arch, View::new(AT.into(), &bytes), after.into()));
        }
    }

    #[test]
    fn the_three_encodings_of_push_agree(low in 1..256u16, with_lr: bool) {
        let registers = low | u16::from(with_lr) << 14;
        let narrow = 0xb400 | u32::from(with_lr) << 8 | u32::from(low);
        prop_assert_eq!(decode(Mode::Thumb, narrow).op, push(registers));
        prop_assert_eq!(thumb32(0xe92d, registers.into()), push(registers));
        prop_assert_eq!(decode(Mode::Arm, 0xe92d_0000 | u32::from(registers)).op, push(registers));
    }

    #[test]
    fn calls_reach_their_targets(words in -(1i32 << 22)..1 << 22) {
        let target = |ahead: u32| (AT + ahead).wrapping_add_signed(4 * words);
        let bits = words as u32;
        prop_assert_eq!(decode(Mode::Arm, 0xeb00_0000 | bits & 0xff_ffff).op, Op::Call(target(8)));
        prop_assert_eq!(decode(Mode::Aarch64, 0x9400_0000 | bits & 0x3ff_ffff).op, Op::Call(target(0)));
        let sign = bits >> 31;
        let [j1, j2] = [21, 20].map(|bit| (!bits >> bit & 1) ^ sign);
        let first = 0xf000 | sign << 10 | bits >> 10 & 0x3ff;
        let second = 0xd000 | j1 << 13 | j2 << 11 | bits << 1 & 0x7ff;
        prop_assert_eq!(thumb32(first, second), Op::Call(target(4) | 1));
    }
}

#[test]
fn vpush_and_large_subtractions_move_the_stack_pointer() {
    let moved = |amount| Op::Add { to: 13, from: 13, amount };
    assert_eq!(thumb32(0xed2d, 0x8b04), moved(-16), "vpush {{d8-d9}}");
    assert_eq!(thumb32(0xf5ad, 0x5d00), moved(-8192), "sub.w sp, sp, #8192");
    assert_eq!(thumb32(0xf6ad, 0x7dfc), moved(-4092), "subw sp, sp, #4092");
    assert_eq!(decode(Mode::Arm, 0xecbd_8b04).op, moved(16), "vpop {{d8-d9}}");
}

#[test]
fn cbz_is_a_branch_on_equal() {
    let Instruction { condition, op, .. } = decode(Mode::Thumb, 0xb108);
    assert_eq!((condition, op), (Condition::EQUAL, Op::Branch((AT + 6) | 1)));
}
