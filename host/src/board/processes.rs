//! Naming a board's processes, and learning how those that we attach to die.

use anyhow::Result;
use stackwire_profile::text::printable;
use stackwire_protocol::attr::{Attr, sample};
use stackwire_protocol::message::{EventPlan, Process, Signals};

use super::Device;
use super::events::Tracefs;

/// A SIGCHLD that tells of a death by a signal, and any signal that often kills.
const FATAL: &str = "(sig == 17 && code >= 2 && code <= 3) || \
                     (sig < 32 && sig != 17 && sig != 23 && sig != 26 && sig != 27 && sig != 28)";

/// As in "`sh` (pid 7), `sleep` (pids 8, 9)".
pub fn list(processes: &[Process]) -> String {
    let mut sorted = Vec::from_iter(processes);
    sorted.sort_by_key(|process| {
        (processes.iter().position(|it| it.name == process.name), process.pid)
    });
    let groups = sorted.chunk_by(|a, b| a.name == b.name).map(|group| {
        let (name, pids) =
            (String::from_utf8_lossy(&group[0].name), group.iter().map(|it| it.pid.to_string()));
        let plural = if group.len() > 1 { "s" } else { "" };
        format!("`{}` (pid{plural} {})", printable(&name), Vec::from_iter(pids).join(", "))
    });
    Vec::from_iter(groups).join(", ")
}

/// None if the kernel lacks the tracepoint, or this user may not see it.
pub fn signals(device: &Device) -> Result<Option<Signals>> {
    let Ok(tracefs) = Tracefs::try_open(device)? else { return Ok(None) };
    let described = tracefs.those_of(&["signal:signal_generate".into()])?.pop().and_then(|spec| {
        let at = |field| spec.format.as_ref()?.field(field)?.fixed_offset()?.try_into().ok();
        let attr = Attr { sample_type: sample::ALWAYS | sample::RAW, period: 1, ..spec.attr };
        let cpus = device.basics.online_cpus.clone();
        let event = EventPlan { attr, filter: Some(FATAL.into()), whole_system: true, cpus };
        Some(Signals { event, offsets: [at("sig")?, at("pid")?] })
    });
    Ok(described)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn processes_of_one_name_are_named_once_and_a_name_stays_text() {
        let process = |pid, name: &str| Process { pid, name: name.as_bytes().to_vec().into() };
        let all = [process(7, "sh"), process(9, "a\x1b"), process(8, "sh")];
        assert_eq!(list(&all), format!("`sh` (pids 7, 8), `{}` (pid 9)", printable("a\x1b")));
    }
}
