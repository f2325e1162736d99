//! The flight recorder. `cargo xtask bench flight` runs it for a minute, with shorter stalls.

use crate::harness::*;
use crate::sched::functions;
use serde_json::Value;

const SECOND: u64 = 1_000_000_000;

fn triggers(host: &Host) -> Vec<String> {
    let info = host.info();
    let text = |trigger: &Value| trigger["text"].as_str().unwrap().to_owned();
    info.other["triggers"].as_array().unwrap().iter().map(text).collect()
}

#[test]
fn two_stalls_are_caught_over_a_console_and_the_quiet_time_between_is_not_sent() {
    let board = guest(Spec::zynq());
    let source = Workload::new("dropout.c");
    let (dropout, host) = (board.install(&source), Host::on(&board));
    // Over SSH it is quicker to put the agent there, and to fill the cache.
    host.run(&["record", "root@board", "--", &dropout, "0.3", "100", "hog@50"]).success();
    let relay = Relay::start(&board.console_socket(), Cable::default()).unwrap();
    let flags = ["--trigger-wait", "audio=300ms", "--keep", "600ms", "-F97", "--"];
    let job = [&dropout, "9", "400", "lock@3000", "call@7000"];
    host.run(&[&["record", &relay.target()], &flags[..], &job].concat()).success();

    let triggers = triggers(&host);
    assert!(
        triggers.len() == 2 && triggers.iter().all(|text| text.contains("audio")),
        "{triggers:?}"
    );
    let sched = host.json(&["sched", "--json"]);
    let mut worst: Vec<_> = sched["worst"].as_array().unwrap().iter().take(2).collect();
    worst.sort_by_key(|wait| wait["offset_ns"].as_u64());
    for (wait, function) in worst.into_iter().zip(["read_settings", "load_sample"]) {
        assert!(functions(wait).contains(&function), "{wait:#}");
    }
    // How long the job takes to start varies, so the quiet seconds are placed by the triggers.
    let info = host.info();
    let [first, second] = [0, 1].map(|n| info.other["triggers"][n]["offset_ns"].as_u64().unwrap());
    let middle = first.midpoint(second);
    let quiet = [0..first - 2 * SECOND, middle - SECOND / 2..middle + SECOND / 2];
    for Sample { offset_ns, .. } in host.script() {
        assert!(!quiet.iter().any(|span| span.contains(&offset_ns)), "{offset_ns} in {quiet:?}");
    }
    assert_eq!(info.lost, 0, "{info:?}");
}

#[test]
fn a_line_in_the_fifo_and_a_tracepoint_trigger_and_silence_is_explained() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let record = |flags: &[&str], script: &str| {
        host.run(&[&["record", "root@board"], flags, &["--", "sh", "-c", script]].concat())
            .success()
    };
    let fifo = ["--trigger-fifo", "/tmp/xrun"];
    record(&fifo, "printf 'late \\033[2J\\n' >/tmp/xrun; sleep 1; echo again >/tmp/xrun")
        .says("late \\x1b[2J");
    assert_eq!(triggers(&host).len(), 2);
    assert_eq!(board.run("[ -e /tmp/xrun ] || echo gone"), "gone\n");

    record(&["--trigger-event", "syscalls:sys_enter_mkdir"], "mkdir /tmp/made; rmdir /tmp/made");
    assert_eq!(triggers(&host), ["Trigger: syscalls:sys_enter_mkdir fired"]);

    record(&fifo, "sleep 1").says("no trigger fired");
    let info = host.info();
    assert!(info.samples == 0 && info.wire_bytes < 500, "{info:?}");
}
