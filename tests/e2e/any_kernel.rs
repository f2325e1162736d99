//! What must hold on every kernel of the matrix. `cargo xtask soak --kernel NAME` picks one.
//!
//! CI runs the exact parts on the lab's own kernel.

use crate::harness::*;

const CPU_1: &str = "/sys/devices/system/cpu/cpu1/online";

/// Runs `test` on the chosen kernel, or else on all of them.
fn on_each_kernel(test: fn(Spec)) {
    let chosen = Release::chosen().unwrap();
    for release in chosen.map_or(Release::ALL.into(), |release| vec![release]) {
        println!("On {}", release.name);
        test(release.spec());
    }
}

fn weight_of(samples: &[Sample], is_kept: impl Fn(&Sample) -> bool) -> f64 {
    samples.iter().filter(|sample| is_kept(sample)).filter_map(|it| it.period).sum::<u64>() as f64
}

#[test]
#[ignore = "soak: it boots each kernel of the matrix"]
fn known_chains_are_whole_both_raw_and_lean() {
    on_each_kernel(|spec| {
        let board = guest(spec);
        let signing = if board.arch == Arch::Aarch64 { "-mbranch-protection=pac-ret" } else { "" };
        let chain = board.install(&Workload::new("chain.c").flags(signing));
        let host = Host::on(&board);
        for stacks in ["--stacks=raw", "--stacks=lean"] {
            host.run(&["record", "root@board", stacks, "--", &chain, "1"]).success();
            assert_known_chains(&host.script());
        }
    });
}

/// Gives the samples, and the CPU time that the job took on CPU 1.
fn calls_on_a_cpu_that_came_back_are_sampled_and_counted(
    spec: Spec,
    work_ms: u32,
) -> (Vec<Sample>, f64) {
    let board = guest(spec);
    let pinned = board.install(&Workload::new("pinned.c"));
    let _online = board.change("true", &format!("echo 1 >{CPU_1}"));
    let host = Host::on(&board);
    // The agent needs a moment to see that a CPU is back, and has had it once it holds its events.
    let events = "$(ls -l /proc/$PPID/fd | grep -c perf_event)";
    let job = format!(
        "all={events}; echo 0 >{CPU_1}; sleep 0.5; echo 1 >{CPU_1}; sleep 0.5; \
         until [ {events} -ge $all ]; do sleep 0.1; done; {pinned} 1 {work_ms} 300; true"
    );
    // The period is long beside the time for which a busy host holds a core up.
    let events = ["-e", "cpu-clock", "-F13", "-e", "syscalls:sys_enter_getppid"];
    let record = ["record", "root@board", "-a", "--stack-size=2K", "--no-fetch"];
    let outcome = host
        .run(&[&record[..], &events, &["--", "sh", "-c", &job]].concat())
        .success()
        .says("CPU 1 went offline")
        .says("CPU 1 came online");
    let mut samples = host.script();
    samples.retain(|it| it.comm.as_deref() == Some("pinned") && it.cpu == Some(1));
    assert_eq!(weight_of(&samples, |it| it.event == "syscalls:sys_enter_getppid"), 300.0);
    host.run(&["report"]).success().says("CPU 1 went offline");

    let stat = ["stat", "root@board", "-C1", "--json", "-e", "syscalls:sys_enter_getppid"];
    let counted = host.json(&[&stat[..], &["--", "sh", "-c", &job]].concat());
    let calls = &counted["events"]["syscalls:sys_enter_getppid"];
    // The shell makes one too, on either CPU.
    assert!(matches!(calls["min"].as_u64(), Some(300 | 301)), "{calls}");
    assert!(calls["doubts"][0].as_str().unwrap().contains("went offline"), "{calls}");
    (samples, outcome.stdout.trim().parse().unwrap())
}

#[test]
fn a_cpu_that_goes_and_comes_back_is_sampled_and_counted_again() {
    calls_on_a_cpu_that_came_back_are_sampled_and_counted(Spec::aarch64(), 0);
}

