//! The job's threads, with those that it starts, as `/proc` shows them at each tick.

use std::fs::File;
use std::os::unix::fs::FileExt;

use nix::errno::Errno;
use stackwire_protocol::message::{Job, Step};
use stackwire_stream::record::SideBandKind;

use super::account::Account;
use super::opening::{self, Opening};
use super::space::Space;
use super::stat::{Stat, TICK};
use super::timers;
use crate::capture::stream::Stream;
use crate::failure::{Error, Result};
use crate::sys::ptrace::{self, Order};
use crate::{clock, disk, procfs};

/// The idle threads take turns, so that hundreds of them cost no more than a few.
const IDLE_LOOKS: usize = 2;
/// With more new ids than this, listing `/proc` is quicker than trying each.
const MAX_NEW_IDS: u32 = 256;
/// A command has this name until its `exec`.
const OWN_NAME: &[u8] = b"stackwire-agent";
/// A process for which timers cannot be made is given up after so many tries.
const MAX_FAILURES: u32 = 20;
/// A timer that has not expired in so much user time, and four periods, is made afresh. Linux 6.13 and
/// later stop one whose signal was dropped.
const SILENCE: u64 = 20 * TICK;
/// How long a parent is left alone for its earlier children, which may be about to exit.
const GRACE: u64 = 25 * TICK;

#[derive(Clone, Copy, PartialEq)]
pub enum Tracing {
    /// It may have been traced from its birth, and then its first stop is still to come.
    Unknown,
    Seized,
    /// It has been told to stop, at an opening.
    Asked,
    /// It is in a stop of its own, and is seized again afterwards.
    Stopped,
    /// It starts children and ignores their SIGCHLD, so it is seized again only when that is safe.
    Spared,
    /// Tracing it would do harm.
    Shunned,
}

pub struct Thread {
    pub pid: u32,
    pub tid: u32,
    pub cpu: u16,
    pub account: Account,
    pub tracing: Tracing,
    pub opening: Opening,
    pub timer: Option<u32>,
    /// Its user time since that last expired.
    pub silent_ns: u64,
    pub expiries: u32,
    /// It has had its last stop. `/proc` shows that only once it has run on.
    pub is_past_exit: bool,
    /// It blocks the timers' signal, and so may be reading it itself.
    is_deaf: bool,
    stat: File,
    name: Option<[u8; 16]>,
    faults: u64,
}

impl Thread {
    pub fn read_stat(&self) -> Option<Stat> {
        Stat::read(&self.stat)
    }

    pub fn wants_timer(&self) -> bool {
        self.timer.is_none()
            && !self.is_deaf
            && matches!(self.tracing, Tracing::Seized | Tracing::Asked)
    }

    /// For one that is sampled before its first look.
    pub fn tell_name(&mut self, stream: &mut Stream) {
        if self.name.is_none()
            && let Some(stat) = self.read_stat()
        {
            self.notice_name(&stat, clock::monotonic(), stream);
        }
    }

    fn notice_name(&mut self, stat: &Stat, time: u64, stream: &mut Stream) {
        if self.name.replace(stat.name) != Some(stat.name) {
            let (pid, tid, name) = (self.pid, self.tid, stat.name().to_vec().into());
            stream.side_band(time, SideBandKind::Comm { pid, tid, name, exec: false });
        }
    }

    fn seize(&mut self, options: usize) {
        if self.tracing != Tracing::Shunned {
            let is_seized = ptrace::seize(self.tid, options).is_ok();
            self.tracing = if is_seized { Tracing::Seized } else { Tracing::Unknown };
        }
    }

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
    /// Those of them that are its children, each with its parent.
    elders: Vec<(u32, u32)>,
    first_seized: Option<u64>,
    /// It ends in the last id that the kernel gave out.
    load: File,
    last_id: u32,
    /// An id is given out a moment before its thread shows.
    unborn: Vec<u32>,
    idle_turn: usize,
    period: u64,
    ticked: u64,
    pub due_blocked: Vec<u32>,
    options: usize,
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

