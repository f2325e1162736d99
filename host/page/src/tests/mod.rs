//! The page and the SVG, in a browser, on made-up profiles. The scenarios are in `tests/viewers`.

mod large;
mod pictures;
mod timeline;

use serde_json::{Value, json};
use stackwire_profile::examples::{Builder, HOSTILE, awkward};
use stackwire_profile::listing::{Instruction, Listing};
use stackwire_profile::{
    End, Gap, Instant, LocationId, LossCause, Module, Origin, Symbol, Warning, WarningCode,
};
use stackwire_views::export::title;
use stackwire_views::query::sources::SourcePaths;
use stackwire_views::text::report::{self, Options, Report};
use tempfile::NamedTempFile;
use xtask::viewers;

use super::*;

const MS: u64 = 1_000_000;

/// So many instructions on either side of each that is asked about.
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

fn saved(suffix: &str, write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> NamedTempFile {
    let (mut file, mut bytes) = (NamedTempFile::with_suffix(suffix).unwrap(), Vec::new());
    write(&mut bytes).unwrap();
    file.write_all(&bytes).unwrap();
    file
}

/// Each line of its source is long, and has its number at the end.
fn made(profile: Profile, filter: Filter, code: &mut dyn Disassembler) -> Made {
    let folder = tempfile::tempdir().unwrap();
    let lines = (1..200)
        .map(|line| format!("sum += {}0; /* end of {line} */\n", "weight[i] * ".repeat(30)));
    std::fs::write(folder.path().join("app.c"), lines.collect::<String>()).unwrap();
    let sources =
        Sources::new(SourcePaths { source_dir: vec![folder.path().into()], source_map: vec![] });
    let (title, (file, weighing, deadlines)) = (&title(&profile), Default::default());
    let page = Page { title, file, filter, weighing, deadlines, all_frames: false, sources, code };
    page.make(profile).unwrap()
}

fn page(profile: Profile) -> NamedTempFile {
    page_with(profile, &mut Around(0))
}

fn page_with(profile: Profile, code: &mut dyn Disassembler) -> NamedTempFile {
    saved(".html", |out| made(profile, Filter::default(), code).write(out))
}

fn everything(profile: &Profile) -> Selection<'_> {
    Selection::new(profile, &Filter::default()).unwrap()
}

/// As `report --json` gives its first event.
fn reported(profile: &Profile, filter: &Filter) -> Value {
    let (selection, options, mut text) =
        (Selection::new(profile, filter).unwrap(), Options::default(), Vec::new());
    report::write_json(&mut text, &Report::new(&selection, &options).unwrap()).unwrap();
    serde_json::from_slice::<Value>(&text).unwrap()["events"][0].take()
}

fn size(file: &NamedTempFile) -> u64 {
    file.as_file().metadata().unwrap().len()
}

fn browse(scenario: &str, file: &NamedTempFile) -> Value {
    viewers::browse(scenario, file.path()).unwrap().parse().unwrap()
}

/// Seeded, and below the number that it is given.
fn generator() -> impl FnMut(u64) -> u64 {
    let mut seed = 1u64;
    move |below| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % below
    }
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
    browse(scenario, &page(service()))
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
    a_finger_and_the_keyboard_get_a_blocks_share: "blockWithoutHover",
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
    let mut text = Vec::new();
    report::write_text(&mut text, &report, <_>::default()).unwrap();
    let report = String::from_utf8(text).unwrap();
    let whole = on_the_service("header")["whole"].as_str().unwrap().to_owned();
    assert!(report.lines().next().unwrap().ends_with(&format!(" {whole} whole stacks")), "{whole}");
}

#[test]
fn weights_of_200_000_samples_are_exact() {
    let mut profile = Builder::new().add("a", 100_000).add("b", 100_000).finish();
    profile.samples[..100_000].iter_mut().for_each(|sample| sample.period = 1_002_003);
    let opened = browse("open", &page(profile));
    assert_eq!(opened["summary"], "200,000 samples · 200.20 s");
    assert_eq!(opened["hottest"], json!(["a", "50.05%"]));
}

#[test]
fn long_listing_has_the_instructions_near_its_samples_and_carries_no_others() {
    let profile = || Builder::new().add("main", 10).finish();
    let [long, longer] = [100, 2000].map(|it| page_with(profile(), &mut Around(it)));
    // The source line that heads the sampled instruction takes one of the four rows above it.
    let expected = [3, 2, 1, 0, 1, 2, 3, 4].map(|offset| format!("add {offset}"));
    assert_eq!(browse("instructions", &longer), json!(expected));
    assert!(size(&longer) < size(&long) + 500);
}

