//! The job's processes as they come and go, each in one of a record's places.

use stackwire_protocol::tracks::PROCESSES;
use stackwire_stream::readings::Reading;
use stackwire_stream::record::SideBandKind;

use super::text::{self, TextFile};
use crate::extras::wanted::wanted;
use crate::sources::heap::footprint::Footprint;
use crate::{clock, procfs};

/// So that lost exits cannot make the list grow for ever.
const MAX_KNOWN: usize = 4096;
/// Ranking reads every process, so it rests for so many times as long as it took, up to a limit.
const RANKING_REST: u64 = 100;
const LONGEST_REST: u64 = 2 * clock::SECOND;
/// The place in [`procfs::stat`] of the first word after the name.
const FIRST_WORD: usize = 3;
const RESIDENT_WORD: u16 = (procfs::field::RESIDENT - FIRST_WORD) as u16;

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
pub struct Places {
    seated: [Option<(u32, TextFile, Footprint)>; PROCESSES],
    /// Of the whole system, each with its size. The largest comes first.
    largest: Vec<(u32, u64)>,
    next_ranking: u64,
}

impl Places {
    pub fn rank(&mut self, word: u16, now: u64) {
        if now < self.next_ranking {
            return;
        }
        self.largest.clear();
        for pid in procfs::processes() {
            let size =
                procfs::stat(pid).and_then(|it| it.get(FIRST_WORD + usize::from(word)).copied());
            if let Some(size @ 1..) = size {
                let place = self.largest.iter().take_while(|it| it.1 >= size).count();
                self.largest.insert(place, (pid, size));
                self.largest.truncate(PROCESSES);
            }
        }
        self.next_ranking = now + ((clock::monotonic() - now) * RANKING_REST).min(LONGEST_REST);
    }

    /// A process keeps its place for as long as it is chosen.
    pub fn seat(&mut self, processes: &Processes) {
        let of_job = if self.largest.is_empty() { PROCESSES } else { PROCESSES / 2 };
        let mut chosen = processes.0[..processes.0.len().min(of_job)].to_vec();
        for &(pid, _) in &self.largest {
            if chosen.len() < PROCESSES && !chosen.contains(&pid) {
                chosen.push(pid);
            }
        }
        for place in &mut self.seated {
            place.take_if(|(pid, ..)| !chosen.contains(pid));
        }
        for pid in chosen {
            if !self.seated.iter().flatten().any(|(seated, ..)| *seated == pid)
                && let Some(free) = self.seated.iter_mut().find(|place| place.is_none())
            {
                *free = Some((pid, TextFile::new(procfs::path(pid, "stat")), <_>::default()));
            }
        }
    }

    pub fn read(&mut self, words: &[u16], buffer: &mut Vec<u8>, slots: &mut Vec<Reading>) {
        for place in &mut self.seated {
            match place.as_mut().map(|(pid, source, ours)| (*pid, source.read(buffer), ours)) {
                Some((pid, Ok(stat), ours)) => {
                    slots.push(Reading::Number(pid.into()));
                    let after_name = stat.rsplit(|&byte| byte == b')').next().unwrap_or_default();
                    let first = slots.len();
                    text::pick_words(after_name, words, slots);
                    if wanted().heap.is_some()
                        && let Some(index) = words.iter().position(|&it| it == RESIDENT_WORD)
                        && let Reading::Number(pages) = &mut slots[first + index]
                    {
                        *pages = pages.saturating_sub(ours.pages(pid, stat).unwrap_or(0));
                    }
                }
                _ => slots.resize(slots.len() + 1 + words.len(), Reading::Absent),
            }
        }
    }
}
