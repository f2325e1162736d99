//! Patches that make functions tell of their calls. The markers themselves come through the rings.
//!
//! A [keeper](crate::extras::keeper) takes the patches out, when the capture ends or we die.

pub mod area;
mod heat;
mod install;
mod patcher;
mod process;
mod settling;

use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock};

use nix::errno::Errno;
use stackwire_protocol::message::{EventPlan, Step};
use stackwire_protocol::patches::Patches;
use stackwire_stream::kind::Kind;
use stackwire_stream::marker::news;
use stackwire_stream::record::{Sample, SideBand, SideBandKind};

use super::ptrace::visit::{self, Visit};
use crate::capture::members::Members;
use crate::capture::source::{Opened, Origin, Phase, Setup, Source, opened};
use crate::capture::stream::Stream;
use crate::events::{self, Subject};
use crate::extras::keeper;
use crate::extras::wanted::wanted;
use crate::failure::{Error, Result, lock};
use crate::opened::Event;
use crate::procfs::{self, field};
use crate::ring::{Ring, page_size};
use crate::{clock, disk, files, sys, text};
use heat::Heat;
use patcher::{Mail, Patcher};

/// x86-64 has uprobes for all its code.
pub const ARE_POSSIBLE: bool = !cfg!(target_arch = "x86_64");

struct Patched {
    patches: &'static Patches,
    members: Members,
    heat: Heat,
    mail: Arc<Mutex<Mail>>,
    /// Closing it ends the patcher's thread.
    bell: Option<File>,
    thread: Option<sys::Thread>,
    _keeper: keeper::Awaited,
}

pub fn open(setup: &mut Setup) -> Opened {
    let Some(patches) = wanted().patches.as_ref().filter(|_| ARE_POSSIBLE) else { return Ok(None) };
    let mut pids = events::whole_processes(&setup.job).pids;
    let command = setup.command.filter(|_| pids.is_empty());
    pids.extend(command);
    let (own, since) =
        (std::process::id(), procfs::stat(std::process::id()).map_or(0, |it| it[field::START]));
    let numbers = [own.into(), since].into_iter().chain(pids.iter().map(|&pid| pid.into()));
    let arguments = String::from_iter(numbers.map(|it| text::digits(it, 10) + " "));
    let _keeper = keeper::Awaited::start(b"unpatch", arguments.as_bytes(), &[])?;
    let rings = patches
        .meetings
        .iter()
        .flat_map(|plan| plan.cpus.iter().map(move |&cpu| open_ring(plan, cpu)));
    let rings = rings.filter_map(Result::transpose).collect::<Result<Vec<_>>>()?;
    let mail = Arc::<Mutex<Mail>>::default();
    let mut patcher =
        Patcher { patches, mail: mail.clone(), since, pids: pids.clone(), met: Vec::new() };
    match command {
        Some(pid) => check_files(patches).map_err(|error| error.during(Step::Patch(pid)))?,
        None => attach(&mut patcher, &pids)?,
    }
    let ((ear, bell), is_seized) = (disk::pipe()?, Arc::new(OnceLock::new()));
    let verdict = is_seized.clone();
    let thread = sys::Thread::spawn(256 << 10, move || {
        if let Some(pid) = command {
            visit::as_tracer(&mut || {
                let visit = Visit::begin(pid);
                let _ = verdict.set(visit.is_some());
                if let Some(mut visit) = visit
                    && visit.await_exec(&ear).is_some()
                {
                    patcher.patch_stopped(pid, &mut visit);
                }
            });
        }
        let _ = verdict.set(command.is_none());
        patcher.serve(rings, &ear);
    })?;
    let (members, heat) = (Members::new(setup, &[]), Heat::default());
    let source =
        Patched { patches, members, heat, mail, bell: Some(bell), thread: Some(thread), _keeper };
    match is_seized.wait() {
        true => opened(source),
        false => Err(Error::from(Errno::EPERM).during(Step::Attach(command.unwrap_or(0)))),
    }
}

