//! One capture. A thread writes each chunk as it arrives; this one resolves them, at its own pace.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use stackwire_profile::recording::{self, Block, Writer};
use stackwire_profile::{Health, Metadata, Profile, Warning, WarningCode, units};
use stackwire_protocol::message::{Ending, Request};
use stackwire_resolve::symbols::{Finder, KernelNames};
use stackwire_resolve::{Resolver, Sink, Sources, Store};

use super::follow::Follower;
use super::job::{Input, failure_of};
use super::{JobArgs, changes, survey};
use crate::board::{Device, kernel, refusal};
use crate::fetch::BoardFiles;
use crate::interrupt::Graceful;
use crate::plan::{self, Planned, Settings};
use crate::terminal;

const DELIVERY_INTERVAL: Duration = Duration::from_millis(100);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Options<'a> {
    /// Where to keep the recording, if anywhere.
    pub file: Option<&'a Path>,
    pub finder: Finder,
    pub fetch: bool,
    pub output_to_stderr: bool,
    pub sink: &'a mut dyn Sink,
}

pub struct Recorded {
    pub profile: Profile,
    /// An error if the link or the disk failed. The profile holds what came before that.
    pub ending: Result<Ending>,
}

/// The recording. After an error it takes nothing more, and ends the job.
struct Output {
    writer: Mutex<Result<Option<Writer>>>,
    stop: AtomicBool,
}

impl Output {
    fn write(&self, block: &Block) {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        if let Ok(Some(Err(error))) =
            writer.as_mut().map(|writer| writer.as_mut().map(|writer| writer.write(block)))
        {
            *writer = Err(error);
            self.stop.store(true, Ordering::Relaxed);
        }
    }

    fn save(&self, resolver: &mut Resolver) {
        resolver.save(&mut |block| {
            if let Block::Warning(warning) = block {
                terminal::warn(&warning.message);
            }
            self.write(block);
        });
    }
}

/// Plans the capture, and gets the board ready for it.
fn prepare(device: &Device, settings: &Settings) -> Result<(Planned, KernelNames)> {
    let facts = survey::survey(device, settings)?;
    let mut planned = plan::plan(&facts, settings)?;
    changes::apply(device, &mut planned)?;
    let mut names = KernelNames::default();
    if facts.abilities.kernel {
        (names.info, names.kallsyms) = kernel::read(device)?;
        if names.kallsyms.is_empty() && names.info.text_start.is_none() {
            let why = kernel::explain_absence(device)?;
            planned.warnings.push(Warning::new(WarningCode::NoKernelSymbols, why));
        }
    }
    planned.warnings.iter().for_each(|warning| terminal::warn(&warning.message));
    if let Some(flight) = &settings.flight {
        let kept = units::duration(flight.keep_ns);
        terminal::say(format_args!(
            "The board keeps the last {kept}, and sends them after each trigger."
        ));
    }
    planned.warnings.extend(crate::test_settings::warnings());
    Ok((planned, names))
}

