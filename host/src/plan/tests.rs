//! Plans for kernels that the lab cannot boot, each a table of what it has.

use stackwire_protocol::attr::{flag, kind, sample};
use stackwire_resolve::symbols::Kallsyms;

use super::examples::{BIG_LITTLE, big_little, linux, tracepoint};
use super::*;
use crate::board::facts::Pmu;

const KERNELS: [(u32, u32); 4] = [(3, 14), (4, 1), (4, 16), (6, 1)];

fn sched() -> Settings {
    Settings { sched: true, ..Settings::default() }
}

fn names(planned: &Planned) -> Vec<&str> {
    planned.events.iter().map(|event| event.name.rsplit(':').next().unwrap()).collect()
}

fn codes(planned: &Planned) -> Vec<String> {
    planned.warnings.iter().map(|warning| warning.code.to_string()).collect()
}

#[test]
fn each_kernel_is_asked_only_for_what_it_has() {
    let both = flag::MMAP2 | flag::USE_CLOCK_ID;
    for (version, flags) in KERNELS.into_iter().zip([0, both, both, both]) {
        let planned = plan(&linux(version), &Settings::default()).unwrap();
        assert_eq!((names(&planned), codes(&planned)), (vec!["cycles"], vec![]), "{version:?}");
        assert_eq!(planned.plan.tracker.flags & both, flags, "{version:?}");
        let attr = planned.plan.events[0].attr;
        assert_eq!(attr.flags & both, flags & flag::USE_CLOCK_ID);
        assert_eq!((attr.period, attr.user_registers, attr.user_stack_size), (997, 0xffff, 32768));
    }
}

#[test]
fn before_4_2_sched_asks_for_no_stack_of_its_own_and_borrows_those_of_system_calls() {
    for version in &KERNELS[..2] {
        let planned = plan(&linux(*version), &sched()).unwrap();
        let own =
            ["cycles", "sched_switch", "sched_wakeup", "sched_wakeup_new", "sched_migrate_task"];
        assert_eq!(names(&planned), [&own[..], &["sys_enter_futex", "sys_exit"]].concat());
        assert_eq!(codes(&planned), ["no-caller-regs"]);
        // The kernel would write past the record.
        assert_eq!(planned.plan.events[1].attr.sample_type & sample::USER_STACK, 0);
        assert_eq!(planned.events[1].role, Role::Joined);
        assert!(planned.plan.events[5].whole_system);
    }
}

#[test]
fn later_kernels_give_sched_its_own_stacks_except_those_of_the_link() {
    for version in &KERNELS[2..] {
        let planned = plan(&linux(*version), &sched()).unwrap();
        assert_eq!(
            names(&planned)[1..5],
            ["sched_switch", "sched_switch", "sched_waking", "sched_waking"]
        );
        assert_eq!(codes(&planned), [""; 0]);
        let [with, without] = [1, 2].map(|index| &planned.plan.events[index]);
        assert!(with.filter.as_ref().unwrap().contains("prev_pid != 80"));
        assert_eq!([with, without].map(|event| event.attr.user_stack_size), [32768, 0]);
        let [in_task, in_interrupt, of_link] = [3, 4, 5].map(|index| &planned.plan.events[index]);
        for event in [in_task, in_interrupt] {
            assert!(event.filter.as_ref().unwrap().contains(") && pid != 80 && comm != "));
        }
        assert!(of_link.filter.as_ref().unwrap().starts_with("pid == 80 || comm == "));
        assert_eq!(of_link.attr.sample_type & (sample::CALL_CHAIN | sample::USER_STACK), 0);
    }
}

