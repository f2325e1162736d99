//! What a full spool thins, and what users are told of that.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use stackwire_profile::{Event, Metadata, Role, Warning, WarningCode, units};
use stackwire_protocol::extras::{Extra, Spool};
use stackwire_protocol::message::Request;
use stackwire_stream::spool::lane;

use super::refill::Toll;
use crate::board::Device;

/// The agent needs a little over a second to measure its stream.
const PATIENCE: Duration = Duration::from_secs(3);
/// What a sample of an ordinary program takes.
const SAMPLE_BYTES: u64 = 60;
/// When the spool first fills, the parts have about this many percent of it, and the lanes the rest.
const PARTS_PERCENT: u64 = 80;

fn can_be_thinned(metadata: &Metadata, event: &Event) -> bool {
    matches!(event.role, Role::Own | Role::Joined) && !metadata.has_added(&event.name)
}

pub fn events(metadata: &Metadata) -> Vec<u16> {
    let events = (0..).zip(&metadata.events);
    events.filter(|(_, event)| can_be_thinned(metadata, event)).map(|it| it.0).collect()
}

/// What the capture has that makes sense only in sequence.
fn sequences(metadata: &Metadata) -> Vec<&'static str> {
    let has = |role| metadata.event_with(role).is_some();
    let all = [
        ("waits", metadata.sched || has(Role::Blocked)),
        ("interrupts", metadata.irq),
        ("timed calls", has(Role::CallProbe) || has(Role::CallMarker)),
    ];
    all.into_iter().filter_map(|(name, is_there)| is_there.then_some(name)).collect()
}

/// In sixteenths. Only the newest parts have sequences, so with those they get more.
pub fn recent_share(metadata: &Metadata) -> u8 {
    if sequences(metadata).is_empty() { 3 } else { 8 }
}

/// Lets the capture go on alone. Gives the bytes that it makes in a second, or 0.
pub fn detach(device: &Device, wants_pace: bool) -> Result<u64> {
    let started = Instant::now();
    loop {
        let pace = device.agent.number(Request::Extra(Extra::Detach))?;
        let pace = pace.context("the agent cannot detach")?;
        if pace > 0 || !wants_pace || started.elapsed() > PATIENCE {
            return Ok(pace);
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// How long the spool will keep every sample.
pub fn forecast(metadata: &Metadata, spool: &Spool, pace: u64) -> String {
    let room = (spool.max_bytes - spool.output_bytes) / 100 * PARTS_PERCENT;
    let lasts = |pace: u64| roughly(room / pace.max(1));
    let busy = SAMPLE_BYTES * metadata.events.iter().filter_map(|it| it.frequency).sum::<u64>();
    let when = match pace {
        _ if pace < busy / 20 => {
            format!(
                "Little is running now. With one busy CPU, the full rate will last about {}",
                lasts(busy)
            )
        }
        ..=1 => "Nothing has happened yet. The full rate will last until the spool is full".into(),
        _ => format!(
            "At the pace of its first second, the full rate will last about {}",
            lasts(pace)
        ),
    };
    let dropped = match &sequences(metadata)[..] {
        [] => String::new(),
        some => format!(
            "\nOnly the latest {} are kept, since those cannot be thinned.",
            some.join(" and ")
        ),
    };
    format!("{when}.\nAfter that, older samples are thinned, so the whole run is covered.{dropped}")
}

fn roughly(seconds: u64) -> String {
    match seconds {
        ..100 => format!("{} s", seconds.max(1)),
        100..6000 => format!("{} min", (seconds + 30) / 60),
        6000..172_800 => format!("{} h", (seconds + 1800) / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// Thinning is no loss, but some things cannot be thinned.
pub fn warnings(metadata: &Metadata, toll: &Toll) -> Vec<Warning> {
    let sequences = sequences(metadata);
    let of_sequences = (toll.is_thinned && !sequences.is_empty()).then(|| {
        let message = format!(
            "{} cannot be thinned, so they are missing where the spool has thinned its samples. \
             A larger --max-size keeps them for longer.",
            sequences.join(" and ")
        );
        Warning::new(WarningCode::SpoolThinned, message)
    });
    let of_lanes = toll.lacking_ns.iter().map(|(&lane, &length)| {
        let (code, what) = match lane {
            lane::MARKS => (WarningCode::LostMarks, "marks"),
            lane::LOG => (WarningCode::LostLog, "the kernel's log and counts of losses"),
            lane::HEAP => (
                WarningCode::LostReleases,
                "the heap's history of threads, mapped memory and blocks of 1 MiB or more",
            ),
            _ => (WarningCode::SpoolFull, "crashes, triggers and the first hits of each event"),
        };
        let message = format!(
            "the spool had no room for {} of {what}, and has dropped the oldest. A larger \
             --max-size keeps more.",
            units::duration(length)
        );
        Warning::new(code, message)
    });
    of_sequences.into_iter().chain(of_lanes).collect()
}
