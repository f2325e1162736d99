//! `record --sched` and `sched`: who waited, where, and for whom.

use crate::harness::*;

#[test]
fn agent_cpu_pins_every_thread_of_the_agent_but_not_the_command() {
    let board = guest(Spec::a9());
    let cpus = "sleep 0.5; awk '/Cpus_allowed_list/ { printf \"<%s>\", $2 }' /proc/$PPID/task/*/status /proc/$$/status";
    Host::on(&board)
        .run(&["record", "root@board", "--agent-cpu", "1", "--no-fetch", "--", "sh", "-c", cpus])
        .success()
        .prints("<1><1><1><0-1>");
}

#[test]
fn stat_wait_turns_schedstats_on_for_the_run_and_points_to_sched() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let record = ["record", "root@board", "-a", "-e", "sched:*stat_wait", "--no-fetch", "--"];
    let schedstats = "cat /proc/sys/kernel/sched_schedstats";
    host.run(&[&record[..], &["sh", "-c", &format!("sleep 0.2; {schedstats}")]].concat())
        .success()
        .prints("1\n")
        .says("stackwire record --sched");
    assert!(host.script().iter().any(|sample| sample.fields["delay"].is_u64()));
    assert_eq!(board.run(schedstats), "0\n");
    host.run(&["sched"]).exits(1).says("stackwire record --sched");
}

pub fn the_planted_faults_come_first(spec: Spec) {
    let board = guest(spec.icount());
    let (dropout, host) = (board.install(&Workload::new("dropout.c")), Host::on(&board));
    host.typed(&format!("record root@board --sched -- {dropout} {PLANTED_FAULTS}"))
        .success()
        .says("stackwire sched");
    assert_planted_faults_come_first(&host);
}

#[test]
fn planted_faults_come_first_with_and_without_the_macro() {
    [Spec::a15(), Spec::no_macro()].into_iter().for_each(the_planted_faults_come_first);
}
