//! The flight recorder's flags.

use std::time::Duration;

use stackwire_profile::units;
use stackwire_protocol::flight::Limit;

use crate::plan::FlightSettings;

/// The kernel keeps this much of a thread's name.
const NAME_BYTES: usize = 15;
const DEFAULT_KEEP: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Flight recorder (a trigger implies --sched)")]
#[command(group = clap::ArgGroup::new("trigger").multiple(true))]
pub struct FlightArgs {
    /// Send nothing until this thread, by name or tid, is off the CPU for longer: audio=20ms
    #[arg(long, value_name = "THREAD=TIME", value_parser = parse_limit, group = "trigger", conflicts_with = "cpus")]
    trigger_wait: Vec<Limit>,
    /// The same, but only time spent ready to run counts
    #[arg(long, value_name = "THREAD=TIME", value_parser = parse_limit, group = "trigger", conflicts_with = "cpus")]
    trigger_latency: Vec<Limit>,
    /// Send nothing until a span of this name lasts longer: frame=5ms. Unless it is a timed call, it implies --marks
    #[arg(long, value_name = "NAME=TIME", value_parser = parse_deadline, group = "trigger", conflicts_with = "cpus")]
    trigger_span: Vec<(String, u64)>,
    /// Send nothing until this tracepoint fires. To filter it, also give it with -e and --filter
    #[arg(long, value_name = "EVENT", group = "trigger", conflicts_with = "cpus")]
    trigger_event: Vec<String>,
    /// Make this FIFO on the board, and send nothing until a line is written to it
    #[arg(long, value_name = "PATH", value_parser = parse_path, group = "trigger", conflicts_with = "cpus")]
    trigger_fifo: Option<String>,
    /// Send nothing until an ALSA device has an underrun or an overrun, in any program
    #[arg(long, group = "trigger", conflicts_with = "cpus")]
    trigger_xrun: bool,
    /// How much from before each trigger to send, as far as --memory allows [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration, requires = "trigger")]
    keep: Option<Duration>,
}

impl FlightArgs {
    /// None without a trigger.
    pub fn settings(&self) -> Option<FlightSettings> {
        let latencies = self.trigger_latency.iter();
        let latencies = latencies.map(|limit| Limit { only_runnable: true, ..limit.clone() });
        let flight = FlightSettings {
            limits: self.trigger_wait.iter().cloned().chain(latencies).collect(),
            events: self.trigger_event.clone(),
            fifo: self.trigger_fifo.clone(),
            spans: self.trigger_span.clone(),
            xruns: self.trigger_xrun,
            keep_ns: self.keep.unwrap_or(DEFAULT_KEEP).as_nanos() as u64,
        };
        (flight.limits.len() + flight.events.len() + flight.spans.len() > 0
            || flight.fifo.is_some()
            || flight.xruns)
            .then_some(flight)
    }
}

pub fn parse_deadline(text: &str) -> Result<(String, u64), String> {
    // A bare 20 would be seconds, which is never what is meant here.
    let is_sound =
        |(name, time): &(&str, &str)| !name.is_empty() && time.ends_with(char::is_alphabetic);
    let (name, time) = text
        .rsplit_once('=')
        .filter(is_sound)
        .ok_or("expected a name, and a time with its unit: audio=20ms")?;
    Ok((name.into(), units::parse_duration(time)?.as_nanos() as u64))
}

fn parse_limit(text: &str) -> Result<Limit, String> {
    let (thread, ns) = parse_deadline(text)?;
    if thread == "0" {
        return Err("0 is the idle loop. Give a thread's name or tid: audio=20ms".into());
    }
    let name = thread.bytes().take(NAME_BYTES).collect::<Vec<_>>().into();
    Ok(Limit { tid: thread.parse().unwrap_or(0), name, ns, only_runnable: false })
}

pub fn parse_path(text: &str) -> Result<String, &'static str> {
    text.starts_with('/').then(|| text.into()).ok_or("expected a full path, such as /tmp/xrun")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_limit_needs_a_thread_and_a_unit() {
        let limit = parse_limit("a=rather=long=name=2.5ms").unwrap();
        assert_eq!((limit.tid, &limit.name[..], limit.ns), (0, &b"a=rather=long=n"[..], 2_500_000));
        assert_eq!(parse_limit("77=1s").unwrap().tid, 77);
        assert!(
            ["audio", "audio=20", "=1ms", "a=ms"].iter().all(|text| parse_limit(text).is_err())
        );
    }
}
