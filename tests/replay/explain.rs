//! `explain`, on streams whose faults were planted for other tests.

use crate::harness::*;
use crate::streams::*;

#[test]
fn the_first_finding_is_the_planted_fault() {
    for (stream, kind, function) in [
        ("underruns", "xrun", "scan_library"),
        ("slow-frames", "deadline", "rebuild_filter"),
        ("heap-serve", "leak", "remember_client"),
        ("crashes-arm", "crash", "null_pointer"),
        ("throttled", "throttling", "spin"),
    ] {
        let explained =
            kept(stream).typed(&format!("explain --json --fail-on {kind}")).exits(3).json();
        let first = &explained["findings"][0];
        assert_eq!(first["kind"], kind, "{stream}");
        item(&first["frames"], "function", function);
    }
}

#[test]
fn an_xrun_leads_to_the_line_that_caused_it() {
    let explained = kept("underruns").json(&["explain", "--json"]);
    let first = &explained["findings"][0];
    let chain =
        Vec::from_iter(items(&first["chain"]).iter().map(|it| it["comm"].as_str().unwrap()));
    assert_eq!((chain, figure(&first["count"])), (vec!["audio", "scanner"], 2.0));
    assert!(first["cause"].as_str().unwrap().contains("scan_library (underrun.c:46)"), "{first}");
}

#[test]
fn a_healthy_run_has_only_its_hot_code_and_each_suggested_command_works() {
    let host = kept("hotline-arm");
    host.typed("explain --fail-on crash,throttling").success().prints("Nothing stands out.");
    host.typed("explain --fail-on rt-*").exits(1).says("Record with --audit");
    host.typed("explain --fail-on lateness").exits(2).says("expected some of");
    for host in [host, kept("slow-frames"), kept("underruns"), kept("heap-serve")] {
        std::fs::rename(host.path("stackwire.rec"), host.path("other.rec")).unwrap();
        for finding in items(&host.json(&["explain", "--json", "other.rec"])["findings"]) {
            let command = finding["command"].as_str().unwrap().replace('\'', "");
            host.typed(command.strip_prefix("stackwire ").unwrap()).success();
        }
    }
}

#[test]
fn a_recording_that_cannot_tell_gives_the_command_that_could() {
    let explained = kept("naps-frames").json(&["explain", "--json"]);
    let commands = Vec::from_iter(items(&explained["unknowns"]).iter().map(|it| &it["command"]));
    assert_eq!(commands, ["stackwire record root@board --marks --sched -- /w/naps frames"]);
}

#[test]
fn markdown_has_the_names_of_the_board_only_as_code() {
    let text = kept("slow-frames").typed("explain -f markdown").success().stdout;
    let prose = text.lines().filter(|line| !line.starts_with("    "));
    let prose = String::from_iter(prose.flat_map(|line| line.split('`').step_by(2)));
    for name in ["frame", "rebuild_filter", "hog", "periodic"] {
        assert!(text.contains(name) && !prose.contains(name), "{name}: {text}");
    }
}
