//! Uprobes on a function's entry and exits. The agent removes them when it ends.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use stackwire_protocol::message::{Job, Sharing, Source, TRACING};
use stackwire_resolve::symbols::{Point, Points};
use stackwire_stream::Arch;
use stackwire_stream::call::{Probe, Step};

use super::finding::{Files, Target};
use super::{Refusals, USE_MARKS};
use crate::board::Device;
use crate::board::events::Tracefs;
use crate::board::facts::TimedCall;
use crate::capture::changes::set;

/// A recording has room for 2,048 events, of which `-e` may name half.
const MAX_PROBES: usize = 512;

type Probed = (Target, Points);
/// It comes with the reason why it gets no uprobes.
type Other = (Target, String);

pub fn choose(
    files: &Files,
    targets: Vec<Target>,
    is_wanted: bool,
) -> Result<(Vec<Probed>, Vec<Other>)> {
    let (device, count) = (files.device, targets.len());
    let has_uprobes =
        is_wanted && device.agent.text(&format!("{TRACING}/uprobe_events"))?.is_some();
    let too_many = format!("these functions need over {MAX_PROBES} uprobes, which is the limit");
    let (mut probed, mut others) = (Vec::new(), Vec::new());
    for target in targets {
        let (Target { binary, entry, .. }, kernel) = (&target, Some(device.basics.arch));
        let sites = match () {
            _ if entry.concern.is_some() => Err(String::new()),
            _ if !has_uprobes => {
                Err("this kernel has no uprobes, which take CONFIG_UPROBE_EVENTS=y".into())
            }
            _ if entry.is_thumb => Err("the kernel has no uprobes for Thumb code".into()),
            _ if binary.found.arch() != kernel => {
                Err("a 64-bit kernel has no uprobes for 32-bit programs".into())
            }
            _ if binary.path.contains(char::is_whitespace) => {
                Err("the kernel takes no probe in a path with a space".into())
            }
            _ if 2 * count > MAX_PROBES => Err(too_many.clone()),
            _ => binary.found.probe_points(entry).map_err(|why| why.to_string()),
        };
        match sites {
            Ok(sites) => probed.push((target, sites)),
            Err(why) => others.push((target, why)),
        }
    }
    if probed.iter().map(|it| it.1.points.len()).sum::<usize>() > MAX_PROBES {
        others.extend(probed.drain(..).map(|(target, _)| (target, too_many.clone())));
    }
    // Patches need a file's code to be as it was, without breakpoints.
    let patched = BTreeSet::from_iter(others.iter().map(|it| it.0.binary.path.clone()));
    let joins = |(target, sites): &mut Probed| {
        patched.contains(&target.binary.path) && !sites.points[0].probe.is_go
    };
    if super::patches::objection(files).is_none() {
        others.extend(probed.extract_if(.., joins).map(|(target, _)| (target, String::new())));
    }
    for (target, sites) in &probed {
        check_same_code(device, &target.binary.path, sites)?;
    }
    if !probed.is_empty() {
        check_removable(device, files.job)?;
    }
    Ok((probed, others))
}

pub fn place_all(
    device: &Device,
    probed: Vec<Probed>,
    refusals: &mut Refusals,
) -> Result<Vec<TimedCall>> {
    let (tracefs, mut inlined) = (Tracefs::open(device)?, BTreeMap::new());
    let calls = probed.into_iter().zip(0..).map(|((target, sites), number)| {
        let counts = inlined
            .entry(target.binary.path.clone())
            .or_insert_with(|| target.binary.found.inlined_counts());
        let copies = counts.as_ref().map(|counts| target.entry.count_in(counts));
        refusals.note(&target, sites.points.iter().any(|it| it.probe.step == Step::Jump), copies);
        place(device, &tracefs, (target, sites), number, copies)
    });
    calls.collect()
}

/// On 32-bit ARM, the agent traces a program for the moment in which it takes the probes out.
fn check_removable(device: &Device, job: &Job) -> Result<()> {
    const WHY: &str = "on 32-bit ARM, probes can be taken out safely only under ptrace";
    if device.basics.arch != Arch::Arm {
        return Ok(());
    }
    ensure!(
        device.sysctl("yama/ptrace_scope")? != Some(3),
        "{WHY}, which kernel.yama.ptrace_scope forbids.\n{USE_MARKS}"
    );
    for id in job.pids.iter().chain(&job.tids) {
        let status = device.agent.text(&format!("/proc/{id}/status"))?.unwrap_or_default();
        let tracer = status.lines().find_map(|line| line.strip_prefix("TracerPid:")).map(str::trim);
        if let Some(tracer) = tracer.filter(|&tracer| tracer != "0") {
            bail!("{WHY}, and process {tracer} traces {id} already. End that tracer first.");
        }
    }
    Ok(())
}

/// The code that was analysed may be the host's copy, and a probe in the wrong place would break the program.
fn check_same_code(device: &Device, path: &str, sites: &Points) -> Result<()> {
    for Point { file_offset, bytes, .. } in &sites.points {
        let found = device.agent.read_part(Source::Path(path.into()), *file_offset, bytes.len())?;
        ensure!(
            found.is_ok_and(|found| found == *bytes),
            "{path} on the board differs from the host's copy of it, so no probe can be placed safely. \
             Give the same build with --symbols or --sysroot."
        );
    }
    Ok(())
}

fn place(
    device: &Device,
    tracefs: &Tracefs,
    (target, sites): Probed,
    function: u16,
    inlined_copies: Option<u32>,
) -> Result<TimedCall> {
    let (names, path) = (target.names, target.binary.path.clone());
    let (list, name) = (format!("{TRACING}/uprobe_events"), &names[0]);
    // Only since Linux 5.4 can several probes share an event.
    let event =
        |index| format!("stackwire:call_{}_{function}_{index}", device.agent.system.agent_pid);
    let events = Vec::from_iter((0..sites.points.len()).map(event));
    let requests = sites.points.iter().zip(&events).map(|(point, event)| {
        let event = event.replace(':', "/");
        let probe = format!("p:{event} {path}:{:#x} {}\n", point.file_offset, point.arguments);
        set(&list, &probe, &format!("-:{event}\n"), Sharing::Alone)
    });
    for added in device.agent.call_all(requests)? {
        added.with_context(|| format!("the kernel takes no probe on `{name}` in {path}"))?;
    }
    let specs = tracefs.those_of(&events)?;
    ensure!(specs.len() == events.len(), "the new probes have no events");
    let probes = specs.into_iter().zip(&sites.points).map(|(spec, point)| {
        let offset = spec.format.as_ref()?.field("__probe_ip")?.fixed_offset()?.try_into().ok()?;
        Some((spec, Probe { function, offset, ..point.probe }))
    });
    let probes =
        probes.collect::<Option<Vec<_>>>().context("the new probes have an unknown layout")?;
    let entry = (path, sites.points[0].file_offset);
    let Points { code, return_slots, .. } = sites;
    Ok(TimedCall { names, probes, entry, code, return_slots, inlined_copies })
}
