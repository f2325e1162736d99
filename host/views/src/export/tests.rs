//! Each export, read back by its real consumer or its schema.

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use stackwire_profile::examples::{HOSTILE, awkward};
use stackwire_profile::{Gap, Instant, LossCause, Origin};
use tempfile::NamedTempFile;
use xtask::viewers;

use super::*;
use crate::query::schedule::{Place, Stay};
use crate::testing::{everything, written};
use stackwire_profile::ThreadState;

pub const MS: u64 = 1_000_000;

pub fn eventful() -> Profile {
    let mut profile = awkward();
    let cause = LossCause::Ring;
    profile.gaps.push(Gap { from_ns: 11 * MS, to_ns: 12 * MS, cpu: None, cause, samples: 2 });
    let (origin, text, fields) = (Origin::TRIGGER, HOSTILE.into(), Vec::new());
    profile.instants.push(Instant { offset_ns: 6 * MS, origin, thread: None, text, fields });
    profile
}

/// The second thread wakes at 4 ms, and takes the CPU from the first at 8 ms.
pub fn scheduled(profile: &Profile) -> Selection<'_> {
    use ThreadState::*;
    let span = |(thread, from, to, state)| Stay {
        from_ns: from * MS,
        to_ns: to * MS,
        of: Place { thread, state, cpu: Some(0), priority: Some(120) },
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
    selection.schedule.worst.push(span(spans[3]));
    selection
}

pub fn saved(
    suffix: &str,
    write: impl FnOnce(&mut Vec<u8>) -> std::io::Result<()>,
) -> NamedTempFile {
    let (mut file, mut bytes) = (NamedTempFile::with_suffix(suffix).unwrap(), Vec::new());
    write(&mut bytes).unwrap();
    file.write_all(&bytes).unwrap();
    file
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
    let document: Value = serde_json::from_reader(file.reopen().unwrap()).unwrap();
    let lengths = document["threads"].as_array().unwrap().iter().map(|t| &t["samples"]["length"]);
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
fn firefox_export_keeps_files_lines_inlining_and_waits_below_a_millisecond() {
    let profile = eventful();
    let mut selection = everything(&profile);
    selection.series[0].sampled = false;
    selection.series[0].samples[0].sample.period = MS / 4;
    let text = written(|out| firefox::write(out, &selection, "app"));
    let thread = &text.parse::<Value>().unwrap()["threads"][0];
    let (frames, functions) = (&thread["frameTable"], &thread["funcTable"]);
    let string =
        |column: &str| &thread["stringArray"][functions[column][2].as_u64().unwrap() as usize];
    assert_eq!([string("name"), string("fileName")], ["next_token", "/usr/src/debug/app/app.c"]);
    assert_eq!([&frames["func"][2], &frames["line"][2], &frames["inlineDepth"][2]], [2, 2, 1]);
    assert_eq!(thread["samples"]["weight"][0], 0.25);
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

/// As with `cycles`: a thread that sleeps often has four times the samples, and the same weight.
fn uneven() -> Profile {
    let mut builder = stackwire_profile::examples::Builder::new();
    let mut profile = builder.add("steady", 20).thread(100, 101, "naps").add("nap", 80).finish();
    profile.samples[20..].iter_mut().for_each(|sample| sample.period /= 4);
    profile
}

#[test]
fn formats_that_count_samples_give_each_stack_the_share_of_its_weight() {
    let profile = uneven();
    let selection = everything(&profile);
    assert_eq!(
        written(|out| folded::write(out, &selection, false)),
        "app;steady 50\nnaps;nap 50\n"
    );

    let file = saved(".json", |out| firefox::write(out, &selection, "app"));
    let queries = ["thread functions --thread t-0 --json", "thread functions --thread t-1 --json"];
    for functions in viewers::firefox(file.path(), queries).unwrap() {
        assert_eq!(
            functions.parse::<Value>().unwrap()["functions"][0]["selfSamples"],
            50,
            "{functions}"
        );
    }

    let file = saved(".pftrace", |out| perfetto::write(out, &selection));
    let trace: Value = viewers::perfetto(file.path()).unwrap().parse().unwrap();
    let samples =
        || trace["packet"].as_array().unwrap().iter().filter_map(|it| it.get("perfSample"));
    assert_eq!([100, 101].map(|tid| samples().filter(|it| it["tid"] == tid).count()), [50, 50]);
}
