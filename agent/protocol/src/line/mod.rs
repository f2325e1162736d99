//! A reliable byte stream over a serial line that flips, drops and inserts bytes. It does no I/O.
//!
//! Each frame starts with a stamp, which counts transmissions. A data frame then has its place in
//! the stream and its payload. A status frame says which places have arrived, and the last stamp
//! heard. A line never reorders, so whatever was sent before that stamp and has not arrived is lost,
//! and only that is sent again. No timer decides it, so latency never causes a resend.

pub mod frame;

use std::collections::VecDeque;

/// Three of these in a row end the agent. No frame from the host holds one.
pub const CTRL_C: u8 = 3;
pub const HANG_UP: [u8; 3] = [CTRL_C; 3];
/// Each end gives up after hearing no frame for this long.
pub const SILENCE_LIMIT_MS: u64 = 12_000;
/// The agent speaks at least once in this many ticks.
pub const KEEP_ALIVE_TICKS: u64 = 3;

const MAX_PAYLOAD: usize = 256;
/// Even with one byte in 200 damaged, only one frame in a hundred million needs more.
const MAX_TRIES: u8 = 60;
/// How many frames may await their receipt: one bit each in a status frame.
const WINDOW: usize = 32;
/// A frame's second byte is a place, which wraps within these bits, or else one of the two below.
const PLACES: u8 = 0x7f;
const STATUS: u8 = 0x80;
const STATUS_AND_QUESTION: u8 = 0x81;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Agent,
    Host,
}

/// How long to wait for a receipt before asking for one.
pub fn tick_ms(baud: u32) -> u64 {
    100 + 2 * MAX_PAYLOAD as u64 * 10 * 1000 / u64::from(baud.max(1))
}

struct Sent {
    payload: Vec<u8>,
    /// None while it is due to be sent.
    stamp: Option<u8>,
    has_arrived: bool,
    tries: u8,
}

pub struct Endpoint {
    side: Side,
    tick_ms: u64,
    /// Bytes to send. The caller appends to it.
    pub outgoing: Vec<u8>,
    /// Bytes received, in order. The caller takes them.
    pub incoming: Vec<u8>,
    sent: VecDeque<Sent>,
    /// The place of the first in `sent`.
    oldest: u8,
    stamp: u8,
    /// Frames that arrived before their turn, by place.
    early: [Option<Vec<u8>>; WINDOW],
    expected: u8,
    stamp_heard: u8,
    owes_status: bool,
    spoke_at: u64,
    receipt_at: u64,
}

impl Endpoint {
    pub fn new(side: Side, tick_ms: u64) -> Self {
        Self {
            side,
            tick_ms,
            outgoing: Vec::new(),
            incoming: Vec::new(),
            sent: VecDeque::new(),
            oldest: 0,
            stamp: 0,
            early: [const { None }; WINDOW],
            expected: 0,
            stamp_heard: 0,
            owes_status: false,
            spoke_at: 0,
            receipt_at: 0,
        }
    }

    /// Whether the other end has everything.
    pub fn is_delivered(&self) -> bool {
        self.sent.is_empty() && self.outgoing.is_empty()
    }

    /// Whether a frame never arrives although receipts do, as on a line that is not 8-bit clean.
    pub fn is_stuck(&self) -> bool {
        self.sent.front().is_some_and(|sent| sent.tries > MAX_TRIES)
    }

    /// Takes the body of a sound frame.
    pub fn hear(&mut self, body: &[u8], now_ms: u64) {
        match *body {
            [stamp, place @ ..=PLACES, ref payload @ ..] => {
                (self.stamp_heard, self.owes_status) = (stamp, true);
                self.take_data(place, payload);
            }
            [stamp, kind, stamp_heard, expected, a, b, c, d] => {
                (self.stamp_heard, self.receipt_at) = (stamp, now_ms);
                self.owes_status |= kind == STATUS_AND_QUESTION;
                self.take_receipt(stamp_heard, expected, u32::from_le_bytes([a, b, c, d]));
            }
            _ => {}
        }
    }

    fn take_data(&mut self, place: u8, payload: &[u8]) {
        if usize::from(place.wrapping_sub(self.expected) & PLACES) < WINDOW {
            self.early[usize::from(place) % WINDOW] = Some(payload.to_vec());
        }
        while let Some(payload) = self.early[usize::from(self.expected) % WINDOW].take() {
            self.incoming.extend_from_slice(&payload);
            self.expected = (self.expected + 1) & PLACES;
        }
    }

    fn take_receipt(&mut self, stamp_heard: u8, expected: u8, arrived: u32) {
        let delivered = usize::from(expected.wrapping_sub(self.oldest) & PLACES);
        if delivered > self.sent.len() {
            return;
        }
        for _ in 0..delivered {
            self.sent.pop_front();
        }
        self.oldest = expected & PLACES;
        for (index, sent) in self.sent.iter_mut().enumerate() {
            sent.has_arrived = arrived >> index & 1 == 1;
            sent.stamp.take_if(|stamp| stamp_heard.wrapping_sub(*stamp) as i8 >= 0);
        }
    }

    /// Appends what should go on the line now. Call it after any change, and every half tick.
    pub fn speak(&mut self, out: &mut Vec<u8>, now_ms: u64) {
        let ticks_since = |then: u64| now_ms.saturating_sub(then) / self.tick_ms;
        let asks = match self.sent.is_empty() {
            true => self.side == Side::Agent && ticks_since(self.spoke_at) >= KEEP_ALIVE_TICKS,
            false => ticks_since(self.spoke_at.max(self.receipt_at)) >= 1,
        };
        let before = out.len();
        if std::mem::take(&mut self.owes_status) || asks {
            self.send_status(out, if asks { STATUS_AND_QUESTION } else { STATUS });
        }
        while self.sent.len() < WINDOW && !self.outgoing.is_empty() {
            let rest = self.outgoing.split_off(self.outgoing.len().min(MAX_PAYLOAD));
            let payload = std::mem::replace(&mut self.outgoing, rest);
            self.sent.push_back(Sent { payload, stamp: None, has_arrived: false, tries: 0 });
        }
        for (sent, index) in self.sent.iter_mut().zip(0..) {
            if sent.stamp.is_none() && !sent.has_arrived {
                self.stamp = self.stamp.wrapping_add(1);
                (sent.stamp, sent.tries) = (Some(self.stamp), sent.tries.saturating_add(1));
                let header = [self.stamp, (self.oldest + index) & PLACES];
                frame::encode(out, &[&header, &sent.payload[..]].concat(), self.side);
            }
        }
        if out.len() > before {
            self.spoke_at = now_ms;
        }
    }

    fn send_status(&mut self, out: &mut Vec<u8>, kind: u8) {
        let has =
            |index: usize| self.early[(usize::from(self.expected) + index) % WINDOW].is_some();
        let arrived = (0..WINDOW).fold(0, |bits, index| bits | u32::from(has(index)) << index);
        let [a, b, c, d] = arrived.to_le_bytes();
        self.stamp = self.stamp.wrapping_add(1);
        let body = [self.stamp, kind, self.stamp_heard, self.expected, a, b, c, d];
        frame::encode(out, &body, self.side);
    }
}
