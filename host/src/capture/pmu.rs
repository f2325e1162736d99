//! Whether the PMU samples. Without a working interrupt it opens, counts, and stays silent.

use anyhow::Result;
use stackwire_boards::Quirk;
use stackwire_protocol::attr::{Attr, flag, kind, sample};
use stackwire_protocol::message::{Activity, Request};

use super::Device;
use super::abilities::{self, Abilities};
use super::refusal::errno::EOPNOTSUPP;

/// Short enough for dozens of samples within the probe, even at 100 MHz.
const PROBE_PERIOD: u64 = 100_000;
const MAX_SAMPLE_RATE: &str = "/proc/sys/kernel/perf_event_max_sample_rate";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pmu {
    Samples,
    /// There is no driver for it.
    Missing,
    /// It cannot leave out kernel mode, and we may not watch that.
    NeedsPrivilege,
    CountsOnly,
    /// It opens, but its counters stand still.
    Dead,
    /// The board file warns against trying.
    Unsafe,
}

impl Pmu {
    /// `asked_for` is whether the user named a PMU event, which overrides the board file's warning.
    pub fn probe(device: &Device, abilities: &Abilities, asked_for: bool) -> Result<Self> {
        if device.has(Quirk::PmuSamplingUnsafe) && !asked_for {
            return Ok(Self::Unsafe);
        }
        // The kernel lowers this for good when the PMU's interrupts are slow.
        if let Some(rate) = device.agent.text(MAX_SAMPLE_RATE)? {
            let path = MAX_SAMPLE_RATE.into();
            // Only root may write it, and others can do nothing about that.
            let _ = device.agent.call(Request::Set { path, value: rate.clone(), undo: rate })?;
        }
        let flags = if abilities.kernel { 0 } else { flag::EXCLUDE_KERNEL };
        let cycles =
            Attr { kind: kind::HARDWARE, flags, sample_type: sample::ALWAYS, ..Attr::default() };
        Ok(
            match abilities::probe(device, Attr { period: PROBE_PERIOD, ..cycles }, Activity::Spin)?
            {
                Ok(probed) if probed.sampled => Self::Samples,
                Ok(probed) if probed.count > 0 => Self::CountsOnly,
                Ok(_) => Self::Dead,
                Err(_) => match abilities::probe(device, cycles, Activity::None)? {
                    Ok(_) => Self::CountsOnly,
                    Err(failure) if failure.errno == EOPNOTSUPP && !abilities.kernel => {
                        Self::NeedsPrivilege
                    }
                    Err(_) => Self::Missing,
                },
            },
        )
    }

    /// Why `event` cannot be sampled, as a sentence.
    pub fn objection(self, event: &str) -> Option<String> {
        Some(match self {
            Self::Samples => return None,
            Self::Missing => format!("`{event}` is not available: this board's kernel has no PMU."),
            Self::NeedsPrivilege => {
                format!("`{event}` needs root here: this PMU cannot leave out kernel mode.")
            }
            Self::CountsOnly => format!(
                "`{event}` counts on this board but gave no samples, so its PMU interrupt is not working."
            ),
            Self::Dead => format!(
                "`{event}` opens on this board but gave no samples and no count, so its PMU is not working."
            ),
            Self::Unsafe => format!(
                "sampling `{event}` is known to hang this board, so it is done only with -e {event}."
            ),
        })
    }
}
