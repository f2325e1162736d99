//! Which processes need a stop, so that their timers can be made or taken away.

use super::family::Family;
use super::opening;
use super::space::Space;
use super::stat::Stat;
use super::thread::{Thread, Tracing};
use crate::sys::ptrace::{self, Order};

/// A process for which timers cannot be made is given up after so many tries.
const MAX_FAILURES: u32 = 20;

impl Family {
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

    pub fn try_opening(&mut self, index: usize, stat: &Stat, is_leaving: bool) {
        let Thread { pid, tracing, timer, .. } = self.threads[index];
        let Some(space) = self.spaces.iter().find(|space| space.pid == pid) else { return };
        let is_asked = |thread: &Thread| thread.pid == pid && thread.tracing == Tracing::Asked;
        // One that has a timer and runs will stop by itself.
        let is_wanted =
            tracing == Tracing::Seized && (timer.is_none() || is_leaving && stat.state != b'R');
        if is_wanted
            && !stat.is_held_command()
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
