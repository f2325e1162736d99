//! What releases have promised: their recordings give the same answers, and their flags still parse.
//!
//! tests/recordings/README.md says where the files come from, and when a snapshot may change.

use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use stackwire_stream::codec::{Chunk, Decoder};
use stackwire_stream::record::Record;

const READERS: [&str; 21] = [
    "info",
    "info --json",
    "report --tree",
    "report --lines",
    "report --json",
    "script",
    "script --json",
    "sched --all",
    "sched --json",
    "sched --locks",
    "report",
    "report --wall",
    "report --leaks",
    "report --leaks --json",
    "report --during frame",
    "spans",
    "spans --json",
    "tracks",
    "tracks --json",
    "export -f folded -o /dev/stdout",
    "export -f perfetto -o /dev/stdout",
];
/// Of a longer answer, a snapshot keeps this many lines, and a checksum of the rest.
const LINES_KEPT: usize = 60;
const COLUMNS_KEPT: usize = 400;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/recordings")
}

fn recordings() -> Vec<PathBuf> {
    let files = fs::read_dir(folder()).unwrap().map(|file| file.unwrap().path());
    let mut found: Vec<_> =
        files.filter(|path| path.extension().is_some_and(|it| it == "rec")).collect();
    found.sort();
    assert_eq!(found.len(), 25);
    found
}

/// The exit code, stderr and stdout, on a machine that has nothing but `recording`.
fn run(line: &str, recording: Option<&[u8]>) -> String {
    let home = tempfile::tempdir().unwrap();
    recording.iter().for_each(|bytes| fs::write(home.path().join("stackwire.rec"), bytes).unwrap());
    run_in(home.path(), line)
}

fn run_in(home: &Path, line: &str) -> String {
    let mut command = Command::new(env!("CARGO_BIN_EXE_stackwire"));
    command.args(line.split(' ')).current_dir(home).env_clear().env("HOME", home);
    let output = command.env("PATH", "/usr/bin:/bin").output().unwrap();
    let printed = String::from_utf8([output.stderr, output.stdout].concat());
    let printed = printed.unwrap_or_else(|binary| checksum(binary.as_bytes()));
    format!("exit {}\n{printed}", output.status.code().unwrap())
}

fn checksum(bytes: &[u8]) -> String {
    format!("[of {} bytes: {:08x}]\n", bytes.len(), crc32fast::hash(bytes))
}

fn shortened(text: &str) -> String {
    let lines = text.lines().take(LINES_KEPT).map(|line| format!("{line:.COLUMNS_KEPT$}\n"));
    let kept: String = lines.collect();
    match kept == text {
        true => kept,
        false => kept + &checksum(text.as_bytes()),
    }
}

/// Each whole block's kind, and the place of its payload.
fn blocks(recording: &[u8]) -> impl Iterator<Item = (u8, std::ops::Range<usize>)> {
    let mut at = 16;
    std::iter::from_fn(move || {
        let header = recording.get(at..at + 12)?;
        let start = at + 12;
        at = start + u32::from_le_bytes(header[4..8].try_into().unwrap()) as usize;
        (at <= recording.len()).then_some((header[3], start..at))
    })
}

/// The readers use stored stacks, so they would not notice a change in the raw ones.
fn decoded_stream(recording: &[u8]) -> String {
    let (mut decoder, mut text) = (Decoder::default(), String::new());
    for (_, payload) in blocks(recording).filter(|(kind, _)| *kind == 2) {
        let (_, chunk): (u32, Chunk) = postcard::from_bytes(&recording[payload]).unwrap();
        let describe = |record: Record| match record {
            Record::Sample(sample) => {
                let (all, time) = (crc32fast::hash(format!("{sample:?}").as_ref()), sample.time);
                writeln!(text, "{time} sample {all:08x}").unwrap()
            }
            Record::SideBand(side_band) => {
                writeln!(text, "{} {:?}", side_band.time, side_band.kind).unwrap()
            }
        };
        decoder.decode(&chunk, describe).unwrap();
    }
    text
}

