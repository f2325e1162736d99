//! The flight recorder.

use anyhow::{Result, ensure};
use stackwire_profile::units;

use super::{Instrument, Needs, Stage};
use crate::board::facts::Facts;
use crate::plan::{Planned, Settings};
use crate::terminal;

pub struct Flight;

impl Instrument for Flight {
    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.flight.is_some()
    }

    fn imply(&self, settings: &mut Settings) {
        let mut spans = settings.flight.iter().flat_map(|flight| &flight.spans);
        settings.marks |= spans.any(|(name, _)| !super::calls::is_timed(settings, name));
        (settings.sched, settings.is_live) = (true, true);
    }

    fn needs(&self, _: &Settings) -> Needs {
        let why =
            "sees no scheduler events, which the flight recorder needs. Leave out its triggers";
        Needs { perf_events: Some(why), ..Needs::LARGER_AGENT }
    }

    fn check(&self, settings: &Settings) -> Result<()> {
        ensure!(
            !settings.hold,
            "--hold keeps everything until the job ends, and a trigger sends at once. Choose one of them."
        );
        Ok(())
    }

    fn survey(&self, stage: &mut Stage, _: &mut Facts) -> Result<()> {
        // At the next boot, the driver may come after us.
        let Settings { flight, next_boot, .. } = stage.settings;
        if flight.as_ref().is_some_and(|flight| flight.xruns) && !next_boot {
            let drivers = stage.device.agent.text("/proc/devices")?;
            ensure!(
                drivers.is_none_or(|all| all.lines().any(|line| line.ends_with(" alsa"))),
                "--trigger-xrun watches ALSA's devices, and this board's kernel has no ALSA. Load the \
                 sound card's driver first, or use --trigger-wait."
            );
        }
        Ok(())
    }

    fn prepare(&self, stage: &mut Stage, _: &Facts, planned: &mut Planned) -> Result<()> {
        let verb = if stage.settings.is_detached { "stores" } else { "sends" };
        let kept = units::duration(planned.extras.flight.as_ref().map_or(0, |it| it.keep_ns));
        terminal::say(format_args!(
            "The board keeps the last {kept}, and {verb} them after each trigger."
        ));
        Ok(())
    }
}
