use serde_json::{Value, json};
use stackwire_profile::Profile;
use stackwire_profile::examples::{HOSTILE, awkward};

use super::*;
use crate::query::sources::SourcePaths;
use crate::style::Style;
use crate::testing::{FakeCode, NoCode, everything, parsed, planted, written};

fn annotated<T>(
    profile: &Profile,
    wanted: &str,
    code: &mut dyn Disassembler,
    look: impl FnOnce(&Annotated) -> T,
) -> T {
    let (selection, sources) = (everything(profile), SourcePaths::default());
    look(&Annotated::new(&selection, wanted, code, &mut Sources::new(sources)).unwrap())
}

fn samples(entries: &Value) -> Value {
    let row = |it: &Value| json!([it["line"], it["self"]["samples"], it["total"]["samples"]]);
    entries.as_array().unwrap().iter().map(row).collect()
}

#[test]
fn line_that_calls_carries_the_call_and_recursion_counts_a_line_once() {
    let profile = planted();
    let answer = annotated(&profile, "render", &mut FakeCode(&profile), |it| parsed(json(it)));
    let expected = json!([[2, 6, 6], [3, 0, 3], [5, 1, 1]]);
    assert_eq!(samples(&answer["lines"]), expected);
    assert_eq!(samples(&answer["instructions"]), expected);
    assert_eq!((&answer["self"]["samples"], &answer["total"]["samples"]), (&7.into(), &10.into()));
}

#[test]
fn lines_need_no_binary_and_missing_source_is_said_to_be_so() {
    annotated(&planted(), "render", &mut NoCode, |annotated| {
        assert_eq!(parsed(json(annotated))["lines"][0]["self"]["samples"], 6);
        assert!(annotated.annotation.why_no_instructions.is_some());
        assert!(annotated.annotation.source_warnings[0].contains("--source-dir"));
    });
}

#[test]
fn hostile_name_cannot_drive_the_terminal() {
    let (profile, detail) = (awkward(), Detail { asm: true, whole: false });
    let text = annotated(&profile, HOSTILE, &mut FakeCode(&profile), |annotated| {
        written(|out| write_text(out, annotated, detail, Style::default()))
    });
    assert!(text.contains(r"\x1b[2J") && !text.contains('\x1b'), "{text}");
}
