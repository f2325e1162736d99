//! From what counters read to an event's total, with each reason to doubt it.

use stackwire_profile::{Counts, units};
use stackwire_protocol::message::{Count, Job, Outcome};

use crate::board::cores::cpu_list;
use crate::board::facts::Basics;
use crate::board::spec::Spec;
use crate::plan::counters::Counter;

/// A counter and the timer of its kind of core start a moment apart.
const SKEW_PERCENT: u128 = 1;
/// In this time, a 32-bit counter of a 2 GHz core can wrap.
const WRAP_NS: u64 = 2_000_000_000;

pub struct CounterSums<'a> {
    pub basics: &'a Basics,
    pub job: &'a Job,
    pub counters: &'a [Counter],
    pub outcomes: &'a [Outcome],
    /// The PMU has no interrupt, so its counters are right only if they are read in time.
    pub may_wrap: bool,
}

impl CounterSums<'_> {
    /// The values of the event at `index`, or why there are none.
    pub fn series(&self, index: usize, spec: &Spec) -> Result<Counts, String> {
        let own = self.counters.iter().enumerate().filter(|(_, of)| of.event == Some(index));
        let own: Vec<_> = own.collect();
        if own.is_empty() {
            return Err("none of these CPUs has this event.".into());
        }
        let mut series = Counts { unit: spec.unit(), scale: spec.scale.clone(), ..<_>::default() };
        let (mut enabled, mut running) = (0u64, 0u64);
        let mut by_kind = vec![0u64; self.basics.core_kinds.len()];
        for outcome in self.outcomes {
            let mut total = 0u64;
            for &(place, counter) in &own {
                let count = self.count(outcome, place, spec);
                total = total.saturating_add(scaled(&count));
                enabled = enabled.saturating_add(count.enabled_ns);
                running = running.saturating_add(count.running_ns);
                if let Some(kind) = counter.kind {
                    by_kind[kind] = by_kind[kind].saturating_add(scaled(&count));
                }
            }
            series.values.push(total);
        }
        if enabled > 0 && running == 0 {
            return Err(
                "it never got a turn on the PMU. Count fewer events at once, or for longer.".into(),
            );
        }
        series.running_fraction = if enabled == 0 { 1.0 } else { running as f64 / enabled as f64 };
        for (kind, total) in by_kind.into_iter().enumerate() {
            if own.iter().any(|(_, counter)| counter.kind == Some(kind)) {
                let mean = total / self.outcomes.len().max(1) as u64;
                series.by_core_kind.push((self.basics.core_kinds[kind].0.clone(), mean));
            }
        }
        if !spec.is_uncore {
            let cpus =
                Vec::from_iter(own.iter().flat_map(|(_, counter)| counter.plan.cpus.clone()));
            series.doubts = self.doubts(spec, &cpus, enabled);
        } else if !self.job.whole_system {
            series.doubts.push("of the whole system, and not only of the job".into());
        }
        Ok(series)
    }

    /// Whether its counters were on the PMU at all.
    pub fn has_run(&self, index: usize) -> bool {
        let mut counts = self.outcomes.iter().flat_map(|run| self.counters.iter().zip(&run.counts));
        counts.any(|(counter, count)| counter.event == Some(index) && count.running_ns > 0)
    }

    /// With `enabled_ns` as the time in which it should have counted.
    fn count(&self, outcome: &Outcome, place: usize, spec: &Spec) -> Count {
        let read = |place: usize| outcome.counts.get(place).copied().unwrap_or_default();
        let (count, kind) = (read(place), self.counters[place].kind);
        // A thread's counter on one CPU stays enabled while the thread runs on the others.
        let timer = self.counters.iter().position(|of| of.event.is_none() && of.kind == kind);
        let enabled_ns = match timer.map(|timer| read(timer).running_ns) {
            None => count.enabled_ns,
            Some(there) if spec.uses_pmu() && exceeds(there, count.running_ns) => there,
            Some(_) => count.running_ns,
        };
        Count { enabled_ns, ..count }
    }

    /// `cpus` are those that it was opened on, if it was bound to any.
    fn doubts(&self, spec: &Spec, cpus: &[u32], enabled_ns: u64) -> Vec<String> {
        let online = self.job.cpus.iter().filter(|cpu| self.basics.online_cpus.contains(cpu));
        let (covered, lacking): (Vec<u32>, Vec<u32>) =
            online.partition(|cpu| cpus.is_empty() || cpus.contains(cpu));
        let mut doubts = Vec::new();
        if !lacking.is_empty() {
            doubts.push(format!("without CPU {}, which lacks this event", cpu_list(&lacking)));
        }
        let elapsed = self.outcomes.iter().map(|run| run.elapsed_ns).fold(0, u64::saturating_add);
        let due = elapsed.saturating_mul(covered.len() as u64);
        if self.job.whole_system && exceeds(due, enabled_ns) {
            let share = units::share(enabled_ns, due);
            doubts.push(format!("from {share} of the CPUs' time, since one went offline"));
        }
        let unread = self.outcomes.iter().map(|run| run.unread_ns).max().unwrap_or(0);
        if self.may_wrap && spec.uses_pmu() && unread > WRAP_NS {
            let unread = units::duration(unread);
            doubts.push(format!("may have wrapped: the agent did not get to read it for {unread}"));
        }
        if spec.filter.is_some() && !self.job.whole_system && self.basics.loses_inherited_filters()
        {
            doubts.push("this kernel may not filter the hits of children and new threads".into());
        }
        doubts
    }
}

