//! Records as messages for the host: chunks, which are cheap to make, or packets, which are small.

use stackwire_protocol::message::{Notice, Plan, ToHost};
use stackwire_protocol::packed::Packer;
use stackwire_protocol::wire;
use stackwire_stream::codec::Encoder;
use stackwire_stream::record::{Sample, SideBand};

use crate::ring::equal_blocks;

pub enum Packaging {
    Chunks(Box<Encoder>),
    Packets(Box<Packer>),
}

impl Packaging {
    pub fn new(plan: &Plan) -> Self {
        let history = plan.history_bytes as usize;
        match plan.packed {
            true => Self::Packets(Packer::new(plan.lean, history, equal_blocks).into()),
            false => Self::Chunks(
                Encoder::new(history).comparing_with(equal_blocks).squeezing(plan.squeezes).into(),
            ),
        }
    }

    /// Lean stacks depend on each mapping when it happens, which can be long before it is sent.
    pub fn follow(&mut self, record: &SideBand) {
        if let Self::Packets(packer) = self {
            packer.filter.iter_mut().for_each(|filter| filter.side_band(record));
        }
    }

    pub fn sample(&mut self, sample: &Sample) {
        match self {
            Self::Chunks(encoder) => encoder.sample(sample),
            Self::Packets(packer) => packer.sample(sample),
        }
    }

    pub fn side_band(&mut self, record: &SideBand) {
        match self {
            Self::Chunks(encoder) => encoder.side_band(record),
            Self::Packets(packer) => packer.side_band(record),
        }
    }

    pub fn take_if_full(&mut self) -> Option<Vec<u8>> {
        let is_full = match self {
            Self::Chunks(encoder) => encoder.is_full(),
            Self::Packets(packer) => packer.is_full(),
        };
        if is_full { self.take(false) } else { None }
    }

    /// Everything since the last message. What follows a segment's end can be read by itself.
    pub fn take(&mut self, ends_segment: bool) -> Option<Vec<u8>> {
        let notice = match self {
            Self::Chunks(encoder) if ends_segment => Notice::Chunk(encoder.end_segment()?),
            Self::Chunks(encoder) => Notice::Chunk(encoder.take_chunk()?),
            Self::Packets(packer) if ends_segment => Notice::Packet(packer.end_segment()?),
            Self::Packets(packer) => Notice::Packet(packer.take_packet()?),
        };
        Some(wire::encode(&ToHost::Notice(notice)))
    }
}
