//! Getting the heap library into a job, or saying why that cannot work.

use anyhow::{Context, Result, bail, ensure};
use object::LittleEndian;
use object::elf::{FileHeader32, FileHeader64, PT_INTERP};
use object::read::elf::{FileHeader, ProgramHeader};
pub use stackwire_heap::message::LIBRARY;
use stackwire_heap::message::VARIABLE;
use stackwire_profile::allocations::{ALLOCATED, LIVE};
use stackwire_profile::{Event, Metadata, Role, Unit, units};
use stackwire_protocol::extras::{self, Extra};
use stackwire_protocol::message::{Bytes, Failure, Job, Source, Step};
use stackwire_resolve::symbols::Finder;
use stackwire_stream::Arch;

use super::{Instrument, Needs, Stage};
use crate::board::facts::Facts;
use crate::board::refusal::errno::{EADDRINUSE, ENOEXEC};
use crate::board::tracks::Wish;
use crate::board::{Device, script, tracing_rights};
use crate::capture::JobArgs;
use crate::plan::{Planned, Settings};
use crate::{fetch, link};

const INSTEAD: &str =
    "`-e page-faults` in place of --heap shows where its memory is first touched.";
/// Enough for the program headers.
const HEAD_BYTES: usize = 4096;

pub const NEEDS_MAPPINGS: Needs = Needs {
    perf_events: Some("hears of no new mapping at once, which --heap and --time-calls need"),
    ..Needs::LARGER_AGENT
};

pub struct Heap;

impl Instrument for Heap {
    fn is_wanted(&self, settings: &Settings) -> bool {
        settings.heap_interval.is_some()
    }

    fn imply(&self, settings: &mut Settings) {
        settings.tracks.push(Wish::Named("process.memory".into()));
    }

    fn needs(&self, _: &Settings) -> Needs {
        NEEDS_MAPPINGS
    }

    fn check(&self, settings: &Settings) -> Result<()> {
        ensure!(
            settings.stack_size() > 0,
            "--heap always copies the stack. Leave out --call-graph."
        );
        Ok(())
    }

    fn prepare(&self, stage: &mut Stage, _: &Facts, planned: &mut Planned) -> Result<()> {
        let (job, settings) = (stage.job()?, stage.settings);
        let (interval, stack_size) = (settings.heap_interval.unwrap_or(1), settings.stack_size());
        planned.extras.launch.env =
            preload(stage.device, (stage.args, &job), interval, stage.finder)?;
        // Its events are not the kernel's, so they follow all that are.
        let event = planned.events.len() as u16;
        planned.extras.heap = Some(extras::Heap { interval, stack_size, event });
        planned.events.extend([(ALLOCATED, Role::Allocation), (LIVE, Role::Held)].map(
            |(name, role)| Event {
                name: name.into(),
                role,
                unit: Unit::Bytes,
                has_stacks: true,
                ..Event::default()
            },
        ));
        Ok(())
    }

    fn describe(&self, settings: &Settings, _: &Planned, metadata: &mut Metadata) {
        metadata.heap_interval = settings.heap_interval;
    }

    fn explain(&self, device: &Device, failure: &Failure) -> Result<Option<String>> {
        Ok(match (failure.step, failure.errno) {
            (Step::Heap(pid), ENOEXEC) => Some(of_another_release(device, pid)),
            (_, EADDRINUSE) => {
                Some("another recording samples this process's heap. End it first.".into())
            }
            (Step::Heap(_), _) => tracing_rights::explain(device, failure)?,
            _ => None,
        })
    }
}

