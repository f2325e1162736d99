//! Data flows one way. Cargo refuses a cycle between crates; these refuse the other wrong turns.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// Each may use only those before it.
const CRATES: [(&str, &str); 10] = [
    ("stream", "agent/stream"),
    ("protocol", "agent/protocol"),
    ("agent", "agent"),
    ("unwind", "host/unwind"),
    ("profile", "host/profile"),
    ("resolve", "host/resolve"),
    ("views", "host/views"),
    ("sql", "host/sql"),
    ("engine", "host/page/engine"),
    ("page", "host/page"),
];

fn path(relative: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(relative)
}

/// The Rust files at or below `place`, each with its text.
fn sources(place: &Path) -> Vec<(PathBuf, String)> {
    let found = match place.read_dir() {
        Ok(children) => children.map(|child| child.unwrap().path()).collect(),
        Err(_) => return vec![(place.into(), fs::read_to_string(place).unwrap())],
    };
    let has_rust =
        |child: &PathBuf| child.is_dir() || child.extension().is_some_and(|it| it == "rs");
    Vec::into_iter(found).filter(has_rust).flat_map(|child| sources(&child)).collect()
}

fn assert_lacks(place: &Path, words: &[&str]) {
    for (file, text) in sources(place) {
        assert_eq!(words.iter().find(|word| text.contains(*word)), None, "{}", file.display());
    }
}

/// The crate's top modules that some code names. `super` takes `depth` steps from it to the root.
fn top_modules(code: TokenStream, depth: usize) -> Vec<String> {
    let (mut found, mut steps_left) = (Vec::new(), None);
    for token in code {
        steps_left = match (token, steps_left) {
            (TokenTree::Ident(word), _) if word == "crate" => Some(0),
            (TokenTree::Ident(word), left) if word == "super" => {
                left.unwrap_or(depth).checked_sub(1)
            }
            (TokenTree::Punct(mark), left) if mark.as_char() == ':' => left,
            (TokenTree::Ident(module), Some(0)) => {
                found.push(module.to_string());
                None
            }
            (TokenTree::Group(list), Some(0)) if list.delimiter() == Delimiter::Brace => {
                let tokens = Vec::from_iter(list.stream());
                let items = tokens.split(|token| token.to_string() == ",");
                found.extend(items.filter_map(|item| Some(item.first()?.to_string())));
                None
            }
            (TokenTree::Group(inner), _) => {
                found.extend(top_modules(inner.stream(), depth));
                None
            }
            _ => None,
        };
    }
    found
}

#[test]
fn every_spelling_of_an_import_is_seen() {
    let code = "use crate::{a, b::{x, y}}; use super::super::c; use super::near;
                fn f() { println!(\"{}\", crate::d::e()); } // crate::in_a_comment";
    assert_eq!(top_modules(code.parse().unwrap(), 2), ["a", "b", "c", "d"]);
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
        (
            "host/src",
            ["link", "board", "plan", "fetch", "capture", "inspect", "commands"].as_slice(),
        ),
        ("host/views/src", &["query", "sched", "text", "explain", "flame", "diff", "export"]),
    ] {
        let root = path(folder);
        for (index, module) in modules.iter().enumerate() {
            for (file, text) in sources(&root.join(module)) {
                let steps = file.strip_prefix(&root).unwrap().components().count();
                let used = top_modules(
                    text.parse().unwrap(),
                    steps - usize::from(file.ends_with("mod.rs")),
                );
                let later = used.iter().find(|name| modules[index + 1..].contains(&name.as_str()));
                assert_eq!(later, None, "{}", file.display());
            }
        }
    }
}

#[test]
fn only_the_command_prints() {
    let printers = ["io::stdout", "io::stderr", "indicatif", "console::"];
    for layer in ["profile", "resolve", "views", "sql", "page", "page/engine"] {
        assert_lacks(&path(&format!("host/{layer}/src")), &printers);
    }
}

#[test]
fn the_planner_knows_neither_the_command_line_nor_a_live_board() {
    let impure = ["clap", "Device", "link::", "terminal", "std::env"];
    for place in ["plan", "board/facts.rs", "board/refusal.rs", "board/spec.rs"] {
        assert_lacks(&path("host/src").join(place), &impure);
    }
}

#[test]
fn no_view_knows_a_record_or_the_kernels_log() {
    assert_lacks(&path("host/views/src"), &["SideBand", "kind::Kind", "Kernel log"]);
}
