//! The job's threads, with those that it starts, as `/proc` shows them at each tick.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use stackwire_protocol::message::{Job, Step};
use stackwire_stream::record::SideBandKind;

use super::account::Account;
use super::space::Space;
use super::stat::Stat;
use crate::capture::stream::Stream;
use crate::failure::{Error, Result};
use crate::sys::ptrace;
use crate::{clock, disk, procfs};

/// The idle threads take turns, so that hundreds of them cost no more than a few.
const IDLE_LOOKS: usize = 2;
/// With more new ids than this, listing `/proc` is quicker than trying each.
const MAX_NEW_IDS: u32 = 256;
/// A command has this name until its `exec`.
const OWN_NAME: &[u8] = b"stackwire-agent";

pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u16,
    pub account: Account,
    stat: File,
    name: Option<[u8; 16]>,
    faults: u64,
    is_stopping: bool,
}

impl Thread {
    /// Its stack pointer and pc, unless it is running.
    pub fn resting_place(&self) -> Option<[u64; 2]> {
        let place = match disk::read(procfs::path(self.tid, "syscall")) {
            Ok(line) => crate::capture::blocked::place_in(&line)?,
            // 32-bit ARM got that file after Linux 3.4.
            Err(_) => Stat::read(&self.stat).filter(|stat| stat.state != b'R')?.place,
        };
        (place[0] != 0).then_some(place)
    }
}

pub struct Family {
    threads: Vec<Thread>,
    spaces: Vec<Space>,
    /// The processes whose new threads and children join the job.
    parents: Vec<u32>,
    /// The processes that were there before it.
    strangers: Vec<u32>,
    /// It ends in the last id that the kernel gave out.
    load: File,
    last_id: u32,
    /// An id is given out a moment before its thread shows.
    unborn: Vec<u32>,
    idle_turn: usize,
    period: u64,
    ticked: u64,
    pub due_blocked: Vec<u32>,
    /// All that its threads were seen to take.
    pub cpu_ns: u64,
}

