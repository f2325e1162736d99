//! Flame graphs in SVG.

use stackwire_views::diff::{self, Run};
use stackwire_views::export::svg;

use super::*;

fn diff_of(profiles: [&Profile; 2]) -> NamedTempFile {
    let [old, new] = profiles.map(|it| [Run { name: "a.rec".into(), selection: everything(it) }]);
    saved(".svg", |out| diff::flame::write(out, &diff::compare_recordings([&old, &new]).unwrap()))
}

#[test]
fn svg_of_a_deep_program_is_in_view_resets_its_zoom_and_is_under_a_megabyte() {
    let mut builder = Builder::new();
    for branch in 0..300 {
        builder.add(&format!("main;branch_{branch};{}", "eval;apply;".repeat(branch / 3)), 2);
    }
    builder.add(&format!("main;{}", "descend;".repeat(160)), 300);
    let profile = builder.add("main;write", 100).finish();
    let file = saved(".svg", |out| svg::write(out, &everything(&profile), "deep"));
    assert!(size(&file) < 1_000_000);
    browse("deepSvg", &file);
}

#[test]
fn svg_of_a_diff_shows_what_shrank() {
    let [old, new] =
        [900, 300].map(|mix| Builder::new().add("main;mix", mix).add("main;save", 100).finish());
    assert_eq!(
        browse("shrunk", &diff_of([&old, &new])),
        "mix (900.0 ms → 300.0 ms, -600.0 ms, -66.67%)"
    );
}

#[test]
fn svg_of_a_diff_shows_a_function_that_is_gone_as_wide_as_it_was() {
    let old = Builder::new().add("main;mix", 300).add("main;tidy;sort;compare", 100).finish();
    let new = Builder::new().add("main;mix", 300).finish();
    let gone = browse("gone sort", &diff_of([&old, &new]));
    assert_eq!(gone, json!(["sort (100.0 ms → 0, -100.0 ms, -100.00%)", 1176 / 4]));
}

#[test]
fn svg_zooms_and_searches_each_event_in_a_browser() {
    let file = saved(".svg", |out| svg::write(out, &everything(&awkward()), HOSTILE));
    let each = "Matched 18.18% of cpu-clock, 0.00% of net:net_dev_xmit";
    assert_eq!(browse("svg", &file), json!(["Matched 18.18%", each]));
}

#[test]
fn search_of_a_trimmed_svg_has_the_share_of_report() {
    let (mut builder, mut random) = (Builder::new(), generator());
    for _ in 0..30_000 {
        let callers = String::from_iter((0..5).map(|_| format!("visit_{};", random(12))));
        builder.add(&format!("main;{callers}leaf_{}", random(30)), 1);
    }
    let profile = builder.finish();
    let file = saved(".svg", |out| svg::write(out, &everything(&profile), "large"));
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(text.contains("are only in") && !text.contains("leaf_7 (") && size(&file) < 1_000_000);
    let (found, report) =
        (browse("searches /^leaf_7$/ /^visit_3$/", &file), reported(&profile, &Filter::default()));
    for (found, name) in found.as_array().unwrap().iter().zip(["leaf_7", "visit_3"]) {
        let function =
            report["functions"].as_array().unwrap().iter().find(|it| it["function"] == name);
        assert_eq!(
            found[0],
            format!("Matched {:.2}%", function.unwrap()["total"]["percent"].as_f64().unwrap())
        );
        assert!(found[1].as_u64() > Some(0));
    }
}