#[test]
fn page_searches_zooms_and_keeps_its_address_in_firefox() {
    let answer = viewers::in_firefox(page(service()).path()).unwrap();
    let expected = json!({"hottest": "render", "matched": "19.99% matched", "zoomed": "parse", "afterBack": true});
    assert_eq!(answer.parse::<Value>().unwrap(), expected);
}

#[test]
fn page_keeps_hostile_names_as_text_and_shows_events_marks_and_losses() {
    let (mut profile, cause) = (awkward(), LossCause::Ring);
    profile.gaps.push(Gap { from_ns: 11 * MS, to_ns: 12 * MS, cpu: None, cause, samples: 2 });
    let (origin, text, fields) = (Origin::TRIGGER, HOSTILE.into(), Vec::new());
    profile.instants.push(Instant { offset_ns: 6 * MS, origin, thread: None, text, fields });
    assert_eq!(browse("awkward", &page(profile))["theme"], "light");
}

#[test]
fn a_click_on_any_hot_line_shows_that_line() {
    let mut builder = Builder::new();
    builder.add("main;first", 900).add("main;second", 500);
    (0..120).for_each(|number| _ = builder.add(&format!("main;cool_{number:03}"), 1));
    let mut profile = builder.finish();
    // The second hottest line is in the function of the hottest.
    let symbol = Symbol {
        function: Some("first".into()),
        ..profile.stacks.symbols(LocationId(2))[0].clone()
    };
    profile.stacks.set_symbols(LocationId(2), vec![symbol]);
    let shown = browse("hotLines", &page(profile));
    for (shown, line) in shown.as_array().unwrap().iter().zip([2, 3, 123]) {
        assert_eq!([&shown[0], &shown[1]], [&format!("app.c:{line}"); 2]);
        assert!(shown[2].as_str().unwrap().ends_with(&format!("/* end of {line} */")), "{shown}");
    }
}

#[test]
fn an_inverted_graph_of_narrow_leaves_fills_its_width_and_goes_to_a_functions_own_block() {
    let mut builder = Builder::new();
    (0..3000).for_each(|leaf| {
        _ = builder.add(&format!("main;branch_{};leaf_{leaf}", leaf % 10), 1 + leaf % 3)
    });
    browse("invertedWidth", &page(builder.finish()));
}

#[test]
fn names_keep_their_case_and_advice_can_be_followed() {
    let mut builder = Builder::new();
    builder.add("main;lua_pcallk", 2).add("deep", 9).last().end = End::Truncated;
    let mut profile = builder.finish();
    profile.metadata.stack_size = 65_528;
    profile.health.warnings =
        vec![Warning::new(WarningCode::Undersampled, "cpu-clock gave few samples.")];
    let words = browse("words", &page(profile));
    let words = words["all"].as_str().unwrap();
    assert!(
        words.contains("Warning: cpu-clock gave few") && words.contains("record for longer"),
        "{words}"
    );
    assert!(!words.contains("--stack-size") && words.contains("the Lua interpreter"), "{words}");
}

#[test]
fn a_cut_file_and_a_browser_without_webassembly_get_a_plain_message() {
    let [cut, damaged] = [
        "If this text stays, the file was cut short, or JavaScript is turned off",
        "This file is cut short or damaged",
    ];
    let lacking = "This page needs WebAssembly, which this browser lacks or has turned off";
    assert_eq!(
        browse("refusals", &page(service())),
        json!([cut, damaged, damaged, damaged, damaged, lacking])
    );
}

#[test]
fn a_recording_without_events_opens() {
    assert_eq!(browse("open", &page(Profile::default()))["hottest"], json!([null, null]));
}

#[test]
fn a_page_holds_no_payload_and_no_name_of_a_function_that_its_filters_leave_out() {
    let mut builder = Builder::new();
    builder.add("main;wanted", 5).last().payload_len = 8;
    let mut profile = builder.thread(7, 7, "other").add("main;unwanted", 5).finish();
    profile.payloads = b"password".into();
    let filter = Filter { thread: vec!["app".into()], ..Filter::default() };
    let (parts, mut held) = (made(profile, filter, &mut Around(0)).parts, Vec::new());
    for part in &parts[1..] {
        io::copy(&mut flate2::read::ZlibDecoder::new(&part[..]), &mut held).unwrap();
    }
    let held = String::from_utf8_lossy(&held);
    assert_eq!(
        ["wanted", "unwanted", "password"].map(|it| held.contains(it)),
        [true, false, false]
    );
}