impl Family {
    pub fn new(job: &Job, command: Option<u32>, period: u64) -> Result<Self> {
        let mut this = Self {
            threads: Vec::new(),
            spaces: Vec::new(),
            parents: job.pids.iter().filter_map(|&id| procfs::process_of(id)).collect(),
            strangers: procfs::processes(),
            load: disk::open("/proc/loadavg")?,
            last_id: 0,
            unborn: Vec::new(),
            idle_turn: 0,
            period,
            ticked: clock::monotonic(),
            due_blocked: Vec::new(),
            cpu_ns: 0,
        };
        this.last_id = this.read_last_id();
        let command = command.filter(|_| job.pids.is_empty() && job.tids.is_empty());
        this.parents.extend(command);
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

    fn add(&mut self, pid: u32, tid: u32, is_newborn: bool) -> Option<()> {
        if self.threads.iter().any(|thread| thread.tid == tid) {
            return None;
        }
        let stat = disk::open(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
        let first = Stat::read(&stat)?;
        let seen = if is_newborn { [0; 2] } else { [first.user_ns, first.system_ns] };
        let account = Account::new(self.period, self.ticked, seen);
        let (cpu, name, faults, is_stopping) = (0, None, 0, false);
        self.threads.push(Thread { pid, tid, cpu, account, stat, name, faults, is_stopping });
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

    pub fn awaits_a_stop(&self) -> bool {
        self.threads.iter().any(|thread| thread.is_stopping)
    }

    pub fn note_stop(&mut self, tid: u32) {
        if let Some((thread, _)) = self.find(tid) {
            thread.is_stopping = false;
        }
    }

    /// Asks each running thread that is due a sample to stop.
    pub fn tick(&mut self, stream: &mut Stream) {
        self.find_newborns();
        self.ticked = clock::monotonic();
        let (mut due, mut gone, mut idle_looks) = (Vec::new(), Vec::new(), 0);
        let (count, first) = (self.threads.len(), self.idle_turn);
        for index in (0..count).map(|index| (first + index) % count) {
            if self.threads[index].account.is_idle() {
                if idle_looks == IDLE_LOOKS {
                    continue;
                }
                (idle_looks, self.idle_turn) = (idle_looks + 1, index + 1);
            }
            match self.look_at(index, stream) {
                Some(true) => due.push(index),
                Some(false) => {}
                None => gone.push(self.threads[index].tid),
            }
        }
        // Only now, so that no thread stands still while we look at the others.
        for index in due {
            let thread = &mut self.threads[index];
            thread.is_stopping = ptrace::stop(thread.tid).is_ok();
        }
        gone.into_iter().for_each(|tid| self.remove(tid, stream));
    }

    /// Whether to stop it, or None if it has exited.
    fn look_at(&mut self, index: usize, stream: &mut Stream) -> Option<bool> {
        let thread = &mut self.threads[index];
        let (stat, Thread { pid, tid, .. }) = (Stat::read(&thread.stat)?, &*thread);
        let (pid, tid, times) = (*pid, *tid, [stat.user_ns, stat.system_ns]);
        if stat.name() == OWN_NAME {
            thread.account = Account::new(self.period, self.ticked, times);
            return Some(false);
        }
        if thread.name.replace(stat.name) != Some(stat.name) {
            let name = stat.name().to_vec().into();
            stream.side_band(self.ticked, SideBandKind::Comm { pid, tid, name, exec: false });
        }
        let space = self.spaces.iter_mut().find(|space| space.pid == pid)?;
        space.notice(&stat, std::mem::replace(&mut thread.faults, stat.faults) != stat.faults);
        let is_ready = stat.state == b'R' || stat.state == b't' && thread.is_stopping;
        self.cpu_ns += thread.account.look(self.ticked, times, is_ready, thread.is_stopping);
        thread.cpu = stat.cpu;
        if !is_ready && thread.account.is_blocked_read_due() {
            self.due_blocked.push(tid);
        }
        let is_due = is_ready && !thread.is_stopping && thread.account.can_pay();
        if is_due {
            space.refresh(tid, stream);
        }
        Some(is_due)
    }

    fn remove(&mut self, tid: u32, stream: &mut Stream) {
        let Some(index) = self.threads.iter().position(|thread| thread.tid == tid) else { return };
        let pid = self.threads.swap_remove(index).pid;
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

    fn read_last_id(&self) -> u32 {
        let mut line = [0; 96];
        let len = self.load.read_at(&mut line, 0).unwrap_or(0);
        let last = line[..len].trim_ascii().rsplit(|&byte| byte == b' ').next();
        last.and_then(|id| procfs::number(id, 10)).map_or(self.last_id, |id| id as u32)
    }

    fn find_newborns(&mut self) {
        let last_id = self.read_last_id();
        let before = std::mem::replace(&mut self.last_id, last_id);
        std::mem::take(&mut self.unborn).into_iter().for_each(|id| _ = self.consider(id));
        if last_id.wrapping_sub(before) <= MAX_NEW_IDS {
            return (before + 1..=last_id).for_each(|id| {
                if self.consider(id).is_none() {
                    self.unborn.push(id);
                }
            });
        }
        let all = procfs::processes();
        self.strangers.retain(|pid| all.contains(pid));
        for pid in all {
            if self.parents.contains(&pid) || !self.strangers.contains(&pid) {
                procfs::threads(pid).into_iter().for_each(|tid| _ = self.consider(tid));
            }
        }
    }

    /// Adds a thread if it is the job's. None if there is no such thread.
    fn consider(&mut self, tid: u32) -> Option<()> {
        let pid = procfs::process_of(tid).filter(|&pid| pid != std::process::id())?;
        let is_known = self.parents.contains(&pid);
        let parent = || Some(procfs::number(&procfs::status(tid, b"PPid:")?, 10)? as u32);
        if (is_known || self.parents.contains(&parent()?)) && self.add(pid, tid, true).is_some() {
            self.parents.extend((!is_known).then_some(pid));
        }
        Some(())
    }
}

/// Without stopping it: opening its memory takes the same right, even under Yama.
fn may_trace(tid: u32) -> Result<()> {
    if procfs::status(tid, b"TracerPid:").is_some_and(|tracer| tracer != b"0") {
        return Err(Error::from(Errno::EBUSY));
    }
    match disk::open(procfs::path(tid, "mem")) {
        Err(error) if procfs::is_alive(tid) => Err(error),
        _ => Ok(()),
    }
}
