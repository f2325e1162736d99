//! Doing to a board what a plan needs. The agent undoes it when it ends, however it ends.

use anyhow::{Result, bail};
use stackwire_profile::{Warning, WarningCode};
use stackwire_protocol::message::{Request, TRACING};

use crate::board::Device;
use crate::board::events::Tracefs;
use crate::plan::{Change, Planned};

pub const SCHEDSTATS: &str = "/proc/sys/kernel/sched_schedstats";
const KPROBE_OPTIMIZATION: &str = "/proc/sys/debug/kprobes-optimization";

pub fn apply(device: &Device, planned: &mut Planned) -> Result<()> {
    for change in &planned.changes {
        match change {
            Change::EnableSchedstats => {
                if device.agent.call(set(SCHEDSTATS, "1", "0"))?.is_err() {
                    let message = "`sched:sched_stat_*` stays silent until root runs \
                                   `sysctl kernel.sched_schedstats=1`.";
                    planned.warnings.push(Warning::new(WarningCode::NoSchedstats, message));
                }
            }
            Change::MakeFifo(path) => {
                if let Err(failure) = device.agent.call(Request::MakeFifo { path: path.clone() })? {
                    bail!(
                        "cannot make the FIFO {path} on the board: {failure}. Name another path."
                    );
                }
            }
            Change::ProbeSchedule { event } => {
                let id = probe_schedule(device, &planned.events[*event].name)?;
                planned.plan.events[*event].attr.config = id;
            }
        }
    }
    Ok(())
}

fn set(path: &str, value: &str, undo: &str) -> Request {
    Request::Set { path: path.into(), value: value.into(), undo: undo.into() }
}

/// Gives the id of the new tracepoint.
fn probe_schedule(device: &Device, name: &str) -> Result<u64> {
    let tracefs = Tracefs::open(device)?;
    // Optimized probes have crashed ARM-mode kernels too.
    if device.agent.text(KPROBE_OPTIMIZATION)?.as_deref() == Some("1") {
        device.agent.call(set(KPROBE_OPTIMIZATION, "0", "1"))??;
    }
    let (path, probe) = (format!("{TRACING}/kprobe_events"), name.replace(':', "/"));
    let request = set(&path, &format!("p:{probe} schedule\n"), &format!("-:{probe}\n"));
    let refusal = device.agent.call(request)?.err().map(|failure| failure.text).unwrap_or_default();
    match tracefs.those_of(&[name.into()])?.pop() {
        Some(spec) => Ok(spec.attr.config),
        None => bail!(
            "cannot add the kprobe ({refusal}). It takes root, and a kernel with CONFIG_KPROBE_EVENTS=y."
        ),
    }
}
