//! Which threads are traced, and when. A parent that ignores SIGCHLD is spared for a while.

use super::family::Family;
use super::stat::{Stat, TICK};
use super::thread::{Thread, Tracing};
use super::{opening, timers};
use crate::sys::ptrace;
use crate::{clock, procfs};

/// How long a parent is left alone for its earlier children, which may be about to exit.
const GRACE: u64 = 25 * TICK;

impl Family {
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
    pub fn seize_if_spared(&mut self, index: usize, stat: &Stat) {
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
}