pub fn record(
    device: &Device,
    job: &JobArgs,
    settings: Settings,
    options: Options,
) -> Result<Recorded> {
    let Options { file, mut finder, fetch, output_to_stderr, sink } = options;
    let settings = Settings { cpus: job.cpus.clone(), ..settings };
    let (mut planned, mut kernel) = prepare(device, &settings)?;
    if fetch && file.is_none() && planned.events.iter().any(|event| event.frequency.is_some()) {
        kernel::read_deferred(device, &mut kernel)?;
    }
    let (metadata, interrupt) = start(device, job, &settings, &mut planned)?;
    let mut warnings = planned.warnings;

    let output = Output {
        writer: Mutex::new(Ok(file.map(Writer::create).transpose()?)),
        stop: false.into(),
    };
    output.write(&Block::Metadata(metadata.clone()));
    output.write(&Block::Kernel(kernel.info.clone()));
    warnings.iter().for_each(|warning| output.write(&Block::Warning(warning.clone())));
    if device.is_this_machine {
        finder.add_own_root();
    }
    device.agent.sysroot().into_iter().for_each(|root| finder.add_sysroot(root));
    // A slow link is left to the samples, if there is a recording to complete afterwards.
    let may_fetch = fetch && (file.is_none() || device.agent.traits().bytes_per_second.is_none());
    let remote = Box::new(BoardFiles {
        agent: &device.agent,
        may_fetch,
        saw_them_mapped: true,
        interrupt: Some(&interrupt).filter(|_| file.is_none()),
    });
    let sources = Sources { finder, remote: Some(remote), kernel };
    let store = if file.is_some() { Store::default().saving() } else { Store::default() };
    let mut resolver = Resolver::new(metadata, sources, store);

    let follower = Follower { device, interrupt: &interrupt, stop: &output.stop, output_to_stderr };
    let outcome = std::thread::scope(|scope| {
        let (sender, chunks) = channel();
        let (output, mut number) = (&output, 0);
        let listener = scope.spawn(move || {
            follower.follow(Input::new(job), |chunk| {
                let block = Block::Chunk(number, chunk);
                output.write(&block);
                let _ = sender.send(block);
                number += 1;
            })
        });
        let (mut delivered, mut saved) = (Instant::now(), Instant::now());
        loop {
            match chunks.recv_timeout(DELIVERY_INTERVAL) {
                Ok(Block::Chunk(number, chunk)) => resolver.feed(number, &chunk),
                Err(RecvTimeoutError::Disconnected) => break,
                _ => {}
            }
            if is_due(&mut delivered, DELIVERY_INTERVAL) {
                resolver.deliver(sink);
                output.stop.fetch_or(sink.is_closed(), Ordering::Relaxed);
            }
            if is_due(&mut saved, SAVE_INTERVAL) {
                output.save(&mut resolver);
            }
        }
        listener.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    resolver.flush();
    resolver.deliver(sink);
    output.save(&mut resolver);
    let wire_bytes = device.agent.wire_bytes();
    if let Some(failure) = outcome.as_ref().ok().and_then(|outcome| failure_of(outcome.ending)) {
        let warning = Warning::new(WarningCode::CommandFailed, failure);
        output.write(&Block::Warning(warning.clone()));
        warnings.push(warning);
    }
    if outcome.is_ok() {
        output.write(&Block::Ending(recording::Ending { wire_bytes }));
    }
    let written = output.writer.into_inner().unwrap_or_else(PoisonError::into_inner);
    let ending = written.and(outcome).map(|outcome| outcome.ending);
    let mut profile = resolver.finish();
    warnings.append(&mut profile.health.warnings);
    profile.health = Health { finished: ending.is_ok(), wire_bytes, warnings, ..profile.health };
    Ok(Recorded { profile, ending })
}

fn is_due(last: &mut Instant, interval: Duration) -> bool {
    let is_due = last.elapsed() >= interval;
    if is_due {
        *last = Instant::now();
    }
    is_due
}

/// Opens the events and lets the job go. From then on, Ctrl-C ends it in good order.
fn start(
    device: &Device,
    args: &JobArgs,
    settings: &Settings,
    planned: &mut Planned,
) -> Result<(Metadata, Graceful)> {
    let job = args.prepare(device)?;
    let metadata = Metadata {
        target: device.agent.name.clone(),
        arch: device.basics.arch.into(),
        kernel: device.agent.system.release.clone(),
        hostname: device.agent.system.hostname.clone(),
        board: device.basics.board.as_ref().map(|board| board.name.clone()),
        cpus: job.cpus.clone(),
        skips_cpus: device.basics.online_cpus.iter().any(|cpu| !job.cpus.contains(cpu)),
        command: args.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        events: planned.events.clone(),
        stack_size: planned.stack_size,
        clock_offset: crate::board::clock::offset(device)?,
        sched: settings.sched,
        traced_calls: settings.trace.as_ref().map(|trace| trace.patterns.clone()),
    };
    let whole_system =
        job.whole_system || planned.plan.events.iter().any(|event| event.whole_system);
    let (ring_bytes, interrupt) = args.launch(device, || {
        match device.agent.number(Request::Capture(job, planned.plan.clone().into()))? {
            Ok(ring_bytes) => Ok((ring_bytes, Graceful::begin())),
            Err(failure) => {
                let names: Vec<_> =
                    metadata.events.iter().map(|event| event.name.as_str()).collect();
                Err(anyhow!(refusal::of_start(&device.basics, &names, whole_system, &failure)))
            }
        }
    })?;
    if ring_bytes * 4 <= planned.plan.ring_bytes.into() {
        let message = format!(
            "each CPU's ring has only {}, so samples may be lost under load.\n\
             Add --sudo, raise the sysctl kernel.perf_event_mlock_kb, or lower --stack-size.",
            units::size(ring_bytes)
        );
        terminal::warn(&message);
        planned.warnings.push(Warning::new(WarningCode::SmallRings, message));
    }
    Ok((metadata, interrupt))
}
