//! Uprobes on the functions that `--time-calls` names. The agent removes them when it ends.

use anyhow::{Context, Result, bail, ensure};
use stackwire_protocol::message::{Job, Sharing, TRACING};
use stackwire_resolve::symbols::{Entry, Finder};
use stackwire_stream::Arch;

use super::JobArgs;
use super::changes::set;
use crate::board::Device;
use crate::board::events::Tracefs;
use crate::board::facts::TimedCall;
use crate::fetch;

const USE_MARKS: &str = "Mark it in the program instead, and record with --marks.";

pub fn add(
    device: &Device,
    job: (&JobArgs, &Job),
    finder: &mut Finder,
    wanted: &[String],
) -> Result<Vec<TimedCall>> {
    let (tracefs, list) = (Tracefs::open(device)?, format!("{TRACING}/uprobe_events"));
    ensure!(
        device.agent.text(&list)?.is_some(),
        "this kernel has no uprobes, which take CONFIG_UPROBE_EVENTS=y, and Linux 3.15 on arm or 4.10 \
         on arm64.\n{USE_MARKS}"
    );
    let [sp, lr] = match device.basics.arch {
        Arch::Arm => ["%sp", "%lr"],
        Arch::Aarch64 => ["%sp", "%x30"],
        Arch::X86_64 => ["%sp", "+0(%sp)"],
    };
    let mut calls = Vec::new();
    for (wanted, number) in wanted.iter().zip(0..) {
        let (path, function) = match wanted.split_once(':').filter(|_| wanted.starts_with('/')) {
            Some((path, function)) => (Some(path), function),
            None => (None, wanted.as_str()),
        };
        let paths = path.map_or_else(|| binaries(device, job), |path| Ok(vec![path.into()]))?;
        let (path, entry) = find(device, finder, &paths, function)?;
        let names = ["entry", "return"]
            .map(|end| format!("stackwire:{end}_{}_{number}", device.agent.system.agent_pid));
        let definitions = [("p", format!(" sp={sp} lr={lr}")), ("r", String::new())];
        for (name, (kind, arguments)) in
            names.iter().map(|name| name.replace(':', "/")).zip(definitions)
        {
            let probe = format!("{kind}:{name} {path}:{:#x}{arguments}\n", entry.file_offset);
            let added =
                device.agent.call(set(&list, &probe, &format!("-:{name}\n"), Sharing::Alone))?;
            added
                .with_context(|| format!("the kernel takes no probe on `{function}` in {path}"))?;
        }
        let probes =
            tracefs.those_of(&names)?.try_into().ok().context("the new probes have no events")?;
        calls.push(TimedCall { function: function.into(), probes });
    }
    Ok(calls)
}

/// The job's program, and for one that is running, its libraries.
fn binaries(device: &Device, (args, job): (&JobArgs, &Job)) -> Result<Vec<String>> {
    let Some(id) = job.pids.iter().chain(&job.tids).next() else {
        return Ok(Vec::from_iter(args.program(device)?.filter(|_| !args.names_tasks())));
    };
    let maps = device.agent.text(&format!("/proc/{id}/maps"))?.unwrap_or_default();
    let code =
        maps.lines().filter(|line| line.split(' ').nth(1).is_some_and(|it| it.contains('x')));
    let mut paths =
        Vec::from_iter(code.filter_map(|line| Some(line[line.find('/')?..].to_owned())));
    paths.dedup();
    paths.retain(|path| !path.ends_with(" (deleted)"));
    Ok(paths)
}

fn find(
    device: &Device,
    finder: &mut Finder,
    paths: &[String],
    function: &str,
) -> Result<(String, Entry)> {
    for path in paths {
        let found = fetch::binary(device, finder, path)?;
        let mut entries = found.entries(function);
        let names = || Vec::from_iter(entries.iter().map(|it| format!("`{}`", it.name))).join(", ");
        ensure!(entries.len() < 2, "{path} has several functions called `{function}`: {}", names());
        let Some(entry) = entries.pop() else { continue };
        ensure!(
            !entry.is_thumb,
            "`{function}` is Thumb code, for which the kernel has no uprobes. Build it with -marm.\n{USE_MARKS}"
        );
        ensure!(
            found.arch() == Some(device.basics.arch),
            "a 64-bit kernel has no uprobes for 32-bit programs.\n{USE_MARKS}"
        );
        ensure!(
            !path.contains(char::is_whitespace),
            "the kernel takes no probe in a path with a space: {path}"
        );
        return Ok((path.clone(), entry));
    }
    let place = paths.first().map_or("the job's program".into(), |path| path.clone());
    bail!(
        "there is no function `{function}` in {place}. It may be inlined, or stripped: give its symbols \
         with --symbols.\nFor one in another file, write --time-calls /PATH:{function}."
    )
}