fn exceeds(time: u64, other: u64) -> bool {
    u128::from(time) * 100 > u128::from(other) * (100 + SKEW_PERCENT)
}

/// What it would have counted, had it not shared the PMU with other events.
fn scaled(count: &Count) -> u64 {
    (u128::from(count.value) * u128::from(count.enabled_ns))
        .checked_div(count.running_ns.into())
        .unwrap_or(0) as u64
}

#[cfg(test)]
mod tests {
    use stackwire_protocol::attr::kind;
    use stackwire_protocol::message::Ending;

    use super::*;
    use crate::plan::counters::counters;
    use crate::plan::examples::{BIG_LITTLE, big_little, linux};

    const SECOND: u64 = 1_000_000_000;

    /// Each of `counts` is a counter's value, and the seconds for which it was enabled and ran.
    fn series(basics: &Basics, whole_system: bool, spec: Spec, counts: &[[u64; 3]]) -> Counts {
        let job = Job { whole_system, cpus: basics.present_cpus.clone(), ..Job::default() };
        let counters = counters(basics, &job, &[std::slice::from_ref(&spec)]);
        assert_eq!(counters.len(), counts.len());
        let count = |&[value, enabled, running]: &[u64; 3]| Count {
            value,
            enabled_ns: enabled * SECOND,
            running_ns: running * SECOND,
        };
        let outcomes = [Outcome {
            ending: Ending::TimeUp,
            elapsed_ns: 10 * SECOND,
            user_ns: 0,
            system_ns: 0,
            page_faults: 0,
            switches: 0,
            agent_ns: 0,
            carrier_ns: 0,
            suspended_ns: 0,
            unread_ns: 0,
            counts: counts.iter().map(count).collect(),
        }];
        let tally = CounterSums {
            basics,
            job: &job,
            counters: &counters,
            outcomes: &outcomes,
            may_wrap: false,
        };
        tally.series(0, &spec).unwrap()
    }

    fn cycles() -> Spec {
        Spec::new("cycles", kind::HARDWARE, 0)
    }

    #[test]
    fn a_counter_that_ran_a_quarter_of_the_time_is_scaled_by_four() {
        let quarter = series(&linux((6, 1)).basics, false, cycles(), &[[1 << 50, 4, 1]]);
        assert_eq!((quarter.values, quarter.running_fraction), (vec![1 << 52], 0.25));
    }

    #[test]
    fn each_kind_of_core_gives_its_own_count_and_only_sharing_the_pmu_scales_it() {
        for (board, ..) in BIG_LITTLE {
            let basics = big_little(board).basics;
            // The job ran for 2 s on the first kind, and for 8 s on the second, half of it counted.
            let counts = [[100, 40, 2], [450, 20, 4], [2, 40, 2], [8, 20, 8]];
            let found = series(&basics, false, cycles(), &counts);
            let shares: Vec<_> = found.by_core_kind.iter().map(|(_, value)| *value).collect();
            assert_eq!((found.values, shares, found.doubts), (vec![1000], vec![100, 900], vec![]));
        }
    }

    #[test]
    fn an_event_that_one_kind_lacks_is_not_scaled_up_and_names_the_missing_cpus() {
        let branches = Spec { cpus: vec![0, 1, 2, 3], ..Spec::new("branches", kind::HARDWARE, 4) };
        let counts = [[100, 40, 2], [2, 40, 2], [8, 20, 8]];
        let found = series(&big_little("RK3399").basics, false, branches, &counts);
        assert_eq!(found.values, [100]);
        assert_eq!(found.doubts, ["without CPU 4-5, which lacks this event"]);
    }

    #[test]
    fn an_uncore_event_is_opened_once_for_the_whole_system_and_keeps_its_scale() {
        let basics = big_little("i.MX8QM").basics;
        let (cpus, scale) = (vec![0], Some((16.0, "B".into())));
        let reads = Spec { cpus, scale, is_uncore: true, ..Spec::new("ddr0/read/", 9, 0x35) };
        let job = Job { cpus: basics.present_cpus.clone(), ..Job::default() };
        let [Counter { plan, .. }] = &counters(&basics, &job, &[std::slice::from_ref(&reads)])[..]
        else {
            panic!("one counter")
        };
        assert_eq!((plan.whole_system, &plan.cpus[..], plan.attr.flags), (true, &[0][..], 0));
        let found = series(&basics, false, reads, &[[5, 10, 10]]);
        assert_eq!(found.in_its_unit(found.mean()), Some((80.0, "B")));
        assert!(found.doubts[0].contains("whole system"));
    }

    #[test]
    fn a_filter_that_children_escape_is_doubted() {
        let spec = Spec { filter: Some("id==1".into()), ..Spec::new("a:b", kind::TRACEPOINT, 1) };
        let doubts =
            |version| series(&linux(version).basics, false, spec.clone(), &[[1, 1, 1]]).doubts;
        assert_eq!([(4, 1), (4, 4)].map(|version| doubts(version).len()), [1, 0]);
    }
}
