use serde_json::Value;
use stackwire_profile::Profile;
use stackwire_profile::examples::{Builder, awkward};

use super::*;
use crate::style::Style;
use crate::testing::{everything, written};

fn text(profile: &Profile, options: Options) -> String {
    let selection = everything(profile);
    let report = Report::new(&selection, &options).unwrap();
    written(|out| write_text(out, &report, Style::default()))
}

fn json(profile: &Profile, options: Options) -> Value {
    let selection = everything(profile);
    let report = Report::new(&selection, &options).unwrap();
    written(|out| write_json(out, &report)).parse().unwrap()
}

fn shop() -> Profile {
    let mut builder = Builder::new();
    builder.add("main;load;copy", 5).add("main;save;copy", 2).add("main;save", 1);
    builder.add("main;walk;walk;walk", 2).finish()
}

#[test]
fn overview_ranks_functions_and_draws_the_costliest_calls() {
    let expected = "\
cpu-clock: 10 samples, 10.0 ms in all, 100.0% whole stacks

   Self    Total    Samples  Module  Function
 70.00%   70.00%          7  app     copy
 20.00%   20.00%          2  app     walk
 10.00%   30.00%          1  app     save
  0.00%  100.00%          0  app     main
  0.00%   50.00%          0  app     load

  Total    Samples  Costliest calls (more with --tree, --callers or --callees)
100.00%         10  app
100.00%         10    main
 50.00%          5    ├ load
 50.00%          5    │ copy
 30.00%          3    ├ save
 20.00%          2    │ copy
 20.00%          2    └ walk
";
    assert_eq!(text(&shop(), Options::default()), expected);
}

#[test]
fn callers_split_a_function_by_who_called_it() {
    let report = text(&shop(), Options { callers: Some("copy".into()), ..Options::default() });
    let rows: Vec<_> = report.lines().skip(3).map(|row| &row[17..]).collect();
    let expected = [
        "7  copy",
        "5    ├ load",
        "5    │ main",
        "5    │ app",
        "2    └ save",
        "2      main",
        "2      app",
    ];
    assert_eq!(rows, expected);
}

#[test]
fn shares_follow_periods_and_not_sample_counts() {
    let mut builder = Builder::new();
    builder.add("often", 3).add("heavy", 1).last().period = 9_000_000;
    let report = json(&builder.finish(), Options::default());
    let first = &report["events"][0]["functions"][0];
    assert_eq!((&first["function"], &first["self"]["percent"]), (&"heavy".into(), &75.0.into()));
}

#[test]
fn lines_are_charged_to_the_innermost_inlined_function() {
    let report = json(&awkward(), Options { lines: true, ..Options::default() });
    let line = &report["events"][0]["lines"][0];
    assert_eq!((&line["function"], &line["line"]), (&"next_token".into(), &2.into()));
    assert_eq!(line["self"]["samples"], 5);
}

#[test]
fn hostile_names_cannot_drive_the_terminal() {
    for lines in [false, true] {
        let report = text(&awkward(), Options { lines, ..Options::default() });
        assert!(report.contains(r"\x1b[2J\x0a") && !report.contains('\x1b'), "{report}");
    }
}

#[test]
fn recursion_fifty_thousand_frames_deep_counts_each_sample_once() {
    let profile = Builder::new().add(&"even;odd;".repeat(25_000), 4).finish();
    let report = json(&profile, Options { tree: true, ..Options::default() });
    let odd = &report["events"][0]["functions"][0];
    assert_eq!(
        (&odd["total"]["samples"], &odd["callers"][0]["total"]["samples"]),
        (&4.into(), &4.into())
    );
    assert_eq!(report["events"][0]["tree"][50_000]["depth"], 50_000);
}
