//! Keeping the job's processes patched as they start programs and load libraries.
//!
//! Patches in the C library and the loader have a thread wait for us at those moments. Where they are
//! missing, a process is patched a little late, and the host is told.

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use stackwire_protocol::message::Step;
use stackwire_protocol::patches::Patches;
use stackwire_stream::kind::Kind;
use stackwire_stream::marker::{self, meeting, news};
use stackwire_stream::record::{Mapping, SideBandKind};

use super::area::{self, Area};
use super::install::{Loaded, Mapper};
use super::process::Process;
use crate::failure::{Error, Result, lock};
use crate::ring::{Ring, parse};
use crate::sources::ptrace::timers::is_sandboxed;
use crate::sources::ptrace::visit::{self, Visit};
use crate::{clock, disk, procfs, text};

/// How long after a new mapping its process is looked at. A loader needs that long to finish it.
const DELAY: u64 = 50 * clock::MILLISECOND;
const MAX_REMEMBERED: usize = 1024;

/// What passes between the loop and the patcher's thread.
#[derive(Default)]
pub struct Mail {
    /// Each with its time by the monotonic clock.
    pub records: Vec<(u64, SideBandKind)>,
    /// When which process has mapped which file.
    pub looks: Vec<(u64, u32, usize)>,
    pub let_go: Vec<u16>,
}

pub struct Patcher {
    pub patches: &'static Patches,
    pub mail: Arc<Mutex<Mail>>,
    /// See [`area::each_of`].
    pub since: u64,
    pub pids: Vec<u32>,
    /// The latest processes that have waited for us, each with when, or with `u64::MAX` if it has shut us out.
    pub met: Vec<(u32, u64)>,
}

impl Patcher {
    /// Refuses before anything is changed.
    pub fn attach(&mut self, pids: &[u32]) -> Result<()> {
        for changes in [false, true] {
            for &pid in pids.iter().filter(|&&pid| procfs::has_living_thread(pid)) {
                let mut failure = None;
                visit::as_tracer(&mut || failure = self.patch(pid, None, changes).err());
                if let Some((_, error)) = failure.filter(|_| procfs::has_living_thread(pid)) {
                    return Err(error.during(Step::Patch(pid)));
                }
            }
        }
        Ok(())
    }

    /// Says whether one of the user's files has got its patches now. An error comes with its file.
    fn patch(
        &mut self,
        pid: u32,
        mut visit: Option<&mut Visit>,
        changes: bool,
    ) -> std::result::Result<bool, (usize, Error)> {
        let mut outcome = Ok(false);
        for (index, file) in self.patches.files.iter().enumerate() {
            let is_stopped = visit.is_some();
            if file.is_only_for_start && !is_stopped {
                continue;
            }
            let mut mapper = |address, len| match &mut visit {
                Some(visit) => visit.map(address, len),
                None if file.is_optional => None,
                None => visit::map_in_passing(pid, address, len),
            };
            match self.patch_file(pid, index, is_stopped, changes.then_some(&mut mapper)) {
                _ if file.is_optional => {}
                Ok(is_new) => outcome = outcome.map(|any| any || is_new),
                Err(error) => outcome = outcome.and(Err((index, error))),
            }
        }
        outcome
    }

    /// Without a `mapper`, it only checks.
    fn patch_file(
        &self,
        pid: u32,
        index: usize,
        is_stopped: bool,
        mapper: Option<Mapper>,
    ) -> Result<bool> {
        let process = Process::open(pid)?;
        let Some(loaded) = Loaded::find(&process, &self.patches.files[index]) else {
            return Ok(false);
        };
        let is_traced = |tid| procfs::status(tid, b"TracerPid:").is_some_and(|it| it != b"0");
        if !is_stopped && procfs::threads(pid).into_iter().any(is_traced) {
            return Err(Errno::EBUSY.into());
        } else if procfs::threads(pid)
            .into_iter()
            .any(|tid| is_sandboxed(tid) && procfs::is_alive(tid))
        {
            return Err(Errno::EDOM.into());
        }
        let (true, Some(mapper)) = (loaded.check()?, mapper) else { return Ok(false) };
        let let_go = lock(&self.mail).let_go.clone();
        let (area, changes) = loaded.prepare(&let_go, mapper)?;
        let path = [marker::STUBS, &text::decimal(index as u32), "]"].concat().into_bytes().into();
        self.post(SideBandKind::Map(Mapping {
            pid,
            start: area.start(),
            len: area.size,
            offset: loaded.bias,
            path,
            file: None,
        }));
        loaded
            .activate(area, &changes, is_stopped && procfs::threads(pid).len() == 1)
            .map(|()| true)
    }

    fn post(&self, record: SideBandKind) {
        lock(&self.mail).records.push((clock::monotonic(), record));
    }

    fn tell(&self, pid: u32, what: u64, file: usize, errno: i32) {
        self.post(Kind::PATCHES.note_with(pid, &[what, file as u64, errno as u64], &[]));
    }

    fn remember(&mut self, pid: u32, time: u64) {
        self.met.retain(|it| it.0 != pid);
        self.met.drain(..self.met.len().saturating_sub(MAX_REMEMBERED));
        self.met.push((pid, time));
    }

