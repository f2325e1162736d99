//! The flight recorder's flags, and the plan that they make for the agent.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use stackwire_protocol::flight::{Flight, Limit, SchedulerLayout};
use stackwire_protocol::message::Request;

use super::plan::Usage;
use super::sched::{SWITCH, WAKEUPS};
use super::{Planner, events};
use crate::{terminal, units};

/// The kernel keeps this much of a thread's name.
const NAME_BYTES: usize = 15;
const DEFAULT_KEEP: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
#[command(next_help_heading = "Flight recorder (a trigger implies --sched)")]
#[command(group = clap::ArgGroup::new("trigger").multiple(true).conflicts_with("cpus"))]
pub struct FlightArgs {
    /// Send nothing until this thread, by name or tid, is off the CPU for longer: audio=20ms
    #[arg(long, value_name = "THREAD=TIME", value_parser = parse_limit, group = "trigger")]
    trigger_wait: Vec<Limit>,
    /// The same, but only time spent ready to run counts
    #[arg(long, value_name = "THREAD=TIME", value_parser = parse_limit, group = "trigger")]
    trigger_latency: Vec<Limit>,
    /// Send nothing until this tracepoint fires. To filter it, also give it with -e and --filter
    #[arg(long, value_name = "EVENT", group = "trigger")]
    trigger_event: Vec<String>,
    /// Make this FIFO on the board, and send nothing until a line is written to it
    #[arg(long, value_name = "PATH", value_parser = parse_path, group = "trigger")]
    trigger_fifo: Option<String>,
    /// How much from before each trigger to send, as far as --memory allows [default: 2s]
    #[arg(long, value_name = "TIME", value_parser = units::parse_duration, requires = "trigger")]
    keep: Option<Duration>,
}

impl FlightArgs {
    pub fn is_wanted(&self) -> bool {
        self.trigger_wait.len() + self.trigger_latency.len() + self.trigger_event.len() > 0
            || self.trigger_fifo.is_some()
    }

    /// Call it once all other events are added.
    pub fn add_to(&self, planner: &mut Planner) -> Result<()> {
        if !self.is_wanted() {
            return Ok(());
        }
        let mut events = Vec::new();
        for text in &self.trigger_event {
            for spec in events::lookup(planner.device, text)? {
                if spec.format.is_none() {
                    bail!("--trigger-event takes tracepoints, and `{}` is not one", spec.name);
                }
                let name = spec.name.clone();
                if indexes(planner, &[&name]).is_empty() {
                    planner.add(spec, Usage { stacks: true, whole_system: true })?;
                }
                events.extend(indexes(planner, &[&name]));
            }
        }
        if let Some(path) = &self.trigger_fifo
            && let Err(failure) =
                planner.device.agent.call(Request::MakeFifo { path: path.clone() })?
        {
            bail!("cannot make the FIFO {path} on the board: {failure}. Name another path.");
        }
        let latencies = self.trigger_latency.iter();
        let latencies = latencies.map(|limit| Limit { only_runnable: true, ..limit.clone() });
        let keep_ns = self.keep.unwrap_or(DEFAULT_KEEP).as_nanos() as u64;
        planner.flight = Some(Flight {
            keep_ns,
            limits: self.trigger_wait.iter().cloned().chain(latencies).collect(),
            layout: layout(planner)
                .context("this kernel's scheduler events have unknown fields")?,
            events,
            fifo: self.trigger_fifo.clone(),
        });
        terminal::say(format_args!(
            "The board keeps the last {}, and sends them after each trigger.",
            units::duration(keep_ns)
        ));
        Ok(())
    }
}

fn indexes(planner: &Planner, names: &[&str]) -> Vec<u16> {
    let chosen = planner.chosen.iter().zip(0..);
    let named = chosen.filter(|((spec, _), _)| names.contains(&spec.name.as_str()));
    named.map(|(_, index)| index).collect()
}

fn layout(planner: &Planner) -> Option<SchedulerLayout> {
    let switches = indexes(planner, &[SWITCH]);
    let wakeups = WAKEUPS.iter().map(|name| indexes(planner, &[name])).find(|of| !of.is_empty())?;
    let at = |events: &[u16], field| {
        let format = planner.chosen[usize::from(*events.first()?)].0.format.as_ref()?;
        u16::try_from(format.field(field)?.fixed_offset()?).ok()
    };
    Some(SchedulerLayout {
        prev_comm: at(&switches, "prev_comm")?,
        prev_pid: at(&switches, "prev_pid")?,
        prev_state: at(&switches, "prev_state")?,
        next_pid: at(&switches, "next_pid")?,
        woken_pid: at(&wakeups, "pid")?,
        switches,
        wakeups,
    })
}

fn parse_limit(text: &str) -> Result<Limit, String> {
    let form =
        || "expected a thread's name or tid, and a time with its unit: audio=20ms".to_string();
    let (thread, time) = text.rsplit_once('=').ok_or_else(form)?;
    // A bare 20 would be seconds, which is never what is meant here.
    if ["", "0"].contains(&thread) || !time.ends_with(char::is_alphabetic) {
        return Err(form());
    }
    let name = thread.bytes().take(NAME_BYTES).collect::<Vec<_>>().into();
    let ns = units::parse_duration(time)?.as_nanos() as u64;
    Ok(Limit { tid: thread.parse().unwrap_or(0), name, ns, only_runnable: false })
}

fn parse_path(text: &str) -> Result<String, &'static str> {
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
