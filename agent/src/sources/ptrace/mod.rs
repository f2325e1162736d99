//! Sampling without perf events: a thread is stopped for long enough to copy its stack.
//!
//! A stop inside a system call would end that call early. So each thread gets a [timer](timers) that
//! stops it only in user mode. We make it through the thread itself, at its birth or its `exec`, or for
//! a process that was there before, at an [`opening`]. Blocked threads are read through `/proc`, where
//! each tick looks at the [`family`] and keeps each thread's [`account`].

mod account;
mod births;
mod crashes;
mod dump;
mod family;
pub mod glance;
mod inject;
mod looks;
mod needs;
mod opening;
mod registers;
mod restart;
mod seizing;
pub mod shield;
mod space;
mod stat;
mod stops;
mod thread;
pub mod timers;
pub mod visit;

use std::fs::File;
use std::os::fd::AsFd;

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use stackwire_protocol::lean;
use stackwire_protocol::message::{Count, TimeSpent};
use stackwire_stream::record::{Sample, SideBandKind};

use crate::capture::source::{Opened, Origin, Phase, Setup, Shift, Source, Wake, opened};
use crate::capture::stream::Stream;
use crate::extras::wanted::wanted;
use crate::sys::alarm::Alarm;
use crate::sys::{self, ptrace};
use crate::{clock, descendants, disk, procfs};
use dump::Dump;
use family::Family;

/// Between looks at the family, and the same while a process waits for an opening. Looks in step with
/// the tick would always find a periodic thread in the same phase.
const INTERVALS: [u64; 2] = [19_700_000, 4_900_000];
/// How long the end waits for a chance to take the timers away.
const PATIENCE: u64 = 300 * clock::MILLISECOND;
/// How long a process may take to exit, while we stay away.
const EXIT_MS: u16 = 100;

struct Sampler {
    command: Option<u32>,
    family: Family,
    is_lean: bool,
    period: u64,
    stack_size: usize,
    dump: Dump,
    /// Time on the CPU, if the dump is of a stop and has not been sent yet.
    dump_stands_for: u64,
    next_reading: u64,
    crash_events: std::ops::Range<u16>,
    /// The thread whose signal was reported last, and when.
    last_handled: (u32, u64),
    /// It ends the waits of one shift's thread.
    alarm: Option<Alarm>,
    is_eager: bool,
    /// The capture is over, and only the timers are still to be taken away.
    is_leaving: bool,
    /// We let go of all threads until this process has exited.
    leaves_for: Option<u32>,
}

pub fn open(setup: &mut Setup) -> Opened {
    if !wanted().ptrace {
        return Ok(None);
    }
    let attr = setup.plan.events.first().ok_or(Errno::EINVAL)?.attr;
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
    let family = Family::new(&setup.job, setup.command, attr.period)?;
    ptrace::hush_stops()?;
    (setup.has_sampler, setup.shifts) = (true, work_in_shifts);
    opened(Sampler {
        command: setup.command,
        family,
        is_lean: setup.plan.lean,
        period: attr.period,
        stack_size: attr.user_stack_size as usize,
        dump: Dump::default(),
        dump_stands_for: 0,
        next_reading: 0,
        crash_events: setup.plan.crash_events.clone(),
        last_handled: (0, 0),
        alarm: None,
        is_eager: true,
        is_leaving: false,
        leaves_for: None,
    })
}

/// Each shift has a thread of its own, whose exit is the only way to let go of threads without stopping them.
fn work_in_shifts(shift: Shift) {
    let mut wake = Wake::Relieve;
    while std::mem::replace(&mut wake, Wake::Stop) == Wake::Relieve {
        let _ = sys::Thread::run(256 << 10, &mut || wake = shift());
    }
}

impl Source for Sampler {
    fn turn(&mut self, phase: Phase, stream: &mut Stream) {
        match phase {
            Phase::Start => {
                descendants::set_traced(true);
                stream.scan(0, Some(Vec::new()));
                stream.catch_up();
                read_clock(stream);
            }
            Phase::Shift => self.begin_shift(),
            Phase::Read if !stream.is_over => {
                if stream.read_until >= self.next_reading {
                    self.next_reading = stream.read_until + clock::SECOND;
                    read_clock(stream);
                }
                self.read_blocked_threads(stream);
                self.look(stream);
            }
            Phase::Stop => {
                for value in self.family.cpu_ns {
                    crate::opened::add_total(Count { value, enabled_ns: value, running_ns: value });
                }
            }
            _ => {}
        }
    }

    fn wait(&mut self, stop: &File, stream: &mut Stream) -> Option<Wake> {
        let wake = self.serve_stops(stop, stream);
        self.alarm.take_if(|_| wake != Wake::Work);
        Some(wake)
    }
}

