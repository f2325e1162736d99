//! Events that only count.

use stackwire_protocol::message::{Count, EventPlan, Job};

use crate::clock;
use crate::events::{self, Subject};
use crate::failure::Result;
use crate::hotplug::Watch;
use crate::opened::Event;

/// No core fills a 32-bit counter in this time.
const INTERVAL: u64 = 250 * clock::MILLISECOND;

#[derive(Default)]
pub struct Counters {
    plans: Vec<EventPlan>,
    opened: Vec<Event>,
    watch: Watch,
    reads_often: bool,
    /// Zero if they need no care while they count.
    tended: u64,
    unread_ns: u64,
}

impl Counters {
    pub fn start(
        job: &Job,
        command: Option<u32>,
        plans: Vec<EventPlan>,
        reads_often: bool,
    ) -> Result<Self> {
        let watch = Watch::start(if job.whole_system { &job.cpus } else { &[] });
        let (subjects, mut opened) = (events::subjects(job, command), Vec::new());
        for (plan, index) in plans.iter().zip(0..) {
            for &subject in if plan.whole_system { &[Subject::System] } else { &subjects[..] } {
                for place in 0..plan.cpus.len().max(1) {
                    let cpu = plan.cpus.get(place).map_or(-1, |&cpu| cpu as i32);
                    if let Some(mut event) = Event::open(subject, plan, Some(index), cpu)? {
                        // The driver of an uncore PMU moves its events to a CPU that stays.
                        event.cpu = if plan.whole_system { -1 } else { cpu };
                        opened.push(event);
                    }
                }
            }
        }
        opened.iter().for_each(Event::enable);
        let tended = if reads_often || job.whole_system { clock::monotonic() } else { 0 };
        Ok(Self { plans, opened, watch, reads_often, tended, unread_ns: 0 })
    }

    pub fn next_check(&self) -> u64 {
        if self.tended == 0 { u64::MAX } else { self.watch.alarm().min(self.tended + INTERVAL) }
    }

    pub fn check(&mut self) {
        if clock::monotonic() < self.next_check() {
            return;
        }
        // Without its interrupt, a PMU's counter wraps unseen unless a read brings it up to date.
        self.opened.iter().filter(|_| self.reads_often).for_each(|event| _ = event.read());
        (self.unread_ns, self.tended) = (self.unread_ns(), clock::monotonic());
        self.watch.check(&mut |cpu, _, is_online| {
            self.opened.retain(|event| !event.dies_with(cpu));
            for (plan, index) in self.plans.iter().zip(0..) {
                if is_online
                    && !plan.whole_system
                    && let Ok(Some(event)) =
                        Event::open(Subject::System, plan, Some(index), cpu as i32)
                {
                    event.enable();
                    self.opened.push(event);
                }
            }
        });
    }

    pub fn read_each(&self) -> Vec<(u16, u32, Count)> {
        let read = |event: &Event| {
            let [value, enabled_ns, running_ns, _] = event.read();
            let tid = match event.subject {
                Subject::System => 0,
                Subject::Command(tid) | Subject::Family(tid) | Subject::Thread(tid) => tid,
            };
            let count = Count { value, enabled_ns, running_ns };
            (event.index.unwrap_or_default(), tid, count)
        };
        self.opened.iter().map(read).collect()
    }

    pub fn unread_ns(&self) -> u64 {
        self.unread_ns.max(clock::monotonic() - self.tended)
    }
}
