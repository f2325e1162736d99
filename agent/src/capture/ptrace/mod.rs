//! Sampling without perf events, by stopping a running thread for long enough to copy its stack.
//!
//! A thread is traced only for that moment. So between samples its signals, stops and children are
//! not ours to pass on, and if we die, the kernel lets it go. Each tick looks at the [`family`] in
//! `/proc`, and each thread's [`account`] says whether a sample is due.

mod account;
mod family;
mod registers;
mod restart;
mod space;
mod stat;

use std::fs::File;
use std::os::fd::AsFd;
use std::sync::Mutex;

use nix::errno::Errno;
use nix::libc;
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
use crate::sys::ptrace::{self, Alarm};
use crate::{clock, files, opened};
use family::Family;
use registers::Registers;
use space::Dump;

/// At a lower rate we still wake this often, to send and to see whether the job is over.
const LONGEST_SLEEP: u64 = 50 * clock::MILLISECOND;
/// How long the end waits for threads that have not stopped yet.
const PATIENCE: u64 = 200 * clock::MILLISECOND;

/// Some while the sampler waits for children, with how the command ended once it has.
static REAPED: Mutex<Option<Option<Ending>>> = Mutex::new(None);

/// No other thread may wait for children meanwhile, since it would be told of the stops.
pub fn ending_if_it_reaps() -> Option<Option<Ending>> {
    let mut reaped = lock(&REAPED);
    reaped.take_if(|ending| ending.is_some()).or(*reaped)
}

pub struct Sampler {
    plan: Plan,
    command: Option<u32>,
    family: Family,
    stream: Stream,
    stacks: Stacks,
    alarm: Alarm,
    period: u64,
    stack_size: usize,
    /// Those of threads that are on their way again, and then spare ones.
    dumps: Vec<Dump>,
    has_ended: Option<Ending>,
}

impl Sampler {
    pub fn start(job: &Job, plan: Plan, command: Option<u32>) -> Result<Self> {
        let attr = plan.events.first().ok_or(Errno::EINVAL)?.attr;
        // A kernel that knows the request refuses it for our own process. Others find no tracee.
        if ptrace::stop(std::process::id()) != Err(Errno::EPERM) {
            return Err(Errno::ENOSYS.into());
        }
        let (family, mut stream) = (Family::new(job, command, attr.period)?, Stream::new(&plan));
        stream.open_feeds(job, command)?;
        files::begin(plan.copy_bytes.into());
        tracking::scan(&mut stream, 0, &Job::default());
        read_clock(&mut stream);
        stream.side_band(0, tracking::job(job, command));
        begin_if_due(&mut stream);
        let alarm = Alarm::every(attr.period / attr.period.div_ceil(LONGEST_SLEEP))?;
        *lock(&REAPED) = Some(None);
        Ok(Self {
            stacks: Stacks::new(&plan),
            period: attr.period,
            stack_size: attr.user_stack_size as usize,
            dumps: Vec::new(),
            has_ended: None,
            plan,
            command,
            family,
            stream,
            alarm,
        })
    }

    pub fn run_until_closed(mut self, stop: &File) {
        let mut urgency = Urgency::new(&self.plan);
        let (mut next_flush, mut next_reading, mut rings) = (0, 0, 0u64);
        let rings_per_tick = self.period.div_ceil(LONGEST_SLEEP);
        while self.has_ended.is_none() {
            if self.alarm.has_rung() {
                let now = clock::monotonic();
                if poll(&mut [PollFd::new(stop.as_fd(), PollFlags::POLLIN)], 0u8) == Ok(1) {
                    break;
                }
                begin_if_due(&mut self.stream);
                self.stream.read_feeds(0, false);
                self.stacks.look(&mut self.stream, now);
                if now >= next_reading {
                    next_reading = now + clock::SECOND;
                    read_clock(&mut self.stream);
                    files::look_after();
                }
                if now >= next_flush {
                    next_flush = now + u64::from(self.plan.flush_ms) * clock::MILLISECOND;
                    self.stream.flush(now);
                    if self.stream.gives_way(self.plan.reserve_bytes) {
                        break;
                    }
                }
                urgency.adjust(self.stream.spool.backlog());
                rings += 1;
                if rings.is_multiple_of(rings_per_tick) {
                    self.read_blocked_threads();
                    self.family.tick(&mut self.stream);
                }
            }
            self.collect();
        }
        self.finish();
    }