#[test]
fn a_vendors_3_14_without_system_call_events_reads_proc_or_takes_a_kprobe_on_request() {
    let mut facts = linux((3, 14));
    facts.tracepoints.retain(|spec| !spec.name.starts_with("syscalls:"));
    let planned = plan(&facts, &sched()).unwrap();
    assert_eq!(planned.plan.blocked_reads.unwrap().after_events, [1]);
    assert_eq!(planned.changes, []);

    let probing = Settings { kprobe: true, ..sched() };
    let planned = plan(&facts, &probing).unwrap();
    assert_eq!(planned.changes, [Change::ProbeSchedule { event: 5 }]);
    assert_eq!(planned.events[5].role, Role::ScheduleCall);
    facts.kprobe_symbols = Kallsyms::parse("c0001000 t t16_emulate_push");
    assert!(plan(&facts, &probing).err().unwrap().to_string().contains("THUMB2"));
}

#[test]
fn schedstats_are_turned_on_only_where_they_have_a_switch() {
    for (version, changes) in KERNELS.into_iter().zip([0, 0, 1, 1]) {
        let requested = ["sched:sched_stat_wait", "sched:sched_stat_sleep"].map(tracepoint).into();
        let planned = plan(&Facts { requested, ..linux(version) }, &Settings::default()).unwrap();
        assert_eq!(planned.changes.len(), changes, "{version:?}");
        assert_eq!(planned.warnings[0].code, WarningCode::NotTheWaitersStack);
    }
}

#[test]
fn trace_dumps_stacks_for_paths_only_where_the_kernel_can() {
    let trace =
        Some(TraceSettings { shows_arguments: true, has_system_calls: true, ..<_>::default() });
    let settings = Settings { trace, ..Settings::default() };
    for (version, dumping) in KERNELS.into_iter().zip([0, 0, 1, 1]) {
        let events = plan(&linux(version), &settings).unwrap().plan.events;
        let dumps = events.iter().filter(|event| event.attr.user_stack_size > 0);
        let tracepoints = events.iter().filter(|event| event.attr.kind == kind::TRACEPOINT);
        assert_eq!((dumps.count(), tracepoints.count()), (dumping, 2 + dumping), "{version:?}");
    }
}

#[test]
fn a_silent_pmu_and_coarse_timers_give_the_clock_at_their_rate() {
    let (pmu, timer_resolution_ns) = (Some(Pmu::CountsOnly), Some(10_000_000));
    let planned =
        plan(&Facts { pmu, timer_resolution_ns, ..linux((3, 14)) }, &<_>::default()).unwrap();
    assert_eq!((names(&planned), planned.events[0].frequency), (vec!["cpu-clock"], Some(100)));
    assert_eq!(codes(&planned), ["pmu-fallback", "rate-lowered"]);
    assert!(planned.warnings.iter().all(|warning| warning.is_remark));
}

#[test]
fn an_event_or_a_rate_that_was_asked_for_and_is_not_given_is_warned_of() {
    let (pmu, timer_resolution_ns) = (Some(Pmu::CountsOnly), Some(10_000_000));
    let facts = Facts { pmu, timer_resolution_ns, ..linux((3, 14)) };
    let facts = Facts { requested: facts.default_events.clone(), ..facts };
    let planned = plan(&facts, &Settings { frequency: Some(997), ..<_>::default() }).unwrap();
    assert_eq!(codes(&planned), ["pmu-fallback", "rate-lowered"]);
    assert!(planned.warnings.iter().all(|warning| !warning.is_remark));
}

#[test]
fn a_user_who_may_not_watch_the_kernel_is_told_the_setting() {
    let mut facts = linux((4, 16));
    (facts.basics.is_root, facts.abilities.kernel) = (false, false);
    let planned = plan(&facts, &Settings::default()).unwrap();
    assert_ne!(planned.plan.events[0].attr.flags & flag::EXCLUDE_KERNEL, 0);
    assert!(plan(&facts, &sched()).err().unwrap().to_string().contains("perf_event_paranoid=1"));
}

