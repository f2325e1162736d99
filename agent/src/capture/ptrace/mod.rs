//! Sampling without perf events: a thread is stopped for long enough to copy its stack.
//!
//! A stop inside a system call would end that call early. So each thread gets a [timer](timers) that
//! stops it only in user mode. We make it through the thread itself, at its birth or its `exec`, or for
//! a process that was there before, at an [`opening`]. Blocked threads are read through `/proc`, where
//! each tick looks at the [`family`] and keeps each thread's [`account`].

mod account;
mod family;
mod inject;
mod opening;
mod registers;
mod restart;
pub mod shield;
mod space;
mod stat;
mod stops;
mod timers;

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, kill};
use stackwire_protocol::lean;
use stackwire_protocol::message::{Count, Ending, Job, Plan, TimeSpent};
use stackwire_stream::record::{Sample, SideBandKind};

use super::stacks::Stacks;
use super::stream::Stream;
use super::tracking;
use super::urgency::Urgency;
use crate::failure::{Result, lock};
use crate::sys::alarm::Alarm;
use crate::sys::{self, ptrace};
use crate::{clock, disk, opened, procfs};
use family::Family;
use space::Dump;

/// Between looks at the family, and the same while a process waits for an opening. Looks in step with
/// the tick would always find a periodic thread in the same phase.
const INTERVALS: [u64; 2] = [19_700_000, 4_900_000];
/// How long the end waits for a chance to take the timers away.
const PATIENCE: u64 = 300 * clock::MILLISECOND;
/// How long a process may take to exit, while we stay away.
const EXIT_MS: u16 = 100;

/// The processes that the sampler has seen end.
static EXITS: Mutex<Vec<(u32, Ending)>> = Mutex::new(Vec::new());
static IS_TRACING: Mutex<bool> = Mutex::new(false);

/// Says whether the sampler still waits for children. No other thread may, since it would be told of the stops.
pub fn hand_over_exits(ended: &mut Vec<(u32, Ending)>) -> bool {
    let is_tracing = *lock(&IS_TRACING);
    ended.append(&mut lock(&EXITS));
    is_tracing
}

/// The main thread wants to hear of the command's end, and then of every other.
fn note_exit(pid: u32, ending: Ending, command: Option<u32>) {
    if command.is_some_and(|command| command == pid || !procfs::is_alive(command)) {
        lock(&EXITS).push((pid, ending));
        let _ = kill(nix::unistd::getpid(), Signal::SIGCHLD);
    }
}

pub struct Sampler {
    plan: Plan,
    command: Option<u32>,
    family: Family,
    stream: Stream,
    stacks: Stacks,
    urgency: Urgency,
    period: u64,
    stack_size: usize,
    dump: Dump,
    /// Time on the CPU, if the dump is of a stop and has not been sent yet.
    dump_stands_for: u64,
    next_flush: u64,
    next_reading: u64,
    /// The capture is over, and only the timers are still to be taken away.
    is_leaving: bool,
    deadline: u64,
    /// We let go of all threads until this process has exited.
    leaves_for: Option<u32>,
    /// Called once the job's threads are traced.
    on_ready: Option<Box<dyn FnOnce() + Send>>,
}

impl Sampler {
    pub fn start(job: &Job, plan: Plan, command: Option<u32>) -> Result<Self> {
        let attr = plan.events.first().ok_or(Errno::EINVAL)?.attr;
        // A kernel that knows the request refuses it for our own process. Others find no tracee.
        if ptrace::seize(std::process::id(), 0) != Err(Errno::EPERM) {
            return Err(Errno::ENOSYS.into());
        }
        // Such CPUs count user time without the tick, so a timer could expire inside a call.
        if disk::read("/sys/devices/system/cpu/nohz_full")
            .is_ok_and(|cpus| cpus.first().is_some_and(u8::is_ascii_digit))
        {
            return Err(Errno::EOPNOTSUPP.into());
        }
        let (family, mut stream) = (Family::new(job, command, attr.period)?, Stream::new(&plan)?);
        ptrace::hush_stops()?;
        stream.open_feeds(job, command)?;
        tracking::scan(&mut stream, 0, Some(Vec::new()));
        stream.catch_up();
        read_clock(&mut stream);
        stream.side_band(0, tracking::job(job, command));
        begin_if_due(&mut stream);
        Ok(Self {
            stacks: Stacks::new(&plan),
            urgency: Urgency::new(&plan),
            period: attr.period,
            stack_size: attr.user_stack_size as usize,
            dump: Dump::default(),
            dump_stands_for: 0,
            next_flush: 0,
            next_reading: 0,
            is_leaving: false,
            deadline: u64::MAX,
            leaves_for: None,
            on_ready: None,
            plan,
            command,
            family,
            stream,
        })
    }

    /// Each shift has a thread of its own, whose exit is the only way to let go of threads without stopping them.
    pub fn run_until_closed(mut self, stop: File, on_ready: Box<dyn FnOnce() + Send>) {
        (self.on_ready, *lock(&IS_TRACING)) = (Some(on_ready), true);
        let shared = Arc::new(Mutex::new((self, stop)));
        loop {
            let theirs = shared.clone();
            let shift = sys::Thread::spawn(256 << 10, move || {
                let (sampler, stop) = &mut *lock(&theirs);
                sampler.work_a_shift(stop);
            });
            shift.into_iter().for_each(sys::Thread::join);
            let Some(pid) = lock(&shared).0.leaves_for.take() else { break };
            (0..EXIT_MS)
                .take_while(|_| procfs::has_living_thread(pid))
                .for_each(|_| clock::sleep_ms(1));
        }
        lock(&shared).0.finish();
    }

