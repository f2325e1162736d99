//! The stream's last stop before the outbox. It gathers batches, and with `--hold` keeps everything.

use stackwire_protocol::message::{Notice, Plan};

use crate::{clock, outbox};

/// A batch goes early at this size, or at an eighth of the queue.
const MAX_BATCH: usize = 128 << 10;

pub struct Spool {
    waiting: Vec<Vec<u8>>,
    waiting_bytes: usize,
    is_held: bool,
    hold_bytes: usize,
    batch_bytes: usize,
    batch_ns: u64,
    started: u64,
    last_sent: u64,
}

impl Spool {
    pub fn new(plan: &Plan) -> Self {
        let (hold_bytes, now) = (plan.hold_bytes as usize, clock::monotonic());
        outbox::set_silent(hold_bytes > 0);
        Self {
            waiting: Vec::new(),
            waiting_bytes: 0,
            is_held: hold_bytes > 0,
            hold_bytes,
            batch_bytes: MAX_BATCH.min(plan.queue_bytes as usize / 8),
            batch_ns: u64::from(plan.batch_ms) * clock::MILLISECOND,
            started: now,
            last_sent: now,
        }
    }

    pub fn send(&mut self, message: Option<Vec<u8>>) {
        let Some(message) = message else { return };
        self.waiting_bytes += message.len() + size_of_val(&message);
        self.waiting.push(message);
        if self.is_held && self.waiting_bytes > self.hold_bytes {
            self.release_early(true);
        }
        self.send_if_due();
    }

    pub fn send_if_due(&mut self) {
        let is_late = clock::monotonic() - self.last_sent >= self.batch_ns;
        if !self.is_held && (is_late || self.waiting_bytes >= self.batch_bytes) {
            self.release();
        }
    }

    /// Says whether anything was held.
    pub fn release_early(&mut self, is_full: bool) -> bool {
        let was_held = self.is_held;
        if was_held {
            outbox::notify(Notice::HoldEnded { after_ns: self.age(), is_full });
            self.release();
        }
        was_held
    }

    pub fn release(&mut self) {
        self.waiting.drain(..).for_each(outbox::push);
        (self.waiting_bytes, self.is_held, self.last_sent) = (0, false, clock::monotonic());
        outbox::set_silent(false);
    }

    pub fn age(&self) -> u64 {
        clock::monotonic() - self.started
    }

    /// How far the link is behind. What was held has room of its own, so it causes no shedding.
    pub fn backlog(&self) -> usize {
        outbox::backlog().saturating_sub(self.hold_bytes)
    }
}
