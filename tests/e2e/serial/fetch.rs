//! Getting binaries and kernel names after the capture.

use super::*;

#[test]
#[ignore = "soak: a busy host can fail it"]
fn a_fetch_that_is_put_off_and_then_interrupted_resumes() {
    let bench = Bench::fast();
    let chain = bench.board.install(&Workload::new("chain.c"));
    let host = Host::new();
    host.run(&["record", &bench.target, "--no-fetch", "--", &chain, "3"])
        .success()
        .says("stackwire fetch");
    let before = host.info();
    assert_eq!(before.complete_stacks, 0);

    let mut fetch = host.spawn(&["fetch", &bench.target]);
    fetch.wait_for("libc.so.6");
    let partial = host.path("cache/stackwire/partial");
    eventually("part of it is kept", || {
        partial.read_dir().is_ok_and(|mut files| files.next().is_some())
    });
    fetch.press_ctrl_c();
    let first = fetch.wait().success().says("still missing");
    assert!(host.info().whole_stacks() < 0.5);

    let second = host.run(&["fetch", &bench.target]).success();
    let kib_of_libc = |outcome: &Outcome| -> f64 {
        let line = outcome.stderr.lines().find(|line| line.contains("libc.so.6 (")).unwrap();
        line.split(' ').nth(1).unwrap().parse().unwrap()
    };
    assert!(kib_of_libc(&second) < kib_of_libc(&first), "{first}{second}");
    host.run(&["fetch", "serial:/dev/not-needed"]).success().says("lacks nothing");

    // The recording holds the results, so a machine with no cache sees them too.
    let elsewhere = Host::new();
    std::fs::copy(host.path("stackwire.rec"), elsewhere.path("stackwire.rec")).unwrap();
    let (after, samples) = (elsewhere.info(), elsewhere.script());
    assert!(after.finished && after.whole_stacks() > 0.97, "{after:?}");
    assert_eq!((after.samples, after.wire_bytes), (before.samples, before.wire_bytes));
    assert_known_chains(&samples);
    let mut frames = samples.iter().flat_map(|sample| &sample.frames);
    assert!(frames.clone().any(|frame| frame.kernel));
    assert!(frames.all(|frame| !frame.kernel || frame.function.is_some()));

    let again = host.run(&["record", &bench.target, "--", &chain, "1"]).success();
    assert!(!again.stderr.contains("libc.so.6") && host.info().whole_stacks() > 0.9, "{again}");
}

#[test]
fn a_binary_that_was_replaced_since_is_not_fetched() {
    let bench = Bench::fast();
    let chain = bench.board.install(&Workload::new("chain.c").named("replaced"));
    let host = Host::new();
    host.run(&["record", &bench.target, "--no-fetch", "--", &chain, "2"]).success();
    bench.board.run(&format!("cp /bin/busybox {chain}"));
    host.run(&["fetch", &bench.target, "--sysroot", &bench.sysroot])
        .exits(1)
        .says("cannot get /w/replaced from the board: it has changed since it ran");
}
