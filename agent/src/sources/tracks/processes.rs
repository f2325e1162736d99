//! The job's processes as they come and go, each in one of a record's places.

use stackwire_protocol::tracks::PROCESSES;
use stackwire_stream::readings::Reading;
use stackwire_stream::record::SideBandKind;

use super::text::{self, TextFile};
use crate::procfs;

/// So that lost exits cannot make the list grow for ever.
const MAX_KNOWN: usize = 4096;

/// Those that are alive, oldest first.
#[derive(Default)]
pub struct Processes(pub Vec<u32>);

impl Processes {
    pub fn follow(&mut self, side_band: &SideBandKind) {
        match *side_band {
            SideBandKind::Fork { pid, tid, parent_pid, .. }
                if pid == tid && self.0.contains(&parent_pid) && self.0.len() < MAX_KNOWN =>
            {
                self.0.push(pid);
            }
            SideBandKind::Job { ref pids, .. } => {
                self.0.retain(|known| !pids.contains(known));
                self.0.extend(pids);
            }
            SideBandKind::Exit { pid, tid } if pid == tid => self.0.retain(|&known| known != pid),
            _ => {}
        }
    }
}

#[derive(Default)]
pub struct Places([Option<(u32, TextFile)>; PROCESSES]);

impl Places {
    /// A process keeps its place for as long as it lives.
    pub fn seat(&mut self, processes: &Processes) {
        let oldest = &processes.0[..processes.0.len().min(PROCESSES)];
        for place in &mut self.0 {
            place.take_if(|(pid, _)| !oldest.contains(pid));
        }
        for &pid in oldest {
            if !self.0.iter().flatten().any(|(seated, _)| *seated == pid)
                && let Some(free) = self.0.iter_mut().find(|place| place.is_none())
            {
                *free = Some((pid, TextFile::new(procfs::path(pid, "stat"))));
            }
        }
    }

    pub fn read(&mut self, words: &[u16], buffer: &mut Vec<u8>, slots: &mut Vec<Reading>) {
        for place in &mut self.0 {
            match place.as_mut().map(|(pid, source)| (*pid, source.read(buffer))) {
                Some((pid, Ok(stat))) => {
                    slots.push(Reading::Number(pid.into()));
                    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
                    text::pick_words(after_name, words, slots);
                }
                _ => slots.resize(slots.len() + 1 + words.len(), Reading::Absent),
            }
        }
    }
}
