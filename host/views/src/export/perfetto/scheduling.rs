//! Spans of thread state as the kernel events from which Perfetto draws its scheduling tracks.

use std::collections::BTreeMap;

use stackwire_profile::Profile;

use super::proto::{FtraceBundle, FtraceEvent, SchedSwitch, SchedWaking};
use crate::query::schedule::{Schedule, Stay};
use stackwire_profile::ThreadState;

const STILL_RUNNABLE: u64 = 0;
const SLEEPING: u64 = 1;
const EVENTS_IN_A_BUNDLE: usize = 4096;

pub fn bundles(profile: &Profile, schedule: &Schedule) -> Vec<FtraceBundle> {
    let thread = |span: &Stay| &profile.threads[span.thread as usize];
    let mut spans: Vec<_> =
        schedule.spans.iter().filter(|span| span.to_ns > span.from_ns).collect();
    spans.sort_by_key(|span| (thread(span).tid, span.from_ns));
    let adjoins = |a: &Stay, b: &Stay| thread(a).tid == thread(b).tid && a.to_ns == b.from_ns;

    // One thread's end and the next one's start are the same switch. A side left blank is idle.
    let mut switches = BTreeMap::<(u16, u64), SchedSwitch>::new();
    let mut events = BTreeMap::<u16, Vec<FtraceEvent>>::new();
    for (index, &span) in spans.iter().enumerate() {
        let (cpu, comm, pid) = (span.cpu.unwrap_or(0), &thread(span).comm, thread(span).tid);
        let before =
            index.checked_sub(1).map(|index| spans[index]).filter(|other| adjoins(other, span));
        let after = spans.get(index + 1).filter(|other| adjoins(span, other));
        match span.state {
            ThreadState::Running => {
                let start = switches.entry((cpu, span.from_ns)).or_default();
                (start.next_comm, start.next_pid, start.next_prio) =
                    (comm.clone(), pid, span.priority);
                let end = switches.entry((cpu, span.to_ns)).or_default();
                (end.prev_comm, end.prev_pid, end.prev_prio) = (comm.clone(), pid, span.priority);
                let stays = after.is_some_and(|after| after.state != ThreadState::Blocked);
                end.prev_state = if stays { STILL_RUNNABLE } else { SLEEPING };
            }
            ThreadState::Runnable
                if before.is_none_or(|before| before.state == ThreadState::Blocked) =>
            {
                let waking = SchedWaking {
                    comm: comm.clone(),
                    pid,
                    prio: span.priority,
                    target_cpu: cpu.into(),
                };
                let event = FtraceEvent {
                    timestamp: span.from_ns,
                    sched_waking: Some(waking),
                    ..Default::default()
                };
                events.entry(cpu).or_default().push(event);
            }
            _ => {}
        }
    }
    for ((cpu, timestamp), switch) in switches {
        let event = FtraceEvent {
            timestamp,
            pid: switch.prev_pid,
            sched_switch: Some(switch),
            sched_waking: None,
        };
        events.entry(cpu).or_default().push(event);
    }

    let mut bundles = Vec::new();
    for (cpu, mut events) in events {
        events.sort_by_key(|event| event.timestamp);
        let chunks = events.chunks(EVENTS_IN_A_BUNDLE);
        bundles.extend(chunks.map(|chunk| FtraceBundle { cpu: cpu.into(), event: chunk.into() }));
    }
    bundles
}
