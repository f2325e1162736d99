//! The page and the SVG, in a browser. The scenarios are in `tests/viewers`.

use serde_json::{Value, json};
use stackwire_profile::examples::{Builder, HOSTILE, awkward};
use stackwire_profile::listing::{Instruction, Listing};
use stackwire_profile::{End, Module, Profile, StackId, Warning, WarningCode};
use tempfile::NamedTempFile;
use xtask::viewers;

use super::*;
use crate::diff::{self, Run};
use crate::export::tests::{MS, eventful, saved, scheduled};
use crate::export::{svg, title};
use crate::query::sources::SourcePaths;
use crate::testing::{FakeCode, everything, written};
use crate::text::report::{self, Options, Report};
use stackwire_profile::ThreadState;

/// Each line of its source is long, and has its number at the end.
fn page_with_code(mut selection: Selection, code: &mut dyn Disassembler) -> NamedTempFile {
    let (folder, profile) = (tempfile::tempdir().unwrap(), selection.profile);
    let lines =
        (1..20).map(|line| format!("sum += {}0; /* end of {line} */\n", "weight[i] * ".repeat(30)));
    std::fs::write(folder.path().join("app.c"), lines.collect::<String>()).unwrap();
    let sources = SourcePaths { source_dir: vec![folder.path().into()], source_map: vec![] };
    let (title, sources) = (&title(profile), Sources::new(sources));
    let page = Page { title, sources, code, all_frames: false };
    saved(".html", |out| page.write(out, &mut selection))
}

fn page(selection: Selection) -> NamedTempFile {
    let mut code = FakeCode(selection.profile);
    page_with_code(selection, &mut code)
}

fn size(file: &NamedTempFile) -> u64 {
    file.as_file().metadata().unwrap().len()
}

fn browse(scenario: &str, file: &NamedTempFile) -> Value {
    viewers::browse(scenario, file.path()).unwrap().parse().unwrap()
}

/// Two seconds on a board with no name and no date, with a second event whose stacks are all whole.
fn service() -> Profile {
    let mut builder = Builder::new();
    for round in 0..100 {
        builder.thread(100, 100, "app").add("main;serve;render", 9).add("main;serve;parse;copy", 4);
        builder.add(&format!("main;serve;plugins;rarely_called_handler_{round}"), 1);
        builder.add("cut;deep", 1).last().end = End::NoRule;
        builder.add("main;save;copy", 3).add("worker_[k];flush_[k]", 2);
    }
    builder.add("start_thread;save;pthread_mutex_lock;__lll_lock_wait;futex_wait_[k];perf_trace_sched_switch_[k]", 1);
    let mut profile = builder.event("page-faults").add("main;touch", 50).finish();
    // `save` runs in a second thread, and the kernel's worker in a third.
    for (thread, comm) in [(1, "writer"), (2, "kworker")] {
        (profile.threads[thread].tid, profile.threads[thread].comm) =
            (100 + thread as u32, comm.into());
    }
    for (index, sample) in profile.samples.iter_mut().enumerate() {
        sample.thread = [15, 18].iter().filter(|&&first| index % 20 >= first).count() as u32;
    }
    (profile.metadata.hostname, profile.metadata.target) = ("(none)".into(), "root@board".into());
    profile.clock.readings = vec![(0, 300_000_000_000)];
    profile.health.warnings = vec![
        Warning::new(WarningCode::PmuFallback, "`cycles` gave no samples."),
        Warning::new(WarningCode::FetchFailed, "run `stackwire fetch` for the rest."),
    ];
    profile
}

fn on_the_service(scenario: &str) -> Value {
    let profile = service();
    let (mut selection, waiter) = (scheduled(&profile), &profile.samples[2000]);
    let wait = &mut selection.schedule.explained[0];
    (wait.kernel_stack, wait.user_stack) = (waiter.kernel_stack, waiter.user_stack);
    browse(scenario, &page(selection))
}

macro_rules! scenarios {
    ($($test:ident: $scenario:literal,)*) => {$(
        /// The scenario holds the assertions.
        #[test]
        fn $test() {
            on_the_service($scenario);
        }
    )*};
}

scenarios! {
    view_survives_a_reload_and_back_and_can_be_sent: "address",
    wait_has_a_heading_and_its_own_lines_and_is_marked_on_the_timeline: "wait",
    names_are_readable_in_a_window_400_pixels_wide: "narrow",
    search_lights_up_what_is_too_narrow_to_draw_and_goes_to_it: "narrowMatch",
    range_is_typed_one_end_at_a_time_and_stays_within_the_recording: "typedRange",
    long_line_is_shown_whole: "longLine",
    advice_on_missing_lines_is_true: "noLines",
    stacks_that_are_not_whole_have_a_module_a_reason_and_a_fix: "notWhole",
    all_panels_agree_on_the_chosen_function: "agreement",
    keyboard_reaches_each_panel_at_once_and_keeps_its_focus: "keyboard",
    zoom_survives_inversion_and_a_search_ignores_spaces_around_it: "invertAndSpace",
    code_has_the_costs_of_calls_and_instructions_under_any_filter: "code",
}

#[test]
fn header_has_the_share_of_report_and_no_backticks_placeholder_name_or_1970() {
    let profile = service();
    let (selection, options) = (everything(&profile), Options::default());
    let report = Report::new(&selection, &options).unwrap();
    let report = written(|out| report::write_text(out, &report, <_>::default()));
    let whole = on_the_service("header")["whole"].as_str().unwrap().to_owned();
    assert!(report.lines().next().unwrap().ends_with(&format!(" {whole} whole stacks")), "{whole}");
}

