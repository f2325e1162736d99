//! Opening the ways by which marks reach the agent. Someone else's use of ftrace stays as it is.

use anyhow::{Result, bail};
use stackwire_profile::{Format, Warning, WarningCode};
use stackwire_protocol::extras::{Ftrace, MARKS_FIFO, Marks};
use stackwire_protocol::message::{Request, Sharing, TRACING};

use super::changes::set;
use crate::board::Device;
use crate::board::facts::Abilities;
use crate::terminal;

pub fn listen(
    device: &Device,
    abilities: &Abilities,
    warnings: &mut Vec<Warning>,
) -> Result<Marks> {
    let folder = if device.agent.list("/dev/shm")?.is_ok() { "/dev/shm" } else { "/tmp" };
    let path = format!("{folder}/{MARKS_FIFO}");
    if let Err(failure) = device.agent.call(Request::MakeFifo { path: path.clone() })? {
        bail!("cannot make the FIFO {path} on the board: {failure}. Remove what is in its place.");
    }
    let ftrace = match claim_ftrace(device, abilities)? {
        Ok(ftrace) => Some(ftrace),
        Err(None) => {
            terminal::say(
                "ftrace is missing or takes root, so `trace_marker` is not read. Other marks are.",
            );
            None
        }
        Err(Some(use_)) => {
            let message = format!(
                "something else uses ftrace ({use_}), so it is left alone, and what is written to \
                 `trace_marker` is not recorded. Marks from stackwire-marks.h are."
            );
            warnings.push(Warning::new(WarningCode::FtraceInUse, message));
            None
        }
    };
    Ok(Marks { folder: folder.into(), ftrace })
}

/// The inner error has the sign of another user, or nothing if there is no ftrace for us.
fn claim_ftrace(device: &Device, abilities: &Abilities) -> Result<Result<Ftrace, Option<String>>> {
    let names = [
        "events/ftrace/print/format",
        "current_tracer",
        "set_event",
        "trace_clock",
        "tracing_on",
        "buffer_size_kb",
        "options/markers",
    ];
    let files = device.agent.read_each(names.map(|name| format!("{TRACING}/{name}")))?;
    let [format, tracer, events, clocks, is_on, size, takes_marks] = std::array::from_fn(|it| {
        String::from_utf8_lossy(files[it].as_deref().unwrap_or_default()).trim().to_owned()
    });
    let format = Format::from(format);
    let layout = || {
        let text_offset = format.field("buf")?.fixed_offset()?.try_into().ok()?;
        Some(Ftrace { id: format.id()?.try_into().ok()?, text_offset })
    };
    let Some(layout) = layout() else { return Ok(Err(None)) };
    if tracer != "nop" {
        return Ok(Err(Some(format!("its tracer is {tracer}"))));
    } else if let Some(event) = events.lines().next() {
        return Ok(Err(Some(format!("{event} is enabled"))));
    } else if is_on == "0" && holds_a_trace(device)? {
        return Ok(Err(Some("it is stopped, and holds a trace".into())));
    }
    let clock = clocks.split(['[', ']']).nth(1).unwrap_or_default();
    // Until its first use the buffer has two pages. Any use gives it this size, and for good.
    let full_size = size.split_once("expanded: ").map(|(_, size)| size.trim_end_matches(')'));
    let settings = [
        ("trace_clock", if abilities.clock_id { "mono" } else { "perf" }, clock),
        ("options/markers", "1", &takes_marks),
        ("tracing_on", "1", &is_on),
    ];
    let changes = settings.into_iter().filter(|(_, wanted, before)| wanted != before);
    for (name, wanted, before) in
        full_size.map(|size| ("buffer_size_kb", size, size)).into_iter().chain(changes)
    {
        if device
            .agent
            .call(set(&format!("{TRACING}/{name}"), wanted, before, Sharing::Alone))?
            .is_err()
        {
            return Ok(Err(None));
        }
    }
    Ok(Ok(layout))
}

fn holds_a_trace(device: &Device) -> Result<bool> {
    let paths =
        device.basics.online_cpus.iter().map(|cpu| format!("{TRACING}/per_cpu/cpu{cpu}/stats"));
    Ok(device
        .agent
        .read_each(paths)?
        .iter()
        .flatten()
        .any(|stats| !stats.starts_with(b"entries: 0\n")))
}
