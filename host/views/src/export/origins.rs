//! Instants from a source that no view has heard of are shown by all of them.

use serde_json::{Value, json};
use stackwire_profile::examples::{Builder, HOSTILE};
use stackwire_profile::{Instant, Origin, Profile};

use super::{episodes, firefox, perfetto};
use crate::query::filter::Filter;
use crate::query::moment::Clock;
use crate::testing::{everything, written};
use crate::text::script::Script;

const BUS: &Origin = &Origin { title: "CAN bus", event: Some("can") };

/// Samples at 0, 1 and 2 ms, and an instant after the first and after the last.
fn profile() -> Profile {
    let mut profile = Builder::new().add("main", 3).finish();
    for (offset_ns, text) in [(500_000, "bus off"), (2_500_000, HOSTILE)] {
        let (text, fields) = (text.into(), vec![("node", "7".into())]);
        profile.instants.push(Instant { offset_ns, origin: BUS, thread: None, text, fields });
    }
    profile.origins.push(BUS);
    profile
}

fn script(mut script: Script, profile: &Profile, filter: Filter) -> String {
    written(|out| script.write_all(out, &filter.scope(profile).unwrap()))
}

#[test]
fn script_prints_them_among_the_samples_and_filters_choose_them() {
    let profile = profile();
    let lines = |filter| -> Vec<Value> {
        let text = script(Script::json(&profile), &profile, filter);
        text.lines().map(|line| line.parse().unwrap()).collect()
    };
    let events = |filter| Value::from_iter(lines(filter).iter().map(|it| it["event"].clone()));
    let all = json!(["cpu-clock", "can", "cpu-clock", "cpu-clock", "can"]);
    assert_eq!(events(Filter::default()), all);
    let only = || Filter { event: vec!["can".into()], ..Filter::default() };
    assert_eq!(events(only()), json!(["can", "can"]));
    assert_eq!(lines(Filter { thread: vec!["app".into()], ..Filter::default() }).len(), 5);
    let first = &lines(only())[0];
    assert_eq!(first["fields"], json!({"node": "7", "text": "bus off"}));
    assert_eq!([&first["cpu"], &first["frames"]], [&Value::Null, &json!([])]);

    let text = script(Script::text(&profile, Clock::Offset), &profile, only());
    assert!(text.starts_with("[system] 0.000500: can: node=7 text=bus off\n\n"), "{text}");
    assert!(text.lines().count() == 4 && !text.contains('\x1b'), "{text}");
}

#[test]
fn each_timeline_gives_them_a_row_with_their_title() {
    let profile = profile();
    let selection = everything(&profile);
    let [row] = &episodes::rows(&selection)[..] else { panic!("not one row") };
    assert_eq!((&*row.name, row.episodes.len(), row.episodes[0].from_ns), (BUS.title, 2, 500_000));
    let mut trace = Vec::new();
    perfetto::write(&mut trace, &selection).unwrap();
    let markers = written(|out| firefox::write(out, &selection, "app"));
    for export in [String::from_utf8_lossy(&trace).into(), markers] {
        assert!(export.contains(BUS.title) && export.contains("7: bus off"));
    }
}
