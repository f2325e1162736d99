//! Data flows one way. Cargo refuses a cycle between crates; these refuse the other wrong turns.

use std::fs;
use std::path::{Path, PathBuf};

/// Each may use only those before it.
const CRATES: [(&str, &str); 7] = [
    ("stream", "agent/stream"),
    ("protocol", "agent/protocol"),
    ("agent", "agent"),
    ("unwind", "host/unwind"),
    ("profile", "host/profile"),
    ("resolve", "host/resolve"),
    ("views", "host/views"),
];

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative)
}

/// Fails if a Rust file at or below `place` has one of `words`.
fn assert_lacks(place: &Path, words: &[String]) {
    if place.is_dir() {
        place.read_dir().unwrap().for_each(|child| assert_lacks(&child.unwrap().path(), words));
    } else if place.extension().unwrap() == "rs" {
        let text = fs::read_to_string(place).unwrap();
        assert_eq!(words.iter().find(|word| text.contains(*word)), None, "{}", place.display());
    }
}

#[test]
fn no_crate_depends_on_a_later_one() {
    for (index, (name, folder)) in CRATES.iter().enumerate() {
        let manifest = fs::read_to_string(path(folder).join("Cargo.toml")).unwrap();
        for (later, _) in &CRATES[index + 1..] {
            assert!(!manifest.contains(&format!("\nstackwire-{later} =")), "{name} uses {later}");
        }
    }
}

#[test]
fn no_module_uses_a_later_one() {
    for (folder, modules) in [
        ("host/src", ["link", "board", "plan", "fetch", "capture", "commands"]),
        ("host/views/src", ["query", "sched", "text", "flame", "diff", "export"]),
    ] {
        let paths = modules.map(|module| format!("crate::{module}"));
        for (index, module) in modules.iter().enumerate() {
            assert_lacks(&path(folder).join(module), &paths[index + 1..]);
        }
    }
}

#[test]
fn only_the_command_prints() {
    let printers = ["io::stdout", "io::stderr", "indicatif", "console::"].map(String::from);
    for layer in ["profile", "resolve", "views"] {
        assert_lacks(&path(&format!("host/{layer}/src")), &printers);
    }
}

#[test]
fn the_planner_knows_neither_the_command_line_nor_a_live_board() {
    let impure = ["clap", "Device", "crate::link", "terminal", "std::env"].map(String::from);
    for place in ["plan", "board/facts.rs", "board/refusal.rs", "board/spec.rs"] {
        assert_lacks(&path("host/src").join(place), &impure);
    }
}