    fn add(&mut self, pid: u32, tid: u32, is_newborn: bool) -> Option<()> {
        if self.threads.iter().any(|thread| thread.tid == tid) {
            return None;
        }
        let stat = disk::open(format!("/proc/{pid}/task/{tid}/stat")).ok()?;
        let first = Stat::read(&stat)?;
        let seen = if is_newborn { [0; 2] } else { [first.user_ns, first.system_ns] };
        let account = Account::new(self.period, self.ticked, seen);
        // A newborn blocks all signals for a moment.
        let is_deaf = !is_newborn && timers::is_in_set(tid, b"SigBlk:", timers::SIGNAL);
        let (cpu, opening, timer, silent_ns, expiries, name, faults) = Default::default();
        let tracing = Tracing::Unknown;
        self.threads.push(Thread {
            pid,
            tid,
            cpu,
            account,
            tracing,
            opening,
            timer,
            silent_ns,
            expiries,
            is_past_exit: false,
            is_deaf,
            stat,
            name,
            faults,
        });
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

    pub fn seize_all(&mut self) {
        if self.first_seized.is_none() {
            self.first_seized = Some(clock::monotonic());
            self.spare_those_with_children();
        }
        let threads = self.threads.iter_mut().filter(|thread| thread.tracing != Tracing::Spared);
        threads.for_each(|thread| thread.seize(self.options));
        self.find_newborns();
    }

    /// The exit of a child that is not traced would not wait for us to let go of its parent.
    fn spare_those_with_children(&mut self) {
        let known = self.parents.len();
        self.find_newborns();
        let of_newborns = self.parents[known..].iter().filter_map(|&pid| procfs::parent_of(pid));
        for pid in Vec::from_iter(self.elders.iter().map(|it| it.1).chain(of_newborns)) {
            if !timers::is_in_set(pid, b"SigCgt:", nix::libc::SIGCHLD) {
                self.spare(pid);
            }
        }
    }

    pub fn first_asked(&self) -> Option<u32> {
        self.threads.iter().find(|it| it.tracing == Tracing::Asked).map(|it| it.tid)
    }

    pub fn traces_any_of(&self, pid: u32) -> bool {
        self.threads.iter().any(|it| {
            it.pid == pid
                && matches!(it.tracing, Tracing::Seized | Tracing::Asked | Tracing::Unknown)
        })
    }

    /// Call it just before all threads are let go.
    pub fn spare(&mut self, pid: u32) {
        for thread in
            self.threads.iter_mut().filter(|it| it.pid == pid && it.tracing != Tracing::Shunned)
        {
            (thread.tracing, thread.opening.calm_ns) = (Tracing::Spared, 0);
        }
    }

    /// Every child must be ours by then, or its exit would not wait for us. A thread that sleeps or
    /// computes is not in the middle of starting one.
    fn seize_if_spared(&mut self, index: usize, stat: &Stat) {
        let Thread { pid, tracing, ref opening, .. } = self.threads[index];
        if tracing != Tracing::Spared || stat.state != b'S' && opening.calm_ns < 2 * TICK {
            return;
        }
        let is_early = self.first_seized.is_some_and(|time| self.ticked < time + GRACE);
        if is_early && self.elders.iter().any(|it| it.1 == pid && procfs::has_living_thread(it.0)) {
            return;
        }
        self.find_newborns();
        let is_ending = |thread: &Thread| {
            thread.pid == thread.tid
                && thread.pid != pid
                && thread
                    .read_stat()
                    .is_none_or(|it| it.parent == pid && (it.is_exiting || thread.is_past_exit))
        };
        if !self.unborn.is_empty() || self.threads.iter().any(is_ending) {
            return;
        }
        // It may have started a child and gone back to sleep while we looked.
        let _visit = opening::Visit::begin();
        ptrace::set_preempting(true);
        if self.threads[index].read_stat().is_some_and(|now| now.state == stat.state)
            && self.read_last_id() == self.last_id
        {
            self.threads[index].seize(self.options);
            self.find_newborns();
        }
    }

    /// For a thread that has stopped, which may be its birth.
    pub fn adopt(&mut self, tid: u32) -> Option<&mut Thread> {
        if self.find(tid).is_none() {
            let pid = procfs::process_of(tid)?;
            self.add(pid, tid, true)?;
            let is_followed = self.options & ptrace::FOLLOW_BIRTHS != 0;
            self.parents.extend((is_followed && !self.parents.contains(&pid)).then_some(pid));
        }
        Some(self.find(tid)?.0)
    }

    /// It has lost its other threads, its mappings and its timers.
    pub fn note_exec(&mut self, pid: u32) {
        for thread in self.threads.iter_mut().filter(|thread| thread.pid == pid) {
            (thread.timer, thread.name, thread.opening, thread.is_deaf) = Default::default();
            thread.is_past_exit = false;
        }
        self.threads.retain(|thread| thread.pid != pid || thread.tid == pid);
        self.spaces
            .iter_mut()
            .filter(|space| space.pid == pid)
            .for_each(|space| *space = Space::new(pid));
    }

    /// The threads and the space of a thread's process, if there is something to do about its timers.
    pub fn needy_process_of(
        &mut self,
        tid: u32,
        is_leaving: bool,
    ) -> Option<(impl Iterator<Item = &mut Thread>, &mut Space)> {
        let pid = self.find(tid)?.0.pid;
        let space = self.spaces.iter_mut().find(|space| space.pid == pid)?;
        let is_needy = needs_a_stop(&self.threads, space, is_leaving) || space.timers.are_due();
        let threads = self.threads.iter_mut().filter(move |thread| thread.pid == pid);
        (is_needy && space.failures < MAX_FAILURES).then_some((threads, space))
    }

    /// Whether a process needs a stop, and has lately run, so that a chance may come soon.
    pub fn is_about_to_open(&self, is_leaving: bool) -> bool {
        let is_active = |pid| self.threads.iter().any(|it| it.pid == pid && !it.account.is_idle());
        let is_spared = |it: &Thread| it.tracing == Tracing::Spared && !it.account.is_idle();
        self.threads.iter().any(is_spared)
            || self.spaces.iter().any(|space| {
                needs_a_stop(&self.threads, space, is_leaving)
                    && (is_leaving || is_active(space.pid))
            })
    }

    pub fn has_timers(&self) -> bool {
        self.spaces.iter().any(|space| needs_a_stop(&self.threads, space, true))
    }

    /// Looks at each thread, and stops one of each process that needs it, if it is safe.
    pub fn tick(&mut self, stream: &mut Stream, is_leaving: bool) {
        self.find_newborns();
        self.ticked = clock::monotonic();
        let (mut gone, mut idle_looks) = (Vec::new(), 0);
        let (count, first) = (self.threads.len(), self.idle_turn);
        for index in (0..count).map(|index| (first + index) % count) {
            if self.threads[index].account.is_idle() {
                if idle_looks == IDLE_LOOKS {
                    continue;
                }
                (idle_looks, self.idle_turn) = (idle_looks + 1, index + 1);
            }
            match self.look_at(index, stream) {
                Some(stat) => {
                    self.seize_if_spared(index, &stat);
                    self.try_opening(index, &stat, is_leaving);
                }
                None => gone.push(self.threads[index].tid),
            }
        }
        gone.into_iter().for_each(|tid| self.remove(tid, stream));
    }

    /// None if it has exited.
    fn look_at(&mut self, index: usize, stream: &mut Stream) -> Option<Stat> {
        let thread = &mut self.threads[index];
        let stat = thread.read_stat()?;
        let times = [stat.user_ns, stat.system_ns];
        if stat.name() == OWN_NAME {
            thread.account = Account::new(self.period, self.ticked, times);
            return Some(stat);
        }
        thread.notice_name(&stat, self.ticked, stream);
        if thread.tracing == Tracing::Stopped && !matches!(stat.state, b'T' | b't') {
            thread.seize(self.options);
        }
        let space = self.spaces.iter_mut().find(|space| space.pid == thread.pid)?;
        space.notice(&stat, std::mem::replace(&mut thread.faults, stat.faults) != stat.faults);
        let is_ready = matches!(stat.state, b'R' | b't');
        let [user, system] = thread.account.look(self.ticked, times, is_ready);
        self.cpu_ns = [self.cpu_ns[0] + user, self.cpu_ns[1] + system];
        thread.opening.calm_ns = if system > 0 { 0 } else { thread.opening.calm_ns + user };
        (thread.cpu, thread.silent_ns) = (stat.cpu, thread.silent_ns + user);
        if thread.silent_ns > SILENCE + 4 * self.period && thread.tracing == Tracing::Seized {
            space.timers.spent.extend(thread.timer.take());
            thread.silent_ns = 0;
            thread.is_deaf = timers::is_in_set(thread.tid, b"SigBlk:", timers::SIGNAL);
        }
        if is_ready {
            space.refresh(thread.tid, stream);
        } else if thread.account.is_blocked_read_due() {
            self.due_blocked.push(thread.tid);
        }
        Some(stat)
    }

    fn try_opening(&mut self, index: usize, stat: &Stat, is_leaving: bool) {
        let Thread { pid, tracing, timer, .. } = self.threads[index];
        let Some(space) = self.spaces.iter().find(|space| space.pid == pid) else { return };
        let is_asked = |thread: &Thread| thread.pid == pid && thread.tracing == Tracing::Asked;
        // One that has a timer and runs will stop by itself.
        let is_wanted =
            tracing == Tracing::Seized && (timer.is_none() || is_leaving && stat.state != b'R');
        if is_wanted
            && stat.name() != OWN_NAME
            && needs_a_stop(&self.threads, space, is_leaving)
            && !self.threads.iter().any(is_asked)
        {
            let (thread, _visit) = (&mut self.threads[index], opening::Visit::begin());
            if opening::is_now(thread, stat, space.abi()) {
                ptrace::order(thread.tid, Order::Interrupt, 0);
                thread.tracing = Tracing::Asked;
            }
        }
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
        if (is_known || self.parents.contains(&procfs::parent_of(tid)?))
            && self.add(pid, tid, true).is_some()
        {
            self.parents.extend((!is_known).then_some(pid));
            // It fails if the thread has been traced from its birth.
            self.threads.last_mut()?.seize(self.options);
        }
        Some(())
    }
}

/// Whether a thread of it lacks a timer, or at the end, whether anything of ours is left in it.
fn needs_a_stop(threads: &[Thread], space: &Space, is_leaving: bool) -> bool {
    let mut own = threads.iter().filter(|thread| thread.pid == space.pid);
    let is_needed = match is_leaving {
        true => own.any(|thread| thread.timer.is_some()) || !space.timers.is_clean(),
        false => own.any(|thread| thread.wants_timer() || thread.is_deaf && space.timers.are_due()),
    };
    is_needed && !space.is_sandboxed && space.failures < MAX_FAILURES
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