#[test]
fn released_recordings_give_the_answers_that_they_always_gave() {
    for path in recordings() {
        let recording = fs::read(&path).unwrap();
        let answer =
            |line| format!("$ stackwire {line}\n{}\n", shortened(&run(line, Some(&recording))));
        let now = READERS.map(answer).concat() + &shortened(&decoded_stream(&recording));
        let snapshot = path.with_extension("txt");
        if std::env::var_os("UPDATE_SNAPSHOTS").is_some() {
            fs::write(&snapshot, &now).unwrap();
        }
        let then = fs::read_to_string(&snapshot).unwrap();
        for (line, (now, then)) in now.lines().zip(then.lines()).enumerate() {
            assert_eq!(now, then, "{}:{}", snapshot.display(), line + 1);
        }
        assert_eq!(now.len(), then.len(), "{}", snapshot.display());
    }
}

#[test]
fn any_one_damaged_block_is_named_and_only_a_chunk_costs_samples() {
    let samples = |answer: &str| -> u64 {
        let info: serde_json::Value = answer[answer.find("\n{").expect(answer)..].parse().unwrap();
        info["samples"].as_u64().unwrap()
    };
    for name in ["arm-raw-lz4", "aarch64-lean-deflate", "sched"] {
        let sound = fs::read(folder().join(format!("version-1-{name}.rec"))).unwrap();
        let all = samples(&run("info --json", Some(&sound)));
        for (kind, payload) in blocks(&sound) {
            let mut damaged = sound.clone();
            damaged[payload.start.midpoint(payload.end)] ^= 0x55;
            let answer = run("info --json", Some(&damaged));
            // With nothing sound after it, a damaged block looks like a cut.
            let cause = if payload.end == sound.len() { "was cut off" } else { "are damaged" };
            assert!(answer.starts_with("exit 0") && answer.contains(cause), "{kind}: {answer}");
            assert!(samples(&answer) == all || kind == 2, "{name}, kind {kind}: {answer}");
            assert!(run("report", Some(&damaged)).starts_with("exit 0"));
        }
    }
}

#[test]
fn released_spools_are_collected_whole() {
    ["version-2", "version-3"].into_iter().for_each(assert_collected_whole);
}

fn assert_collected_whole(version: &str) {
    let home = tempfile::tempdir().unwrap();
    let spool = home.path().join("stackwire-spool");
    fs::create_dir(&spool).unwrap();
    for file in fs::read_dir(folder().join(format!("{version}-spool"))).unwrap().map(Result::unwrap)
    {
        fs::copy(file.path(), spool.join(file.file_name())).unwrap();
    }
    let said = run_in(home.path(), &format!("collect local --store {}", home.path().display()));
    for part in ["47 samples, 0 lost, 100.0% whole", "done\n", "oops\n", "exited with status 3"] {
        assert!(said.contains(part), "{said}");
    }
    // The release collected the same spool into that recording.
    let collected = fs::read(folder().join(format!("{version}-detached.rec"))).unwrap();
    for line in ["script --json", "spans --json", "tracks --json"] {
        assert_eq!(run_in(home.path(), line), run(line, Some(&collected)), "{line}");
    }
}

#[test]
fn a_recording_of_today_has_a_copy_of_its_metadata() {
    let home = tempfile::tempdir().unwrap();
    let record = ["record", "local", "-ecpu-clock", "--", "sh", "-c", "seq 3000000 >/dev/null"];
    let mut command = Command::new(env!("CARGO_BIN_EXE_stackwire"));
    command.args(record).current_dir(&home).env("XDG_CACHE_HOME", home.path()).output().unwrap();
    let mut recording = fs::read(home.path().join("stackwire.rec")).unwrap();
    let sound = run("script", Some(&recording));
    recording[40] ^= 0x55;
    let damaged = run("script", Some(&recording));
    assert!(sound.contains("cpu-clock:") && damaged.contains("are damaged"), "{damaged}");
    assert!(damaged.ends_with(sound.strip_prefix("exit 0\n").unwrap()));
}

#[test]
fn released_flags_are_still_known() {
    for line in include_str!("recordings/released-flags.txt").lines() {
        let (command, flags) = line.split_once(' ').unwrap();
        assert!(run(&format!("{command} --no-such-flag"), None).contains("unexpected argument"));
        for flag in flags.split(' ') {
            let answer = run(&format!("{command} {flag}"), None);
            assert!(!answer.contains("unexpected argument"), "{command} {flag}: {answer}");
        }
    }
}
