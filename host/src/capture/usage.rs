//! What a kernel counts of every thread, with or without perf events.

use std::collections::BTreeMap;

use anyhow::Result;
use stackwire_profile::Unit;
use stackwire_protocol::message::{Job, Outcome};

use crate::board::Device;

/// The unit of the times in `/proc`.
const TICK_NS: u64 = 10_000_000;

/// By thread: user and system time, page faults and switches.
pub type Reading = BTreeMap<String, [u64; 4]>;
type Place = (Unit, fn(&Outcome) -> u64);

/// Where an outcome has the event of that name, if it is one that is always counted.
pub fn place_of(name: &str) -> Option<Place> {
    Some(match name {
        "task-clock" | "cpu-clock" => {
            (Unit::Nanoseconds, |of| of.user_ns.saturating_add(of.system_ns))
        }
        "page-faults" | "faults" => (Unit::Count, |of| of.page_faults),
        "context-switches" | "cs" => (Unit::Count, |of| of.switches),
        _ => return None,
    })
}

/// Empty for a command, whose figures come with its outcome.
pub fn of_threads(device: &Device, job: &Job) -> Result<Reading> {
    let mut tids: Vec<_> = job.tids.iter().map(u32::to_string).collect();
    for pid in &job.pids {
        tids.extend(device.agent.list(&format!("/proc/{pid}/task"))?.unwrap_or_default());
    }
    let paths = tids
        .iter()
        .flat_map(|tid| ["stat", "status"].map(|it| format!("/proc/{tid}/task/{tid}/{it}")));
    let files = device.agent.read_each(paths)?;
    let parsed = tids.iter().zip(files.as_chunks().0).filter_map(|(tid, [stat, status])| {
        let [stat, status] =
            [stat.as_ref()?, status.as_ref()?].map(|it| String::from_utf8_lossy(it));
        Some((tid.clone(), parse(&stat, &status)?))
    });
    Ok(parsed.collect())
}

fn parse(stat: &str, status: &str) -> Option<[u64; 4]> {
    // Numbered as in proc(5).
    let field =
        |number: usize| stat.rsplit_once(')')?.1.split(' ').nth(number - 2)?.parse::<u64>().ok();
    let switches = status.lines().filter_map(|line| line.split_once("voluntary_ctxt_switches:"));
    let switches =
        switches.filter_map(|(_, count)| count.trim().parse().ok()).fold(0, u64::saturating_add);
    let [user, system] = [field(14)?, field(15)?].map(|ticks| ticks.saturating_mul(TICK_NS));
    Some([user, system, field(10)?.saturating_add(field(12)?), switches])
}

/// `readings` are from before each run and after the last. A run that failed in warming up is kept.
pub fn fill_in(outcomes: &mut [Outcome], readings: &[Reading], warmup: usize) {
    let runs = readings.windows(2).skip(warmup.min(readings.len().saturating_sub(2)));
    for (outcome, run) in outcomes.iter_mut().zip(runs) {
        [outcome.user_ns, outcome.system_ns, outcome.page_faults, outcome.switches] =
            std::array::from_fn(|place| {
                let growth = |(tid, after): (&String, &[u64; 4])| {
                    after[place].saturating_sub(run[0].get(tid).map_or(0, |before| before[place]))
                };
                run[1].iter().map(growth).fold(0, u64::saturating_add)
            });
    }
}
