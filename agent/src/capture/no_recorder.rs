//! The flight recorder's place in the small agent, which never has one.

use stackwire_protocol::message::Plan;
use stackwire_stream::record::{Sample, SideBand};

use super::packaging::Packaging;

pub enum Recorder {}

impl Recorder {
    pub fn new(_: &Plan) -> Option<Self> {
        None
    }

    pub fn sample(&mut self, _: &Sample) {}

    pub fn side_band(&mut self, _: SideBand) {}

    pub fn hold(&mut self, _: &mut Packaging) {}

    pub fn tick(&mut self, _: &mut Packaging, _: u64) {}

    pub fn finish(&mut self, _: &mut Packaging) {}
}
