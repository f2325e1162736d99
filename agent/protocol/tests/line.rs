//! Two endpoints on a simulated line, a millisecond at a time.

use std::collections::VecDeque;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use stackwire_protocol::line::{Endpoint, Side, frame, tick_ms};

const BYTES_PER_MS: usize = 12;

struct Dice(u64);

impl Dice {
    fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (self.0 >> 33) % limit
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.below(256) as u8).collect()
    }
}

/// An endpoint, and the wire that leaves it.
struct End {
    side: Side,
    endpoint: Endpoint,
    waiting: VecDeque<u8>,
    travelling: VecDeque<(u64, u8)>,
    far_finder: frame::Finder,
    bytes_sent: usize,
}

impl End {
    fn new(side: Side, to_send: &[u8]) -> Self {
        let mut endpoint = Endpoint::new(side, tick_ms(115_200));
        endpoint.outgoing = to_send.to_vec();
        let (waiting, travelling, far_finder) = Default::default();
        Self { side, endpoint, waiting, travelling, far_finder, bytes_sent: 0 }
    }

    fn step(&mut self, far: &mut Endpoint, now: u64, wire: &mut Wire) {
        let mut out = Vec::new();
        self.endpoint.speak(&mut out, now);
        self.bytes_sent += out.len();
        self.waiting.extend(out);
        for byte in self.waiting.drain(..self.waiting.len().min(BYTES_PER_MS)) {
            let bytes = match (wire.dice.below(wire.one_in), wire.dice.below(3)) {
                _ if wire.swallowed == Some(byte) => vec![],
                (1.., _) => vec![byte],
                (0, 0) => vec![],
                (0, 1) => vec![byte ^ 1 << wire.dice.below(8)],
                (0, _) => vec![wire.dice.below(256) as u8, byte],
            };
            self.travelling.extend(bytes.into_iter().map(|byte| (now + wire.latency_ms, byte)));
        }
        while let Some((_, byte)) = self.travelling.pop_front_if(|(due, _)| *due <= now) {
            if let Some(body) = self.far_finder.add(byte, self.side) {
                far.hear(&body, now);
            }
        }
    }
}

struct Wire {
    dice: Dice,
    one_in: u64,
    latency_ms: u64,
    /// It never arrives, as 0xff does not through telnet.
    swallowed: Option<u8>,
}

/// Checks that all arrives, and gives the milliseconds and the agent's bytes that it took.
fn exchange(mut wire: Wire, up: usize, down: usize) -> (u64, usize) {
    let (up, down) = (wire.dice.bytes(up), wire.dice.bytes(down));
    let (mut agent, mut host) = (End::new(Side::Agent, &up), End::new(Side::Host, &down));
    let mut now = 0;
    while !(agent.endpoint.is_delivered() && host.endpoint.is_delivered()) {
        agent.step(&mut host.endpoint, now, &mut wire);
        host.step(&mut agent.endpoint, now, &mut wire);
        now += 1;
        assert!(now < 600_000 && !agent.endpoint.is_stuck(), "the stream has stalled");
    }
    assert!(host.endpoint.incoming == up && agent.endpoint.incoming == down);
    (now, agent.bytes_sent)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 40, rng_seed: RngSeed::Fixed(5), ..<_>::default() })]

    #[test]
    fn both_streams_arrive_whole_on_any_dirty_line(
        seed: u64,
        one_in in 150..5000u64,
        latency_ms in 0..400u64,
        up in 0..50_000usize,
        down in 0..50_000usize,
    ) {
        exchange(Wire { dice: Dice(seed), one_in, latency_ms, swallowed: None }, up, down);
    }

    #[test]
    fn a_shell_would_find_no_control_character_in_a_frame_of_the_host(body: Vec<u8>) {
        let mut out = Vec::new();
        frame::encode(&mut out, &body, Side::Host);
        prop_assert!(!out.iter().any(u8::is_ascii_control));
        let inside = &out[1..out.len() - 1];
        prop_assert_eq!(frame::decode(inside, Side::Agent), None);
        prop_assert_eq!(frame::decode(inside, Side::Host), Some(body));
    }
}

#[test]
fn one_bad_byte_in_ten_thousand_leaves_nine_tenths_of_the_line() {
    let wire = Wire { dice: Dice(1), one_in: 10_000, latency_ms: 16, swallowed: None };
    let (ms, _) = exchange(wire, 500_000, 0);
    assert!(500_000.0 / (ms as f64 * BYTES_PER_MS as f64) > 0.89, "{ms} ms");
}

#[test]
fn latency_alone_causes_no_resend() {
    let wire = Wire { dice: Dice(1), one_in: u64::MAX, latency_ms: 700, swallowed: None };
    assert!(exchange(wire, 100_000, 0).1 < 108_000);
}

#[test]
fn the_checksum_is_zlibs() {
    assert_eq!(frame::crc32(b"123456789"), 0xcbf4_3926);
}

#[test]
fn a_line_that_always_damages_one_byte_is_noticed() {
    let (mut agent, mut host) = (End::new(Side::Agent, b"a_b"), End::new(Side::Host, b""));
    let mut wire = Wire { dice: Dice(1), one_in: u64::MAX, latency_ms: 0, swallowed: Some(0xff) };
    let noticed = (0..20_000).any(|now| {
        agent.step(&mut host.endpoint, now, &mut wire);
        host.step(&mut agent.endpoint, now, &mut wire);
        agent.endpoint.is_stuck()
    });
    assert!(noticed && host.endpoint.incoming.is_empty());
}
