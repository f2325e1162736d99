//! Whose a record is, and when it was written. The library tells only what costs it no system call.

use rustc_hash::FxHashMap;
use stackwire_stream::record::{SideBand, SideBandKind};

use crate::capture::members::Members;
use crate::{clock, procfs};

/// The dead are forgotten only in a sweep, and not before their last records must have been read.
const SWEEP_STEP: usize = 1024;
const AFTERLIFE: u64 = 10 * clock::SECOND;

struct Thread {
    pid: u32,
    /// Its id in its own name space, once that was asked for.
    own_tid: Option<u32>,
    /// Its birth, or its process's latest mapping if it is the first thread.
    changed: u64,
    exited: u64,
}

#[derive(Default)]
pub struct Threads {
    all: FxHashMap<u32, Thread>,
    next_sweep: usize,
}

impl Threads {
    pub fn follow(&mut self, &SideBand { time, ref kind }: &SideBand, members: &Members) {
        match *kind {
            SideBandKind::Fork { pid, tid, .. } | SideBandKind::Comm { pid, tid, .. }
                if members.has(pid) =>
            {
                self.all
                    .insert(tid, Thread { pid, own_tid: None, changed: time, exited: u64::MAX });
            }
            SideBandKind::Map(ref map) => {
                self.all.get_mut(&map.pid).into_iter().for_each(|it| it.changed = time)
            }
            SideBandKind::Exit { tid, .. } => {
                self.all.get_mut(&tid).into_iter().for_each(|it| it.exited = time)
            }
            _ => {}
        }
        if self.all.len() > self.next_sweep {
            self.all.retain(|_, thread| thread.exited > time.saturating_sub(AFTERLIFE));
            self.next_sweep = self.all.len() + SWEEP_STEP;
        }
    }

    /// Its pid and tid as we know them.
    pub fn find(&mut self, own_tid: u32) -> Option<(u32, u32)> {
        if let Some(thread) = self.all.get(&own_tid) {
            return Some((thread.pid, own_tid));
        }
        let mut latest = None;
        for (&tid, thread) in &mut self.all {
            if *thread.own_tid.get_or_insert_with(|| procfs::own_pid(tid)) == own_tid {
                latest = latest.max(Some((thread.exited, thread.pid, tid)));
            }
        }
        latest.map(|(_, pid, tid)| (pid, tid))
    }

    /// A time near `guess` at which the thread lived, and had the code that it has now.
    pub fn fit(&self, (pid, tid): (u32, u32), guess: u64) -> u64 {
        let [first, own] = [pid, tid].map(|id| self.all.get(&id));
        let changed = first.iter().chain(&own).map(|thread| thread.changed + 1).max();
        guess.max(changed.unwrap_or(0)).min(own.map_or(u64::MAX, |it| it.exited.saturating_sub(1)))
    }
}