    fn finish(mut self) {
        let deadline = clock::monotonic() + PATIENCE;
        while self.family.awaits_a_stop() && clock::monotonic() < deadline {
            self.collect();
        }
        files::look_after();
        let (end, value) = (clock::monotonic(), self.family.cpu_ns);
        opened::add_total(Count { value, enabled_ns: value, running_ns: value });
        self.stream.read_feeds(0, true);
        self.stream.side_band(end, SideBandKind::End);
        self.stream.finish(end);
        *lock(&REAPED) = self.has_ended.map(Some);
        let _ = kill(nix::unistd::getpid(), Signal::SIGCHLD);
    }

    /// Waits for a stop or for the alarm. Every stopped thread is let go before any is encoded.
    fn collect(&mut self) {
        let (mut news, mut count) = (ptrace::wait(true), 0);
        if news == Err(Errno::ECHILD) {
            nix::unistd::pause();
        }
        while let Ok(Some((tid, status))) = news {
            if libc::WIFSTOPPED(status) {
                count += usize::from(self.copy_and_let_go(tid, status, count));
            } else if Some(tid) == self.command {
                self.has_ended = Some(match libc::WIFEXITED(status) {
                    true => Ending::Exited(libc::WEXITSTATUS(status) as u8),
                    false => Ending::Signalled(libc::WTERMSIG(status) as u8),
                });
            }
            self.family.note_stop(tid);
            news = if self.family.awaits_a_stop() { ptrace::wait(false) } else { Ok(None) };
        }
        for index in 0..count {
            let dump = &self.dumps[index];
            let Some((thread, space)) = self.family.find(dump.tid) else { continue };
            space.cover(dump, &mut self.stream);
            let (running, runnable) = thread.account.settle(dump.is_in_call);
            self.send(index, TimeSpent::Running, running);
            self.send(index, TimeSpent::Runnable, runnable);
        }
    }

    /// All that a thread is paused for. Says whether the dump at `index` was filled.
    fn copy_and_let_go(&mut self, tid: u32, status: i32, index: usize) -> bool {
        // Without an event, a signal of its own has come first. A stop of its own resumes by itself.
        let signal = if status >> 16 == 0 { libc::WSTOPSIG(status) } else { 0 };
        let is_ours = status >> 16 != 0 && libc::WSTOPSIG(status) == libc::SIGTRAP;
        self.dumps.resize_with(self.dumps.len().max(index + 1), Dump::default);
        let copied =
            Registers::of(tid).zip(self.family.find(tid)).map(|(registers, (_, space))| {
                let dump = &mut self.dumps[index];
                registers.copy_to(dump);
                space.read_stack(tid, dump, self.stack_size, &mut self.stream);
                dump.is_in_call = restart::leave_call(tid, registers, space, is_ours);
            });
        ptrace::let_go(tid, signal);
        copied.is_some()
    }

    fn read_blocked_threads(&mut self) {
        self.dumps.resize_with(self.dumps.len().max(1), Dump::default);
        while let Some(tid) = self.family.due_blocked.pop() {
            let Some((thread, space)) = self.family.find(tid) else { continue };
            let dump = &mut self.dumps[0];
            let Some(place) = thread.resting_place() else { continue };
            space.refresh(tid, &mut self.stream);
            registers::copy_place(place, dump);
            space.read_stack(tid, dump, self.stack_size, &mut self.stream);
            if thread.resting_place() == Some(place) {
                space.cover(dump, &mut self.stream);
                let blocked = thread.account.take_blocked();
                self.send(0, TimeSpent::Blocked, blocked);
            }
        }
    }

    fn send(&mut self, index: usize, event: TimeSpent, period: u64) {
        let dump = &self.dumps[index];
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