    fn work_a_shift(&mut self, stop: &File) {
        self.family.seize_all();
        self.on_ready.take().into_iter().for_each(|report| report());
        let mut is_eager = true;
        let Ok(mut alarm) = Alarm::every(INTERVALS[1]) else { return };
        while self.leaves_for.is_none() {
            if alarm.has_rung() {
                if !self.tick(stop) {
                    return self.await_openings();
                }
                let needs_openings = self.family.is_about_to_open(self.is_leaving);
                if std::mem::replace(&mut is_eager, needs_openings) != needs_openings {
                    alarm = Alarm::every(INTERVALS[usize::from(is_eager)]).unwrap_or(alarm);
                }
            }
            match ptrace::wait(0, true) {
                Ok(Some((tid, status))) => self.handle(tid, status),
                Err(Errno::ECHILD) => nix::unistd::pause(),
                _ => {}
            }
            self.send_stop();
        }
    }

    /// Says whether to go on.
    fn tick(&mut self, stop: &File) -> bool {
        let now = clock::monotonic();
        let mut is_over = poll(&mut [PollFd::new(stop.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1);
        if !self.is_leaving {
            self.stacks.conclude_look();
            self.stream.collect();
            begin_if_due(&mut self.stream);
            self.stream.gather_feeds(0, false);
            self.stream.read_feeds(0, false);
            self.stacks.look(&mut self.stream, now);
            if now >= self.next_reading {
                self.next_reading = now + clock::SECOND;
                read_clock(&mut self.stream);
            }
            if now >= self.next_flush {
                self.next_flush = now + u64::from(self.plan.flush_ms) * clock::MILLISECOND;
                self.stream.flush(now);
                is_over |= self.stream.gives_way(self.plan.reserve_bytes);
            }
            self.urgency.adjust(self.stream.spool.backlog());
            self.read_blocked_threads();
            (self.is_leaving, self.deadline) = (is_over, now + PATIENCE);
        }
        self.family.tick(&mut self.stream, self.is_leaving);
        self.stream.start_errands();
        !self.is_leaving || self.family.has_timers() && now < self.deadline
    }

    fn finish(&mut self) {
        let end = clock::monotonic().min(self.deadline - PATIENCE);
        for value in self.family.cpu_ns {
            opened::add_total(Count { value, enabled_ns: value, running_ns: value });
        }
        self.stream.gather_feeds(0, true);
        self.stream.read_feeds(0, true);
        self.stream.finish(end);
        *lock(&IS_TRACING) = false;
        let _ = kill(nix::unistd::getpid(), Signal::SIGCHLD);
    }

    /// The thread is on its way again by now.
    fn send_stop(&mut self) {
        let running = std::mem::take(&mut self.dump_stands_for);
        let Some((thread, space)) =
            self.family.find(self.dump.tid).filter(|_| running > 0 && !self.is_leaving)
        else {
            return;
        };
        space.cover(&self.dump, &mut self.stream);
        thread.tell_name(&mut self.stream);
        let runnable = thread.account.take_runnable();
        self.send(TimeSpent::Running, running);
        self.send(TimeSpent::Runnable, runnable);
        self.stream.start_errands();
    }

    fn read_blocked_threads(&mut self) {
        while let Some(tid) = self.family.due_blocked.pop() {
            let Some((thread, space)) = self.family.find(tid) else { continue };
            let Some(place) = thread.resting_place() else { continue };
            space.refresh(tid, &mut self.stream);
            registers::copy_place(place, &mut self.dump);
            space.read_stack(tid, &mut self.dump, self.stack_size, &mut self.stream);
            if thread.resting_place() == Some(place) {
                // arm64 forgets a call's first argument when a signal ends it.
                thread.opening.wait = cfg!(target_arch = "aarch64")
                    .then(|| restart::Wait::of(tid, space.abi()))
                    .flatten();
                space.cover(&self.dump, &mut self.stream);
                let blocked = thread.account.take_blocked();
                self.send(TimeSpent::Blocked, blocked);
            }
        }
    }

    fn send(&mut self, event: TimeSpent, period: u64) {
        let dump = &self.dump;
        let Some((thread, _)) = self.family.find(dump.tid).filter(|_| period > 0) else { return };
        let (now, user, has_stack) = (clock::monotonic(), dump.state(), self.stack_size > 0);
        let mut sample = Sample {
            time: if self.plan.lean { lean::round_time(now) } else { now },
            pid: thread.pid,
            tid: thread.tid,
            cpu: thread.cpu,
            event: event as u16,
            period,
            user_chain: if has_stack { &[] } else { &[dump.pc()] },
            user: has_stack.then_some(user),
            ..Sample::default()
        };
        if let Some(user) = &mut sample.user {
            self.stacks.notice(sample.pid, sample.tid, user);
        }
        self.stream.sample(&mut sample);
    }
}

fn begin_if_due(stream: &mut Stream) {
    if stream.begins_now() {
        stream.side_band(clock::monotonic(), SideBandKind::Begin);
    }
}

fn read_clock(stream: &mut Stream) {
    stream.side_band(clock::monotonic(), SideBandKind::Clock { unix_ns: clock::unix() as i64 });
}
