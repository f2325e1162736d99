//! Whether the PMU samples. Without a working interrupt it opens, counts, and stays silent.

use anyhow::Result;
use stackwire_boards::Quirk;
use stackwire_protocol::attr::{Attr, flag, kind, sample};
use stackwire_protocol::message::Activity;
use stackwire_stream::Arch;

use super::abilities;
use super::facts::Pmu;
use super::{refusal, throttling};
use crate::board::Device;
use crate::board::facts::Abilities;

/// Short enough for dozens of samples within the probe, even at 100 MHz.
const PROBE_PERIOD: u64 = 100_000;

/// `asked_for` is whether the user named a PMU event, which overrides the board file's warning.
/// `rate` is the most samples a second that it will then be asked for on a CPU.
pub fn probe(device: &Device, abilities: &Abilities, asked_for: bool, rate: u64) -> Result<Pmu> {
    if device.basics.has(Quirk::PmuSamplingUnsafe) && !asked_for {
        return Ok(Pmu::Unsafe);
    }
    let flags = if abilities.kernel { 0 } else { flag::EXCLUDE_KERNEL };
    let cycles =
        Attr { kind: kind::HARDWARE, flags, sample_type: sample::ALWAYS, ..Attr::default() };
    match abilities::probe(device, cycles, Activity::None)? {
        Ok(_) => {}
        Err(failure) if refusal::is_of_modes(&failure) && !abilities.kernel => {
            return Ok(Pmu::NeedsPrivilege);
        }
        Err(_) => return Ok(Pmu::Missing),
    }
    let paused = throttling::pause(device, rate)?;
    let pmu =
        match abilities::probe(device, Attr { period: PROBE_PERIOD, ..cycles }, Activity::Spin)? {
            Ok(probed) if probed.sampled => Pmu::Samples,
            Ok(probed) if probed.count == 0 => Pmu::Dead,
            _ => Pmu::CountsOnly,
        };
    if let Some(paused) = paused.filter(|_| pmu != Pmu::Samples || rate == 0) {
        paused.resume(device)?;
    }
    Ok(pmu)
}

/// What its samples can see. On ARM its interrupt is an ordinary one, but for arm64's pseudo-NMI.
pub fn reach(arch: Arch, kernel_command_line: &str) -> &'static str {
    let asks_for_nmi = kernel_command_line.split(' ').any(|word| {
        matches!(word.split_once('='), Some(("irqchip.gicv3_pseudo_nmi", "1" | "y" | "Y" | "on")))
    });
    match arch {
        Arch::X86_64 => "even of code that runs with interrupts off",
        Arch::Aarch64 if asks_for_nmi => {
            "and of code that runs with interrupts off if the kernel has CONFIG_ARM64_PSEUDO_NMI"
        }
        _ => "but none of code that runs with interrupts off",
    }
}