#[test]
fn page_opens_on_the_job_and_can_count_the_whole_system() {
    let profile = service();
    let job = Some(profile.threads.iter().map(|thread| thread.comm != "kworker").collect());
    assert_eq!(
        browse("job", &page(Selection { job, ..everything(&profile) })),
        json!([1801, 2001])
    );
}

#[test]
fn waits_are_weighed_by_their_length() {
    let profile = Builder::new().add("main;often", 9).add("main;once", 1).finish();
    let mut selection = everything(&profile);
    let series = &mut selection.series[0];
    (series.sampled, series.samples[9].sample.period) = (false, 81 * MS);
    series.samples[..9].iter_mut().for_each(|wait| wait.state = Some(ThreadState::Runnable));
    series.samples[9].state = Some(ThreadState::Blocked);
    let opened = browse("open", &page(selection));
    assert_eq!(opened["hottest"], json!(["[blocked]", "90.00%"]));
    assert_eq!(opened["summary"], "10 samples · 90.0 ms");
}

#[test]
fn weights_of_200_000_samples_are_exact() {
    let mut profile = Builder::new().add("a", 100_000).add("b", 100_000).finish();
    profile.samples[..100_000].iter_mut().for_each(|sample| sample.period = 1_002_003);
    let opened = browse("open", &page(everything(&profile)));
    assert_eq!(opened["summary"], "200,000 samples · 200.20 s");
    assert_eq!(opened["hottest"], json!(["a", "50.05%"]));
}

#[test]
fn many_processes_that_run_the_same_code_add_little_to_the_page() {
    let mut builder = Builder::new();
    (1..100).for_each(|number| _ = builder.thread(100 + number, 100 + number, "sh"));
    for _ in 0..100 {
        (0..500).for_each(|number| _ = builder.add(&format!("main;function_{number}"), 1));
    }
    let mut profile = builder.finish();
    let stacks: Vec<_> = profile.samples[..500].iter().map(|sample| sample.user_stack).collect();
    for (index, sample) in profile.samples.iter_mut().enumerate() {
        sample.user_stack = stacks[crc32fast::hash(&index.to_le_bytes()) as usize % 499];
    }
    let of_one = size(&page(everything(&profile)));
    profile.samples.iter_mut().zip(0..).for_each(|(sample, index)| sample.thread = index / 500);
    let of_many = size(&page(everything(&profile)));
    assert!(of_many < of_one + 100 * 50, "{of_one} bytes, then {of_many}");
}

#[test]
fn long_listing_has_the_instructions_near_its_samples_and_carries_no_others() {
    /// This many instructions on either side of the sampled one.
    struct Around(u64);

    impl Disassembler for Around {
        fn list(&mut self, _: &Module, addresses: &[u64]) -> Result<Listing, String> {
            let instructions = (0..=2 * self.0).map(|row| {
                let (address, offset) = (addresses[0] + 2 * row - 2 * self.0, row.abs_diff(self.0));
                Instruction { address, size: 2, text: format!("add {offset}"), symbols: Vec::new() }
            });
            Ok(Listing { instructions: instructions.collect(), built: None })
        }
    }

    let profile = Builder::new().add("main", 10).finish();
    let [long, longer] =
        [100, 2000].map(|it| page_with_code(everything(&profile), &mut Around(it)));
    // The source line that heads the sampled instruction takes one of the four rows above it.
    let expected = [3, 2, 1, 0, 1, 2, 3, 4].map(|offset| format!("add {offset}"));
    assert_eq!(browse("instructions", &longer), json!(expected));
    assert!(size(&longer) < size(&long) + 500);
}

#[test]
fn page_searches_zooms_and_keeps_its_address_in_firefox() {
    let answer = viewers::in_firefox(page(everything(&service())).path()).unwrap();
    let expected = json!({"hottest": "render", "matched": "19.99% matched", "zoomed": "parse", "afterBack": true});
    assert_eq!(answer.parse::<Value>().unwrap(), expected);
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
    let [old, new] =
        [&old, &new].map(|it| [Run { name: "a.rec".into(), selection: everything(it) }]);
    let comparison = diff::compare_recordings([&old, &new]).unwrap();
    let shrunk = browse("shrunk", &saved(".svg", |out| diff::flame::write(out, &comparison)));
    assert_eq!(shrunk, "mix (900.0 ms → 300.0 ms, -600.0 ms, -66.67%)");
}

#[test]
fn page_keeps_hostile_names_as_text_and_shows_events_states_and_waits() {
    assert_eq!(browse("awkward", &page(scheduled(&eventful())))["theme"], "light");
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

    let file = page(everything(&profile));
    let (bytes, opened) = (size(&file), browse("open", &file));
    println!("{bytes} bytes, opened in {} ms", opened["milliseconds"]);
    assert!(bytes < 10_000_000, "{bytes}");
    assert_eq!(opened["samples"], 1_000_000);
}

#[test]
fn a_burst_of_instants_is_listed_with_each_ones_time_and_fields() {
    use stackwire_profile::{Instant, Origin};
    let mut profile = Builder::new().add("main", 100).finish();
    profile.instants.extend((0..14).map(|line| Instant {
        offset_ns: 50 * MS + line * 2000,
        origin: &Origin { title: "Driver", event: Some("driver") },
        thread: None,
        text: format!("<b>timeout</b> {line}").into(),
        fields: vec![("level", "err".into())],
    }));
    let lines = browse("burst", &page(everything(&profile)));
    assert_eq!([&lines[2], &lines[13]], ["0.050002 s  err: <b>timeout</b> 1", "and 2 more"]);
}
