//! Each export, read back by its real consumer or its schema.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stackwire_profile::examples::{Builder, HOSTILE, awkward};
use stackwire_profile::{Gap, LossCause, Mark, StackId};
use tempfile::NamedTempFile;
use xtask::viewers;

use super::*;
use crate::query::schedule::{Span, ThreadState};
use crate::query::sources::SourceArgs;
use crate::testing::everything;

const MS: u64 = 1_000_000;

fn eventful() -> Profile {
    let mut profile = awkward();
    let cause = LossCause::Ring;
    profile.health.gaps.push(Gap {
        from_ns: 11 * MS,
        to_ns: 12 * MS,
        cpu: None,
        cause,
        samples: 2,
    });
    profile.marks.push(Mark { offset_ns: 6 * MS, text: HOSTILE.into() });
    profile
}

/// The second thread wakes at 4 ms, and takes the CPU from the first at 8 ms.
fn scheduled(profile: &Profile) -> Selection<'_> {
    use ThreadState::*;
    let span = |(thread, from, to, state)| Span {
        thread,
        from_ns: from * MS,
        to_ns: to * MS,
        state,
        cpu: Some(0),
        priority: Some(120),
    };
    let mut selection = everything(profile);
    let spans = [
        (0, 0, 8, Running),
        (0, 8, 11, Runnable),
        (1, 0, 4, Blocked),
        (1, 4, 8, Runnable),
        (1, 8, 11, Running),
    ];
    selection.schedule.spans = spans.map(span).into();
    selection.schedule.worst.push(Wait {
        span: span(spans[3]),
        kernel_stack: StackId::EMPTY,
        user_stack: profile.samples[8].user_stack,
        notes: vec!["Woken by app.".into()],
    });
    selection
}

fn saved(suffix: &str, write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>) -> NamedTempFile {
    let (mut file, mut bytes) = (NamedTempFile::with_suffix(suffix).unwrap(), Vec::new());
    write(&mut bytes).unwrap();
    file.write_all(&bytes).unwrap();
    file
}

fn page(selection: &Selection) -> NamedTempFile {
    saved(".html", |out| html::write(out, selection, HOSTILE, &SourceArgs::default()))
}

fn browse(scenario: &str, file: &NamedTempFile) -> Value {
    viewers::browse(scenario, file.path()).unwrap().parse().unwrap()
}

#[test]
fn page_keeps_hostile_names_as_text_and_shows_events_states_and_waits() {
    assert_eq!(browse("awkward", &page(&scheduled(&eventful())))["theme"], "light");
}

#[test]
fn svg_zooms_and_searches_in_a_browser() {
    let file = saved(".svg", |out| svg::write(out, &everything(&awkward()), HOSTILE));
    assert_eq!(browse("svg", &file)["matched"], "Matched 15.4%");
}

#[test]
fn page_of_a_million_samples_is_under_ten_megabytes_and_opens_whole() {
    let mut seed = 1u64;
    let mut random = move |below: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % below
    };
    // Harder than real code: 100,000 stacks, 30 frames deep, all equally hot, with uneven periods.
    let mut builder = Builder::new();
    (0..2000).for_each(|number| _ = builder.add(&format!("module::function_{number}"), 1));
    (1..16).for_each(|number| _ = builder.thread(100, 100 + number, &format!("worker-{number}")));
    let mut profile = builder.finish();
    let mut levels = vec![vec![(StackId::EMPTY, 0)]];
    for depth in 1..=30u64 {
        let callers = &levels[levels.len() - 1];
        let level = (0..11 * depth * depth).map(|index| {
            let (caller, thread) = callers[random(callers.len() as u64) as usize];
            let stack =
                profile.stacks.push(caller, stackwire_profile::LocationId(random(2000) as u32));
            (stack, if depth == 2 { index as u32 % 16 } else { thread })
        });
        let level = level.collect();
        levels.push(level);
    }
    let (stacks, first) = (levels[1..].concat(), profile.samples[0]);
    let samples = (0..1_000_000).map(|index| {
        let (user_stack, thread) = stacks[random(stacks.len() as u64) as usize];
        let (offset_ns, period) = (index * MS + random(MS), 900_000 + random(200_000));
        stackwire_profile::Sample { offset_ns, period, thread, user_stack, ..first }
    });
    (profile.samples, profile.duration_ns) = (samples.collect(), 1_000_000 * MS);

    let file = page(&everything(&profile));
    let (bytes, opened) = (file.as_file().metadata().unwrap().len(), browse("open", &file));
    println!("{bytes} bytes, opened in {} ms", opened["milliseconds"]);
    assert!(bytes < 10_000_000, "{bytes}");
    assert_eq!(opened["samples"], 1_000_000);
}