#[test]
fn no_setting_takes_more_than_half_of_the_available_memory() {
    let with = |available: u64, memory, hold| {
        let mut facts = linux((6, 1));
        facts.basics.available_memory = Some(available << 20);
        plan(&facts, &Settings { memory, hold, ..Settings::default() })
    };
    for available in [8, 15, 100] {
        for (memory, hold) in
            [(None, false), (None, true), (Some(64 << 20), false), (Some(64 << 20), true)]
        {
            let planned = with(available, memory, hold).unwrap();
            let Plan { ring_bytes, queue_bytes, history_bytes, copy_bytes, hold_bytes, .. } =
                planned.plan;
            let total = 2 * ring_bytes + 2 * queue_bytes + history_bytes + copy_bytes + hold_bytes;
            assert!(u64::from(total) < available << 19, "{total} of {available} MiB");
            assert_eq!(hold_bytes > 0, hold);
            assert_eq!(codes(&planned), Vec::from_iter(memory.map(|_| "memory-lowered")));
        }
    }
    assert!(with(2, None, false).is_err_and(|error| error.to_string().contains("only 2")));
}

#[test]
fn every_core_of_a_big_little_board_is_sampled_through_its_own_pmu() {
    for (board, _) in BIG_LITTLE {
        let mut facts = big_little(board);
        let part = |((_, cpus), pmu): (&(String, Vec<u32>), u32)| Spec {
            cpus: cpus.clone(),
            continues: pmu > 8,
            ..Spec::new("l1d_cache", pmu, 4)
        };
        facts.requested = facts.basics.core_kinds.iter().zip(8..).map(part).collect();
        let planned = plan(&facts, &Settings::default()).unwrap();
        let cpus = planned.plan.events.iter().flat_map(|event| event.cpus.clone());
        assert_eq!(Vec::from_iter(cpus), facts.basics.online_cpus, "{board}");
        assert_eq!(codes(&planned), [""; 0]);

        facts.requested.pop();
        assert_eq!(codes(&plan(&facts, &Settings::default()).unwrap()), ["some-cpus-only"]);
    }
}

#[test]
fn a_kind_of_core_without_a_pmu_makes_the_clock_stand_in_for_cycles() {
    let mut facts = big_little("Exynos 5422");
    (facts.default_events[0].cpus, facts.pmu) = (vec![4, 5, 6, 7], Some(Pmu::CountsOnly));
    let planned = plan(&facts, &Settings::default()).unwrap();
    assert_eq!(names(&planned), ["cpu-clock"]);
    assert!(planned.warnings[0].message.starts_with("CPU 0-3 has no PMU"));
}

#[test]
fn an_uncore_event_is_sent_to_stat() {
    let requested = vec![Spec { is_uncore: true, ..Spec::new("l2c_310/drhit/", 7, 2) }];
    let refusal = plan(&Facts { requested, ..linux((6, 1)) }, &<_>::default()).err().unwrap();
    assert!(refusal.to_string().contains("stackwire stat root@board -a -e l2c_310/drhit/"));
}

#[test]
fn old_kernels_leave_filters_and_the_jobs_wakeups_to_the_host() {
    let expected = [(true, true), (true, true), (false, true), (false, false)];
    for (version, expected) in KERNELS.into_iter().zip(expected) {
        let filtered =
            Spec { filter: Some("id==4".into()), ..tracepoint("raw_syscalls:sys_enter") };
        let requested = vec![filtered, tracepoint("sched:sched_wakeup")];
        let planned = plan(&Facts { requested, ..linux(version) }, &Settings::default()).unwrap();
        let [calls, wakeups, ..] = &planned.events[..] else { panic!("two events") };
        assert_eq!((calls.filter.is_some(), wakeups.job_only), expected, "{version:?}");
        assert_eq!(planned.plan.events[1].whole_system, expected.1);
    }
}

#[test]
fn a_clock_gets_no_period_that_its_timer_would_not_keep() {
    let facts = Facts { requested: vec![Spec::cpu_clock()], ..linux((6, 1)) };
    let planned = plan(&facts, &Settings { period: Some(1000), ..Settings::default() }).unwrap();
    assert_eq!(planned.plan.events[0].attr.period, 10_000);
    assert_eq!(codes(&planned), ["rate-lowered"]);
}
