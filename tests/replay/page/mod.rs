//! The web page, in a browser, on real recordings. The scenarios are in `tests/viewers`.

mod agreement;

use serde_json::{Value, json};
use stackwire_profile::units::{duration, size};
use xtask::viewers;

use crate::harness::*;
use crate::streams::*;

const LATE_FRAMES: usize = 14;

/// One that a release has made.
fn released(name: &str) -> Host {
    let (host, file) = (Host::new(), format!("tests/recordings/version-{name}.rec"));
    std::fs::copy(xtask::workspace().join(file), host.path("stackwire.rec")).unwrap();
    host
}

fn late_frames() -> Host {
    stream(
        "late-frames",
        Spec::a15(),
        Workload::new("late.c"),
        &format!("--marks --sched -- {LATE_FRAMES}0"),
    )
}

fn browse(host: &Host, flags: &str, scenario: &str) -> Value {
    let sources = xtask::workspace().join("tests/workloads");
    let export = ["export", "-o", "page.html", "--source-dir", sources.to_str().unwrap()];
    host.run(&Vec::from_iter(export.into_iter().chain(flags.split_whitespace()))).success();
    viewers::browse(scenario, &host.path("page.html")).unwrap().parse().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

fn seconds(ns: u64) -> String {
    format!("{:.9}", ns as f64 / 1e9).trim_end_matches('0').trim_end_matches('.').into()
}

#[test]
fn the_root_of_any_late_frame_is_on_screen_within_two_clicks() {
    let host = late_frames();
    let slowest =
        host.json(&["spans", "--json", "--span", "frame", "-n", &LATE_FRAMES.to_string()]);
    for width in [1360, 400] {
        let page = browse(&host, "", &format!("lateSpans {width}"));
        assert!(text(&page["first"]).contains("ran in inflate_texture (late.c:27)"), "{page}");
        assert_eq!(items(&page["late"]).len(), LATE_FRAMES);
        for (shown, span) in items(&page["late"]).iter().zip(items(&slowest["slowest"])) {
            let (from, length) = (number(&span["offset_ns"]), number(&span["duration_ns"]));
            assert_eq!(
                shown["title"],
                format!("frame#{} took {}", span["number"], duration(length))
            );
            assert_eq!(shown["range"], json!([seconds(from), seconds(from + length)]));
            assert!(
                shown["line"][0] == "27" && text(&shown["line"][1]).ends_with("// the root"),
                "{shown}"
            );
            let threads =
                items(&shown["links"]).iter().map(|it| text(it).split(' ').next().unwrap());
            assert_eq!(Vec::from_iter(threads), ["render", "cache", "loader", "decoder"]);
            assert_eq!(shown["arrows"], 3);
        }
    }
    assert!(host.path("page.html").metadata().unwrap().len() <= 700_000);
}

#[test]
fn a_deadline_decides_which_spans_are_late() {
    let host = late_frames();
    let page = browse(&host, "--deadline frame=1s", "words");
    assert!(!text(&page["all"]).contains("spans took far longer"), "{page}");
    // They all miss this one, so most do not stand out, and still have a cause.
    let explained = host.json(&["explain", "--json", "--deadline", "draw=1us"]);
    let late =
        Vec::from_iter(items(&explained["findings"]).iter().filter(|it| it["kind"] == "deadline"));
    assert!(
        late.len() > 1 && late.iter().all(|it| text(&it["cause"]).starts_with("The cause: ")),
        "{explained}"
    );
    host.typed("export -o page.html --deadline fram=1s").exits(1).says("It has: ");
}

#[test]
fn findings_are_of_the_time_that_was_exported() {
    let host = late_frames();
    let second = &host.json(&["spans", "--json", "--span", "frame"])["slowest"][1];
    let page = browse(&host, &format!("--at {}", seconds(number(&second["offset_ns"]))), "words");
    let page = text(&page["all"]);
    assert!(!page.contains("Number 140") && !page.contains("14 of 140"), "{page}");
}

#[test]
fn each_slow_span_tells_what_spans_does_and_its_waits_are_listed() {
    let host = kept("slow-frames");
    let (told, spans) = (browse(&host, "", "slowest"), host.json(&["spans", "--json"]));
    let mut waits = 0;
    for (told, span) in items(&told).iter().zip(items(&spans["slowest"])) {
        let difference = &span["differences"][0];
        let words = format!("{} more than usual", duration(number(&difference["extra_ns"])));
        assert!(text(&told["evidence"]).contains(&words), "{words}: {told}");
        if let Some(wait) = difference["wait"]["duration_ns"].as_u64() {
            assert!(text(&told["waits"][0]).ends_with(&duration(wait)), "{told}");
            waits += 1;
        }
    }
    assert_eq!(waits, 2);
}

#[test]
fn a_range_has_only_its_part_of_a_longer_wait() {
    let host = kept("slow-frames");
    for flag in ["--off-cpu", "--wall"] {
        assert_eq!(browse(&host, flag, "weightOf hog 0.04 0.05"), "10.0 ms");
    }
}

#[test]
fn a_span_that_began_before_the_page_keeps_its_range_through_a_reload() {
    let host = kept("slow-frames");
    let span = &host.json(&["spans", "--json"])["slowest"][0];
    let (from, length) = (number(&span["offset_ns"]), number(&span["duration_ns"]));
    let range = [seconds(from + length / 2), seconds(from + length)];
    let title = format!("frame#{} took {}", span["number"], duration(length));
    assert_eq!(
        browse(&host, &format!("--from {}", range[0]), "earlySpan"),
        json!([range, range, title])
    );
}

#[test]
fn a_leak_opens_its_graph_and_the_heap_has_any_moment() {
    let host = kept("heap-serve");
    let page = browse(&host, "", "leak 0.6");
    assert!(text(&page["told"]).contains("remember_client"), "{page}");
    assert!(
        ["functions", "legend"]
            .iter()
            .all(|it| items(&page[it]).contains(&json!("remember_client"))),
        "{page}"
    );
    let held = &host.json(&[
        "report",
        "--leaks",
        "--json",
        "--to",
        text(&page["moment"]["range"][1]),
    ])["events"][0];
    let title = format!("The heap held {} at", size(number(&held["weight"])));
    assert!(text(&page["moment"]["title"]).starts_with(&title), "{title}: {page}");
    let leak = size(number(&item(&held["leaks"], "function", "remember_client")["bytes"]));
    assert!(
        items(&page["held"]).contains(&json!(format!("{leak} by remember_client"))),
        "{leak}: {page}"
    );
}

#[test]
fn a_boot_has_a_named_row_for_each_process() {
    let host = released("2-boot");
    let processes = &host.json(&["report", "--json"])["processes"];
    let last = items(processes).last().unwrap();
    let page = browse(&host, "", &format!("boot {}", text(&last["comm"])));
    assert!(
        items(processes).iter().all(|it| items(&page["first"]).contains(&it["comm"])),
        "{page}"
    );
    assert!(
        text(&page["told"]).contains("was blocked for 1.12 s")
            && number(&page["all"]) >= items(processes).len() as u64,
        "{page}"
    );
}

#[test]
fn every_chain_from_an_interrupt_can_be_reached() {
    let page = browse(&kept("timer-masked"), "", "everyOne Interrupt to thread");
    assert!(page[0] == page[1] && number(&page[0]) > 10, "{page}");
}

#[test]
fn time_that_a_flight_recorder_did_not_send_is_not_lost() {
    let rows = &browse(&released("1-flight"), "", "words")["rows"];
    assert!(
        items(rows).contains(&json!("Not sent")) && !items(rows).contains(&json!("Lost data")),
        "{rows}"
    );
}

#[test]
fn a_crash_and_a_hang_have_what_their_commands_print() {
    let hang = Host::new();
    let mut sleeper = Background::start({
        let mut sleep = hang.program("sleep");
        sleep.arg("60");
        sleep
    });
    sleeper.wait_for("");
    hang.typed(&format!("stacks local -p {} -o stackwire.rec", sleeper.pid())).success();
    for (host, command) in [(kept("crashes-arm"), "crash -n1"), (hang, "stacks stackwire.rec")] {
        let (page, printed) = (browse(&host, "", "words"), host.typed(command).success().stdout);
        let lines = Vec::from_iter(printed.lines().filter(|it| it.starts_with("  #")));
        assert!(
            lines.len() > 2 && lines.iter().all(|it| text(&page["all"]).contains(it)),
            "{printed}\n{page}"
        );
    }
}

#[test]
fn a_core_file_has_a_page_with_its_crash() {
    let page = browse(&kept("cores-arm"), "null-pointer --symbols programs", "words");
    assert!(text(&page["all"]).contains("crashed with SIGSEGV in null_pointer"), "{page}");
}