    pub fn patch_stopped(&mut self, pid: u32, visit: &mut Visit) {
        self.remember(pid, clock::monotonic());
        if let Err((file, error)) = self.patch(pid, Some(visit), true) {
            self.tell(pid, news::REFUSED, file, error.0.errno);
        }
    }

    /// Until the other end of `bell` is closed.
    pub fn serve(&mut self, mut rings: Vec<Ring>, bell: &File) {
        let mut taken_out = 0;
        loop {
            let wake = lock(&self.mail).looks.first().map_or(u64::MAX, |look| look.0 + DELAY);
            let files = [bell].into_iter().chain(rings.iter().map(|ring| &ring.owner));
            let mut files =
                Vec::from_iter(files.map(|it| PollFd::new(it.as_fd(), PollFlags::POLLIN)));
            let _ = poll(&mut files, clock::ms_until(wake));
            let is_over =
                files[0].any() != Some(false) && nix::unistd::read(bell, &mut [0; 256]) == Ok(0);
            for ring in &mut rings {
                ring.refresh();
                while let Some(record) = ring.peek() {
                    if let Some(([pid, tid], payload)) = parse::plain_tracepoint(record)
                        && let Some((_, tag)) = self.patches.layout.arguments(payload)
                    {
                        visit::as_tracer(&mut || _ = self.meet(pid, tid, tag));
                    }
                    ring.consume();
                }
            }
            let let_go = lock(&self.mail).let_go.clone();
            if std::mem::replace(&mut taken_out, let_go.len()) < let_go.len() {
                area::each_of(
                    std::process::id(),
                    (self.since, &self.pids),
                    &mut |process, area| {
                        area.let_go(process, &let_go);
                    },
                );
            }
            let is_due =
                |look: &mut (u64, u32, usize)| is_over || look.0 + DELAY <= clock::monotonic();
            let due = Vec::from_iter(lock(&self.mail).looks.extract_if(.., is_due));
            due.into_iter().for_each(|look| self.look(look, is_over));
            if is_over {
                return;
            }
        }
    }

    fn meet(&mut self, pid: u32, tid: u32, tag: u32) -> Option<()> {
        let is_ours = |area: &Area| area.owner == std::process::id();
        Area::all(&Process::open(pid).ok()?).iter().any(is_ours).then_some(())?;
        // A stop in any other call could harm it.
        let magic = [" 0x", &text::digits(marker::MAGIC.into(), 16), " "].concat().into_bytes();
        let state = (0..200).find_map(|turn| {
            clock::sleep_ms(turn.min(1));
            disk::read(procfs::path(tid, "syscall")).ok().filter(|it| !it.starts_with(b"running"))
        });
        let waits = state.is_some_and(|it| it.windows(magic.len()).any(|it| it == magic));
        let mut visit = waits.then(|| Visit::stop(tid)).flatten();
        match (tag, &mut visit) {
            (meeting::EXEC, visit) => visit.as_mut()?.follow_exec()?,
            (meeting::LOAD, Some(_)) => {}
            (meeting::LOAD, None) => self.patch_late(pid),
            _ => {
                self.remember(pid, u64::MAX);
                self.tell(pid, news::REFUSED, 0, Errno::EDOM as i32);
                let process = Process::open(pid).ok()?;
                Area::all(&process)
                    .into_iter()
                    .filter(is_ours)
                    .for_each(|mut area| _ = area.undo(&process));
                return None;
            }
        }
        self.patch_stopped(pid, visit.as_mut()?);
        self.leave_loader(pid)
    }

    /// Once the C library is there, the program has started, and its `dlopen` need not wait.
    fn leave_loader(&self, pid: u32) -> Option<()> {
        let process = Process::open(pid).ok()?;
        let mut loaded = self.patches.files.iter().filter_map(|file| Loaded::find(&process, file));
        loaded.clone().any(|it| it.file.has_exec_hook).then_some(())?;
        let code = loaded.find(|it| it.file.is_only_for_start)?.code();
        let is_its = |area: &Area| area.code == code && area.owner == std::process::id();
        Area::all(&process).into_iter().find(is_its)?.undo(&process).ok()
    }

    /// For a process that has mapped a file, and may not have waited for us.
    fn look(&mut self, (time, pid, file): (u64, u32, usize), is_over: bool) {
        if self.met.iter().any(|it| it.0 == pid && it.1 >= time) {
            return;
        }
        let has_hook = |process: Process| {
            let mut loaders = self.patches.files.iter().filter(|it| it.is_loader);
            loaders.any(|file| {
                Loaded::find(&process, file).is_some_and(|it| it.check().is_ok_and(|needs| !needs))
            })
        };
        if is_over || !procfs::has_living_thread(pid) {
            self.tell(pid, news::LATE, file, 0);
        } else if !Process::open(pid).is_ok_and(has_hook) {
            visit::as_tracer(&mut || self.patch_late(pid));
        }
    }

    fn patch_late(&mut self, pid: u32) {
        match self.patch(pid, None, true) {
            Ok(false) => {}
            Err((file, error)) if procfs::has_living_thread(pid) => {
                self.tell(pid, news::REFUSED, file, error.0.errno)
            }
            _ => self.tell(pid, news::LATE, 0, 0),
        }
    }
}