impl Drop for Sampler {
    fn drop(&mut self) {
        descendants::set_traced(false);
    }
}

impl Sampler {
    fn begin_shift(&mut self) {
        if let Some(pid) = self.leaves_for.take() {
            let moments = (0..EXIT_MS).take_while(|_| procfs::has_living_thread(pid));
            moments.for_each(|_| clock::sleep_ms(1));
        }
        self.family.seize_all();
        (self.alarm, self.is_eager) = (Alarm::every(INTERVALS[1]).ok(), true);
    }

    /// Until the next tick. Once the capture is over, until the timers are gone.
    fn serve_stops(&mut self, stop: &File, stream: &mut Stream) -> Wake {
        while self.alarm.is_some() && self.leaves_for.is_none() {
            match ptrace::wait(0, true) {
                Ok(Some((tid, status))) => self.handle(tid, status, stream),
                Err(Errno::ECHILD) => nix::unistd::pause(),
                _ => {}
            }
            self.send_stop(stream);
            if self.leaves_for.is_some() || !self.alarm.as_ref().is_some_and(Alarm::has_rung) {
                continue;
            }
            if !self.is_leaving {
                let mut stop = [PollFd::new(stop.as_fd(), PollFlags::POLLIN)];
                if !stream.is_over && poll(&mut stop, 0u8) != Ok(1) {
                    return Wake::Work;
                }
                self.read_blocked_threads(stream);
                (self.is_leaving, stream.ended) = (true, stream.now());
            }
            self.look(stream);
            stream.start_errands();
            if !self.family.has_timers() || stream.now() >= stream.ended + PATIENCE {
                self.await_openings(stream);
                break;
            }
        }
        if self.leaves_for.is_some() { Wake::Relieve } else { Wake::Stop }
    }

    fn look(&mut self, stream: &mut Stream) {
        self.family.tick(stream, self.is_leaving);
        let is_eager = self.family.is_about_to_open(self.is_leaving);
        if std::mem::replace(&mut self.is_eager, is_eager) != is_eager
            && let Ok(alarm) = Alarm::every(INTERVALS[usize::from(is_eager)])
        {
            self.alarm = Some(alarm);
        }
    }

    /// The thread is on its way again by now.
    fn send_stop(&mut self, stream: &mut Stream) {
        let running = std::mem::take(&mut self.dump_stands_for);
        let Some((thread, space)) =
            self.family.find(self.dump.tid).filter(|_| running > 0 && !self.is_leaving)
        else {
            return;
        };
        space.cover(&self.dump, stream);
        thread.tell_name(stream);
        let runnable = thread.account.take_runnable();
        self.send(TimeSpent::Running, running, stream);
        self.send(TimeSpent::Runnable, runnable, stream);
        stream.start_errands();
    }

    fn read_blocked_threads(&mut self, stream: &mut Stream) {
        while let Some(tid) = self.family.due_blocked.pop() {
            let Some((thread, space)) = self.family.find(tid) else { continue };
            let Some(place) = thread.resting_place() else { continue };
            space.refresh(tid, stream);
            registers::copy_place(place, &mut self.dump);
            space.read_stack(tid, &mut self.dump, self.stack_size, stream);
            if thread.resting_place() == Some(place) {
                // arm64 forgets a call's first argument when a signal ends it.
                thread.opening.wait = cfg!(target_arch = "aarch64")
                    .then(|| restart::Wait::of(tid, space.abi()))
                    .flatten();
                space.cover(&self.dump, stream);
                let blocked = thread.account.take_blocked();
                self.send(TimeSpent::Blocked, blocked, stream);
            }
        }
    }

    fn send(&mut self, event: TimeSpent, period: u64, stream: &mut Stream) {
        let dump = &self.dump;
        let Some((thread, _)) = self.family.find(dump.tid).filter(|_| period > 0) else { return };
        let (now, user, has_stack) = (clock::monotonic(), dump.state(), self.stack_size > 0);
        let mut sample = Sample {
            time: if self.is_lean { lean::round_time(now) } else { now },
            pid: thread.pid,
            tid: thread.tid,
            cpu: thread.cpu,
            event: event as u16,
            period,
            user_chain: if has_stack { &[] } else { &[dump.pc()] },
            user: has_stack.then_some(user),
            ..Sample::default()
        };
        stream.sample(&mut sample, Origin::Sampler);
    }
}

fn read_clock(stream: &mut Stream) {
    stream.side_band(clock::monotonic(), SideBandKind::Clock { unix_ns: clock::unix() as i64 });
}
