//! Finding the threads and processes that the job starts.

use std::os::unix::fs::FileExt;

use super::family::Family;
use super::thread::Thread;
use crate::procfs;
use crate::sys::ptrace;

/// With more new ids than this, listing `/proc` is quicker than trying each.
const MAX_NEW_IDS: u32 = 256;

impl Family {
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

    pub fn read_last_id(&self) -> u32 {
        let mut line = [0; 96];
        let len = self.load.read_at(&mut line, 0).unwrap_or(0);
        let last = line[..len].trim_ascii().rsplit(|&byte| byte == b' ').next();
        last.and_then(|id| procfs::number(id, 10)).map_or(self.last_id, |id| id as u32)
    }

    pub fn find_newborns(&mut self) {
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