#[test]
#[ignore = "soak: it boots each kernel of the matrix"]
fn a_cpu_that_comes_back_has_its_full_rate_on_every_kernel() {
    on_each_kernel(|spec| {
        let (samples, cpu_time) = calls_on_a_cpu_that_came_back_are_sampled_and_counted(spec, 3000);
        // A busy host makes the guest's timer skip, so the rate is judged by the usual interval.
        let ticks = samples.iter().filter(|it| it.event == "cpu-clock");
        let times = Vec::from_iter(ticks.map(|it| it.offset_ns as f64));
        let mut intervals = Vec::from_iter(times.windows(2).map(|pair| pair[1] - pair[0]));
        intervals.sort_by(f64::total_cmp);
        assert_near(intervals[intervals.len() / 2], 1e9 / 13.0, 0.1);
        let share = intervals.iter().sum::<f64>() / cpu_time;
        assert!(share > 0.9, "{share}");
    });
}

fn filters_hold_and_wakeups_come_once(spec: Spec) {
    let board = guest(spec.icount());
    let waits = board.install(&Workload::new("waits.c"));
    let host = Host::on(&board);
    let writes = ["-e", "syscalls:sys_enter_write", "--filter", "count == 3"];
    let job = format!("/bin/echo ab; /bin/echo abcd; {waits} 5 10; true");
    let record = ["record", "root@board", "--no-fetch", "-e", "sched:sched_wakeup"];
    host.run(&[&record[..], &writes, &["--", "sh", "-c", &job]].concat()).success();
    let samples = host.script();
    assert_eq!(weight_of(&samples, |it| it.event == "syscalls:sys_enter_write"), 1.0);
    // Some kernels do not give a job the wake-ups that others cause, and perf shows which this is.
    let perfs = board.run(&format!(
        "perf record -q -B -N -o /tmp/perf.data -e sched:sched_wakeup -- {waits} 5 10 && \
         perf script -i /tmp/perf.data -F trace && rm /tmp/perf.data"
    ));
    let expected = perfs.matches("looping").count() as f64;
    println!("perf has {expected} wake-ups");
    let wakeups = |samples: &[Sample]| weight_of(samples, |it| it.fields["comm"] == "looping");
    assert_eq!(wakeups(&samples), expected);
    host.run(&[&record[..], &["-a", "--", &waits, "5", "10"]].concat()).success();
    assert_eq!(wakeups(&host.script()), 20.0);
}

#[test]
fn a_filter_holds_for_children_and_a_wakeup_is_recorded_once() {
    filters_hold_and_wakeups_come_once(Spec::a15());
}

#[test]
#[ignore = "soak: it boots each kernel of the matrix"]
fn a_filter_holds_and_a_wakeup_is_recorded_once_on_every_kernel() {
    on_each_kernel(filters_hold_and_wakeups_come_once);
}

#[test]
#[ignore = "soak: it boots each kernel again"]
fn sched_gives_the_planted_waits() {
    on_each_kernel(crate::sched::the_planted_faults_come_first);
}

#[test]
#[ignore = "soak: it takes long"]
fn debians_programs_are_whole_and_lean_gives_the_chains_of_raw() {
    on_each_kernel(crate::serial::lean::lean_gives_the_chains_of_raw);
}

/// A test of hibernation stops the other CPUs and the clocks as a suspend does, for five seconds.
#[test]
#[ignore = "soak: it takes long"]
fn a_suspend_is_reported_and_every_cpu_is_sampled_after_it() {
    on_each_kernel(|spec| {
        let board = private_guest(spec);
        let pinned = board.install(&Workload::new("pinned.c"));
        let host = Host::on(&board);
        let job = format!(
            "echo core >/sys/power/pm_test; echo disk >/sys/power/state; sleep 1; \
             exec {pinned} 1 500"
        );
        host.run(&["record", "root@board", "-a", "-F99", "--no-fetch", "--", "sh", "-c", &job])
            .success()
            .says("the board was suspended for")
            .says("CPU 1 came online");
        let samples = host.script();
        let is_pinned = |it: &&Sample| it.comm.as_deref() == Some("pinned") && it.cpu == Some(1);
        let (first, last) = (&samples[0], samples.iter().rfind(is_pinned).unwrap());
        let by_day = last.time_ns.unwrap() - first.time_ns.unwrap();
        let asleep = by_day - (last.offset_ns - first.offset_ns) as i64;
        assert!(asleep > 2_000_000_000, "{asleep}");
    });
}
