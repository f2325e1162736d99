//! `--tracks log`.

use xtask::lab::AGENT_PIDS;

use crate::harness::*;

/// The kernel stamps a line with another clock than the samples'.
const CLOCK_ERROR_NS: u64 = 500_000;

fn lines_with(host: &Host, word: &str) -> Vec<Sample> {
    let has_word = |line: &Sample| line.fields["text"].as_str().unwrap().contains(word);
    host.script_with(&["-e", "log"]).into_iter().filter(has_word).collect()
}

#[test]
fn a_line_lies_within_the_call_that_wrote_it_and_stays_in_the_log() {
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    board.run("echo '<7>timed-before' >/dev/kmsg");
    let events = "syscalls:sys_enter_write,syscalls:sys_exit_write";
    let flags = ["record", "root@board", "--no-fetch", "--tracks", "log", "-e", events, "--"];
    host.run(&[&flags[..], &["sh", "-c", "echo '<7>timed-during' >/dev/kmsg"]].concat()).success();
    let lines = lines_with(&host, "timed-");
    assert!(lines.len() == 1 && lines[0].fields["text"] == "timed-during", "{lines:?}");
    let [enter, exit] = ["syscalls:sys_enter_write", "syscalls:sys_exit_write"]
        .map(|event| host.script_with(&["-e", event])[0].offset_ns);
    let call = enter.saturating_sub(CLOCK_ERROR_NS)..exit + CLOCK_ERROR_NS;
    assert!(call.contains(&lines[0].offset_ns), "{lines:?} outside {call:?}");
    board.run("dmesg | grep timed-before && dmesg | grep timed-during");
}

#[test]
fn every_line_that_is_overwritten_before_it_is_read_is_counted() {
    const LINES: usize = 700;
    let board = guest(Spec::a9());
    let host = Host::on(&board);
    let script = format!(
        "agents={AGENT_PIDS}; text=flood$(printf %0900d 0); kill -STOP $agents
         for i in $(seq {LINES}); do echo \"<7>$text\" >/dev/kmsg; done; kill -CONT $agents"
    );
    let flags = ["record", "root@board", "--no-fetch", "--tracks", "log", "-F", "99", "--"];
    host.run(&[&flags[..], &["sh", "-c", &script]].concat()).success();
    let (info, kept) = (host.info(), lines_with(&host, "flood").len());
    let warning = info.warning("lost-log").unwrap();
    assert!(kept > 0 && warning.contains(&format!(" {} lines", LINES - kept)), "{kept}: {warning}");
}
