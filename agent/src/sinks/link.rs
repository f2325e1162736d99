//! The way to the host. It sends in batches, of which with `--hold` the first waits for the job's end.

use stackwire_protocol::message::{Notice, Plan, ToHost};
use stackwire_protocol::wire;

use crate::capture::packaging::{Frame, Packaging, Piece};
use crate::capture::sink::{Moment, Sink};
use crate::{clock, outbox};

/// A batch goes early at this size, or at an eighth of the queue.
const MAX_BATCH: usize = 128 << 10;

/// The [`outbox`] and the clock, which tests make up.
pub trait Wire: Send {
    fn now(&self) -> u64;
    fn push(&self, message: Vec<u8>);
    fn backlog(&self) -> usize;
    fn set_silent(&self, is_silent: bool);
}

pub struct Outbox;

impl Wire for Outbox {
    fn now(&self) -> u64 {
        clock::monotonic()
    }

    fn push(&self, message: Vec<u8>) {
        outbox::push(message);
    }

    #[inline(always)]
    fn backlog(&self) -> usize {
        outbox::queued_bytes()
    }

    fn set_silent(&self, is_silent: bool) {
        outbox::set_silent(is_silent);
    }
}

pub struct Link<W: Wire> {
    wire: W,
    waiting: Vec<Vec<u8>>,
    waiting_bytes: usize,
    is_held: bool,
    hold_bytes: usize,
    batch_bytes: usize,
    batch_ns: u64,
    /// At first, when it was opened.
    last_sent: u64,
}

fn frame(notice: Notice) -> Vec<u8> {
    wire::encode(&ToHost::Notice(notice))
}

impl<W: Wire> Link<W> {
    pub fn new(plan: &Plan, wire: W) -> Self {
        let hold_bytes = plan.hold_bytes as usize;
        wire.set_silent(hold_bytes > 0);
        Self {
            waiting: Vec::new(),
            waiting_bytes: 0,
            is_held: hold_bytes > 0,
            hold_bytes,
            batch_bytes: MAX_BATCH.min(plan.queue_bytes as usize / 8),
            batch_ns: u64::from(plan.batch_ms) * clock::MILLISECOND,
            last_sent: wire.now(),
            wire,
        }
    }

    /// Then it sends the batch if that is due.
    fn add(&mut self, piece: Option<Piece>) {
        if let Some(Piece { bytes, .. }) = piece {
            self.waiting_bytes += bytes.len() + size_of_val(&bytes);
            self.waiting.push(bytes);
        }
        if self.is_held {
            if self.waiting_bytes > self.hold_bytes {
                self.end_hold(true);
            }
        } else if self.waiting_bytes >= self.batch_bytes || self.waited() >= self.batch_ns {
            self.send();
        }
    }

    fn waited(&self) -> u64 {
        self.wire.now() - self.last_sent
    }

    fn end_hold(&mut self, is_full: bool) {
        self.wire.push(frame(Notice::HoldEnded { after_ns: self.waited(), is_full }));
        self.send();
    }

    fn send(&mut self) {
        self.waiting.drain(..).for_each(|message| self.wire.push(message));
        (self.waiting_bytes, self.is_held, self.last_sent) = (0, false, self.wire.now());
        self.wire.set_silent(false);
    }
}

impl<W: Wire> Sink for Link<W> {
    fn frame(&self) -> Frame {
        frame
    }

    fn put(&mut self, piece: Piece, _: &mut Packaging) {
        self.add(Some(piece));
    }

    fn tend(&mut self, moment: Moment, packaging: &mut Packaging) {
        if let Moment::Flush { .. } | Moment::End(_) = moment {
            self.add(packaging.take(false));
        }
        if let Moment::Urgent | Moment::End(_) = moment {
            self.send();
        }
    }

    /// What was held has room of its own, so it causes no shedding.
    fn backlog(&self) -> usize {
        self.wire.backlog().saturating_sub(self.hold_bytes)
    }

    fn give_memory_back(&mut self) -> bool {
        let was_held = self.is_held;
        if was_held {
            self.end_hold(false);
        }
        was_held
    }
}
