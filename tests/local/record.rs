//! This machine as the target.

use crate::harness::*;

fn recorded_chain() -> Host {
    let host = Host::new();
    let mut compile = host.program("cc");
    compile.args(["-O2", "-g", "-o", "chain"]).arg(workloads().join("chain.c")).run().unwrap();
    host.run(&["record", "local", "-ecpu-clock", "--", "./chain", "2"]).success();
    host
}

#[test]
fn this_machine_is_a_target_too() {
    assert_known_chains(&recorded_chain().script());
}

#[test]
fn a_recording_without_samples_explains_itself() {
    let host = Host::new();
    host.run(&["record", "local", "-ecpu-clock", "-F1", "--", "true"])
        .success()
        .says("no samples")
        .says("raise -F");
    assert!(host.info().warning("no-samples").is_some());
}

#[test]
fn a_board_file_chooses_the_event_and_a_mistake_in_one_names_its_line() {
    let host = Host::new();
    let record = |text: &str| {
        std::fs::write(host.path("mine.toml"), text).unwrap();
        host.run(&["record", "local", "--board", "mine.toml", "--no-fetch", "--", "true"])
    };
    record("description = \"mine\"\ndefault_event = \"task-clock\"\n").success();
    assert_eq!(host.info().events, ["task-clock"]);
    record("description = \"mine\"\n\ndefault_evnt = \"task-clock\"\n")
        .exits(1)
        .says("mine.toml:3");
}

#[test]
fn a_copy_on_a_machine_without_the_binaries_gives_the_same_report() {
    let (host, elsewhere) = (recorded_chain(), Host::new());
    let report = |host: &Host| host.typed("report --tree --lines --json").success().stdout;
    let at_home = report(&host);
    std::fs::copy(host.path("stackwire.rec"), elsewhere.path("stackwire.rec")).unwrap();
    drop(host);
    assert!(at_home.contains("plain_b"), "{at_home}");
    assert_eq!(report(&elsewhere), at_home);
}

#[test]
fn a_reader_that_would_hold_too_many_samples_asks_for_a_window() {
    let host = Host::new();
    let job = "ulimit -t 2; while :; do :; done";
    host.run(&["record", "local", "-ecpu-clock", "-F9973", "--", "sh", "-c", job]);
    // With pages of one sample, the limit is 10,240.
    assert!(host.info().samples > 11_000);
    let host = host.env("STACKWIRE_PAGE_ROWS", "1");
    host.typed("export -f firefox -o all.json").exits(1).says("with --from and --to");
    assert!(!host.path("all.json").exists());
    host.typed("export -f firefox -o part.json --to 100ms").success();
    host.typed("report").success();
}
