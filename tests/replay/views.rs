//! The commands that read a recording, on a real one with two events and hostile thread names.

use crate::harness::*;
use crate::streams::*;
use serde_json::Value;
use std::fs;
use std::process::Stdio;
use xtask::viewers;

pub fn with_recording() -> Host {
    replayed("hostile-names", Spec::zynq().icount(), |studio| {
        studio.keep_source("names.c");
        let names = studio.install(Workload::new("names.c"));
        studio.record(&format!("-e cpu-clock -e page-faults -- {names} 20 4"));
    })
}

fn export(host: &Host, format: &str) -> std::path::PathBuf {
    let file = format!("out.{format}");
    host.run(&["export", "-f", format, "-o", &file]).success();
    host.path(&file)
}

#[test]
fn reports_give_callers_lines_and_their_source() {
    let host = with_recording();
    host.run(&["report", "--callers", "mix"]).success().prints("worker");
    let lines = "report --lines --source-dir src";
    host.typed(lines).success().prints("names.c:9").prints("sink = sink * 33 + n;");
    snapshot_readers(
        "reports",
        &host,
        &["report", "report --tree", lines, "export -f folded -e cpu-clock"],
    );
}

#[test]
fn every_export_has_the_sample_total_of_info() {
    let host = with_recording();
    let info = host.info();
    assert!(info.other["samples_by_event"]["page-faults"].as_u64() > Some(0), "{info:?}");
    let text = |format| fs::read_to_string(export(&host, format)).unwrap();

    let folded = text("folded");
    let counts =
        folded.lines().map(|line| line.rsplit_once(' ').unwrap().1.parse::<u64>().unwrap());
    assert_eq!(counts.sum::<u64>(), info.samples);
    assert!(
        text("svg").replace(',', "").contains(&format!("<title>all ({} samples", info.samples))
    );
    assert!(text("html").contains(&format!(r#"data-samples="{}""#, info.samples)));

    let firefox: Value = text("firefox").parse().unwrap();
    let threads = firefox["threads"].as_array().unwrap().iter();
    let lengths = threads.map(|thread| thread["samples"]["stack"].as_array().unwrap().len() as u64);
    assert_eq!(lengths.sum::<u64>(), info.samples);

    let top = viewers::pprof(&["-top", "-sample_index=samples"], &export(&host, "pprof")).unwrap();
    assert!(top.contains(&format!(" of {} total", info.samples)), "{top}");
    let trace = viewers::perfetto(&export(&host, "perfetto")).unwrap();
    assert_eq!(trace.matches(r#""perfSample":"#).count() as u64, info.samples);
}

#[test]
fn page_searches_zooms_and_selects_the_same_range_as_the_report() {
    let host = with_recording();
    let page: Value = viewers::browse("explore", &export(&host, "html")).unwrap().parse().unwrap();
    assert_eq!((&page["samples"], &page["hottest"]), (&host.info().samples.into(), &"mix".into()));
    let whole = host.json(&["report", "--json"]);
    let share = whole["events"][0]["functions"][0]["self"]["percent"].as_f64().unwrap();
    assert_eq!(page["self"], format!("{share:.2}%"));

    let [from, to] = ["from", "to"].map(|end| page["range"][end].as_str().unwrap());
    let part = host.json(&["report", "--json", "-e", "cpu-clock", "--from", from, "--to", to]);
    assert_eq!(part["samples"], page["range"]["samples"]);
}

#[test]
fn hostile_thread_names_stay_text_in_every_output() {
    let host = with_recording();
    let folded = ["export", "-f", "folded"];
    for command in [&["report", "--tree"][..], &["script"], &folded] {
        let text = host
            .run(command)
            .success()
            .prints("</script><b>")
            .prints(r"\x1b[2J\x0a\xff\xfe")
            .stdout;
        assert!(!text.contains('\x1b'), "{command:?}");
    }
    host.run(&folded).prints("\ncpu-clock;a:b \"c\"|`d`;");
    assert!(host.script().iter().any(|sample| sample.comm.as_deref() == Some("a;b \"c\"|`d`")));

    let svg = fs::read_to_string(export(&host, "svg")).unwrap();
    let svg = roxmltree::Document::parse(&svg).unwrap();
    assert!(
        svg.descendants()
            .any(|node| node.text().is_some_and(|text| text.starts_with("</script><b> (")))
    );
    assert!(!fs::read_to_string(export(&host, "html")).unwrap().contains("<b>"));
}

#[test]
fn time_pasted_from_tcpdump_finds_its_sample() {
    let host = with_recording();
    let samples = host.script();
    let wanted = &samples[samples.len() / 2];
    let micros = wanted.time_ns.unwrap() / 1000;
    let at = format!("@{}.{:06}", micros / 1_000_000, micros % 1_000_000);
    let found = host.script_with(&["--at", &at, "--within", "2us"]);
    assert_eq!(found.iter().map(|sample| sample.offset_ns).collect::<Vec<_>>(), [wanted.offset_ns]);
}

#[test]
fn cut_recording_says_so_in_every_view_and_never_passes_a_gate() {
    let host = with_recording().env("BROWSER", "true");
    let whole = fs::read(host.path("stackwire.rec")).unwrap();
    fs::write(host.path("cut.rec"), &whole[..whole.len() - 1]).unwrap();
    host.typed("info cut.rec").success().prints("was cut off");
    for command in ["report", "script", "view"] {
        host.run(&[command, "cut.rec"]).success().says("was cut off");
    }
    host.run(&["export", "cut.rec", "-o", "cut.svg"]).success().says("was cut off");
    host.run(&["diff", "stackwire.rec", "cut.rec"])
        .success()
        .says("cut.rec: this recording was cut off");
    host.run(&["diff", "stackwire.rec", "cut.rec", "--fail-above", "50"]).exits(5);
    host.run(&["diff", "stackwire.rec", "stackwire.rec", "--fail-above", "0"]).success();
}

#[test]
fn failed_gate_exits_3_even_into_a_closed_pipe_where_other_commands_end_quietly() {
    let host = with_recording();
    for (name, mean) in [("old.json", 100), ("new.json", 110)] {
        let result = serde_json::json!({"runs": 3, "events": {"instructions": {"mean": mean, "stddev": 0.1}}});
        fs::write(host.path(name), result.to_string()).unwrap();
    }
    let into_closed_pipe = |arguments: &[&str]| {
        let (_, writer) = std::io::pipe().unwrap();
        let output =
            host.command(arguments).stdout(writer).stderr(Stdio::piped()).output().unwrap();
        (output.status.code(), String::from_utf8(output.stderr).unwrap())
    };
    assert_eq!(into_closed_pipe(&["script"]), (Some(0), String::new()));
    assert_eq!(into_closed_pipe(&["report", "--json"]), (Some(0), String::new()));
    assert_eq!(
        into_closed_pipe(&["diff", "old.json", "new.json", "--fail-above", "2%"]).0,
        Some(3)
    );
    let failed = r#"{"runs": 1, "finished": false, "events": {"instructions": {"mean": 9}}}"#;
    fs::write(host.path("failed.json"), failed).unwrap();
    host.run(&["diff", "old.json", "failed.json", "--fail-above", "2"])
        .exits(5)
        .says("command failed");
    host.run(&["diff", "old.json", "stackwire.rec"]).exits(5).says("one is a recording");
}

#[test]
fn view_hands_the_page_to_the_browser_and_export_never_overwrites_its_input() {
    let host = with_recording().env("BROWSER", "cp -t cache");
    let before = fs::read(host.path("stackwire.rec")).unwrap();
    host.run(&["view"]).success();
    eventually("the browser has the page", || host.path("cache/stackwire.rec.html").exists());
    host.run(&["export", "-f", "svg", "-o", "./stackwire.rec"]).exits(1).says("is the input");
    fs::copy(host.path("stackwire.rec"), host.path("other.rec")).unwrap();
    host.run(&["export", "other.rec", "-f", "svg", "-o", "stackwire.rec"])
        .exits(1)
        .says("is a recording");
    assert_eq!(fs::read(host.path("stackwire.rec")).unwrap(), before);
}
