//! The job's threads and processes. [`births`](super::births) adds to them, [`seizing`](super::seizing)
//! traces them, [`looks`](super::looks) reads their state, and [`needs`](super::needs) stops them.

use std::fs::File;

use nix::errno::Errno;
use stackwire_protocol::message::{Job, Step};
use stackwire_stream::record::SideBandKind;

use super::space::Space;
use super::thread::Thread;
use super::timers;
use crate::capture::stream::Stream;
use crate::failure::{Error, Result};
use crate::sys::ptrace;
use crate::{clock, disk, procfs};

pub struct Family {
    pub threads: Vec<Thread>,
    pub spaces: Vec<Space>,
    /// The processes whose new threads and children join the job.
    pub parents: Vec<u32>,
    /// The processes that were there before it.
    pub strangers: Vec<u32>,
    /// Those of them that are its children, each with its parent.
    pub elders: Vec<(u32, u32)>,
    pub first_seized: Option<u64>,
    /// It ends in the last id that the kernel gave out.
    pub load: File,
    pub last_id: u32,
    /// An id is given out a moment before its thread shows.
    pub unborn: Vec<u32>,
    pub idle_turn: usize,
    pub period: u64,
    pub ticked: u64,
    pub due_blocked: Vec<u32>,
    pub options: usize,
    /// All the user and the system time that its threads were seen to take.
    pub cpu_ns: [u64; 2],
}

impl Family {
    pub fn new(job: &Job, command: Option<u32>, period: u64) -> Result<Self> {
        let mut this = Self {
            threads: Vec::new(),
            spaces: Vec::new(),
            parents: job.pids.iter().filter_map(|&id| procfs::process_of(id)).collect(),
            strangers: Vec::new(),
            elders: Vec::new(),
            first_seized: None,
            load: disk::open("/proc/loadavg")?,
            last_id: 0,
            unborn: Vec::new(),
            idle_turn: 0,
            period,
            ticked: clock::monotonic(),
            due_blocked: Vec::new(),
            options: ptrace::MARK_CALLS | ptrace::TELL_OF_EXEC_AND_EXIT,
            cpu_ns: [0; 2],
        };
        (this.last_id, this.strangers) = (this.read_last_id(), procfs::processes());
        if !this.parents.is_empty() {
            let children =
                this.strangers.iter().filter_map(|&it| Some((it, procfs::parent_of(it)?)));
            this.elders = children.filter(|it| this.parents.contains(&it.1)).collect();
        }
        let command = command.filter(|_| job.pids.is_empty() && job.tids.is_empty());
        this.parents.extend(command);
        if !this.parents.is_empty() {
            this.options |= ptrace::FOLLOW_BIRTHS;
        }
        let threads = this.parents.iter().flat_map(|&pid| procfs::threads(pid));
        for tid in Vec::from_iter(threads.chain(job.tids.iter().copied())) {
            let Some(pid) = procfs::process_of(tid).filter(|_| procfs::is_alive(tid)) else {
                continue;
            };
            may_trace(tid).map_err(|error| error.during(Step::Attach(tid)))?;
            this.add(pid, tid, false);
        }
        // We adopt the command's orphans.
        this.parents.extend(command.map(|_| std::process::id()));
        Ok(this)
    }

    pub fn add(&mut self, pid: u32, tid: u32, is_newborn: bool) -> Option<()> {
        if self.threads.iter().any(|thread| thread.tid == tid) {
            return None;
        }
        self.threads.push(Thread::new(pid, tid, is_newborn, self.period, self.ticked)?);
        if self.spaces.iter().all(|space| space.pid != pid) {
            self.spaces.push(Space::new(pid));
        }
        Some(())
    }

    pub fn find(&mut self, tid: u32) -> Option<(&mut Thread, &mut Space)> {
        let thread = self.threads.iter_mut().find(|thread| thread.tid == tid)?;
        let space = self.spaces.iter_mut().find(|space| space.pid == thread.pid)?;
        Some((thread, space))
    }

    /// It has lost its other threads, its mappings and its timers.
    pub fn note_exec(&mut self, pid: u32) {
        self.threads.iter_mut().filter(|thread| thread.pid == pid).for_each(Thread::note_exec);
        self.threads.retain(|thread| thread.pid != pid || thread.tid == pid);
        self.spaces
            .iter_mut()
            .filter(|space| space.pid == pid)
            .for_each(|space| *space = Space::new(pid));
    }

    pub fn remove(&mut self, tid: u32, stream: &mut Stream) {
        let Some(index) = self.threads.iter().position(|thread| thread.tid == tid) else { return };
        let Thread { pid, timer, .. } = self.threads.swap_remove(index);
        self.spaces
            .iter_mut()
            .filter(|space| space.pid == pid)
            .for_each(|space| space.timers.spent.extend(timer));
        stream.side_band(clock::monotonic(), SideBandKind::Exit { pid, tid });
        // Another thread's `exec` goes on under the first one's id.
        if self.parents.contains(&pid) {
            self.add(pid, pid, false);
        }
        if self.threads.iter().all(|thread| thread.pid != pid) {
            self.spaces.retain(|space| space.pid != pid);
            if !procfs::has_living_thread(pid) {
                self.parents.retain(|&parent| parent != pid);
            }
        }
    }
}

/// Without stopping it: opening its memory takes the same right, even under Yama.
fn may_trace(tid: u32) -> Result<()> {
    if procfs::status(tid, b"TracerPid:").is_some_and(|tracer| tracer != b"0") {
        return Err(Error::from(Errno::EBUSY));
    } else if timers::is_sandboxed(tid) {
        return Err(Error::from(Errno::EDOM));
    }
    match disk::open(procfs::path(tid, "mem")) {
        Err(error) if procfs::is_alive(tid) => Err(error),
        _ => Ok(()),
    }
}