/// Gives the variables that make a command load the library.
fn preload(
    device: &Device,
    (args, job): (&JobArgs, &Job),
    interval: u32,
    finder: &mut Finder,
) -> Result<Vec<Bytes>> {
    if args.names_tasks() {
        return check_preloaded(device, job).map(|()| Vec::new());
    }
    ensure!(
        !args.command.is_empty(),
        "--heap needs a command, or -p with a process that has preloaded its library."
    );
    let machine = &device.agent.system.machine;
    ensure!(
        !machine.starts_with("armv5") && !machine.starts_with("armv6"),
        "--heap needs ARMv7 or later.\n{INSTEAD}"
    );
    // If there is no such program, starting it says so.
    let Some(program) = args.program(device)? else { return Ok(Vec::new()) };
    let library = link::heap_library(examine(device, finder, &program)?);
    let ring_bytes = ring_bytes(interval, device.basics.available_memory);
    let ring = device.agent.path(Extra::Lend { library: library.into(), ring_bytes })?.with_context(|| {
        format!(
            "cannot put the heap library and its ring of {} beside the agent. Name a roomier place with --agent-dir",
            units::size(ring_bytes.into())
        )
    })?;
    let path = format!("{}/{LIBRARY}", ring.rsplit_once('/').unwrap_or_default().0);
    let others = args.env.iter().filter_map(|it| it.strip_prefix("LD_PRELOAD="));
    let all = Vec::from_iter([path.as_str()].into_iter().chain(others)).join(":");
    let variables = [format!("LD_PRELOAD={all}"), format!("{VARIABLE}={ring}")];
    Ok(variables.map(|text| text.into_bytes().into()).into())
}

/// The program never waits, so a short interval needs room for its bursts.
fn ring_bytes(interval: u32, available: Option<u64>) -> u32 {
    let wanted = if interval < 4 << 10 { 32 << 20 } else { 4 << 20 };
    1 << available.map_or(wanted, |it| it / 16).clamp(1 << 20, wanted).ilog2()
}

fn of_another_release(device: &Device, pid: u32) -> String {
    format!(
        "process {pid} has loaded another release's {LIBRARY}, or has not finished starting.\n\
         Put the file from `stackwire board-files {} DIR` on the board, and start the service again.",
        device.agent.system.machine
    )
}

fn check_preloaded(device: &Device, job: &Job) -> Result<()> {
    for id in job.pids.iter().chain(&job.tids) {
        let maps = device.agent.text(&format!("/proc/{id}/maps"))?;
        ensure!(
            maps.is_none_or(|maps| maps.is_empty() || maps.contains(LIBRARY)),
            "process {id} has not loaded {LIBRARY}, and nothing can add it now.\n\
             Put the file from `stackwire board-files {} DIR` on the board, and start the service with \
             LD_PRELOAD=/usr/lib/{LIBRARY}.\nOr run it under `record --heap -- COMMAND`. {INSTEAD}",
            device.agent.system.machine
        );
    }
    Ok(())
}

/// The architecture of the program, or of its interpreter if it is a script.
fn examine(device: &Device, finder: &mut Finder, path: &str) -> Result<Arch> {
    let head = |path: &str| {
        anyhow::Ok(
            device.agent.read_part(Source::Path(path.into()), 0, HEAD_BYTES)?.unwrap_or_default(),
        )
    };
    let own = head(path)?;
    if let Some(line) = own.strip_prefix(b"#!") {
        let line = String::from_utf8_lossy(line);
        let is_narrow =
            head(line.split_whitespace().next().unwrap_or_default())?.starts_with(b"\x7fELF\x01");
        return Ok(if is_narrow { Arch::Arm } else { device.basics.arch });
    }
    let (arch, is_dynamic) = match is_dynamic::<FileHeader32<_>>(&own) {
        Some(is_dynamic) => (Arch::Arm, is_dynamic),
        None => (device.basics.arch, is_dynamic::<FileHeader64<_>>(&own).unwrap_or(true)),
    };
    ensure!(
        is_dynamic,
        "{path} is static, so no library can stand in for its allocator.\n{INSTEAD}"
    );
    let is_set_id =
        "{ [ -u \"$1\" ] && [ ! -O \"$1\" ]; } || { [ -g \"$1\" ] && [ ! -G \"$1\" ]; }";
    if script::run(device, is_set_id, &[path])?.is_ok() {
        bail!(
            "{path} is set-user-ID or set-group-ID, so its loader preloads nothing. Run a copy of it.\n{INSTEAD}"
        );
    }
    // On a slow link, the recording's lack of allocations has to tell.
    if device.basics.slow_link.is_none() && fetch::binary(device, finder, path)?.exports("malloc") {
        bail!(
            "{path} has an allocator of its own, which comes before any library's. Link it without that.\n{INSTEAD}"
        );
    }
    Ok(arch)
}

fn is_dynamic<H: FileHeader<Endian = LittleEndian>>(head: &[u8]) -> Option<bool> {
    let segments = H::parse(head).ok()?.program_headers(LittleEndian, head).ok()?;
    Some(segments.iter().any(|segment| segment.p_type(LittleEndian) == PT_INTERP))
}
