//! Leaving out the hits that an old kernel should not have recorded.

use rustc_hash::{FxHashMap, FxHashSet};
use stackwire_profile::Event;
use stackwire_stream::record::{Sample, SideBandKind};

use super::filter::Filter;

pub struct Sieve {
    /// By event.
    filters: Vec<Option<Filter>>,
    /// None if no event needs it.
    job: Option<Job>,
}

#[derive(Default)]
struct Job {
    /// With their descendants.
    pids: FxHashSet<u32>,
    tids: Vec<u32>,
    process_of: FxHashMap<u32, u32>,
}

impl Job {
    fn has(&self, tid: u32) -> bool {
        self.tids.contains(&tid) || self.pids.contains(self.process_of.get(&tid).unwrap_or(&tid))
    }
}

impl Sieve {
    pub fn new(events: &[Event]) -> Self {
        let filter = |event: &Event| Filter::parse(event.filter.as_ref()?, event.format.as_ref()?);
        let job = events.iter().any(|event| event.job_only).then(Job::default);
        Self { filters: events.iter().map(filter).collect(), job }
    }

    pub fn follow(&mut self, side_band: &SideBandKind) {
        let Some(job) = &mut self.job else { return };
        match *side_band {
            SideBandKind::Job { ref pids, ref tids } => {
                job.pids.extend(pids);
                job.tids.extend(tids);
            }
            SideBandKind::Comm { pid, tid, .. } => _ = job.process_of.insert(tid, pid),
            SideBandKind::Fork { pid, tid, parent_pid, .. } => {
                job.process_of.insert(tid, pid);
                // The pid may once have been one of the job's.
                match job.pids.contains(&parent_pid) {
                    true => job.pids.insert(pid),
                    false => job.pids.remove(&pid),
                };
            }
            _ => {}
        }
    }

    /// A hit is the job's if it fires in one of its threads, or tells of one.
    pub fn keeps(&self, event: &Event, sample: &Sample) -> bool {
        let target = || event.format.as_ref()?.field("pid")?.number(sample.payload);
        let is_of =
            |job: &Job| job.has(sample.tid) || target().is_some_and(|tid| job.has(tid as u32));
        let filter = self.filters[usize::from(sample.event)].as_ref();
        filter.is_none_or(|filter| filter.matches(sample.payload))
            && (!event.job_only || self.job.as_ref().is_some_and(is_of))
    }
}

#[cfg(test)]
mod tests {
    use stackwire_profile::Metadata;
    use stackwire_stream::record::{Record, SideBand};

    use super::*;
    use crate::testing::resolved_records;

    /// Process 7 is the job, and 8 its child. Each hit is a thread, and the `pid` that it tells of.
    fn kept(event: Event, hits: &[(u32, u32)]) -> Vec<(u32, u64)> {
        let format = Some("field:pid_t pid; offset:0; size:4; signed:1;".to_string().into());
        let metadata = Metadata { events: vec![Event { format, ..event }], ..Metadata::default() };
        let fork = SideBandKind::Fork { pid: 8, tid: 8, parent_pid: 7, parent_tid: 7 };
        let job = [SideBandKind::Job { pids: vec![7], tids: Vec::new() }, fork];
        let job = job.map(|kind| Record::SideBand(SideBand { time: 1, kind }));
        let payloads = Vec::from_iter(hits.iter().map(|hit| hit.1.to_le_bytes()));
        let hits = hits.iter().zip(&payloads).zip(2..).map(|((&(tid, _), payload), time)| {
            Record::Sample(Sample { time, pid: tid, tid, payload, ..Sample::default() })
        });
        let profile = resolved_records(metadata, job.into_iter().chain(hits));
        let hit =
            |sample| (profile.thread(sample).tid, profile.fields(sample)["pid"].as_u64().unwrap());
        profile.samples.iter().map(hit).collect()
    }

    #[test]
    fn a_childs_hits_that_the_kernel_let_through_are_filtered() {
        let event = Event { filter: Some("pid == 3".into()), ..Event::default() };
        assert_eq!(kept(event, &[(7, 3), (8, 4), (8, 3)]), [(7, 3), (8, 3)]);
    }

    #[test]
    fn of_the_systems_wakeups_the_job_keeps_those_by_and_of_its_threads_once() {
        let event = Event { job_only: true, ..Event::default() };
        assert_eq!(kept(event, &[(1, 2), (1, 8), (7, 2), (7, 8)]), [(1, 8), (7, 2), (7, 8)]);
    }
}