#[test]
fn pprof_reads_every_sample_with_its_lines_and_inlined_frames() {
    let file = saved(".pprof", |out| pprof::write(out, &everything(&eventful())));
    let read = |flags| viewers::pprof(flags, file.path()).unwrap();
    let top = read(&["-top", "-sample_index=samples"]);
    assert!(top.contains("100% of 13 total") && top.contains("[softirq]"), "{top}");
    let lines = read(&["-top", "-lines"]);
    assert!(lines.contains("Type: cpu-clock") && lines.contains("of 11ms total"), "{lines}");
    assert!(lines.contains("next_token /usr/src/debug/app/app.c:2 (inline)"), "{lines}");
    assert!(!lines.contains('\x1b'), "{lines}");
}

#[test]
fn firefox_profiler_reads_every_sample_with_names_and_markers() {
    let profile = eventful();
    let file = saved(".json", |out| firefox::write(out, &scheduled(&profile), "app"));
    let written: Value = serde_json::from_reader(file.reopen().unwrap()).unwrap();
    let lengths = written["threads"].as_array().unwrap().iter().map(|t| &t["samples"]["length"]);
    assert_eq!(lengths.collect::<Vec<_>>(), [8, 3, 1, 1]);
    let queries = ["thread functions --thread t-0 --json", "thread markers --thread t-0"];
    let [functions, markers] = viewers::firefox(file.path(), queries).unwrap();
    let hottest = &functions.parse::<Value>().unwrap()["functions"][0];
    assert_eq!(
        (&hottest["name"], &hottest["selfSamples"]),
        (&json!("next_token"), &json!(5)),
        "{functions}"
    );
    assert!(markers.contains("Lost data") && markers.contains("Worst waits"), "{markers}");
}

#[test]
fn perfetto_schema_reads_every_sample_and_the_scheduling_events() {
    let profile = eventful();
    let file = saved(".pftrace", |out| perfetto::write(out, &scheduled(&profile)));
    let trace: Value = viewers::perfetto(file.path()).unwrap().parse().unwrap();
    let packets = trace["packet"].as_array().unwrap();
    let all = |key| packets.iter().filter_map(|packet| packet.get(key)).collect::<Vec<_>>();
    assert_eq!(all("perfSample").len(), 13);
    assert_eq!(all("perfSample")[12]["tid"], 0);

    let interned = all("internedData")[0];
    assert_eq!(interned["callstacks"][0]["frameIds"], json!(["1", "2", "3"]));
    assert_eq!(interned["frames"][2]["lineNumber"], 2);
    assert_eq!(interned["functionNames"][2]["str"], BASE64_STANDARD.encode("next_token"));

    let events = &all("ftraceEvents")[0]["event"];
    assert_eq!(
        (&events[1]["timestamp"], &events[1]["schedWaking"]["pid"]),
        (&json!("4000000"), &json!(101))
    );
    let switch = ["prevPid", "prevState", "nextPid"].map(|key| &events[2]["schedSwitch"][key]);
    assert_eq!(json!(switch), json!([100, "0", 101]));
    assert_eq!(all("trackDescriptor").len(), 3);
}
