//! For random choices on the page, each of its numbers is that of a command with the same filters.

use serde_json::{Value, json};
use stackwire_profile::text::printable;
use stackwire_profile::units::{count, duration, size};
use stackwire_views::query::tracks::quantity;

use super::{browse, late_frames, number, released, text};
use crate::harness::*;
use crate::streams::kept;

const CHOICES: usize = 10;

/// One choice, with what the page showed for it.
struct Choice<'a> {
    host: &'a Host,
    /// Those of the export, each with a value.
    flags: &'a [&'a str],
    page: &'a Value,
}

fn agree(host: Host, flags: &str, seed: u32) {
    let choices = browse(&host, flags, &format!("choices {seed} {CHOICES}"));
    assert_eq!(items(&choices).len(), CHOICES);
    let flags = Vec::from_iter(flags.split_whitespace());
    for page in items(&choices) {
        let choice = Choice { host: &host, flags: &flags, page };
        choice.report();
        choice.spans();
        choice.sched();
        choice.heap();
        choice.tracks();
    }
}

macro_rules! recordings {
    ($($test:ident: $host:expr, $flags:literal, $seed:literal;)*) => {$(
        #[test]
        fn $test() {
            agree($host, $flags, $seed);
        }
    )*};
}

recordings! {
    of_samples: released("3"), "", 1;
    of_an_import: released("1-import"), "", 2;
    of_lost_samples: released("1-lost"), "", 3;
    of_a_flight_recorder: released("1-flight"), "", 4;
    of_the_scheduler: released("1-sched"), "", 5;
    of_system_calls: released("1-trace"), "", 6;
    of_a_boot: released("2-boot"), "", 7;
    of_timed_calls: released("3-calls"), "", 8;
    of_a_heap: released("2-heap"), "", 9;
    of_interrupts: released("2-irq"), "", 10;
    of_the_ptrace_sampler: released("2-ptrace"), "", 11;
    of_a_triggering_span: released("2-span-trigger"), "", 12;
    of_tracks: released("2-tracks"), "", 13;
    of_a_detached_capture: released("3-detached"), "", 14;
    of_late_frames: late_frames(), "", 15;
    of_leaks: kept("leaks"), "", 16;
    of_hot_lines: kept("hotline-arm"), "", 17;
    of_xruns: kept("underruns"), "", 18;
    of_uneven_periods: kept("naps-cycles"), "", 19;
    of_sums_from_an_index: kept("chain-pauth").env("STACKWIRE_PAGE_ROWS", "1"), "", 21;
    of_a_window_of_an_index: kept("relay").env("STACKWIRE_PAGE_ROWS", "16"), "--from 0.1 --to 0.3", 22;
    of_what_spans_did: kept("slow-frames"), "--during frame", 20;
}

fn percent(cost: &Value, whole: &Value) -> String {
    format!("{:.2}%", 100.0 * figure(&cost["weight"]) / figure(&whole["weight"]).max(1.0))
}

fn time(ns: &Value) -> String {
    ns.as_u64().map_or("-".into(), duration)
}

