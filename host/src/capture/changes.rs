//! Doing to a board what a plan needs. The agent undoes it when it ends, however it ends.

use anyhow::{Result, bail};
use stackwire_profile::{Warning, WarningCode};
use stackwire_protocol::message::{Request, Sharing, TRACING};

use crate::board::events::Tracefs;
use crate::board::refusal::errno::ENOENT;
use crate::board::{Device, refusal};
use crate::link::Reply;
use crate::plan::{Change, Planned};

pub const SCHEDSTATS: &str = "/proc/sys/kernel/sched_schedstats";
const KPROBE_OPTIMIZATION: &str = "/proc/sys/debug/kprobes-optimization";

pub fn apply(device: &Device, planned: &mut Planned) -> Result<()> {
    for change in &planned.changes {
        match change {
            Change::EnableSchedstats => {
                if let Err(failure) = flip(device, SCHEDSTATS, "1", "0")? {
                    let or_else = ", or have root run `sysctl kernel.sched_schedstats=1`";
                    let message = format!(
                        "`sched:sched_stat_*` stays silent, since schedstats cannot be turned on: {}",
                        refusal::of_setting(&failure, or_else)
                    );
                    planned.warnings.push(Warning::new(WarningCode::NoSchedstats, message));
                }
            }
            Change::MakeFifo(path) => {
                super::instruments::marks::make_fifo(device, path, "Name another path.")?;
            }
            Change::ProbeSchedule { event } => {
                let id = probe_schedule(device, &planned.events[*event].name)?;
                planned.plan.events[*event].attr.config = id;
            }
        }
    }
    Ok(())
}

pub fn set(path: &str, value: &str, undo: &str, sharing: Sharing) -> Request {
    Request::Set { path: path.into(), value: value.into(), undo: undo.into(), sharing }
}

/// Sets a switch, if the kernel has it. Another capture may have done so, and may end before us.
fn flip(device: &Device, path: &str, wanted: &str, usual: &str) -> Result<Reply<()>> {
    // Whether that worked shows in the value.
    let _ = device.agent.call(set(path, wanted, usual, Sharing::IfHeld))?;
    if device.agent.text(path)?.as_deref() != Some(usual) {
        return Ok(Ok(()));
    }
    Ok(device.agent.call(set(path, wanted, usual, Sharing::Shared))?.map(drop))
}

/// Gives the id of the new tracepoint.
fn probe_schedule(device: &Device, name: &str) -> Result<u64> {
    let tracefs = Tracefs::open(device)?;
    let (path, probe) = (format!("{TRACING}/kprobe_events"), name.replace(':', "/"));
    let (add, remove) = (format!("p:{probe} schedule\n"), format!("-:{probe}\n"));
    // Optimized probes have crashed ARM-mode kernels too.
    let added = match flip(device, KPROBE_OPTIMIZATION, "0", "1")? {
        Ok(()) => device.agent.call(set(&path, &add, &remove, Sharing::Alone))?.map(drop),
        refused => refused,
    };
    match (tracefs.those_of(&[name.into()])?.pop(), added) {
        (Some(spec), _) => Ok(spec.attr.config),
        (None, Err(failure)) if failure.errno != ENOENT => {
            bail!("cannot add the kprobe: {}", refusal::of_setting(&failure, ""))
        }
        _ => bail!("cannot add the kprobe. It takes a kernel with CONFIG_KPROBE_EVENTS=y."),
    }
}
