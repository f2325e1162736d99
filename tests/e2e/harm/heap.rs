//! The heap library in a sandbox, and with an agent that does not read.

use super::{LIBRARY, install_library};
use crate::harness::*;

#[track_caller]
fn assert_leak_is_found(host: &Host) {
    let leak = &host.json(&["report", "--leaks", "--json"])["events"][0]["leaks"][0];
    assert_eq!([&leak["function"], &leak["end"]], ["leak", "complete"]);
    assert_near(figure(&leak["bytes"]), f64::from(8 << 20), 0.25);
}

#[test]
fn a_program_that_may_make_only_four_system_calls_survives_and_has_its_leak_found() {
    let board = guest(Spec::aarch64().icount());
    let host = Host::on(&board);
    for arch in [Arch::Arm, Arch::Aarch64] {
        let sandboxed = board.push(&Workload::new("sandboxed.c").build(arch).unwrap()).unwrap();
        host.typed(&format!("record root@board --heap -- {sandboxed}"))
            .success()
            .prints("survived");
        assert_leak_is_found(&host);
    }
    install_library(&board);
    let service = format!("LD_PRELOAD={LIBRARY} /w/sandboxed");
    assert_eq!(board.run(&format!("{service} </dev/null")), "survived\n");
    board.run(&format!(
        "mkfifo /tmp/go; {service} <>/tmp/go >/tmp/said 2>&1 & until grep -q 'Seccomp:.2' /proc/$!/status; do :; done"
    ));
    host.typed("record root@board --sampler ptrace -p sandboxed").exits(1).says("seccomp filter");
    let mut recording = host.spawn(&["record", "root@board", "--heap", "-p", "sandboxed"]);
    recording.wait_for("Ctrl-C ends it");
    host.typed("record root@board --heap -p sandboxed -o second.rec")
        .exits(1)
        .says("another recording");
    board.run("echo >/tmp/go");
    recording.wait().success();
    assert_eq!(board.run("cat /tmp/said; rm /tmp/said /tmp/go"), "survived\n");
    assert_leak_is_found(&host);
}

#[test]
fn a_program_never_waits_for_an_agent_that_is_stopped() {
    let board = guest(Spec::a9());
    let (hurried, host) = (board.install(&Workload::new("hurried.c")), Host::on(&board));
    let said = host.typed(&format!("record root@board --no-fetch --heap -- {hurried}")).success();
    assert_eq!(said.stdout, "0 waits\n");
    let info = host.info();
    let sampled =
        figure(&info.other["samples_by_event"]["heap-allocated"]) + info.lost_by["heap"] as f64;
    assert_near(sampled, 20_000.0 * (1.0 - f64::exp(-10_000.0 / 24_576.0)), 0.1);
}