impl Choice<'_> {
    fn json(&self, command: &[&str]) -> Value {
        let (page, mut line) = (self.page, [command, &["--json"]].concat());
        let is_kept =
            |pair: &&[&str]| page["range"].is_null() || !["--from", "--to"].contains(&pair[0]);
        line.extend(self.flags.chunks(2).filter(is_kept).flatten());
        line.extend(
            page["range"]
                .as_array()
                .into_iter()
                .flat_map(|it| ["--from", text(&it[0]), "--to", text(&it[1])]),
        );
        line.extend(
            page["tid"]
                .as_str()
                .filter(|_| command[0] != "tracks")
                .into_iter()
                .flat_map(|tid| ["--thread", tid]),
        );
        line.extend(
            (page["all"] == true && !["spans", "tracks"].contains(&command[0])).then_some("--all"),
        );
        self.host.json(&line)
    }

    /// Those columns of a panel are the rows that are expected, in any order.
    fn same(&self, panel: &str, columns: &[usize], expected: impl Iterator<Item = Vec<String>>) {
        let row = |row: &Value| Vec::from_iter(columns.iter().map(|&it| text(&row[it]).to_owned()));
        let shown = items(&self.page[panel]).iter().map(row).filter(|row| !row[0].is_empty());
        let [mut shown, mut expected] = [Vec::from_iter(shown), Vec::from_iter(expected)];
        shown.sort();
        expected.sort();
        let choice = ["event", "range", "tid", "all", "subject"].map(|key| &self.page[key]);
        assert_eq!(shown, expected, "{panel}, for {}", json!(choice));
    }

    fn report(&self) {
        let weighing: &[&str] = match text(&self.page["event"]) {
            "off-cpu" => &["--off-cpu"],
            "wall-clock" => &["--wall"],
            event => &["-e", event],
        };
        let report = &self.json(&[&["report", "--lines"], weighing].concat())["events"][0];
        let (weight, samples, selected) =
            (number(&report["weight"]), number(&report["samples"]), text(&self.page["selected"]));
        let amount = match text(&report["unit"]) {
            "nanoseconds" => duration(weight),
            "bytes" => size(weight),
            _ => count(weight),
        };
        assert!(selected.ends_with(&amount) || weight == samples, "{selected} against {amount}");
        assert!(
            selected.starts_with(&format!("{} ", count(samples))) || weighing[0] != "-e",
            "{selected}: {samples}"
        );
        let share = |it: &Value, key: &str| percent(&it[key], report);
        let module = |it: &Value| it["module"].as_str().unwrap_or_default().to_owned();
        let functions = items(&report["functions"]);
        self.same(
            "functions",
            &[0, 1, 3],
            functions.iter().map(|it| vec![share(it, "self"), share(it, "total"), module(it)]),
        );
        let lines = items(&report["lines"]).iter().filter(|it| it["line"].is_u64());
        self.same("lines", &[0, 1], lines.map(|it| vec![share(it, "self"), place(it)]));
        for block in items(&self.page["blocks"]) {
            let (name, shown) = text(block).rsplit_once(", ").unwrap();
            let threads =
                items(&report["threads"]).iter().filter(|it| printable(text(&it["comm"])) == name);
            let weight: f64 = threads.map(|it| figure(&it["total"]["weight"])).sum();
            assert!(
                shown == percent(&json!({"weight": weight}), report) || name == "[unnamed]",
                "{block}: {}",
                report["threads"]
            );
        }
        let is_subject = |it: &&Value| {
            it["function"] == self.page["subject"] && self.page["module"] == module(it)
        };
        let Some(subject) = functions.iter().find(is_subject) else {
            return assert!(functions.is_empty(), "{}", self.page);
        };
        for calls in ["callers", "callees"] {
            self.same(
                calls,
                &[0, 2],
                items(&subject[calls]).iter().map(|it| vec![share(it, "total"), module(it)]),
            );
        }
        let is_unique =
            functions.iter().filter(|it| it["function"] == subject["function"]).count() == 1;
        if is_unique && items(&self.page["code"]).iter().any(|row| text(&row[2]).contains(':')) {
            let annotated =
                self.json(&[&["annotate", text(&subject["function"])], weighing].concat());
            let lines = items(&annotated["lines"]).iter().filter(|it| it["total"]["weight"] != 0);
            let own = |it: &Value| {
                if it["self"]["weight"] == 0 { String::new() } else { share(it, "self") }
            };
            self.same(
                "code",
                &[1, 0, 2],
                lines.map(|it| vec![share(it, "total"), own(it), place(it)]),
            );
        }
    }

    fn spans(&self) {
        if self.page["spans"].is_null() {
            return;
        }
        let report = self.json(&["spans", "-n0"]);
        self.same(
            "spans",
            &[0, 1, 2, 3, 4, 5],
            items(&report["spans"]).iter().map(|it| {
                let times = ["p50_ns", "p90_ns", "p99_ns", "max_ns"].map(|key| time(&it[key]));
                [text(&it["name"]).into(), count(number(&it["count"]))]
                    .into_iter()
                    .chain(times)
                    .collect()
            }),
        );
        let title = |it: &Value| {
            vec![format!(
                "{}#{} took {}",
                text(&it["name"]),
                it["number"],
                time(&it["duration_ns"])
            )]
        };
        self.same("slowest", &[0], items(&report["slowest"]).iter().map(title));
    }

    fn sched(&self) {
        let Some(waits) = self.page["waits"].as_array() else { return };
        let report = self.json(&["sched", "-n0"]);
        self.same(
            "threads",
            &[1, 3, 4, 5, 6, 7, 8, 9],
            items(&report["threads"]).iter().map(|it| {
                let states = ["running_ns", "runnable_ns", "blocked_ns"].map(|key| time(&it[key]));
                let latencies = ["p50_ns", "p99_ns", "max_ns"].map(|key| time(&it["latency"][key]));
                [it["tid"].to_string()]
                    .into_iter()
                    .chain(states)
                    .chain([count(number(&it["wakeups"]))])
                    .chain(latencies)
                    .collect()
            }),
        );
        assert_eq!(waits.len(), items(&report["groups"]).len());
        for (row, group) in waits.iter().zip(items(&report["groups"])) {
            let repeats = format!(
                "the worst of {}, {} in all",
                count(number(&group["count"])),
                time(&group["total_ns"])
            );
            assert!(text(&row[0]).ends_with(&time(&group["worst"]["duration_ns"])), "{row}");
            assert!(text(&row[1]).ends_with(&repeats) || group["count"] == 1, "{row}: {repeats}");
        }
    }

    fn heap(&self) {
        if self.page["heap"].is_null() {
            return;
        }
        let report = &self.json(&["report", "--leaks"])["events"][0];
        let row = |it: &Value| {
            vec![
                size(number(&it["bytes"])),
                count(number(&it["samples"])),
                text(&it["trend"]).into(),
            ]
        };
        self.same("heap", &[0, 2, 4], items(&report["leaks"]).iter().map(row));
    }

    fn tracks(&self) {
        if !items(&self.page["tracks"]).is_empty() {
            let means = self.json(&["tracks"]);
            self.same(
                "tracks",
                &[0, 1],
                items(&means["tracks"]).iter().map(|it| {
                    let pid = it["pid"].as_u64().map(|pid| format!(" ({pid})")).unwrap_or_default();
                    let mean = it["mean"]
                        .as_f64()
                        .map_or("no reading".into(), |mean| quantity(mean, text(&it["unit"])));
                    vec![format!("{}{pid}", text(&it["name"])), mean]
                }),
            );
        }
    }
}

fn place(line: &Value) -> String {
    let file = line["file"].as_str().and_then(|it| it.rsplit('/').next());
    file.map_or("no line".into(), |file| format!("{file}:{}", line["line"]))
}
