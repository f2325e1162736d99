//! A counter on one CPU, which needs no interrupt since it is read often.

use std::fs::File;

use nix::errno::Errno;
use stackwire_protocol::attr::Attr;
use stackwire_stream::readings::Reading;

use crate::failure::Result;
use crate::{events, sys};

const READ_TIMES: u64 = 0b11;

pub struct Counter {
    attr: Attr,
    cpu: u32,
    /// With the time for which it had been enabled at the last reading.
    opened: Option<(File, u64)>,
}

impl Counter {
    pub fn new(attr: Attr, cpu: u32) -> Self {
        Self { attr: Attr { read_format: READ_TIMES, ..attr }, cpu, opened: None }
    }

    pub fn read(&mut self) -> [Reading; 2] {
        match self.count() {
            Ok(numbers) => numbers.map(Reading::Number),
            Err(error) => [super::text::failed(&error), Reading::Absent],
        }
    }

    fn count(&mut self) -> Result<[u64; 2]> {
        let (file, before) = match self.opened.take() {
            Some(opened) => opened,
            None => (sys::perf_event_open(&self.attr, -1, self.cpu as i32)?, u64::MAX),
        };
        let [count, enabled, running] = events::read(&file)?;
        // Its time stops for good when its CPU goes offline, so it has to be opened again.
        if enabled == before {
            return Err(Errno::ENODEV.into());
        }
        self.opened = Some((file, enabled));
        Ok([count, enabled.saturating_sub(running) / 1000])
    }
}
