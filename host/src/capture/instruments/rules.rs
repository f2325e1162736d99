//! The one place that says which instruments go together. It needs no board.

use anyhow::Result;

use super::{INSTRUMENTS, ptrace, wanted};
use crate::capture::JobArgs;
use crate::plan::Settings;

/// Flags that cannot go together, as opposed to a failure.
#[derive(Debug)]
pub struct Misuse(pub String);

impl std::fmt::Display for Misuse {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(&self.0)
    }
}

impl std::error::Error for Misuse {}

pub struct Settled {
    pub settings: Settings,
    pub needs_larger_agent: bool,
    /// The ptrace sampler could take the place of perf events.
    pub suits_ptrace: bool,
}

/// Adds what the settings imply, to them and to the job, and refuses what cannot be.
pub fn settle(mut settings: Settings, job: &mut JobArgs) -> Result<Settled> {
    for instrument in INSTRUMENTS {
        if instrument.is_wanted(&settings) {
            instrument.imply(&mut settings);
        }
    }
    settings.is_of_everyone = job.is_whole_system() && !job.follow;
    let ranks_processes = job.all || job.is_whole_system() && !job.follow;
    job.all |= settings.whole_system;
    job.check()?;
    let settings = Settings {
        cpus: job.cpus.clone(),
        whole_system: job.is_whole_system(),
        ranks_processes,
        keeps_only_the_job: job.follow && !job.all,
        follows: job.follow,
        is_delayed: job.delay.is_some(),
        ..settings
    };
    wanted(&settings).try_for_each(|instrument| instrument.check(&settings))?;
    let needs_larger_agent =
        job.needs_extras() || wanted(&settings).any(|it| it.needs(&settings).larger_agent);
    let suits_ptrace = ptrace::objection(&settings).is_none();
    Ok(Settled { settings, needs_larger_agent, suits_ptrace })
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::board::tracks::Wish;
    use crate::plan::{FlightSettings, Stacks};

    #[derive(Parser)]
    struct Line {
        #[command(flatten)]
        job: JobArgs,
    }

    fn settled(settings: Settings) -> Result<Settled> {
        settle(settings, &mut Line::parse_from(["record", "--", "true"]).job)
    }

    fn on_a_span() -> Settings {
        let (limits, events, fifo) = Default::default();
        let spans = vec![("frame".into(), 1)];
        let flight = Some(FlightSettings { limits, events, fifo, spans, xruns: false, keep_ns: 1 });
        Settings { flight, ..Settings::default() }
    }

    #[test]
    fn a_plain_recording_takes_the_small_agent_and_either_sampler() {
        let plain = settled(Settings::default()).unwrap();
        assert!(!plain.needs_larger_agent && plain.suits_ptrace && !plain.settings.whole_system);
        let sched = settled(Settings { irq: true, ..Settings::default() }).unwrap();
        assert!(sched.needs_larger_agent && !sched.suits_ptrace && sched.settings.sched);
    }

    #[test]
    fn a_trigger_on_a_span_brings_the_scheduler_and_marks_unless_that_span_is_a_timed_call() {
        let Settings { sched, whole_system, marks, is_live, .. } =
            settled(on_a_span()).unwrap().settings;
        assert!(sched && whole_system && marks && is_live);
        let timed = Settings { timed_calls: vec!["/lib/x.so:frame".into()], ..on_a_span() };
        assert!(!settled(timed).unwrap().settings.marks);
    }

    #[test]
    fn the_log_is_asked_for_as_a_track_and_suits_either_sampler() {
        let log = Settings { tracks: vec![Wish::Named("log".into())], ..Settings::default() };
        let Settled { settings, needs_larger_agent, suits_ptrace } = settled(log).unwrap();
        assert!(needs_larger_agent && suits_ptrace);
        assert_eq!(
            Vec::from_iter(wanted(&settings).map(|it| it.track_name())),
            [None, Some("log")]
        );
    }

    #[test]
    fn what_cannot_go_together_is_refused_with_the_flag_to_leave_out() {
        let (plain, heap) = (Settings::default, Some(1));
        for (settings, advice) in [
            (Settings { hold: true, ..on_a_span() }, "Choose one of them"),
            (Settings { ptrace: true, ..on_a_span() }, "Leave out its triggers"),
            (Settings { ptrace: true, irq: true, ..plain() }, "Leave out --sched"),
            (Settings { ptrace: true, heap_interval: heap, ..plain() }, "which --heap and"),
            (Settings { ptrace: true, period: Some(9), ..plain() }, "Give -F"),
            (Settings { stacks: Stacks::None, heap_interval: heap, ..plain() }, "--call-graph"),
            (Settings { is_detached: true, lean: Some(true), ..plain() }, "--stacks lean"),
        ] {
            let refusal = settled(settings).err().expect(advice).to_string();
            assert!(refusal.contains(advice), "{refusal}");
        }
    }
}
