//! Reading each thread's state from `/proc`, at each tick.

use super::account::Account;
use super::family::Family;
use super::stat::{Stat, TICK};
use super::thread::Tracing;
use super::timers;
use crate::capture::stream::Stream;
use crate::clock;

/// The idle threads take turns, so that hundreds of them cost no more than a few.
const IDLE_LOOKS: usize = 2;
/// A timer that has not expired in so much user time, and four periods, is made afresh. Linux 6.13 and
/// later stop one whose signal was dropped.
const SILENCE: u64 = 20 * TICK;

impl Family {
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
        if stat.is_held_command() {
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
        // We hear no timer of a thread that we do not trace, and none expires while its CPU is stalled.
        let audible = if thread.tracing == Tracing::Seized { user.min(2 * TICK) } else { 0 };
        (thread.cpu, thread.silent_ns) = (stat.cpu, thread.silent_ns + audible);
        if thread.silent_ns > SILENCE + 4 * self.period {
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
}
