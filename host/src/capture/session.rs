//! One capture. A thread writes each chunk as it arrives; this one resolves them, at its own pace.

use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use stackwire_protocol::message::{Ending, Request};

use super::follow::Follower;
use super::job::{Input, failure_of};
use super::plan::Planned;
use super::remote::BoardFiles;
use super::{Device, JobArgs, Planner, refusal};
use crate::interrupt::Graceful;
use crate::profile::{Health, Origin, Profile, Warning};
use crate::recording::{self, Block, Writer};
use crate::resolve::{Resolver, Sources, Store};
use crate::symbols::{Finder, KernelNames};
use crate::{terminal, units};

const OBSERVE_INTERVAL: Duration = Duration::from_millis(100);
const SAVE_INTERVAL: Duration = Duration::from_secs(1);

pub struct Options<'a> {
    /// Where to keep the recording, if anywhere.
    pub file: Option<&'a Path>,
    pub finder: Finder,
    pub fetch: bool,
    pub output_to_stderr: bool,
    /// Sees the profile as it grows, with helper events still in it. False ends the job.
    pub observe: &'a mut dyn FnMut(&Profile) -> bool,
}

pub struct Recorded {
    pub profile: Profile,
    /// An error if the link or the disk failed. The profile holds what came before that.
    pub ending: Result<Ending>,
}

/// The recording. After an error it takes nothing more, and ends the job.
struct Sink {
    writer: Mutex<Result<Option<Writer>>>,
    stop: AtomicBool,
}

impl Sink {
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

pub fn record(planner: Planner, options: Options) -> Result<Recorded> {
    let (device, job) = (planner.device, planner.job);
    let Options { file, mut finder, fetch, output_to_stderr, observe } = options;
    let mut planned = planner.finish()?;
    if fetch && file.is_none() && planned.events.iter().any(|event| event.frequency.is_some()) {
        super::kernel::read_deferred(device, &mut planned.kernel)?;
    }
    let (origin, interrupt) = start(device, job, &mut planned)?;
    let Planned { kernel: (kernel, kallsyms), mut warnings, .. } = planned;

    let sink =
        Sink { writer: Mutex::new(Ok(file.map(Writer::create).transpose()?)), stop: false.into() };
    sink.write(&Block::Origin(origin.clone()));
    sink.write(&Block::Kernel(kernel.clone()));
    warnings.iter().for_each(|warning| sink.write(&Block::Warning(warning.clone())));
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
    let sources =
        Sources { finder, remote: Some(remote), kernel: KernelNames::new(kernel, kallsyms) };
    let mut resolver = Resolver::new(origin, sources, Store::default().saving());

    let follower = Follower { device, interrupt: &interrupt, stop: &sink.stop, output_to_stderr };
    let outcome = std::thread::scope(|scope| {
        let (sender, chunks) = channel();
        let (sink, mut number) = (&sink, 0);
        let listener = scope.spawn(move || {
            follower.follow(Input::new(job), |chunk| {
                let block = Block::Chunk(number, chunk);
                sink.write(&block);
                let _ = sender.send(block);
                number += 1;
            })
        });
        let (mut observed, mut saved) = (Instant::now(), Instant::now());
        loop {
            match chunks.recv_timeout(OBSERVE_INTERVAL) {
                Ok(Block::Chunk(number, chunk)) => resolver.feed(number, &chunk),
                Err(RecvTimeoutError::Disconnected) => break,
                _ => {}
            }
            if is_due(&mut observed, OBSERVE_INTERVAL) && !resolver.peek(&mut *observe) {
                sink.stop.store(true, Ordering::Relaxed);
            }
            if is_due(&mut saved, SAVE_INTERVAL) {
                sink.save(&mut resolver);
            }
        }
        listener.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    });
    resolver.flush();
    resolver.peek(observe);
    sink.save(&mut resolver);
    let wire_bytes = device.agent.wire_bytes();
    if let Some(failure) = outcome.as_ref().ok().and_then(|outcome| failure_of(outcome.ending)) {
        let warning = Warning::new("command-failed", failure);
        sink.write(&Block::Warning(warning.clone()));
        warnings.push(warning);
    }
    if outcome.is_ok() {
        sink.write(&Block::Ending(recording::Ending { wire_bytes }));
    }
    let written = sink.writer.into_inner().unwrap_or_else(PoisonError::into_inner);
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
fn start(device: &Device, args: &JobArgs, planned: &mut Planned) -> Result<(Origin, Graceful)> {
    let job = args.prepare(device)?;
    let origin = Origin {
        target: device.agent.name.clone(),
        arch: device.arch.into(),
        kernel: device.agent.system.release.clone(),
        hostname: device.agent.system.hostname.clone(),
        board: device.board.as_ref().map(|board| board.name.clone()),
        cpus: job.cpus.clone(),
        skips_cpus: device.online_cpus.iter().any(|cpu| !job.cpus.contains(cpu)),
        command: args.command.iter().map(|word| word.to_string_lossy().into()).collect(),
        events: planned.events.clone(),
        stack_size: planned.stack_size,
        clock_offset: super::clock::offset(device)?,
        ..planned.origin.clone()
    };
    let whole_system =
        job.whole_system || planned.plan.events.iter().any(|event| event.whole_system);
    let (ring_bytes, interrupt) = args.launch(device, || {
        match device.agent.number(Request::Capture(job, planned.plan.clone().into()))? {
            Ok(ring_bytes) => Ok((ring_bytes, Graceful::begin())),
            Err(failure) => {
                let names: Vec<_> = origin.events.iter().map(|event| event.name.as_str()).collect();
                Err(anyhow!(refusal::of_start(device, &names, whole_system, &failure)?))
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
        planned.warnings.push(Warning::new("small-rings", message));
    }
    Ok((origin, interrupt))
}
