//! The stream's last stop before the outbox, where `--hold` keeps it.

use stackwire_protocol::message::Notice;

use crate::{clock, outbox};

pub struct Spool {
    /// None once the stream flows.
    held: Option<Vec<Vec<u8>>>,
    held_bytes: usize,
    limit: usize,
    started: u64,
}

impl Spool {
    pub fn new(limit: usize) -> Self {
        outbox::set_silent(limit > 0);
        Self { held: (limit > 0).then(Vec::new), held_bytes: 0, limit, started: clock::monotonic() }
    }

    pub fn send(&mut self, message: Option<Vec<u8>>) {
        let Some(message) = message else { return };
        let Some(held) = &mut self.held else { return outbox::push(message) };
        self.held_bytes += message.len() + size_of_val(&message);
        held.push(message);
        if self.held_bytes > self.limit {
            self.release_early(true);
        }
    }

    /// Says whether anything was held.
    pub fn release_early(&mut self, is_full: bool) -> bool {
        let was_held = self.held.is_some();
        if was_held {
            outbox::notify(Notice::HoldEnded { after_ns: self.age(), is_full });
            self.release();
        }
        was_held
    }

    pub fn release(&mut self) {
        self.held.take().into_iter().flatten().for_each(outbox::push);
        outbox::set_silent(false);
    }

    pub fn age(&self) -> u64 {
        clock::monotonic() - self.started
    }

    /// How far the link is behind. What was held has room of its own, so it causes no shedding.
    pub fn backlog(&self) -> usize {
        outbox::backlog().saturating_sub(self.limit)
    }
}
