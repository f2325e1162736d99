//! The flags for what is recorded beside samples: spans, interrupts, tracks and the heap.

use std::time::Duration;

use stackwire_profile::units;

use crate::board::tracks::{Wish, parse_wishes};
use crate::plan::Settings;

/// A function that holds 10 MB has 400 samples, which is an error of 5%.
const HEAP_INTERVAL: u32 = 24 << 10;

#[derive(clap::Args)]
#[command(next_help_heading = "Beside the samples")]
pub struct InstrumentArgs {
    /// The spans, counters and instants that programs write, for `stackwire spans`
    #[arg(long)]
    marks: bool,
    /// A span for each call of this function, pattern or /PATH:FUNCTION
    #[arg(long, value_name = "FUNCTION")]
    time_calls: Vec<String>,
    /// What real-time threads should not do, for `stackwire explain`. It implies --sched
    #[arg(long, conflicts_with = "cpus")]
    audit: bool,
    /// Interrupts and timers, and the threads that they wake. It implies --sched
    #[arg(long, conflicts_with = "cpus")]
    irq: bool,
    /// Of cpu, freq, temp, power, memory, io, net, irq, pressure, pmu and all; log, the kernel's; or NAME=PATH[:total]
    #[arg(long, value_name = "LIST", value_parser = parse_wishes)]
    tracks: Vec<std::vec::Vec<Wish>>,
    /// The time between readings of tracks [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = parse_track_interval, requires = "tracks")]
    track_interval: Option<Duration>,
    /// Sample allocations, for `stackwire report --leaks`
    #[arg(long)]
    heap: bool,
    /// The mean number of bytes between sampled allocations; 1 takes every one [default: 24K]
    #[arg(long, value_name = "BYTES", value_parser = parse_heap_interval, requires = "heap")]
    heap_interval: Option<u32>,
}

fn parse_track_interval(text: &str) -> Result<Duration, String> {
    let interval = crate::capture::parse_milliseconds(text)?;
    let is_sound = (Duration::from_millis(10)..=Duration::from_secs(60)).contains(&interval);
    is_sound.then_some(interval).ok_or_else(|| "expected from 10ms to 60s".into())
}

fn parse_heap_interval(text: &str) -> Result<u32, String> {
    let size = units::parse_size(text)?;
    (size <= 1 << 30).then_some(size.max(1) as u32).ok_or_else(|| "expected from 1 to 1G".into())
}

impl InstrumentArgs {
    pub fn added_to(&self, settings: Settings) -> Settings {
        Settings {
            audit: self.audit,
            marks: self.marks,
            timed_calls: self.time_calls.clone(),
            irq: self.irq,
            tracks: self.tracks.concat(),
            track_interval_ns: self
                .track_interval
                .map_or(settings.track_interval_ns, |it| it.as_nanos() as u64),
            heap_interval: self.heap.then_some(self.heap_interval.unwrap_or(HEAP_INTERVAL)),
            ..settings
        }
    }
}
