//! When a capture begins and whose samples it keeps, with the processes that join by their name.

use stackwire_stream::record::{Sample, SideBand, SideBandKind};

use crate::capture::members::Members;
use crate::capture::source::{Opened, Origin, Setup, Source, opened};
use crate::capture::stream::Stream;
use crate::clock;
use crate::extras::wanted::wanted;

struct Job {
    members: Members,
    keeps_only_members: bool,
    own_pid: u32,
}

pub fn open(setup: &mut Setup) -> Opened {
    let wanted = wanted();
    setup.begins_at = clock::monotonic() + wanted.delay_ns;
    if wanted.follow.is_empty() && !wanted.keeps_only_the_job && wanted.events_of_the_job.is_empty()
    {
        return Ok(None);
    }
    let members = Members::new(setup, &wanted.follow);
    opened(Job {
        members,
        keeps_only_members: wanted.keeps_only_the_job,
        own_pid: std::process::id(),
    })
}

impl Source for Job {
    fn see_sample(&mut self, sample: &mut Sample, _: Origin, _: &mut Stream) -> bool {
        if wanted().events_of_the_job.contains(&sample.event) {
            return sample.pid != self.own_pid
                && (wanted().is_of_everyone || self.members.has(sample.pid));
        }
        !self.keeps_only_members || self.members.has(sample.pid)
    }

    fn see_side_band(&mut self, &SideBand { time, ref kind }: &SideBand, stream: &mut Stream) {
        if let Some(pid) = self.members.follow(kind) {
            let kind = SideBandKind::Job { pids: vec![pid], tids: Vec::new() };
            stream.track(SideBand { time, kind }, None);
        }
    }
}