fn open_ring(plan: &EventPlan, cpu: u32) -> Result<Option<Ring>> {
    let Some(event) = Event::open(Subject::System, plan, None, cpu as i32)? else {
        return Ok(None);
    };
    let ring = Ring::map(event.file.try_clone()?, 4 * page_size())?;
    event.enable();
    Ok(Some(ring))
}

fn check_files(patches: &Patches) -> Result<()> {
    for file in patches.files.iter().filter(|file| !file.is_optional) {
        let opened = disk::open(&file.path)?;
        let read = |at: u32, len| {
            files::read_at(&opened, at.wrapping_sub(file.offset_below).into(), len)
                .unwrap_or_default()
        };
        install::is_as_planned(file, &read).then_some(()).ok_or(Errno::ENOEXEC)?;
    }
    Ok(())
}

/// A child that is forked meanwhile has the events, and may lack the patches.
fn attach(patcher: &mut Patcher, pids: &[u32]) -> Result<()> {
    let before = procfs::processes();
    patcher.attach(pids)?;
    for pid in procfs::processes().into_iter().filter(|pid| !before.contains(pid)) {
        if procfs::parent_of(pid).is_some_and(|parent| pids.contains(&parent)) {
            let _ = patcher.attach(&[pid]);
        }
    }
    Ok(())
}

/// The least time that a marker takes, with `plan` as its event.
pub fn time_marker(plan: &EventPlan) -> Result<u64> {
    const CALLS: u64 = 50;
    let event = Event::open(Subject::Thread(0), plan, None, -1)?.ok_or(Errno::ESRCH)?;
    let _ring = Ring::map(event.file.try_clone()?, 64 << 10)?;
    event.enable();
    let batch = |_| {
        let began = clock::monotonic();
        (0..CALLS).for_each(|_| _ = std::hint::black_box(nix::unistd::getpid()));
        (clock::monotonic() - began) / CALLS
    };
    Ok((0..8).map(batch).min().unwrap_or(0))
}

impl Patched {
    fn ring_bell(&self) {
        self.bell.iter().for_each(|bell| _ = nix::unistd::write(bell, &[0]));
    }

    fn end_patcher(&mut self) {
        self.bell = None;
        self.thread.take().into_iter().for_each(sys::Thread::join);
    }
}

impl Source for Patched {
    fn turn(&mut self, phase: Phase, stream: &mut Stream) {
        if phase == Phase::Read && stream.is_over {
            self.end_patcher();
        }
        if matches!(phase, Phase::Start | Phase::Read) {
            for (time, kind) in std::mem::take(&mut lock(&self.mail).records) {
                stream.track(SideBand { time: time.wrapping_add(stream.clock_offset), kind }, None);
            }
        }
    }

    fn see_sample(&mut self, sample: &mut Sample, _: Origin, stream: &mut Stream) -> bool {
        if sample.event != self.patches.event {
            return true;
        }
        let Some(marker) = self.patches.layout.marker(sample.payload) else { return false };
        let hot = self.heat.count(marker.function, sample, self.patches);
        if !hot.is_empty() {
            let functions = Vec::from_iter(hot.iter().flat_map(|it| it.to_le_bytes()));
            stream.side_band(
                sample.time,
                Kind::PATCHES.note_with(0, &[news::LET_GO, 0, 0], &functions),
            );
            lock(&self.mail).let_go.extend(hot);
            self.ring_bell();
        }
        // The host pays no heed to the rest, and the link may be full of them.
        !self.heat.has_let_go(marker.function)
    }

    fn see_side_band(&mut self, SideBand { time, kind }: &SideBand, stream: &mut Stream) {
        self.members.follow(kind);
        if let (SideBandKind::Map(mapping), 1..) = (kind, time)
            && self.members.has(mapping.pid)
            && let Some(file) = (self.patches.files.iter())
                .position(|it| !it.is_optional && it.path.as_bytes() == &mapping.path[..])
        {
            lock(&self.mail).looks.push((
                time.wrapping_sub(stream.clock_offset),
                mapping.pid,
                file,
            ));
            self.ring_bell();
        }
    }
}

impl Drop for Patched {
    fn drop(&mut self) {
        self.end_patcher();
    }
}
